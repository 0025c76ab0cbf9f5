"""The `jira` connection: Jira Cloud, through version 3 of its REST API."""

import base64
from datetime import datetime
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from mcl_actions.actions.messages.notice import Line, Notice, line
from mcl_actions.actions.tickets.tracker import BaseUrl, Draft, Issue, Tracker, TrackerConnection
from mcl_actions.documents.phrases import and_more
from mcl_actions.durations import Rate, RateLimit
from mcl_actions.errors import DeliveryError, Refused, Unavailable
from mcl_actions.secrets import Secret, conceal

if TYPE_CHECKING:
    from mcl_actions.http_client import Response

Json = dict[str, Any]

_PROPERTY = "mcl-actions"
_PAGE = 100
_LONGEST_NAME = 255
_USUAL_ENDS = ("done", "resolved", "fixed", "closed")


class JiraConnection(TrackerConnection):
    """A Jira Cloud site."""

    project_pattern: ClassVar[str] = r"[A-Za-z]\w+"
    project_example: ClassVar[str] = "the key of a Jira project, such as GOV"

    url: BaseUrl
    """The site, such as `https://acme.atlassian.net`."""
    email: str
    """The account that the token belongs to."""
    token: Secret
    """An API token. The account must be able to browse, create, comment on and transition issues."""
    api_url: BaseUrl | None = None
    """For a token with scopes, `https://api.atlassian.com/ex/jira/CLOUD_ID`."""
    resolved_status: str | None = None
    """The status to resolve tickets to. By default: one that Jira counts as done."""
    concurrency: int = Field(4, ge=1, le=1000)
    """The most tickets worked on at once by one worker."""
    rate: RateLimit | None = Rate(1, 1.0)
    """The most effects in a period. Each writes up to twice, and one issue takes 100 writes in 30 s."""

    def open(self, name: str) -> "Jira":
        return Jira(f"Jira ('{name}')", f"{self.api_url or self.url}/rest/api/3", self)


class Jira(Tracker):
    connection: JiraConnection

    async def create(self, project: str, draft: Draft, mark: str) -> Issue:
        labels = ["-".join(label.split())[:_LONGEST_NAME] for label in draft["labels"]]
        fields = draft["fields"] | {
            "project": {"key": project.upper()},
            "issuetype": {"name": draft["type"] or "Task"},
            # Jira counts in UTF-16, where one character may be two.
            "summary": draft["title"].encode("utf-16-le")[: 2 * _LONGEST_NAME].decode("utf-16-le", "ignore"),
            "description": _document(draft["notice"]),
            **({"labels": labels} if labels else {}),  # Even none are refused if the form has no such field.
        }
        issue = {"fields": fields, "properties": [{"key": _PROPERTY, "value": {"mark": mark}}]}
        return self._issue(self._answer(await self._send("POST", "/issue", json=issue), "key"))

    async def find(self, project: str, mark_start: str, since: float) -> Issue | None:
        """Search lags, so it only says where to start. Keys count up, and reading by key does not lag."""
        jql = f'project = "{project}" ORDER BY key DESC'
        response = await self._send("GET", "/search/jql", jql=jql, fields="key", maxResults=1)
        indexed = self._answer(response, "issues")["issues"]
        newest = int(indexed[0]["key"].rpartition("-")[2]) if indexed else 0
        issues: list[Json] = []
        for first in count(newest + 1, _PAGE):
            if not (page := await self._numbered(project, range(first, first + _PAGE))):
                break
            issues += page
        for last in range(newest, 0, -_PAGE):
            issues += (page := await self._numbered(project, range(last, max(last - _PAGE, 0), -1)))
            if page and all(_created(each) < since for each in page):
                break
        newest_first = map(self._issue, sorted(issues, key=_created, reverse=True))
        return next((issue for issue in newest_first if issue.mark.startswith(mark_start)), None)

    async def read(self, key: str) -> Issue | None:
        response = await self._send("GET", f"/issue/{key}", fields="status")
        if response.status == 404:
            await self.check_channel(key.rpartition("-")[0])  # A token that lost its rights gets 404 too.
            return None
        return self._issue(self._answer(response, "key"))

    async def comment(self, key: str, draft: Draft, mark: str) -> None:
        body = _document(draft["notice"])
        body["content"].append(_signature(mark))
        self._answer(await self._send("POST", f"/issue/{key}/comment", json={"body": body}), "id")

    async def has_comment(self, key: str, mark: str, since: float) -> bool:
        response = await self._send("GET", f"/issue/{key}/comment", orderBy="-created", maxResults=_PAGE)
        comments = self._answer(response, "comments")["comments"]
        ends = (block.get("content") for each in comments for block in each["body"]["content"][-1:])
        return _signature(mark)["content"] in ends

    async def resolve(self, key: str) -> None:
        wanted, transitions = self.connection.resolved_status, await self._transitions(key)
        if wanted:
            fitting = [each for each in transitions if each["to"]["name"].casefold() == wanted.casefold()]
        else:
            fitting = [each for each in transitions if _category(each["to"]) == "done"]
            fitting.sort(key=lambda each: _rank(each["to"]["name"]))
        await self._transition(key, fitting, f"'{wanted}'" if wanted else "a status that counts as done")

    async def reopen(self, key: str) -> None:
        fitting = [each for each in await self._transitions(key) if _category(each["to"]) != "done"]
        fitting.sort(key=lambda each: _category(each["to"]) != "new")
        await self._transition(key, fitting, "an open status")

    async def check(self) -> None:
        self._answer(await self._send("GET", "/myself"), "accountId")

    async def check_channel(self, project: str) -> None:
        self._answer(await self._send("GET", f"/project/{project.upper()}"), "key")

    async def _numbered(self, project: str, numbers: range) -> list[Json]:
        keys = [f"{project}-{number}" for number in numbers]
        query = {"issueIdsOrKeys": keys, "fields": ["created", "status"], "properties": [_PROPERTY]}
        answer = self._answer(await self._send("POST", "/issue/bulkfetch", json=query), "issues")
        if answer.get("issueErrors"):
            raise Unavailable(f"{self._http.service} could not read all the latest issues of {project}")
        return list(answer["issues"])

    async def _transitions(self, key: str) -> list[Json]:
        response = await self._send("GET", f"/issue/{key}/transitions", expand="transitions.fields")
        return list(self._answer(response, "transitions")["transitions"])

    async def _transition(self, key: str, fitting: list[Json], goal: str) -> None:
        if not fitting:
            raise Refused(
                f"{self._http.service} offers no transition of {key} to {goal}; "
                "check the workflow, and that the account may transition issues"
            )
        change: Json = {"transition": {"id": fitting[0]["id"]}}
        resolution = fitting[0].get("fields", {}).get("resolution", {})
        if resolution.get("required") and (choices := resolution.get("allowedValues")):
            change["fields"] = {"resolution": {"id": min(choices, key=lambda it: _rank(it["name"]))["id"]}}
        self._answer(await self._send("POST", f"/issue/{key}/transitions", json=change))

    def _issue(self, answer: Json) -> Issue:
        is_open = _category(answer.get("fields", {}).get("status", {})) != "done"
        mark = (answer.get("properties") or {}).get(_PROPERTY, {}).get("mark", "")
        return Issue(answer["key"], f"{self.connection.url}/browse/{answer['key']}", is_open, mark)

    def _headers(self, token: str) -> dict[str, str]:
        credentials = base64.b64encode(f"{self.connection.email}:{token}".encode()).decode()
        conceal(credentials, rotates=True)
        return {"authorization": f"Basic {credentials}", "accept": "application/json"}

    def _failure(self, response: "Response") -> DeliveryError:
        failure = self._http.failure(response)
        # A 409 says that someone else was changing the issue.
        return Unavailable(str(failure), ambiguous=True) if response.status == 409 else failure


def _created(issue: Json) -> float:
    return datetime.fromisoformat(issue["fields"]["created"]).timestamp()


def _category(status: Json) -> str:
    return str(status.get("statusCategory", {}).get("key"))


def _rank(name: str) -> int:
    """So that "Done" is chosen before "Won't Do"."""
    return _USUAL_ENDS.index(name.lower()) if name.lower() in _USUAL_ENDS else len(_USUAL_ENDS)


def _document(notice: Notice) -> Json:
    """Atlassian Document Format. Its text nodes are never parsed, so they need no escaping."""
    blocks = [_paragraph(notice["heading"])]
    if notice["custom"]:
        texts = filter(str.strip, notice["custom"].splitlines())
        blocks += [_paragraph(Line(name="", url=None, text=text)) for text in texts]
    elif lines := notice["changes"]["lines"]:
        more = notice["changes"]["total"] - len(lines)
        shown = [*lines, line(and_more(more))] if more else lines
        items = [{"type": "listItem", "content": [_paragraph(item)]} for item in shown]
        blocks.append({"type": "bulletList", "content": items})
    blocks += [_paragraph(line(text)) for text in (*notice["notes"], notice["footer"]) if text]
    return {"type": "doc", "version": 1, "content": blocks}


def _signature(mark: str) -> Json:
    return _paragraph(line(f"mcl-actions {mark}"))


def _paragraph(item: Line) -> Json:
    nodes: list[Json] = []
    if item["name"]:
        link = {"marks": [{"type": "link", "attrs": {"href": item["url"]}}]} if item["url"] else {}
        nodes.append({"type": "text", "text": item["name"], **link})
    if item["text"]:
        nodes.append({"type": "text", "text": (": " if nodes else "") + item["text"]})
    return {"type": "paragraph", "content": nodes}
