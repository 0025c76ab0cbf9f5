"""An open Slack connection: messages, and the people and channels that they go to."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

from cachetools import TTLCache

from mcl_actions.actions.slack.api import ChannelIdNeeded, UnfinishedReply, WebApi
from mcl_actions.actions.slack.blocks import as_update, escape
from mcl_actions.actions.slack.installation import Installation
from mcl_actions.errors import Misconfigured, Refused
from mcl_actions.http_client import HttpClient
from mcl_actions.secrets import Secret

_MOST_REMEMBERED = 10_000
_REMEMBER_FOR = 3600.0
_REMEMBER_MISS_FOR = 600.0


@dataclass(frozen=True, slots=True)
class Posted:
    reply: str
    channel: str
    """The conversation's id, where Slack gave it: an update takes neither a name nor a member id."""
    ts: str | None = None
    url: str | None = None


class SlackClient:
    def __init__(
        self,
        name: str,
        secret: Secret,
        *,
        is_webhook: bool,
        api_url: str,
        timeout: float,
        app_token: Secret | None = None,
        team_id: str | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.is_webhook = is_webhook
        self.takes_clicks = app_token is not None
        self.forwarded: TTLCache[str, bool] = TTLCache(_MOST_REMEMBERED, _REMEMBER_FOR, clock)
        """What fallbacks were sent lately, so that each hears a thing once however many are missing."""
        self.forwarding = asyncio.Lock()
        self._secret = secret
        self._api_url = api_url
        self._members: TTLCache[str, str] = TTLCache(_MOST_REMEMBERED, _REMEMBER_FOR, clock)
        self._strangers: TTLCache[str, bool] = TTLCache(_MOST_REMEMBERED, _REMEMBER_MISS_FOR, clock)
        self._channel_ids: TTLCache[str, str] = TTLCache(_MOST_REMEMBERED, _REMEMBER_MISS_FOR, clock)
        self._http = HttpClient(f"Slack ('{name}')", timeout)
        self._api = WebApi(self._http, api_url, secret)
        self._app_api = WebApi(self._http, api_url, app_token or Secret(""))
        self.installation = Installation(self._api, team_id, clock)

    async def post(self, channel: str, message: dict[str, Any], thread_ts: str | None = None) -> Posted:
        """To a channel or a member id. An incoming webhook has its own channel."""
        if self.is_webhook:
            return Posted(await self._http.post_json(self._secret, message), channel)
        if thread_ts:
            message = message | {"thread_ts": thread_ts}
        try:
            return await self._post(channel, message)
        except ChannelIdNeeded:
            self._channel_ids[channel] = (await self.installation.channel(channel)).id
            return await self._post(channel, message)

    async def update(self, channel: str, ts: str, message: dict[str, Any]) -> None:
        await self._api.write("chat.update", {"channel": channel, "ts": ts, **as_update(message)}, channel)

    async def tell_privately(self, channel: str, member: str, text: str) -> None:
        await self._api.write(
            "chat.postEphemeral", {"channel": channel, "user": member, "text": escape(text)}
        )

    async def email_of(self, member: str) -> str | None:
        user = (await self._api.read("users.info", user=member)).fields["user"]
        return str(user.get("profile", {}).get("email") or "").lower() or None

    async def socket_address(self) -> str:
        """A WebSocket URL that is good for one connection."""
        try:
            return str((await self._app_api.write("apps.connections.open", {})).fields["url"])
        except (Misconfigured, Refused) as error:
            raise Misconfigured(f"{error}; check `app_token`, and that Socket Mode is on") from None

    async def member_id(self, email: str) -> str | None:
        email = email.lower()
        if self.is_webhook or self._strangers.get(email):
            return None
        if known := self._members.get(email):
            return known
        try:
            user = (await self._api.read("users.lookupByEmail", email=email)).fields["user"]
        except Refused:
            user = None
        if user is None or user.get("deleted"):
            self._strangers[email] = True
            return None
        self._members[email] = user["id"]
        return str(user["id"])

    async def check(self) -> None:
        if self.is_webhook:
            self._http.address(await self._secret.reveal())
            return
        if await self._lacks("chat:write"):
            raise Misconfigured(f"the token of {self._http.service} cannot post: add the scope chat:write")
        await self.installation.check()
        if self.takes_clicks:
            await self.socket_address()

    async def check_channel(self, name: str) -> None:
        """Raise if the app cannot post to a channel."""
        if self.is_webhook or name.startswith("D"):  # A direct message's id is in no list of channels.
            return
        channel = await self.installation.channel(name)
        if not channel.has_app and await self._lacks("chat:write.public"):
            raise Refused(f"the app is not in {name}; invite it, or add the scope chat:write.public")

    async def close(self) -> None:
        self.installation.close()
        await self._http.close()

    async def _post(self, channel: str, message: dict[str, Any]) -> Posted:
        addressed = {"channel": self._channel_ids.get(channel, channel), **message}
        try:
            answer = await self._api.write("chat.postMessage", addressed, channel)
        except UnfinishedReply as error:  # Slack has dealt with it, and a second try would post it twice.
            return Posted(str(error), channel)
        ts = answer.fields.get("ts")
        place = answer.fields.get("channel") or channel
        # Slack sends this link on to the workspace, which spares each message a call of `chat.getPermalink`.
        url = ts and urljoin(self._api_url, f"../archives/{place}/p{ts.replace('.', '')}")
        return Posted(f"posted to {channel} at {ts}", place, ts, url)

    async def _lacks(self, scope: str) -> bool:
        scopes = (await self._api.read("auth.test")).scopes
        return scopes is not None and scope not in scopes
