"""The `slack` connection."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import field_validator, model_validator

from mcl_actions.actions.connection import Connection, Limits
from mcl_actions.durations import Rate, RateLimit
from mcl_actions.secrets import Secret
from mcl_actions.setting_types import NOT_A_URL, SecretUrl, is_web_url

if TYPE_CHECKING:
    from mcl_actions.actions.slack.client import SlackClient


class SlackConnection(Connection):
    """A Slack workspace through a bot token, or one channel through an incoming webhook."""

    token: Secret | None = None
    """A bot token (`xoxb-...`) with `chat:write`, and `users:read.email` to find people by e-mail."""
    webhook_url: SecretUrl | None = None
    """An incoming webhook, in place of `token`. It posts to its own channel, and mentions people there."""
    app_token: Secret | None = None
    """An app-level token (`xapp-...`) with `connections:write`. With `token`, approvals get buttons."""
    team_id: str | None = None
    """For an app that is installed for a whole Enterprise organisation: the workspace (`T...`) whose channels
    are meant by `#name`. By default, any workspace that the app is in."""
    api_url: str = "https://slack.com/api/"
    """The Web API, for GovSlack or a stand-in."""
    channel_rate: RateLimit = Rate(1, 1.0)
    """The most messages in a period to one channel or person. The default is Slack's own limit, `1/s`."""

    @field_validator("api_url")
    @classmethod
    def _base_url(cls, url: str) -> str:
        if not is_web_url(url):
            raise ValueError(f"this {NOT_A_URL}")
        return url.rstrip("/") + "/"

    @model_validator(mode="after")
    def _one_way_in(self) -> "SlackConnection":
        if (self.token is None and self.webhook_url is None) or (self.token and self.webhook_url):
            raise ValueError("a Slack connection needs either `token` or `webhook_url`")
        return self

    @property
    def is_webhook(self) -> bool:
        """Both keys may be there, with the variable of one of them empty."""
        return self.token is None or bool(self.webhook_url)

    @property
    def takes_clicks(self) -> bool:
        return bool(self.app_token) and not self.is_webhook

    @property
    def limits(self) -> Limits:
        return replace(super().limits, channel_rate=self.channel_rate)

    def open(self, name: str) -> "SlackClient":
        from mcl_actions.actions.slack.client import SlackClient

        return SlackClient(
            name,
            (self.webhook_url if self.is_webhook else self.token) or Secret(""),
            is_webhook=self.is_webhook,
            api_url=self.api_url,
            timeout=self.timeout,
            app_token=self.app_token if self.takes_clicks else None,
            team_id=self.team_id,
        )
