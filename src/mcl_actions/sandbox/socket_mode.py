"""A stand-in for Slack's Socket Mode, which hands each click to one of an app's open WebSockets."""

import asyncio
import itertools
import uuid
from typing import Any

from aiohttp import WSMsgType, web

WORKSPACE = "T0000000001"
_TIME_TO_ACKNOWLEDGE = 3.0


class SocketMode:
    def __init__(self) -> None:
        self.sockets: list[web.WebSocketResponse] = []
        self._tickets: set[str] = set()
        self._awaited: dict[str, asyncio.Event] = {}
        self._turns = itertools.count()

    def new_ticket(self) -> str:
        self._tickets.add(ticket := uuid.uuid4().hex)
        return ticket

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        if (ticket := request.query.get("ticket", "")) not in self._tickets:
            raise web.HTTPUnauthorized
        self._tickets.remove(ticket)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": len(self.sockets) + 1})
        self.sockets.append(socket)
        try:
            async for message in socket:
                if message.type is WSMsgType.TEXT and (
                    event := self._awaited.get(message.json().get("envelope_id"))
                ):
                    event.set()
        finally:
            self.sockets = [each for each in self.sockets if each is not socket]
        return socket

    async def deliver(self, payload: dict[str, Any]) -> bool:
        """The sockets take turns. False if it was not acknowledged in time, which Slack shows as an error."""
        if not self.sockets:
            return False
        socket, name = self.sockets[next(self._turns) % len(self.sockets)], str(uuid.uuid4())
        self._awaited[name] = asyncio.Event()
        envelope = {"envelope_id": name, "type": "interactive", "accepts_response_payload": False}
        try:
            await socket.send_json({**envelope, "payload": payload})
            return await asyncio.wait_for(self._awaited[name].wait(), _TIME_TO_ACKNOWLEDGE)
        except OSError:  # TimeoutError is one.
            return False
        finally:
            del self._awaited[name]

    async def recycle(self) -> None:
        """As Slack does every few hours."""
        sockets, self.sockets = self.sockets, []
        for socket in sockets:
            await socket.send_json({"type": "disconnect", "reason": "refresh_requested"})


def buttons_in(message: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By `action_id`, each as a click reports it."""
    return {
        element["action_id"]: {"block_id": block.get("block_id"), **element}
        for block in message.get("blocks") or ()
        if block["type"] == "actions"
        for element in block["elements"]
    }


def click_payload(
    message: dict[str, Any], place: tuple[str, str], action: str, member: str, team_id: str
) -> dict[str, Any]:
    channel, ts = place
    return {
        "type": "block_actions",
        "team": {"id": WORKSPACE, "domain": "sandbox"},
        "user": {"id": member, "username": member.lower(), "team_id": team_id},
        "container": {"type": "message", "message_ts": ts, "channel_id": channel, "is_ephemeral": False},
        "channel": {"id": channel},
        "message": {"type": "message", "ts": ts, "text": message.get("text"), "blocks": message["blocks"]},
        "actions": [buttons_in(message)[action]],
    }
