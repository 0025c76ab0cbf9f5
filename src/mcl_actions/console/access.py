"""Who may use the console: signing in and out, each route's role, and the guards against other sites."""

import hashlib
import hmac
import ipaddress
import logging
import re
import secrets
from collections import deque
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from cachetools import TTLCache

from mcl_actions.console.forms import posted
from mcl_actions.console.pages import SESSION_COOKIE, VISITOR, render
from mcl_actions.console.visitors import AT_LOOPBACK, WITH_TOKEN, Directory, Role, Visitor
from mcl_actions.datahub.names import urn_for
from mcl_actions.errors import DeliveryError, InputError
from mcl_actions.runtime.worker import Worker
from mcl_actions.store import audit, sessions
from mcl_actions.store.database import Clock
from mcl_actions.store.ids import storable
from mcl_actions.store.sql import Transaction
from mcl_actions.workspace.settings import ProxySignIn, split_address

_SESSION_SECONDS = 12 * 3600
_SIGN_IN, _SIGN_OUT = "/sign-in", "/sign-out"
_OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")
"""Printable, with no backslash and no second slash, either of which a browser reads as another host."""
_MOST_GUESSES, _GUESS_SECONDS = 10, 60

log = logging.getLogger(__name__)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost" or host.lower().endswith(".localhost")


def _is_addressed_to_loopback(request: web.Request) -> bool:
    """A page whose name was rebound to 127.0.0.1 is its own origin, but still sends that name as the Host."""
    try:
        return _is_loopback(urlsplit(f"//{request.host}").hostname or "")
    except ValueError:
        return False


def _is_cross_site(request: web.Request) -> bool:
    """Browsers send at least one of these two headers with a POST, and no page can forge them."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2].lower() != request.host.lower()


def _named_by_proxy(request: web.Request, proxy: ProxySignIn) -> str | None:
    """With two values, the proxy added its own to one that the visitor sent."""
    values = request.headers.getall(proxy.header, [])
    if len(values) != 1 or not (name := storable(values[0]).strip()) or not request.remote:
        return None
    if not any(ipaddress.ip_address(request.remote) in network for network in proxy.trusted_proxies):
        return None
    return name if name.startswith("urn:li:corpuser:") else urn_for("corpuser", name)


def _session_key(cookie: str, shared_token: str = "") -> str:
    """A session that the shared token began has it in its key, so that a new token ends it."""
    return hashlib.sha256(f"{shared_token}\n{cookie}".encode(errors="replace")).hexdigest()


class _Guesses:
    """A guess counts before it is checked, so that many sent at once are limited too."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._by_address: TTLCache[str | None, deque[float]] = TTLCache(100_000, _GUESS_SECONDS, clock)

    def count(self, address: str | None) -> None:
        times = self._by_address.get(address) or deque(maxlen=_MOST_GUESSES)
        if len(times) == _MOST_GUESSES and self._clock() - times[0] < _GUESS_SECONDS:
            raise web.HTTPTooManyRequests(
                text="too many wrong tokens came from this address; try again in a minute",
                headers={"Retry-After": str(_GUESS_SECONDS)},
            )
        times.append(self._clock())
        self._by_address[address] = times

    def forgive(self, address: str | None) -> None:
        if times := self._by_address.get(address):
            times.pop()


class Access:
    def __init__(self, worker: Worker) -> None:
        settings, self._database = worker.settings, worker.database
        token = settings.console.token
        self._token = None if token is None or token.literal == "" else token
        self._method = settings.console.sign_in
        self._is_open = self._token is None and self._method is None
        if self._is_open and not _is_loopback(split_address(settings.listen)[0]):
            raise InputError(
                f"`listen` is {settings.listen}, which other machines can reach, so the console needs a "
                "token; set `console.token` or the variable MCL_ACTIONS_CONSOLE_TOKEN, or `console.sign_in`"
            )
        self._gms = worker.engines[0].gms
        self._directory = Directory(settings.console, self._gms, self._database.now)
        self._guesses = _Guesses(self._database.now)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(_SIGN_IN, self._signed_in_already),
            web.post(_SIGN_IN, self._sign_in),
            web.post(_SIGN_OUT, self._sign_out),
        ]

    def guard(self, open_to_all: Collection[Handler], for_viewers: Collection[Handler]) -> Middleware:
        """Every other route is for operators."""
        roles = dict.fromkeys([*for_viewers, self._signed_in_already], Role.VIEWER)

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            route = request.match_info
            if route.handler in open_to_all:
                return await handler(request)
            is_read = request.method in ("GET", "HEAD")
            if not is_read and _is_cross_site(request):
                raise web.HTTPForbidden(text="this request came from another site, so nothing was changed")
            if self._is_open and not _is_addressed_to_loopback(request):
                raise web.HTTPForbidden(
                    text="without `console.token`, the console answers only at a loopback address"
                )
            if route.handler == self._sign_in:
                return await handler(request)
            user = await self._user_of(request)
            visitor = await self._identify(request, user, insist=not is_read)
            if route.handler == self._sign_out:
                return await self._sign_out(request, visitor.who if visitor else user)
            if visitor is None:
                draft = {} if is_read else await posted(request)
                return await self._sign_in_page(request, request.raw_path, draft, is_unconfirmed=bool(user))
            request[VISITOR] = visitor
            needed = Role.VIEWER if route.http_exception else roles.get(route.handler, Role.OPERATOR)
            _require(visitor, needed)
            return await handler(request)

        return guard

    async def _user_of(self, request: web.Request) -> str | None:
        """The person whom the proxy or their own session names."""
        if isinstance(self._method, ProxySignIn):
            return _named_by_proxy(request, self._method)
        cookie = request.cookies.get(SESSION_COOKIE)
        if not (cookie and self._method == "datahub"):
            return None
        return await self._database.read(lambda tx: sessions.user_of(tx, _session_key(cookie)))

    async def _identify(self, request: web.Request, user: str | None, *, insist: bool) -> Visitor | None:
        if self._is_open:
            return AT_LOOPBACK
        if user and (visitor := await self._directory.visitor(user, insist=insist)):
            return visitor
        if self._token and (cookie := request.cookies.get(SESSION_COOKIE)):
            key = _session_key(cookie, await self._shared_token())
            if await self._database.read(lambda tx: sessions.user_of(tx, key)) is not None:
                return WITH_TOKEN
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (shared := await self._shared_token()):
            self._guesses.count(request.remote)
            if _same(bearer.strip(), shared):
                self._guesses.forgive(request.remote)
                return WITH_TOKEN
        return None

    async def _shared_token(self) -> str:
        try:
            return await self._token.reveal() if self._token else ""
        except DeliveryError as error:
            log.error("the console's token cannot be read: %s", error)
            # The cause names where the token is kept, and the visitor has not signed in.
            text = "the console's token cannot be read; the worker's log says why"
            raise web.HTTPServiceUnavailable(text=text) from None

    async def _holder_of(self, token: str, shared: str) -> Visitor | None:
        if shared and _same(token, shared):
            return WITH_TOKEN
        try:
            user = await self._gms.owner_of(token) if self._method == "datahub" else None
        except DeliveryError as error:
            log.error("nobody can sign in with DataHub: %s", error)
            text = "DataHub cannot check this token now; the worker's log says why"
            raise web.HTTPServiceUnavailable(text=text) from None
        if user is None:
            return None
        if visitor := await self._directory.visitor(user, insist=True):
            return visitor
        raise web.HTTPServiceUnavailable(text="DataHub cannot say who you are just now")

    async def _signed_in_already(self, request: web.Request) -> web.Response:
        raise web.HTTPSeeOther("/")

    async def _sign_in(self, request: web.Request) -> web.Response:
        form = await posted(request)
        token, target = form.pop("token", "").strip(), form.pop("next", "")
        is_own = _OWN_PATH.fullmatch(target) and not target.startswith((_SIGN_IN, _SIGN_OUT))
        # What else the form holds was posted after a session's end. 307 has the browser post it again.
        status = 307 if is_own and form.pop("resume", "") else 303
        response = web.Response(status=status, headers={"Location": target if is_own else "/"})
        if self._is_open:
            return response
        shared = await self._shared_token()
        self._guesses.count(request.remote)
        if (visitor := await self._holder_of(token, shared)) is None:
            return await self._sign_in_page(request, target, form if status == 307 else {}, is_wrong=True)
        self._guesses.forgive(request.remote)
        _require(visitor, Role.VIEWER)
        cookie = secrets.token_urlsafe(32)
        key, user = (
            (_session_key(cookie), visitor.who) if visitor.urns else (_session_key(cookie, shared), "")
        )

        def start(tx: Transaction) -> None:
            sessions.start(tx, key, user, _SESSION_SECONDS)
            audit.record(tx, visitor.who, "sign in", ["console"], f"from {request.remote}")

        await self._database.write(start)
        is_secure = request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(
            SESSION_COOKIE, cookie, max_age=_SESSION_SECONDS, httponly=True, samesite="Lax", secure=is_secure
        )
        return response

    async def _sign_out(self, request: web.Request, who: str | None = None) -> web.Response:
        cookie = request.cookies.get(SESSION_COOKIE, "")
        keys = [_session_key(cookie), _session_key(cookie, await self._shared_token())]

        def end(tx: Transaction) -> None:
            if sessions.end(tx, keys) and who:
                audit.record(tx, who, "sign out", ["console"])

        if cookie:
            await self._database.write(end)
        response = web.Response(status=303, headers={"Location": "/"})
        response.del_cookie(SESSION_COOKIE)
        return response

    async def _sign_in_page(
        self,
        request: web.Request,
        target: str,
        draft: Mapping[str, str],
        *,
        is_wrong: bool = False,
        is_unconfirmed: bool = False,
    ) -> web.Response:
        page = await render(
            request,
            "sign_in.html",
            status=503 if is_unconfirmed else 401,
            target=target,
            draft={name: value for name, value in draft.items() if name not in ("token", "next", "resume")},
            is_wrong=is_wrong,
            is_unconfirmed=is_unconfirmed,
            by_datahub=self._method == "datahub" and not is_unconfirmed,
            by_token=self._token is not None,
        )
        page.headers["WWW-Authenticate"] = "Bearer"
        return page


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


def _require(visitor: Visitor, role: Role) -> None:
    if visitor.role is Role.NONE:
        raise web.HTTPForbidden(
            text=f"{visitor.who} is not an active user among `console.viewers` or `console.operators`"
        )
    if visitor.role < role:
        raise web.HTTPForbidden(text="only an operator may do this, and you are a viewer")
