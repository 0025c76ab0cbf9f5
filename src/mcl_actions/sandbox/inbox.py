"""Stand-ins for the services that receive messages: Slack, Teams and any webhook."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from aiohttp import web

from mcl_actions.sandbox.server import RECEIVED, Received, Server
from mcl_actions.sandbox.slack_limits import refusal, texts, with_parsed_blocks
from mcl_actions.sandbox.socket_mode import WORKSPACE, SocketMode, buttons_in, click_payload

Service = Literal["slack", "teams", "webhook"]

_TEAMS_LIMIT = 28 * 1024
_ADAPTIVE_CARD = "application/vnd.microsoft.card.adaptive"
_CHANNELS_A_PAGE = 100
_MOST_A_PAGE = 999
_BYTES_IN_AN_UPDATE = 4000
_ORGANISATION = "E0000000001"


@dataclass(frozen=True, slots=True)
class Delivery:
    """A message that was accepted. `to` is the channel as the sender wrote it, or else the path."""

    service: Service
    to: str
    payload: Any
    request: Received
    place: tuple[str, str] | None = None
    """The channel's id and the `ts` of a message that was posted through Slack's Web API."""

    @property
    def text(self) -> str:
        """What a reader would see: the blocks or the card, else the plain text or the body."""
        if self.service == "webhook":
            return self.request.body.decode(errors="replace")
        shown = self.payload.get("blocks") or self.payload.get("attachments") or self.payload
        return "\n".join(texts(shown))


class Inbox(Server):
    """Every channel exists and takes messages, unless `channel_errors` says otherwise."""

    def __init__(self, *, port: int = 0, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(port=port, tls=tls)
        self.slack_token = "xoxb-sandbox"
        self.slack_app_token = "xapp-sandbox"
        self.socket_mode = SocketMode()
        self.slack_scopes = ["chat:write", "chat:write.public", "channels:read", "users:read.email"]
        """Only reported, in the header that Slack reports them in."""
        self.channel_errors: dict[str, str] = {}
        """Slack's error code, such as `not_in_channel`, by channel or member id."""
        self.deliveries: list[Delivery] = []
        """What was accepted, in order. `requests` also has what was refused."""
        self.updates: list[Delivery] = []
        """Each accepted `chat.update`, with the `place` of the message that it replaced."""
        self.ephemerals: list[Delivery] = []
        """Each accepted `chat.postEphemeral`. Its `to` is the member who sees it."""
        self.on_delivery: Callable[[Delivery], None] | None = None
        self.before_look_up: Callable[[], None] = lambda: None
        """Runs before Slack is asked for a member, and may add some."""
        self.organisation_workspaces: list[str] = []
        """The workspaces of the Enterprise organisation that the sandbox's own is in, if it is in one."""
        self.is_organisation_wide = False
        """Whether the app is installed for all of that organisation."""
        self.workspace_of: dict[str, str] = {}
        """By member id or channel id, for those that are not of the sandbox's own workspace."""
        self.is_workflow_on = True
        self._members: dict[str, str] = {}
        self._channels: dict[str, str] = {}

    @property
    def slack_api_url(self) -> str:
        return f"{self.origin}/slack/api/"

    @property
    def slack_webhook_url(self) -> str:
        return f"{self.origin}/slack/hooks/sandbox"

    @property
    def teams_url(self) -> str:
        return f"{self.origin}/teams/workflow?sig=sandbox"

    @property
    def webhook_url(self) -> str:
        """Any path that begins with this one is accepted too."""
        return f"{self.origin}/webhook"

    @property
    def slack(self) -> list[Delivery]:
        return self._accepted_by("slack")

    @property
    def teams(self) -> list[Delivery]:
        return self._accepted_by("teams")

    @property
    def webhooks(self) -> list[Delivery]:
        return self._accepted_by("webhook")

    def add_member(self, email: str) -> str:
        """Let `users.lookupByEmail` find this address. Returns the member id."""
        return self._members.setdefault(email.lower(), f"U{len(self._members) + 1:010}")

    def add_channel(self, name: str) -> str:
        """Let `conversations.list` show this channel. Returns its id."""
        return self._channels.setdefault(name.removeprefix("#"), f"C{len(self._channels) + 1:010}")

    def thread_of(self, first: Delivery) -> list[Delivery]:
        """A Slack message as it now reads, and the replies to it."""
        now = next((each for each in reversed(self.updates) if each.place == first.place), first)
        parents = (
            (each, (each.place[0], each.payload.get("thread_ts"))) for each in self.slack if each.place
        )
        return [now, *(each for each, parent in parents if parent == first.place)]

    def click(self, message: Delivery, action: str, member: str) -> bool:
        """Press a button, by its `action_id`. False if no worker acknowledged it in time."""
        return self._run(self._click(message, action, member))

    def recycle_sockets(self) -> None:
        self._run(self.socket_mode.recycle())

    async def _click(self, message: Delivery, action: str, member: str) -> bool:
        assert message.place is not None
        click = click_payload(message.payload, message.place, action, member, self._workspace(member))
        return await self.socket_mode.deliver(click)

    async def _click_by_hand(self, request: web.Request) -> web.Response:
        """Presses the newest such button that still shows, as the member with the address `email`."""
        action, member = request.match_info["action"], self.add_member(request.query.get("email", ""))
        shown = (self.thread_of(each)[0] for each in reversed(self.slack) if each.place)
        if (message := next((each for each in shown if action in buttons_in(each.payload)), None)) is None:
            return web.Response(status=404, text="no message has such a button\n")
        if await self._click(message, action, member):
            return web.Response(text="clicked\n")
        return web.Response(status=504, text="no worker acknowledged the click\n")

    def _accepted_by(self, service: Service) -> list[Delivery]:
        return [delivery for delivery in self.deliveries if delivery.service == service]

    def _application(self, app: web.Application) -> None:
        app.router.add_route("*", "/slack/api/{method}", self._slack_api)
        app.router.add_get(r"/slack/archives/{channel}/p{seconds:\d+}{fraction:\d{6}}", self._permalink)
        app.router.add_get("/slack/socket", self.socket_mode.serve)
        app.router.add_post("/slack/click/{action}", self._click_by_hand)
        app.router.add_post("/slack/hooks/{rest:.*}", self._slack_webhook)
        app.router.add_post("/teams/{rest:.*}", self._teams)
        app.router.add_route("*", r"/webhook{rest:[\s\S]*}", self._webhook)

    def _accept(
        self,
        service: Service,
        to: str,
        payload: Any,
        request: web.Request,
        place: tuple[str, str] | None = None,
    ) -> None:
        delivery = Delivery(service, to, payload, request[RECEIVED], place)
        self.deliveries.append(delivery)
        if self.on_delivery:
            self.on_delivery(delivery)

    async def _webhook(self, request: web.Request) -> web.Response:
        self._accept("webhook", request.path, _parsed(request), request)
        return web.Response(text="ok")

    async def _teams(self, request: web.Request) -> web.Response:
        if not self.is_workflow_on:
            return web.json_response({"error": {"code": "WorkflowTriggerIsNotEnabled"}}, status=400)
        if len(request[RECEIVED].body) > _TEAMS_LIMIT:
            return web.json_response({"error": {"code": "RequestEntityTooLarge"}}, status=413)
        if "Authorization" in request.headers and "sig" in request.query:
            return web.json_response({"error": {"code": "MoreThanOneAuthorization"}}, status=401)
        match payload := _parsed(request):
            case {"type": "message", "attachments": [{"contentType": kind, "content": dict()}, *_]} if (
                kind == _ADAPTIVE_CARD
            ):
                self._accept("teams", request.path, payload, request)
                return web.Response(status=202)
        return web.json_response({"error": {"code": "TriggerInputSchemaMismatch"}}, status=400)

    async def _slack_webhook(self, request: web.Request) -> web.Response:
        payload = _parsed(request)
        if error := refusal(payload) if isinstance(payload, dict) else "invalid_payload":
            return web.Response(status=400, text=error)
        self._accept("slack", request.path, payload, request)
        return web.Response(text="ok")

    async def _permalink(self, request: web.Request) -> web.Response:
        link = request.match_info
        if first := self._message_at(link["channel"], f"{link['seconds']}.{link['fraction']}"):
            return web.Response(text="\n\n".join(each.text for each in self.thread_of(first)))
        raise web.HTTPNotFound

    async def _slack_api(self, request: web.Request) -> web.Response:
        try:
            if request.content_type == "application/json" and request[RECEIVED].body:
                arguments = {**request.query, **request[RECEIVED].json}
            else:
                arguments = with_parsed_blocks({**request.query, **await request.post()})
        except (TypeError, ValueError):
            return web.json_response({"ok": False, "error": "invalid_json"})
        answer, scopes = self._call(request, arguments), {"X-OAuth-Scopes": ",".join(self.slack_scopes)}
        return web.json_response({"ok": "error" not in answer, **answer}, headers=scopes)

    def _call(self, request: web.Request, arguments: dict[str, Any]) -> dict[str, Any]:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ") or arguments.get("token")
        method = request.match_info["method"]
        if token not in (self.slack_token, self.slack_app_token):
            return {"error": "invalid_auth" if token else "not_authed"}
        if (token == self.slack_app_token) != (method == "apps.connections.open"):
            return {"error": "not_allowed_token_type"}
        match method:
            case "apps.connections.open":
                origin = self.origin.replace("http", "ws", 1)
                return {"url": f"{origin}/slack/socket?ticket={self.socket_mode.new_ticket()}"}
            case "chat.postEphemeral":
                self.ephemerals.append(Delivery("slack", arguments["user"], arguments, request[RECEIVED]))
                return {"message_ts": f"{request[RECEIVED].time:.6f}"}
            case "users.info":
                return {"user": self._user(str(arguments.get("user")))}
            case "auth.test":
                return self._installation()
            case "auth.teams.list":
                workspaces = self.organisation_workspaces if self.is_organisation_wide else [WORKSPACE]
                return {"teams": [{"id": each} for each in workspaces]}
            case "chat.postMessage":
                return self._post(request, arguments)
            case "chat.update":
                return self._update(request, arguments)
            case "users.lookupByEmail":
                self.before_look_up()
                if member := self._members.get(str(arguments.get("email", "")).lower()):
                    return {"user": self._user(member)}
                return {"error": "users_not_found"}
            case "conversations.open":
                member = str(arguments.get("users", ""))
                if member in self._members.values():
                    return {"channel": {"id": f"D{member[1:]}"}}
                return {"error": "user_not_found"}
            case "conversations.list":
                return self._list_channels(arguments)
        return {"error": "unknown_method"}

    def _installation(self) -> dict[str, Any]:
        return {
            "team": "Sandbox",
            "team_id": _ORGANISATION if self.is_organisation_wide else WORKSPACE,
            "user": "mcl-actions",
            "user_id": "U0BOT",
            "is_enterprise_install": self.is_organisation_wide,
            **({"enterprise_id": _ORGANISATION} if self.organisation_workspaces else {}),
        }

    def _user(self, member: str) -> dict[str, Any]:
        profile = next(({"email": email} for email, known in self._members.items() if known == member), {})
        user = {"id": member, "team_id": self._workspace(member), "deleted": False, "profile": profile}
        if user["team_id"] in self.organisation_workspaces:
            user["enterprise_user"] = {"enterprise_id": _ORGANISATION}
        return user

    def _workspace(self, member_or_channel: str) -> str:
        return self.workspace_of.get(member_or_channel, WORKSPACE)

    def _post(self, request: web.Request, message: dict[str, Any]) -> dict[str, Any]:
        channel = str(message.get("channel") or "")
        if self.is_organisation_wide and not _is_id(channel):
            return {"error": "team_not_found"}
        if error := (
            self.channel_errors.get(channel) or refusal(message) if channel else "channel_not_found"
        ):
            return {"error": error}
        place = self._channel_id(channel), f"{int(request[RECEIVED].time)}.{len(self.deliveries) + 1:06}"
        self._accept("slack", channel, message, request, place)
        return {"channel": place[0], "ts": place[1], "message": {"ts": place[1]}}

    def _update(self, request: web.Request, message: dict[str, Any]) -> dict[str, Any]:
        channel, ts = str(message.get("channel")), str(message.get("ts"))
        if (first := self._message_at(channel, ts)) is None:
            return {"error": "message_not_found"}
        is_too_long = len((message.get("text") or "").encode()) > _BYTES_IN_AN_UPDATE
        if error := "msg_too_long" if is_too_long else self.channel_errors.get(channel) or refusal(message):
            return {"error": error}
        self.updates.append(Delivery("slack", first.to, message, request[RECEIVED], first.place))
        return {"channel": channel, "ts": ts}

    def _message_at(self, channel: str, ts: str) -> Delivery | None:
        return next((each for each in self.deliveries if each.place == (channel, ts)), None)

    def _channel_id(self, channel: str) -> str:
        if not _is_id(channel):
            return self.add_channel(channel)
        return f"D{channel[1:]}" if channel.startswith(("U", "W")) else channel

    def _list_channels(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self.is_organisation_wide and "team_id" not in arguments:
            return {"error": "missing_argument"}
        if (limit := int(arguments.get("limit") or _CHANNELS_A_PAGE)) > _MOST_A_PAGE:
            return {"error": "invalid_limit"}
        channels = [
            {"id": id_, "name": name, "is_member": self.channel_errors.get(f"#{name}") != "not_in_channel"}
            for name, id_ in self._channels.items()
            if self._workspace(id_) == arguments.get("team_id", WORKSPACE)
        ]
        start = int(arguments.get("cursor") or 0)
        end = start + limit
        cursor = str(end) if end < len(channels) else ""
        return {"channels": channels[start:end], "response_metadata": {"next_cursor": cursor}}


def _is_id(channel: str) -> bool:
    return channel.isalnum() and channel.isupper()


def _parsed(request: web.Request) -> Any:
    try:
        return request[RECEIVED].json
    except ValueError:
        return None
