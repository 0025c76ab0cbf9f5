"""The `github` connection: issues, through the REST API."""

import re
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from mcl_actions.actions.messages.markdown import as_markdown, without_references
from mcl_actions.actions.tickets.tracker import BaseUrl, Draft, Form, Issue, Tracker, TrackerConnection
from mcl_actions.documents.phrases import clip
from mcl_actions.durations import Rate, RateLimit
from mcl_actions.errors import DeliveryError, Refused, Unavailable
from mcl_actions.secrets import Secret

if TYPE_CHECKING:
    from mcl_actions.http_client import Response

_PAGE = 100
_LONGEST_TITLE = 256
_LONGEST_LABEL = 50
_USUAL_WAIT = 60.0
_MARK = re.compile(r"<!-- mcl-actions (.+?) -->")
_TOO_FAST = re.compile(r"rate limit|submitted too quickly", re.IGNORECASE)


class GitHubConnection(TrackerConnection):
    """GitHub's issues."""

    project_pattern: ClassVar[str] = r"[\w-]+/(?!\.\.?$)[\w.-]+"
    project_example: ClassVar[str] = "a GitHub repository, such as acme/governance"

    token: Secret
    """A token that may read and write the repository's issues."""
    api_url: BaseUrl = "https://api.github.com"
    """For GitHub Enterprise Server, `https://HOST/api/v3`."""
    concurrency: int = Field(1, ge=1, le=1000)
    """The most tickets worked on at once by one worker. GitHub asks for one."""
    rate: RateLimit | None = Rate(30, 60.0)
    """The most effects in a period. Each writes up to twice, and GitHub allows 80 writes a minute."""

    def open(self, name: str) -> "GitHub":
        return GitHub(f"GitHub ('{name}')", self.api_url, self)


class GitHub(Tracker):
    async def create(self, project: str, draft: Draft, mark: str) -> Issue:
        issue = {
            "title": clip(without_references(draft["title"]), _LONGEST_TITLE),
            "body": _body(draft, mark),
            "labels": [clip(label.replace(",", " "), _LONGEST_LABEL) for label in draft["labels"]],
            **({"type": draft["type"]} if draft["type"] else {}),
        }
        response = await self._send("POST", f"/repos/{project}/issues", json=draft["fields"] | issue)
        return _issue(self._answer(response, "number"))

    async def find(self, project: str, mark_start: str, since: float) -> Issue | None:
        """By the repository's own list, because search lags."""
        async for each in self._listed(f"/repos/{project}/issues", since, state="all", sort="created"):
            if (issue := _issue(each)).mark.startswith(mark_start):
                return issue
        return None

    async def read(self, key: str) -> Issue | None:
        response = await self._send("GET", _path(key))
        if response.status in (404, 410):
            await self.check_project(key.partition("#")[0])  # A token that lost its rights gets 404 too.
            return None
        return _issue(self._answer(response, "number"))

    async def comment(self, key: str, draft: Draft, mark: str) -> None:
        response = await self._send("POST", f"{_path(key)}/comments", json={"body": _body(draft, mark)})
        self._answer(response, "id")

    async def has_comment(self, key: str, mark: str, since: float) -> bool:
        return mark in [_mark_of(each) async for each in self._listed(f"{_path(key)}/comments", since)]

    async def resolve(self, key: str) -> None:
        await self._edit(key, state="closed", state_reason="completed")

    async def reopen(self, key: str) -> None:
        await self._edit(key, state="open", state_reason="reopened")

    async def check(self) -> None:
        # Any kind of token may ask this. A server without rate limits answers 404, after checking the token.
        if (response := await self._send("GET", "/rate_limit")).status != 404:
            self._answer(response, "resources")

    async def check_project(self, project: str) -> None:
        if not self._answer(await self._send("GET", f"/repos/{project}"), "has_issues")["has_issues"]:
            raise Refused(f"issues are turned off in {project}")

    async def check_form(self, project: str, form: Form) -> None:
        """GitHub requires nothing but a title, and drops what it does not know."""

    async def _edit(self, key: str, **changes: str) -> None:
        self._answer(await self._send("PATCH", _path(key), json=changes), "number")

    async def _listed(self, path: str, since: float, **params: str) -> AsyncIterator[dict[str, Any]]:
        params["since"] = f"{datetime.fromtimestamp(max(since, 0), UTC):%Y-%m-%dT%H:%M:%SZ}"
        for page in count(1):
            items = self._answer(await self._send("GET", path, per_page=_PAGE, page=page, **params))
            for item in items:
                yield item
            if len(items) < _PAGE:
                return

    def _headers(self, token: str) -> dict[str, str]:
        return {"authorization": f"Bearer {token}", "accept": "application/vnd.github+json"}

    def _failure(self, response: "Response") -> DeliveryError:
        failure, wait = self._http.failure(response), _wait_asked_for(response)
        return failure if wait is None else Unavailable(str(failure), retry_after=wait)


def _wait_asked_for(response: "Response") -> float | None:
    """A rate limit can come as a 403 or a 422, which otherwise mean that trying again is futile."""
    headers = response.headers
    if response.status not in (403, 422, 429):
        return None
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(1.0, int(reset) - time.time())
    return _USUAL_WAIT if response.status == 429 or _TOO_FAST.search(response.excerpt) else None


def _path(key: str) -> str:
    return "/repos/" + key.replace("#", "/issues/")


def _body(draft: Draft, mark: str) -> str:
    """The mark comes first, where nothing that a template prints can hide it or stand in for it."""
    return f"<!-- mcl-actions {mark} -->\n\n{as_markdown({**draft['notice'], 'custom': draft['markdown']})}"


def _mark_of(item: dict[str, Any]) -> str:
    found = _MARK.match(item.get("body") or "")
    return found[1] if found else ""


def _issue(answer: dict[str, Any]) -> Issue:
    repository = "/".join(answer["repository_url"].split("/")[-2:])
    key = f"{repository}#{answer['number']}"
    return Issue(key, answer["html_url"], answer["state"] == "open", _mark_of(answer))
