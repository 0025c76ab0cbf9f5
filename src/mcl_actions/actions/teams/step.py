"""The `teams` action and its connection."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, cast
from urllib.parse import urlsplit

from pydantic import model_validator

from mcl_actions.actions.action import Attempt, Effect, Execution
from mcl_actions.actions.connection import Connection
from mcl_actions.actions.messages.letters import Letter, fold_letters
from mcl_actions.actions.messages.message import ChatMessage
from mcl_actions.actions.messages.people import Contact, is_group
from mcl_actions.actions.messages.targets import refuse_channels
from mcl_actions.actions.teams.card import teams_message
from mcl_actions.durations import Rate, RateLimit
from mcl_actions.errors import Misconfigured, Refused
from mcl_actions.setting_types import SecretUrl

_RETIRED_HOSTS = (".webhook.office.com", ".outlook.office.com", ".outlook.office365.com")
_RETIRED = (
    "this is the URL of an Office 365 connector, which Microsoft has retired; "
    "make a workflow with the trigger 'When a Teams webhook request is received' and use its URL"
)
_OLD_WORKFLOW_HOST = ".logic.azure.com"
_OLD_WORKFLOW = (
    "Power Automate has left logic.azure.com; unless this is an Azure Logic App, "
    "copy the workflow's URL again"
)
_IS_OFF = "WorkflowTriggerIsNotEnabled"
"""It comes with a 400, as a bad message does."""


def _is_on(url: str, hosts: str | tuple[str, ...]) -> bool:
    return f".{urlsplit(url).hostname}".endswith(hosts)


class TeamsConnection(Connection):
    """One Teams channel or chat, through a workflow."""

    url: SecretUrl
    """The URL of a workflow whose trigger is "When a Teams webhook request is received". It is a secret."""
    rate: RateLimit | None = Rate(25, 300.0)
    """The most messages in a period. The default, `25/5m`, is what Microsoft allows the Flow bot."""

    @property
    def warnings(self) -> list[str]:
        url = self.url.literal or ""
        if _is_on(url, _RETIRED_HOSTS):
            return [_RETIRED]
        return [_OLD_WORKFLOW] if _is_on(url, _OLD_WORKFLOW_HOST) else []

    def open(self, name: str) -> "TeamsClient":
        return TeamsClient(name, self)


class TeamsClient:
    def __init__(self, name: str, connection: TeamsConnection) -> None:
        from mcl_actions.http_client import HttpClient

        self._url = connection.url
        self._http = HttpClient(f"Teams ('{name}')", connection.timeout)

    async def post(self, message: dict[str, Any]) -> str:
        try:
            return await self._http.post_json(self._url, message)
        except Refused as error:
            if _IS_OFF not in str(error):
                raise
        self._url.expire()
        raise Misconfigured(
            f"{self._http.service} answered {_IS_OFF}: the workflow is off, suspended or deleted; "
            "turn it on in Power Automate, or set the URL of a new one"
        )

    async def check(self) -> None:
        url = await self._url.reveal()
        self._http.address(url)
        if _is_on(url, _RETIRED_HOSTS):
            raise Misconfigured(f"{self._http.service}: {_RETIRED}")

    async def close(self) -> None:
        await self._http.close()


class Teams(ChatMessage):
    """Post an Adaptive Card to a Teams channel. The people in `to` are mentioned on it."""

    shorthand: ClassVar[str] = "text"
    connection_kind: ClassVar[str] = "teams"
    longest_text: ClassVar[int] = 2000

    @model_validator(mode="after")
    def _only_people(self) -> "Teams":
        refuse_channels(self.targets, "Teams")
        return self

    def addresses(self, contact: Contact) -> Iterable[str | None]:
        return [None if is_group(contact) else contact["email"]]

    async def plan_letters(self, execution: Execution) -> list[Effect]:
        return await self.plan_one(execution)

    def fold(self, payloads: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return dict(fold_letters(cast(Sequence[Letter], payloads)))

    async def send(self, letter: Letter, attempt: Attempt) -> str:
        client: TeamsClient = attempt.client
        return await client.post(teams_message(letter["notice"], letter["mentions"]))
