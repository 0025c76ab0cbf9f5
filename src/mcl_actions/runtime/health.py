"""`/healthz`, `/readyz` and `/metrics`."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import product

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from mcl_actions.delivery.metrics import Metrics
from mcl_actions.runtime.engine import Engine
from mcl_actions.secrets import redact
from mcl_actions.store import history
from mcl_actions.store.database import Database, StoreUnavailable
from mcl_actions.store.findings import findings
from mcl_actions.store.findings.record import UNCLOSED
from mcl_actions.store.history import Backlog
from mcl_actions.store.states import UNFINISHED, Status

_FRESH_FOR = 1.0
_SHARE_OF_TIME = 0.05
"""Counting a large backlog is slow, so its answer is kept for longer."""
_STORE_PATIENCE = 3.0
_OVERDUE_AFTER = 600.0


def _overdue(backlog: Sequence[Backlog], now: float) -> list[str]:
    """Whatever the cause, so that one we did not foresee shows too. Held work is named as held."""
    oldest: dict[str, float] = {}
    for row in backlog:
        if row.oldest and row.status is not Status.HELD and now - row.oldest > _OVERDUE_AFTER:
            oldest[row.pipeline] = min(row.oldest, oldest.get(row.pipeline, now))
    return [
        f"{name}: work has been due for {(now - since) // 60:.0f} minutes" for name, since in oldest.items()
    ]


def _problems_of(engine: Engine, backlog: Sequence[Backlog]) -> list[str]:
    found = []
    if engine.source:
        found += [f"{engine.source.name}: {text}" for text in dict(engine.source.state.problems).values()]
    found += engine.program.problems()
    found += engine.monitor.problems()
    if engine.scheduler.store_error:
        found.append(str(engine.scheduler.store_error))
    retrying = sorted({row.pipeline for row in backlog if row.status is Status.RETRYING})
    for name, breaker in list(engine.destinations.breakers.items()):
        if breaker.error:
            affected = engine.pipelines_using(name) or retrying
            which = f" (pipelines: {', '.join(affected)})" if affected else ""
            found.append(f"{name}: {breaker.error}{which}")
    for row in backlog:
        if row.status is Status.HELD:
            found.append(f"{row.pipeline}: {row.executions} held: {row.reason}")
    return found


class Health:
    def __init__(self, database: Database, metrics: Metrics, engines: Sequence[Engine]) -> None:
        self.notices: dict[str, str] = {}
        """Problems of the worker as a whole, by subject."""
        self._database = database
        self._metrics = metrics
        self._engines = engines
        self._backlog: list[Backlog] = []
        self._counting: asyncio.Task[None] | None = None
        self._stale_at = 0.0
        self._reported: Counter[tuple[str, str]] = Counter()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._alive),
            web.get("/readyz", self._ready),
            web.get("/metrics", self._scrape),
        ]

    async def backlog(self) -> list[Backlog]:
        """Unfinished work in every scope, as last counted."""
        if time.monotonic() >= self._stale_at and (self._counting is None or self._counting.done()):
            self._counting = asyncio.create_task(self._count())
        if self._counting:
            await asyncio.wait([self._counting], timeout=_STORE_PATIENCE)
        return self._backlog

    async def problems(self) -> list[str]:
        backlog = await self.backlog()
        found = list(self.notices.values())
        for engine in self._engines:
            own = [row for row in backlog if row.scope == engine.scope]
            found += _problems_of(engine, own)
            found += _overdue(own, self._database.now())
        return [redact(problem) for problem in dict.fromkeys(found)]

    def lag(self) -> int:
        return sum(sum(engine.source.state.lag.values()) for engine in self._engines if engine.source)

    async def _count(self) -> None:
        began = time.monotonic()
        try:
            self._backlog = await self._database.read(history.backlog)
        except StoreUnavailable as error:
            self.notices["store"] = str(error)
        else:
            self.notices.pop("store", None)
            self._stale_at = began + max(_FRESH_FOR, (time.monotonic() - began) / _SHARE_OF_TIME)

    async def _alive(self, request: web.Request) -> web.Response:
        """A part that dies takes the process with it, so an answer is proof enough."""
        return web.json_response({"alive": True})

    async def _ready(self, request: web.Request) -> web.Response:
        problems = await self.problems()
        return web.json_response(
            {"ready": not problems, "problems": problems}, status=503 if problems else 200
        )

    async def _scrape(self, request: web.Request) -> web.Response:
        metrics = self._metrics
        metrics.problems.set(len(await self.problems()))
        self._measure_backlog()
        await self._measure_findings()
        metrics.lag.clear()
        down: Counter[str] = Counter()
        for engine in self._engines:
            self._measure_source(engine)
            down.update(
                {name: bool(breaker.error) for name, breaker in list(engine.destinations.breakers.items())}
            )
        for name, failing in down.items():
            metrics.destination_up.labels(name).set(not failing)
        return web.Response(
            body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    def _measure_backlog(self) -> None:
        metrics = self._metrics
        now = self._database.now()
        metrics.unfinished.clear()
        metrics.oldest.clear()
        scopes = {engine.scope for engine in self._engines}
        rows = [row for row in self._backlog if row.scope in scopes]
        names = {pipeline.name for engine in self._engines for pipeline in engine.program.pipelines}
        for name in names | {row.pipeline for row in rows}:
            own = [row for row in rows if row.pipeline == name]
            for status in UNFINISHED:
                metrics.unfinished.labels(name, status.value).set(
                    sum(row.executions for row in own if row.status is status)
                )
            metrics.oldest.labels(name).set(max((now - row.oldest for row in own if row.oldest), default=0))

    async def _measure_findings(self) -> None:
        metrics = self._metrics
        metrics.scan_age.clear()
        metrics.findings.clear()
        for monitor in (engine.monitor for engine in self._engines if engine.monitor.registry.rules):
            ages = monitor.registry.scan_ages()
            for name, age in ages.items():
                metrics.scan_age.labels(name).set(age)
            search = findings.Search(scope=monitor.scope, statuses=UNCLOSED)
            with suppress(StoreUnavailable):  # `/readyz` names it.
                counts = await self._database.read(partial(findings.count, search=search))
                for key in product(ages, UNCLOSED):
                    metrics.findings.labels(*key).set(counts.get(key, 0))

    def _measure_source(self, engine: Engine) -> None:
        if engine.source is None:
            return
        metrics = self._metrics
        name = engine.source.name
        state = engine.source.state
        for (topic, partition), lag in state.lag.items():
            metrics.lag.labels(name, topic, partition).set(lag)
        for subject, counter, total in (
            ("ok", metrics.commits.labels(name, "ok"), state.commits["ok"]),
            ("failed", metrics.commits.labels(name, "failed"), state.commits["failed"]),
            ("resets", metrics.position_resets.labels(name), state.resets),
        ):
            counter.inc(total - self._reported[name, subject])
            self._reported[name, subject] = total
