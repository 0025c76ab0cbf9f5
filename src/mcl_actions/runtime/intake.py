"""Takes a source's batches into the store: decode, match, write, and only then acknowledge."""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypeVar

from mcl_actions.delivery.failures import reason_of
from mcl_actions.errors import DeliveryError
from mcl_actions.events.source import Batch, Source
from mcl_actions.retry import retry
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.matching import IntakeBatch
from mcl_actions.store import leases, positions

Result = TypeVar("Result")

_EXECUTIONS_A_WRITE = 500
_BYTES_A_WRITE = 2 << 20
_SECONDS_A_SLICE = 0.001
_YIELDS = 8
"""A request takes several passes of the event loop. Without them, a backlog would starve delivery."""
_LONGEST_DELAY = 4.0
_WAIT_FOR_NAMES = 0.25
_PAUSE_IN_ASKING = 5.0

log = logging.getLogger(__name__)


class StoredPositions:
    def __init__(self, engine: Engine, source: str) -> None:
        self._database = engine.database
        self._source = source
        self._lease = engine.program.settings.delivery.lease
        self._token = uuid.uuid4().hex

    def load(self) -> dict[str, str]:
        return self._database.read_now(lambda tx: positions.load(tx, self._source))

    def save(self, values: Mapping[str, str], *, replace: bool) -> None:
        self._database.write_now(lambda tx: positions.save(tx, self._source, values, replace=replace))

    def take_turn(self) -> bool:
        return self._database.file is not None or self._database.write_now(
            lambda tx: leases.hold(tx, f"reading {self._source}", self._token, self._lease)
        )


class Intake:
    def __init__(self, engine: Engine, source: Source) -> None:
        self.engine = engine
        self.source = source
        engine.source = source
        self._read = engine.metrics.events.labels(source.name)
        self._ask_again_at = 0.0

    def follow_pipelines(self) -> None:
        self.source.subscribe({"versioned", *self.engine.program.router.topics})

    async def absorb(self, batch: Batch) -> None:
        engine = self.engine
        source = self.source
        router = engine.program.router
        decoded = await self._persist(lambda: source.decode(batch.messages, router.wants, router.clues_for))
        pending = engine.new_batch()
        decoded.reverse()
        yield_at = time.monotonic() + _SECONDS_A_SLICE
        while decoded:
            message, event = decoded.pop()  # A parsed event is many times its size, so let each go at once.
            pending.take(event, partial(source.receipt, message))
            if (
                len(pending.matched) + len(pending.undecoded) >= _EXECUTIONS_A_WRITE
                or pending.size >= _BYTES_A_WRITE
            ):
                await self._store(pending, batch.read_at)
                pending = engine.new_batch()
            if time.monotonic() >= yield_at:
                await asyncio.sleep(0)
                yield_at = time.monotonic() + _SECONDS_A_SLICE
        pending.source = source.name
        pending.positions = batch.positions
        await self._store(pending, batch.read_at)
        source.acknowledge(batch)
        self._read.inc(len(batch.messages))
        batch.messages.clear()  # Faust's stream keeps the batch until the next one comes.

    async def _store(self, pending: IntakeBatch, read_at: float) -> None:
        await self._rule_out_by_name(pending, read_at)
        await self._persist(lambda: self.engine.store(pending, start=True))
        for _ in range(_YIELDS):
            await asyncio.sleep(0)

    async def _rule_out_by_name(self, pending: IntakeBatch, read_at: float) -> None:
        """`tag: pii` leaves any other tag in doubt, since that may be its display name. Ask once for all.

        Names kept from the log could be out of date: a renaming may be on a partition that lags, or that
        another worker reads. If DataHub is slow or away, the executions are stored and judged in their turn.
        """
        catalogue = self.engine.catalogue.since(read_at)
        doubts = {
            number: (candidate.pipeline, candidate.match)
            for number, (candidate, _) in enumerate(pending.matched)
            if candidate.match and not candidate.is_certain
        }
        if not doubts or time.monotonic() < self._ask_again_at:
            return
        asking = (pipeline.narrow(match, catalogue) for pipeline, match in doubts.values())
        try:
            async with asyncio.timeout(_WAIT_FOR_NAMES):
                answers = await asyncio.gather(*asking, return_exceptions=True)
        except TimeoutError:
            answers = []
        if not answers or any(isinstance(answer, DeliveryError) for answer in answers):
            self._ask_again_at = time.monotonic() + _PAUSE_IN_ASKING
        ruled_out = {number for number, survivors in zip(doubts, answers, strict=False) if survivors == []}
        pending.matched = [each for number, each in enumerate(pending.matched) if number not in ruled_out]

    async def _persist(self, step: Callable[[], Awaitable[Result]]) -> Result:
        """Wait out an outage of the registry or the store. No offset moves meanwhile."""
        problems = self.source.state.problems

        def report(error: DeliveryError, attempt: int) -> None:
            if attempt == 1:
                log.error("intake is paused, and nothing is lost: %s", error)
            problems["intake"] = f"intake is paused: {reason_of(error)}"

        result = await retry(
            step, on=DeliveryError, attempts=None, longest_delay=_LONGEST_DELAY, on_failure=report
        )
        if problems.pop("intake", None):
            log.info("intake goes on")
        return result
