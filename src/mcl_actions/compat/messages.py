"""The official `hello_world`, `slack` and `teams`."""

import json
import os
from typing import Any, ClassVar

from pydantic import Field

from mcl_actions.actions.action import Attempt
from mcl_actions.actions.slack.step import Slack
from mcl_actions.actions.teams.step import Teams
from mcl_actions.compat.envelopes import ENTITY_CHANGE, Envelope
from mcl_actions.compat.form import Strict
from mcl_actions.compat.official_action import EnvelopeAction, OfficialAction
from mcl_actions.documents.mistakes import Mistake, Mistakes
from mcl_actions.documents.validation import validated
from mcl_actions.events.event import SECRET_ASPECTS, SYSTEM_ACTOR
from mcl_actions.pipelines.pipeline import Step
from mcl_actions.secrets import MASK

_ONE_A_SECOND = "1/s"


class _Greet(EnvelopeAction):
    to_upper: bool

    def perform(self, attempt: Attempt) -> None:
        event = attempt.payload["event"]
        if event.get("aspectName") in SECRET_ASPECTS:
            for side in event.keys() & {"aspect", "previousAspectValue"}:
                event[side]["value"] = MASK
        text = json.dumps(attempt.payload, indent=4)
        print(f"Hello world! Received event:\n{text.upper() if self.to_upper else text}", flush=True)


class HelloWorld(OfficialAction):
    to_upper: bool | None = None

    def step(self) -> Step:
        return Step("hello_world", _Greet(to_upper=bool(self.to_upper)), None)


class Chat(OfficialAction, Strict):
    event_types: ClassVar[tuple[str, ...]] = (ENTITY_CHANGE,)

    base_url: str = "http://localhost:9002/"
    suppress_system_activity: bool = True

    def takes(self, envelope: Envelope) -> bool:
        actor = envelope["event"].get("auditStamp", {}).get("actor")
        return not (self.suppress_system_activity and actor == SYSTEM_ACTOR)


class SlackChat(Chat):
    bot_token: str = Field(min_length=1, repr=False)
    signing_secret: str | None = Field(None, repr=False)
    default_channel: str = Field(min_length=1)

    def step(self) -> Step:
        try:
            return Step("slack", validated(Slack, {"to": self.channel, "fold": False}), "slack")
        except Mistakes as error:
            raise Mistakes([Mistake(("default_channel",), str(error))]) from None

    @property
    def channel(self) -> str:
        """Slack takes a name without its `#`, and here no name is a keyword such as `owners`."""
        name = self.default_channel.strip()
        return f"#{name}" if name[:1].isalnum() and not name.isupper() and "@" not in name else name

    def connections(self) -> dict[str, Any]:
        api = {"api_url": url} if (url := os.environ.get("SLACK_API_URL")) else {}
        return {"slack": {"slack": {"token": self.bot_token, **api}}}


class TeamsChat(Chat):
    webhook_url: str = Field(min_length=1, repr=False)

    def step(self) -> Step:
        return Step("teams", validated(Teams, {"fold": False}), "teams")

    def connections(self) -> dict[str, Any]:
        return {"teams": {"teams": {"url": self.webhook_url, "rate": _ONE_A_SECOND}}}
