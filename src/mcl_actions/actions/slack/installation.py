"""Where the app is installed: its workspace or its whole Enterprise organisation, and the channels there."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcl_actions.actions.slack.api import WebApi
from mcl_actions.errors import Misconfigured, Unavailable, Unreachable
from mcl_actions.retry import retry

_PAGE = 999
_LIST_IS_FRESH_FOR = 600.0
_TRIES_FOR_A_PAGE = 3
_LONGEST_DELAY = 5.0


@dataclass(frozen=True, slots=True)
class Home:
    workspaces: list[str]
    """The ids of those that the app may use."""
    organisation: str | None
    """The id of the Enterprise organisation that they belong to."""
    is_organisation_wide: bool
    bot: str
    """The app's own member id."""


@dataclass(frozen=True, slots=True)
class Channel:
    id: str
    name: str
    has_app: bool


class Installation:
    def __init__(self, api: WebApi, team_id: str | None, clock: Callable[[], float]) -> None:
        self._api = api
        self._team_id = team_id
        self._clock = clock
        self._home: Home | None = None
        self._listing: asyncio.Task[list[Channel]] | None = None
        self._listed_at = 0.0

    async def home(self) -> Home:
        if self._home is None:
            app = (await self._api.read("auth.test")).fields
            is_organisation_wide = bool(app.get("is_enterprise_install"))
            if is_organisation_wide:
                workspaces = [team["id"] async for team in self._pages("auth.teams.list", "teams")]
            else:
                workspaces = [app.get("team_id", "")]
            self._home = Home(
                workspaces, app.get("enterprise_id"), is_organisation_wide, app.get("user_id", "")
            )
        return self._home

    async def check(self) -> None:
        workspaces = (await self.home()).workspaces
        if not workspaces:
            raise Misconfigured(f"the app of {self._api.service} has not been added to any workspace")
        if self._team_id and self._team_id not in workspaces:
            raise Misconfigured(
                f"the app of {self._api.service} is not in the workspace {self._team_id}; "
                f"set `team_id` to one of {', '.join(workspaces)}"
            )

    async def includes(self, member: str, team_id: str | None) -> bool:
        """Whether someone is of our own organisation. `team_id` is their workspace, if a click gave it."""
        home = await self.home()
        if team_id and team_id in (*home.workspaces, home.organisation):
            return True
        if team_id and not home.organisation:
            return False
        user = (await self._api.read("users.info", user=member)).fields["user"]
        if home.organisation:
            return bool((user.get("enterprise_user") or {}).get("enterprise_id") == home.organisation)
        return user.get("team_id") in home.workspaces

    async def channel(self, written: str) -> Channel:
        """By its id or its `#name`. It takes the scopes `channels:read` and `groups:read`."""
        name = written.removeprefix("#").lower()
        found = {each.id: each for each in await self._channels() if written == each.id or name == each.name}
        if not found:
            raise Unreachable(
                f"{self._api.service} has no channel {written}; if it is private, invite the app to it"
            )
        if len(found) > 1:
            raise Misconfigured(
                f"several workspaces of {self._api.service} have a channel {written}; "
                "set the connection's `team_id`, or write the channel's id",
                ambiguous=True,
            )
        return next(iter(found.values()))

    def close(self) -> None:
        if self._listing:
            self._listing.cancel()

    async def _channels(self) -> list[Channel]:
        """Slack lets a long list out slowly, so the listing outlives an attempt that runs out of time."""
        if self._listing is None or self._has_lapsed(self._listing):
            self._listing = asyncio.create_task(self._list_channels())
        return await asyncio.shield(self._listing)

    def _has_lapsed(self, listing: asyncio.Task[list[Channel]]) -> bool:
        if not listing.done():
            return False
        return listing.exception() is not None or self._clock() - self._listed_at > _LIST_IS_FRESH_FOR

    async def _list_channels(self) -> list[Channel]:
        channels = []
        for workspace in await self._workspaces_to_list():
            listed = self._pages(
                "conversations.list",
                "channels",
                types="public_channel,private_channel",
                exclude_archived="true",
                **workspace,
            )
            channels += [Channel(it["id"], it["name"], bool(it.get("is_member"))) async for it in listed]
        self._listed_at = self._clock()
        return channels

    async def _workspaces_to_list(self) -> list[dict[str, str]]:
        """Each as the arguments that name it."""
        if self._team_id:
            return [{"team_id": self._team_id}]
        home = await self.home()
        return [{"team_id": each} for each in home.workspaces] if home.is_organisation_wide else [{}]

    async def _pages(self, method: str, key: str, **arguments: str) -> AsyncIterator[dict[str, Any]]:
        """A page can be short or empty before the end."""
        while True:
            read = partial(self._api.read, method, limit=_PAGE, **arguments)
            page = await retry(read, on=Unavailable, attempts=_TRIES_FOR_A_PAGE, longest_delay=_LONGEST_DELAY)
            for item in page.fields[key]:
                yield item
            cursor = (page.fields.get("response_metadata") or {}).get("next_cursor")
            if not cursor:
                return
            arguments["cursor"] = cursor
