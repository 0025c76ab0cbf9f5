"""Reads the change log without joining a consumer group or storing anything: for `tail` and `backtest`."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Collection

from mcl_actions.datahub.gms import Gms
from mcl_actions.errors import Unavailable
from mcl_actions.events.decoder import Wants
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.source import Batch, Source
from mcl_actions.runtime.sources import read_only_source
from mcl_actions.workspace.settings import Settings

_PATIENCE = 12.0


async def read_log(
    settings: Settings,
    topics: Collection[str],
    wants: Wants,
    *,
    since: float | None = None,
    follow: bool = False,
    on_progress: Callable[[int], object] = lambda events_read: None,
) -> AsyncGenerator[Event | Undecodable, None]:
    """The wanted events from `since`, or from now, up to the log's end or with `follow` for ever.

    `on_progress` is called with 0 once the starting point is fixed, and then with the size of each batch.
    Close it with `contextlib.aclosing`. A source that stays away raises `Unavailable`.
    """
    gms = Gms(settings.datahub)
    source = read_only_source(settings, gms, since=since, stop_at_end=not follow)
    try:
        source.subscribe(topics)
        await _until_ready(source, follow=follow)
        on_progress(0)
        while batch := await _next_batch(source):
            for _, event in await source.decode(batch.messages, wants):
                # The events API looks back by whole days.
                if since is None or isinstance(event, Undecodable) or not 0 < event.time_ms < since * 1000:
                    yield event
            source.acknowledge(batch)
            on_progress(len(batch.messages))
    finally:
        await source.close()
        await gms.close()


async def _until_ready(source: Source, *, follow: bool) -> None:
    deadline = time.monotonic() + _PATIENCE
    while follow and source.state.problems.keys() - {"topics"}:
        _give_up_after(deadline, source)
        await asyncio.sleep(0.05)


async def _next_batch(source: Source) -> Batch | None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return await asyncio.wait_for(source.next_batch(), 1.0)
        except TimeoutError:
            if source.state.problems.keys() - {"topics"}:
                _give_up_after(deadline, source)
            else:
                deadline = time.monotonic() + _PATIENCE


def _give_up_after(deadline: float, source: Source) -> None:
    if time.monotonic() > deadline:
        raise Unavailable("; ".join(dict(source.state.problems).values()))
