"""What `ticket` needs of Jira and of GitHub, and what their connections share."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypedDict

from pydantic import AfterValidator

from mcl_actions.actions.connection import Connection, Limits
from mcl_actions.actions.messages.notice import Notice
from mcl_actions.documents.mistakes import quoted
from mcl_actions.errors import DeliveryError, Misconfigured, Unavailable
from mcl_actions.secrets import Secret
from mcl_actions.setting_types import NOT_A_URL, WorkspacePath, is_web_url

if TYPE_CHECKING:
    from mcl_actions.http_client import Response

TRACKER = "jira or github"
"""The kind of connection that `ticket` needs."""

_REQUESTS_IN_AN_ATTEMPT = 4
_LARGEST_ANSWER = 32 * 2**20


class Draft(TypedDict):
    """What to say in a new ticket or a comment, for either service."""

    title: str
    notice: Notice
    markdown: str | None
    """The step's own text as Markdown. The notice has it as plain text."""
    labels: list[str]
    type: str | None
    fields: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Form:
    """What all of a step's tickets have in common."""

    type: str | None
    fields: frozenset[str]
    """The names of those that it fills in, beyond a title and a text."""
    is_resolved: bool
    """Whether we will resolve them."""


@dataclass(frozen=True, slots=True)
class Issue:
    key: str
    """Such as `GOV-12` or `acme/governance#12`."""
    url: str
    is_open: bool = True
    mark: str = ""
    """What it was created with, if we created it."""


def _base_url(url: str) -> str:
    if url and not is_web_url(url):  # Empty while its variable is not set.
        raise ValueError(f"this {NOT_A_URL}")
    return url.rstrip("/")


BaseUrl = Annotated[str, AfterValidator(_base_url)]


class TrackerConnection(Connection):
    project_pattern: ClassVar[str]
    project_example: ClassVar[str]

    token: Secret
    ca_file: WorkspacePath | None = None
    """A PEM file of the authorities to trust, behind a private CA."""

    @property
    def limits(self) -> Limits:
        return replace(super().limits, timeout=self.timeout * _REQUESTS_IN_AN_ATTEMPT)

    def fault_in(self, project: str) -> str | None:
        if re.fullmatch(self.project_pattern, project, re.ASCII):
            return None
        return f"{quoted(project)} is not {self.project_example}"


class Tracker(ABC):
    """An open connection. A `mark` is our id for a ticket or a comment, by which it can be found again."""

    def __init__(self, service: str, api_url: str, connection: TrackerConnection) -> None:
        from mcl_actions.http_client import HttpClient, Tls

        self.connection = connection
        self._api_url = api_url
        self._http = HttpClient(service, connection.timeout, Tls(ca_file=connection.ca_file))

    @abstractmethod
    async def create(self, project: str, draft: Draft, mark: str) -> Issue: ...

    @abstractmethod
    async def find(self, project: str, mark_start: str, since: float) -> Issue | None:
        """The newest whose mark starts so. It sees all that were created after `since`, however lately."""

    @abstractmethod
    async def read(self, key: str) -> Issue | None:
        """None if it was deleted. One that was moved has a new key."""

    @abstractmethod
    async def comment(self, key: str, draft: Draft, mark: str) -> None: ...

    @abstractmethod
    async def has_comment(self, key: str, mark: str, since: float) -> bool: ...

    @abstractmethod
    async def resolve(self, key: str) -> None: ...

    @abstractmethod
    async def reopen(self, key: str) -> None: ...

    @abstractmethod
    async def check(self) -> None: ...

    @abstractmethod
    async def check_project(self, project: str) -> None:
        """Raise unless the token can see the project."""

    @abstractmethod
    async def check_form(self, project: str, form: Form) -> None:
        """Raise if the project would refuse such tickets, as far as can be told without creating one."""

    async def close(self) -> None:
        await self._http.close()

    @abstractmethod
    def _headers(self, token: str) -> dict[str, str]: ...

    @abstractmethod
    def _failure(self, response: "Response") -> DeliveryError: ...

    async def _send(self, method: str, path: str, *, json: Any = None, **params: str | int) -> "Response":
        token = await self.connection.token.reveal()
        if not (token.isascii() and token.isprintable()):
            raise Misconfigured(f"the token of {self._http.service} must be one line of ASCII")
        return await self._http.request(
            method,
            self._api_url + path,
            params=params,
            headers=self._headers(token),
            json=json,
            max_bytes=_LARGEST_ANSWER,
            # That is how GitHub answers for a renamed repository. httpx keeps the token from other hosts.
            follow_redirects=True,
        )

    def _answer(self, response: "Response", expect: str | None = None) -> Any:
        """The JSON of a success: an object with the key `expect`, or else a list."""
        if not response.is_success:
            failure = self._failure(response)
            if isinstance(failure, Misconfigured):
                self.connection.token.expire()
                failure.ambiguous |= response.status in (404, 410)  # It may be about one project only.
            raise failure
        if response.status == 204 and not expect:
            return None
        if not response.is_whole:
            raise Unavailable(f"{self._http.service} did not finish its answer")
        answer = response.json()
        if not (isinstance(answer, dict) and expect in answer if expect else isinstance(answer, list)):
            raise Misconfigured(f"{self._http.service} did not answer as its API does; check the address")
        return answer
