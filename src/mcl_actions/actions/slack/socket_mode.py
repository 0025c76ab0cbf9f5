"""One Socket Mode connection, over which Slack sends clicks to a worker that has no open port."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from mcl_actions.actions.slack.client import SlackClient
from mcl_actions.errors import Unavailable
from mcl_actions.http_client import proxy_for

Acknowledge = Callable[[], Awaitable[None]]
Handler = Callable[[dict[str, Any], Acknowledge], Awaitable[None]]

_TIME_TO_CONNECT = 15.0
_CHECK_EVERY = 0.25

log = logging.getLogger(__name__)

# At debug level the SDK logs whole clicks, with people's names in them.
_sdk_log = logging.getLogger("mcl_actions.slack_sdk")
_sdk_log.setLevel(logging.CRITICAL)


class _Socket(SocketModeClient):
    """The SDK would reconnect for ever and in silence, even with a spent address or a revoked token."""

    is_over = False

    async def connect_to_new_endpoint(self, force: bool = False) -> None:
        self.is_over = True


async def listen(client: SlackClient, handle: Handler, on_connected: Callable[[], object]) -> None:
    """Until Slack ends the connection, as it does every few hours."""
    await client.installation.home()  # Now, since a click must be judged within seconds.
    url = await client.socket_address()
    address = urlsplit(url)

    async def on_request(_: object, request: SocketModeRequest) -> None:
        try:
            await handle(
                request.payload,
                lambda: socket.send_socket_mode_response({"envelope_id": request.envelope_id}),
            )
        except Exception:
            log.exception("a click in Slack could not be handled")

    socket = _Socket(app_token="", logger=_sdk_log)
    socket.wss_uri = url
    socket.proxy = proxy_for(address.scheme.replace("ws", "http"), address.hostname or "")
    socket.socket_mode_request_listeners.append(on_request)
    try:
        try:
            await asyncio.wait_for(socket.connect(), _TIME_TO_CONNECT)  # type: ignore[no-untyped-call]
        except TimeoutError:
            raise Unavailable("Slack's WebSocket cannot be reached; does a proxy allow it?") from None
        on_connected()
        while True:
            await asyncio.sleep(_CHECK_EVERY)
            if socket.is_over or not await socket.is_connected():
                return
    finally:
        await socket.close()  # type: ignore[no-untyped-call]
