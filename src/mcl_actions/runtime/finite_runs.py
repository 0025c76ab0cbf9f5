"""Runs that come to an end: a file of events, and the draining of a store."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mcl_actions.delivery.metrics import Metrics
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.program import Program
from mcl_actions.store import approvals, history, ids
from mcl_actions.store.database import Database
from mcl_actions.store.findings import schedule
from mcl_actions.store.history import Backlog
from mcl_actions.store.leases import StoreInUse
from mcl_actions.store.states import CLOSED, Status

_EVENTS_A_BATCH = 250

log = logging.getLogger(__name__)

Lines = Iterable[tuple[int, Event | Undecodable]]


@dataclass(slots=True)
class FileReport:
    events: int = 0
    bad_lines: int = 0
    repeated: int = 0
    """Executions that an earlier run of the same events had already made."""
    statuses: Counter[Status] = field(default_factory=Counter)
    to_approve: int = 0

    @property
    def succeeded(self) -> bool:
        """What waits for approval is the live worker's to finish."""
        left = {status: count for status, count in self.statuses.items() if status not in CLOSED}
        waiting = left.pop(Status.WAITING, 0)
        return waiting <= self.to_approve and not (left or self.bad_lines)


async def run_file(engines: Sequence[Engine], path: Path, lines: Lines, stop: asyncio.Event) -> FileReport:
    """Everything is stored before anything is delivered, so that a pile-up is seen, and folded, whole."""
    report = FileReport()
    execution_ids = []
    database = engines[0].database
    began = database.now()
    # Counted only once the engines have stopped: a batching plugin acknowledges its last events as it closes.
    async with AsyncExitStack() as stack:
        for engine in engines:
            await stack.enter_async_context(engine.running())
        for batch in _batches(path, lines, report):
            for engine in engines:
                execution_ids += await engine.take(batch)
            await asyncio.sleep(0)
            if stop.is_set():
                break
        await asyncio.gather(*(engine.settle(stop=stop) for engine in engines))
    # Digests and the steps of findings have executions too, which no event was matched with.
    new = history.Search(scopes=[each.scope for each in engines], since=began)
    report.statuses = await database.read(partial(history.count, search=new))
    if execution_ids:
        earlier = history.Search(ids=execution_ids, until=began)
        repeats = await database.read(partial(history.count, search=earlier))
        report.statuses += repeats
        report.repeated = repeats.total()
    report.to_approve = await database.read(lambda tx: approvals.waiting_in(tx, [it.scope for it in engines]))
    return report


def _batches(path: Path, lines: Lines, report: FileReport) -> Iterator[list[tuple[str, Event]]]:
    batch = []
    for line, event in lines:
        if isinstance(event, Undecodable):
            log.error("%s:%d: %s", path, line, event)
            report.bad_lines += 1
            continue
        report.events += 1
        batch.append((f"{line} {ids.digest_of(event.dump().decode()).hex()}", event))
        if len(batch) == _EVENTS_A_BATCH:
            yield batch
            batch = []
    yield batch


async def drain(
    database: Database, program_of: Callable[[str], Program | None], stop: asyncio.Event
) -> list[Backlog]:
    """Finish the work of every scope that has a program, taking nothing in. Returns what is left."""

    async def unfinished() -> list[Backlog]:
        return [row for row in await database.read(history.backlog) if program_of(row.scope)]

    backlog = await unfinished()
    for row in backlog:
        log.info("%s: %d %s", row.pipeline, row.executions, row.status)
    busy_scopes = {row.scope for row in backlog}
    if await database.read(partial(schedule.next_due, scope=ids.LIVE)) is not None:
        busy_scopes.add(ids.LIVE)

    async with AsyncExitStack() as stack:
        engines = []
        metrics = Metrics()
        for scope in busy_scopes:
            program = program_of(scope)
            if program is None:
                continue
            try:
                engine = Engine(database, program, scope, metrics, dry_run=False)
                engines.append(await stack.enter_async_context(engine.running()))
            except StoreInUse:
                log.warning("a running worker has the %s work; stop it first", scope)
            else:  # The findings of a scan that was stopped would wait for its end.
                await database.write(partial(schedule.bring_forward, scope=scope))
        await asyncio.gather(*(engine.settle(flush=False, stop=stop) for engine in engines))
    return await unfinished()
