"""A stand-in for Jira Cloud, with one small workflow."""

import base64
import json
import re
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from mcl_actions.sandbox.server import RECEIVED
from mcl_actions.sandbox.tracker import Ticket, Tracker

_LONGEST_SUMMARY = 255
_LONGEST_DOCUMENT = 32_767
_MOST_FETCHED = 100
_MOST_ON_A_PAGE = 50
_FIRST_STATUS = {"name": "To Do", "statusCategory": {"key": "new"}}


def transition(id_: str, status: str, category: str) -> dict[str, Any]:
    to = {"name": status, "statusCategory": {"key": category}}
    return {"id": id_, "name": status, "to": to, "fields": {}}


def form_field(name: str, *, required: bool = False, has_default: bool = False) -> dict[str, Any]:
    return {"name": name, "required": required, "hasDefaultValue": has_default}


class Jira(Tracker):
    def __init__(self) -> None:
        super().__init__()
        self.email = "mcl-actions@example.com"
        self.transitions = [
            transition("11", "In Progress", "indeterminate"),
            transition("21", "To Do", "new"),
            transition("31", "Won't Do", "done"),
            transition("41", "Done", "done"),
        ]
        self.offered_in: dict[str, list[str]] = {}
        """By status, the ids of the transitions from it. A status that is not listed offers all."""
        self.status_of: dict[str, str] = {}
        """By key, where the last transition led."""
        self.issue_types = ["Task", "Bug", "Story"]
        self.form = {
            "project": form_field("Project", required=True),
            "issuetype": form_field("Issue Type", required=True),
            "summary": form_field("Summary", required=True),
            "reporter": form_field("Reporter", required=True, has_default=True),
            "priority": form_field("Priority", has_default=True),
            **{
                name: form_field(name.title()) for name in ("description", "labels", "assignee", "components")
            },
        }
        """By id, the fields of every type. Any `customfield_` is taken too."""

    @property
    def connection(self) -> dict[str, str]:
        return {"url": self.origin, "email": self.email, "token": self.token}

    def text_of(self, body: Any) -> str:
        if not body or "text" in body:
            return str(body["text"]) if body else ""
        return ("" if body["type"] == "paragraph" else "\n").join(map(self.text_of, body.get("content", ())))

    def _key(self, project: str, number: int) -> str:
        return f"{project}-{number}"

    def _unauthorized(self, request: web.Request) -> web.Response | None:
        credentials = base64.b64encode(f"{self.email}:{self.token}".encode()).decode()
        if request.headers.get("Authorization") == f"Basic {credentials}":
            return None
        refusal = self._answer_to_a_stranger(request)
        refusal.headers["X-Seraph-LoginReason"] = "AUTHENTICATED_FAILED"
        return refusal

    def _answer_to_a_stranger(self, request: web.Request) -> web.Response:
        """Jira takes a wrong token for no token, and shows strangers an empty site."""
        if request.path.endswith("/myself"):
            return _error(401, "Not authenticated.")
        if request.path.endswith(("/search/jql", "/bulkfetch")):
            return web.json_response({"issues": []})
        if request.path.endswith("/issue"):
            return _field_error("project", "No such project, or no right to create issues in it.")
        return _error(404, "Not found, or not visible.")

    def _rate_limited(self, seconds: int) -> web.Response:
        response = _error(429, "Too many requests.")
        response.headers["Retry-After"] = str(seconds)
        return response

    def _is_write(self, request: web.Request) -> bool:
        return request.method != "GET" and not request.path.endswith("/bulkfetch")

    def _application(self, app: web.Application) -> None:
        app.middlewares.append(self._admit)
        for method, path, handler in (
            ("GET", "myself", self._myself),
            ("GET", "project/{project}", self._project),
            ("GET", "project/{project}/statuses", self._statuses),
            ("GET", "issue/createmeta/{project}/issuetypes", self._types),
            ("GET", "issue/createmeta/{project}/issuetypes/{type}", self._fields),
            ("GET", "search/jql", self._search),
            ("POST", "issue", self._create),
            ("POST", "issue/bulkfetch", self._fetch),
            ("GET", "issue/{key}", self._get),
            ("GET", "issue/{key}/comment", self._comments),
            ("POST", "issue/{key}/comment", self._comment),
            ("GET", "issue/{key}/transitions", self._transitions),
            ("POST", "issue/{key}/transitions", self._transition),
        ):
            app.router.add_route(method, f"/rest/api/3/{path}", handler)

    async def _myself(self, _: web.Request) -> web.Response:
        return web.json_response({"accountId": "sandbox"})

    async def _project(self, request: web.Request) -> web.Response:
        if (project := request.match_info["project"]) in self.hidden_projects:
            return _error(404, f"No project could be found with key '{project}'.")
        return web.json_response({"key": project})

    async def _statuses(self, _: web.Request) -> web.Response:
        reached = (each["to"] for each in self.transitions)
        statuses = list({status["name"]: status for status in (_FIRST_STATUS, *reached)}.values())
        return web.json_response([self._type(name) | {"statuses": statuses} for name in self.issue_types])

    async def _types(self, request: web.Request) -> web.Response:
        return _page(request, "issueTypes", [self._type(name) for name in self.issue_types])

    async def _fields(self, request: web.Request) -> web.Response:
        return _page(request, "fields", [{"fieldId": name, **field} for name, field in self.form.items()])

    def _type(self, name: str) -> dict[str, Any]:
        return {"id": str(10_000 + self.issue_types.index(name)), "name": name, "subtask": False}

    async def _search(self, request: web.Request) -> web.Response:
        query = re.fullmatch(r'project = "(\w+)" ORDER BY key DESC', request.query.get("jql", ""))
        if query is None:
            return _error(400, "The stand-in only lists a project's issues, newest first.")
        found = [it for it in reversed(self._indexed()) if it.project == query[1].upper()]
        most = int(request.query.get("maxResults", 50))
        return web.json_response({"issues": [self._json(it) for it in found[:most]]})

    async def _create(self, request: web.Request) -> web.Response:
        sent = request[RECEIVED].json
        fields = sent.get("fields", {})
        project, summary = fields.get("project", {}).get("key"), fields.get("summary", "")
        if not project or project in self.hidden_projects:
            return _field_error("project", "No such project, or no right to create issues in it.")
        if fields.get("issuetype", {}).get("name") not in self.issue_types:
            return _field_error("issuetype", "The project has no such type.")
        for name, field in self.form.items():
            if field["required"] and not field["hasDefaultValue"] and name not in fields:
                return _field_error(name, f"{field['name']} is required.")
        for name in fields.keys() - self.form.keys():
            if not name.startswith("customfield_"):
                return _field_error(name, "It is unknown, or not on the form.")
        if not 0 < len(summary.encode("utf-16-le")) <= 2 * _LONGEST_SUMMARY or "\n" in summary:
            return _error(400, "The summary must be one line of at most 255 characters.")
        if any(" " in label for label in fields.get("labels", ())):
            return _error(400, "A label cannot contain spaces.")
        if not isinstance(fields.get("description", {}), dict):
            return _error(400, "The description must be an Atlassian document.")
        if _is_too_long(fields.get("description")):
            return _error(400, "CONTENT_LIMIT_EXCEEDED")
        ticket = self.add(project, summary, fields.get("description"), sent)
        return web.json_response({"id": str(len(self.tickets)), "key": ticket.key}, status=201)

    async def _fetch(self, request: web.Request) -> web.Response:
        query = request[RECEIVED].json
        if len(keys := {key.upper() for key in query["issueIdsOrKeys"]}) > _MOST_FETCHED:
            return _error(400, "At most 100 issues can be fetched.")
        issues = [self._json(it, *query.get("properties", ())) for it in self._visible() if it.key in keys]
        return web.json_response({"issues": issues, "issueErrors": []})

    async def _get(self, request: web.Request) -> web.Response:
        return web.json_response(self._json(self._ticket(request)))

    async def _comments(self, request: web.Request) -> web.Response:
        comments = [{"body": body} for body in self._ticket(request).comments]
        if request.query.get("orderBy") == "-created":
            comments.reverse()
        return web.json_response({"comments": comments[: int(request.query.get("maxResults", 50))]})

    async def _comment(self, request: web.Request) -> web.Response:
        ticket, body = self._ticket(request), request[RECEIVED].json.get("body")
        if not isinstance(body, dict):
            return _error(400, "The comment must be an Atlassian document.")
        if _is_too_long(body):
            return _error(400, "CONTENT_LIMIT_EXCEEDED")
        self._add_comment(ticket, body)
        return web.json_response({"id": str(len(ticket.comments))}, status=201)

    async def _transitions(self, request: web.Request) -> web.Response:
        return web.json_response({"transitions": self._offered(self._ticket(request))})

    async def _transition(self, request: web.Request) -> web.Response:
        ticket, sent = self._ticket(request), request[RECEIVED].json
        chosen = next((it for it in self._offered(ticket) if it["id"] == sent["transition"]["id"]), None)
        if chosen is None:
            return _error(400, "The transition is not valid from this status.")
        required = {name for name, field in chosen["fields"].items() if field.get("required")}
        if not required <= sent.get("fields", {}).keys() <= chosen["fields"].keys():
            return _error(400, "The transition's fields are not valid.")
        self.status_of[ticket.key] = chosen["to"]["name"]
        is_open = chosen["to"]["statusCategory"]["key"] != "done"
        if is_open != ticket.is_open:
            self._set_open(ticket, is_open)
        return web.Response(status=204)

    def _offered(self, ticket: Ticket) -> list[dict[str, Any]]:
        ids = self.offered_in.get(self.status_of.get(ticket.key, str(_FIRST_STATUS["name"])))
        return [each for each in self.transitions if ids is None or each["id"] in ids]

    def _ticket(self, request: web.Request) -> Ticket:
        ticket = next((it for it in self._visible() if it.key == request.match_info["key"]), None)
        if ticket is None:
            raise web.HTTPNotFound
        return ticket

    def _json(self, ticket: Ticket, *properties: str) -> dict[str, Any]:
        held = {each["key"]: each["value"] for each in ticket.sent.get("properties", ())}
        fields = {
            "created": f"{datetime.fromtimestamp(ticket.created_at, UTC):%Y-%m-%dT%H:%M:%S}.000+0000",
            "status": {"statusCategory": {"key": "new" if ticket.is_open else "done"}},
            "issuetype": self._type(ticket.sent["fields"]["issuetype"]["name"]) if ticket.sent else {},
        }
        asked = {key: held[key] for key in properties if key in held}
        return {"key": ticket.key, "fields": fields, "properties": asked}


def _is_too_long(document: Any) -> bool:
    """Jira counts the document's JSON, in UTF-16."""
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode("utf-16-le")) > 2 * _LONGEST_DOCUMENT


def _page(request: web.Request, key: str, items: list[dict[str, Any]]) -> web.Response:
    start = int(request.query.get("startAt", 0))
    most = min(int(request.query.get("maxResults", _MOST_ON_A_PAGE)), _MOST_ON_A_PAGE)
    return web.json_response(
        {"startAt": start, "maxResults": most, "total": len(items), key: items[start : start + most]}
    )


def _field_error(field: str, message: str) -> web.Response:
    return web.json_response({"errorMessages": [], "errors": {field: message}}, status=400)


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"errorMessages": [message], "errors": {}}, status=status)
