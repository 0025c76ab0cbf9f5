"""The `jira` connection: Jira Cloud, through version 3 of its REST API."""

import base64
from datetime import datetime
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from mcl_actions.actions.tickets.jira_document import Json, document, signature
from mcl_actions.actions.tickets.jira_workflow import (
    Transition,
    Walk,
    category_of,
    fields_in_the_way,
    is_declined,
    leading_to,
    meaning_fixed,
    must_be_given,
    plainly_fixed,
)
from mcl_actions.actions.tickets.tracker import BaseUrl, Draft, Form, Issue, Tracker, TrackerConnection
from mcl_actions.durations import Rate, RateLimit
from mcl_actions.errors import DeliveryError, Misconfigured, Refused, Unavailable
from mcl_actions.secrets import Secret, conceal

if TYPE_CHECKING:
    from mcl_actions.http_client import Response

_PROPERTY = "mcl-actions"
_PAGE = 100
_LONGEST_NAME = 255
_USUAL_TYPE = "Task"
_MOST_MOVES = 8
_SET_BY_US = {"project", "issuetype", "summary", "description"}
_FAILED_SIGN_IN = {"AUTHENTICATED_FAILED", "AUTHENTICATION_DENIED"}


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
    """The status to resolve tickets to. By default: Done, or the workflow's one end that declines nothing."""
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
            "issuetype": {"name": draft["type"] or _USUAL_TYPE},
            # Jira counts in UTF-16, where one character may be two.
            "summary": draft["title"].encode("utf-16-le")[: 2 * _LONGEST_NAME].decode("utf-16-le", "ignore"),
            "description": document(draft["notice"]),
            **({"labels": labels} if labels else {}),  # Even none are refused if the form has no such field.
        }
        issue = {"fields": fields, "properties": [{"key": _PROPERTY, "value": {"mark": mark}}]}
        response = await self._send("POST", "/issue", json=issue)
        if _is_about(response, "project"):
            await self.check()  # An expired token gets this answer too.
            raise Misconfigured(
                f"{self._http.service} answered 400: {response.excerpt}; "
                f"check that {project.upper()} exists, and that the account may create issues in it",
                ambiguous=True,
            )
        if _is_about(response, "issuetype"):
            await self._issue_type(project, draft["type"])  # Its error lists the project's types.
        return self._issue(self._answer(response, "key"))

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
            await self.check_project(key.rpartition("-")[0])  # A token that lost its rights gets 404 too.
            return None
        return self._issue(self._answer(response, "key"))

    async def comment(self, key: str, draft: Draft, mark: str) -> None:
        body = document(draft["notice"], signature(mark))
        self._answer(await self._send("POST", f"/issue/{key}/comment", json={"body": body}), "id")

    async def has_comment(self, key: str, mark: str, since: float) -> bool:
        response = await self._send("GET", f"/issue/{key}/comment", orderBy="-created", maxResults=_PAGE)
        comments = self._answer(response, "comments")["comments"]
        ends = (block.get("content") for each in comments for block in each["body"]["content"][-1:])
        return signature(mark)["content"] in ends

    async def resolve(self, key: str) -> None:
        goal = self.connection.resolved_status
        walk = Walk()
        for _ in range(_MOST_MOVES):
            offered = await self._transitions(key)
            goal = goal or plainly_fixed(offered)
            if not goal and any(each.category == "done" and not is_declined(each.status) for each in offered):
                goal = await self._fixed_status_of(key)
            if last := leading_to(goal or "", offered):
                await self._take(key, last)
                return
            if needed := fields_in_the_way(goal or "", offered):
                raise Refused(f"we cannot move {key} to '{goal}': that requires {', '.join(needed)}")
            if (step := walk.onward(offered)) is None:
                break
            await self._take(key, step)
        left = f", so it was left in '{walk.passed[-1]}'" if walk.passed else ""
        raise Refused(
            f"{self._http.service} offers no transition of {key} to '{goal or 'Done'}'{left}; "
            "check the workflow and that the account may transition issues, or set `resolved_status`"
        )

    async def reopen(self, key: str) -> None:
        fitting = [
            each for each in await self._transitions(key) if each.category != "done" and each.can_be_taken
        ]
        if not fitting:
            raise Refused(
                f"{self._http.service} offers no transition of {key} to an open status; "
                "check the workflow, and that the account may transition issues"
            )
        await self._take(key, min(fitting, key=lambda each: each.category != "new"))

    async def check(self) -> None:
        self._answer(await self._send("GET", "/myself"), "accountId")

    async def check_project(self, project: str) -> None:
        self._answer(await self._send("GET", f"/project/{project.upper()}"), "key")

    async def check_form(self, project: str, form: Form) -> None:
        issue_type = await self._issue_type(project, form.type)
        path = f"/issue/createmeta/{project.upper()}/issuetypes/{issue_type['id']}"
        fields = {field["fieldId"]: field for field in await self._paged(path, "fields")}
        given = {*_SET_BY_US, *form.fields}
        kind = f"a {issue_type['name']} in {project.upper()}"
        # Jira makes the account the reporter, though it lists that field as required.
        required = {name for name, field in fields.items() if must_be_given(field)} - {"reporter"}
        if missing := sorted(required - given):
            named = ", ".join(f"{name} ({fields[name]['name']})" for name in missing)
            raise Refused(f"{kind} needs {named}; give a value under the step's `fields`")
        if unknown := sorted(given - {"project", "issuetype"} - fields.keys()):
            raise Refused(f"the form of {kind} has no {', '.join(unknown)}, so Jira would refuse each ticket")
        if form.is_resolved:
            await self._fixed_status(project, issue_type["id"])

    async def _issue_type(self, project: str, name: str | None) -> Json:
        name = name or _USUAL_TYPE
        types = await self._paged(f"/issue/createmeta/{project.upper()}/issuetypes", "issueTypes")
        if not types:
            raise Misconfigured(
                f"the account of {self._http.service} may not create issues in {project.upper()}",
                ambiguous=True,
            )
        for each in types:
            if name.casefold() in (each["name"].casefold(), each.get("untranslatedName", "").casefold()):
                return each
        choices = ", ".join(each["name"] for each in types if not each.get("subtask"))
        raise Refused(
            f"{project.upper()} has no issue type '{name}'; set the step's `type` to one of {choices}"
        )

    async def _fixed_status_of(self, key: str) -> str:
        issue = self._answer(await self._send("GET", f"/issue/{key}", fields="issuetype"), "fields")
        return await self._fixed_status(key.rpartition("-")[0], issue["fields"]["issuetype"]["id"])

    async def _fixed_status(self, project: str, issue_type: str) -> str:
        workflows = self._answer(await self._send("GET", f"/project/{project.upper()}/statuses"))
        statuses = [status for each in workflows if each["id"] == issue_type for status in each["statuses"]]
        ends = [status["name"] for status in statuses if category_of(status) == "done"]
        wanted = self.connection.resolved_status
        if wanted and wanted.casefold() in (status["name"].casefold() for status in statuses):
            return wanted
        if not wanted and (fixed := meaning_fixed(ends)):
            return fixed
        fault = f"has no status '{wanted}'" if wanted else "has no end that plainly means fixed"
        raise Refused(
            f"the workflow of {project.upper()} {fault}; its ends are {', '.join(ends) or 'none'}. "
            "Name the right one in the connection's `resolved_status`"
        )

    async def _paged(self, path: str, key: str) -> list[Json]:
        items: list[Json] = []
        while True:
            page = self._answer(await self._send("GET", path, startAt=len(items), maxResults=_PAGE), key)
            items += page[key]
            if not page[key] or len(items) >= page.get("total", 0):
                return items

    async def _numbered(self, project: str, numbers: range) -> list[Json]:
        keys = [f"{project}-{number}" for number in numbers]
        query = {"issueIdsOrKeys": keys, "fields": ["created", "status"], "properties": [_PROPERTY]}
        answer = self._answer(await self._send("POST", "/issue/bulkfetch", json=query), "issues")
        if answer.get("issueErrors"):
            raise Unavailable(f"{self._http.service} could not read all the latest issues of {project}")
        return list(answer["issues"])

    async def _transitions(self, key: str) -> list[Transition]:
        response = await self._send("GET", f"/issue/{key}/transitions", expand="transitions.fields")
        return [Transition.from_json(each) for each in self._answer(response, "transitions")["transitions"]]

    async def _take(self, key: str, transition: Transition) -> None:
        self._answer(await self._send("POST", f"/issue/{key}/transitions", json=transition.request))

    async def _send(self, method: str, path: str, *, json: Any = None, **params: str | int) -> "Response":
        """Jira takes a caller with a bad token for a stranger: a search finds nothing, and gives a 200."""
        response = await super()._send(method, path, json=json, **params)
        reasons = response.headers.get("x-seraph-loginreason", "").replace(",", " ").split()
        if _FAILED_SIGN_IN.intersection(reasons):
            self.connection.token.expire()
            raise Misconfigured(
                f"{self._http.service} did not accept the token, which may have expired; "
                "check `email` and `token`, and for a token with scopes, `api_url`"
            )
        return response

    def _issue(self, answer: Json) -> Issue:
        is_open = category_of(answer.get("fields", {}).get("status", {})) != "done"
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


def _is_about(response: "Response", field: str) -> bool:
    answer = response.json()
    return response.status == 400 and isinstance(answer, dict) and field in (answer.get("errors") or ())
