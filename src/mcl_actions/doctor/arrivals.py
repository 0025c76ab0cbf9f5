"""Follows the configured source for the events about the scratch dataset."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import aclosing

from mcl_actions.changes.diff import diff
from mcl_actions.events.event import Event
from mcl_actions.operations.log_reader import read_log
from mcl_actions.workspace.checks import Failed
from mcl_actions.workspace.settings import Settings

_CHECK_EVERY = 0.02


class Arrivals:
    def __init__(self, settings: Settings, name: str) -> None:
        self._settings = settings
        self._name = name
        self._events: list[Event] = []
        self._following: asyncio.Task[None] | None = None

    async def listen(self, topics: Collection[str]) -> None:
        """Returns once nothing that is written later can be missed."""
        has_begun = asyncio.Event()
        self._following = asyncio.create_task(self._follow(topics, has_begun))
        await self._until(has_begun.is_set, "the source did not answer")

    async def event(self, fits: Callable[[Event], bool], what: str) -> Event:
        """The first that fits."""
        complaint = f"no event told of {what}; check that the source is this DataHub's, and is not behind"
        await self._until(lambda: any(map(fits, self._events)), complaint)
        return next(filter(fits, self._events))

    async def change(self, kind: str, urn: str, aspect: str) -> str:
        await self.event(
            lambda event: (event.urn, event.aspect) == (urn, aspect) and bool(diff(event, kind)), kind
        )
        return kind

    async def aclose(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.gather(self._following, return_exceptions=True)

    async def _follow(self, topics: Collection[str], has_begun: asyncio.Event) -> None:
        def wants(entity_type: str, urn: str, change_type: str, aspect: str) -> bool:
            return self._name in urn

        log = read_log(self._settings, topics, wants, follow=True, on_progress=lambda _: has_begun.set())
        async with aclosing(log):
            async for event in log:
                if isinstance(event, Event) and self._name in event.urn:
                    self._events.append(event)

    async def _until(self, is_so: Callable[[], bool], complaint: str) -> None:
        assert self._following is not None
        patience = self._settings.datahub.timeout
        try:
            async with asyncio.timeout(patience):
                while not is_so():
                    if (await asyncio.wait([self._following], timeout=_CHECK_EVERY))[0]:
                        self._following.result()
        except TimeoutError:
            raise Failed(f"within {patience:g} s, {complaint}") from None
