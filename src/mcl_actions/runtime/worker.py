"""The long-running worker: its engines, their sources, the HTTP server and its timers, from start to stop."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from aiohttp import web

from mcl_actions.delivery.metrics import Metrics
from mcl_actions.errors import InputError
from mcl_actions.events.source import Source
from mcl_actions.runtime.app import App
from mcl_actions.runtime.buttons import Buttons
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.health import Health
from mcl_actions.runtime.intake import Intake
from mcl_actions.runtime.process import tune_memory
from mcl_actions.runtime.program import Program
from mcl_actions.runtime.reloading import Reloader
from mcl_actions.store import ids, pruning
from mcl_actions.store.database import Database, StoreUnavailable
from mcl_actions.workspace.settings import Settings, split_address


@dataclass(frozen=True, slots=True)
class Assignment:
    """Pipelines, the scope of their work, and the source that feeds them."""

    scope: str
    program: Program
    open_source: Callable[[Engine], Source]
    dry_run: bool = False
    reloader: Reloader | None = None


_RELOAD_EVERY = 0.5
_TIDY_EVERY = 5.0
_PRUNED_AT_A_TIME = 50 * pruning.BATCH

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings, database: Database, assignments: Sequence[Assignment]) -> None:
        self.settings = settings
        self.database = database
        self.assignments = assignments
        self.metrics = Metrics()
        self.engines = [
            Engine(database, each.program, each.scope, self.metrics, dry_run=each.dry_run, is_worker=True)
            for each in assignments
        ]
        self.health = Health(database, self.metrics, self.engines)
        self.site = web.Application()
        """Health and metrics. Others may add routes before `run`."""
        self.site.add_routes(self.health.routes())
        self.url: str | None = None
        self._intakes: list[Intake] = []
        self._buttons = Buttons(database, self.engines[0].gms, self.health.notices)

    async def run(self, stop: asyncio.Event, *, listen: bool = True) -> None:
        """Until `stop` is set. A part that fails ends the whole, with its error."""
        tune_memory()
        async with AsyncExitStack() as stack:
            app = App()
            for assignment, engine in zip(self.assignments, self.engines, strict=True):
                await stack.enter_async_context(engine.running())
                intake = Intake(engine, assignment.open_source(engine))
                stack.push_async_callback(intake.source.close)
                self._intakes.append(intake)
                app.add_intake(intake)
            if listen:
                await self._listen(stack)
            app.every(_RELOAD_EVERY, self._reload)
            if any(engine.scope == ids.LIVE for engine in self.engines):
                stack.push_async_callback(self._buttons.close)
                app.every(_RELOAD_EVERY, self._take_clicks)
            app.every(_RELOAD_EVERY, self._reassert)
            app.every(_TIDY_EVERY, self._tidy)
            stack.push_async_callback(app.stop)
            await app.start()

            waits = [asyncio.create_task(stop.wait()), asyncio.create_task(app.wait_until_stopped())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()
            if app.crash_reason:
                raise app.crash_reason
            self.health.notices["stop"] = "the worker is stopping"
            log.info("stopping: finishing the effects in flight")
            await app.drain()

    async def _listen(self, stack: AsyncExitStack) -> None:
        host, port = split_address(self.settings.listen)
        runner = web.AppRunner(self.site, access_log=None, shutdown_timeout=1.0)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise InputError(
                f"cannot listen on {self.settings.listen} ({error.strerror}); change `listen`"
            ) from None
        _, bound_port, *_ = runner.addresses[0]
        self.url = f"http://[{host}]:{bound_port}" if ":" in host else f"http://{host}:{bound_port}"
        for engine in self.engines:  # The port may have been 0.
            engine.destinations.console_url = self.settings.console.url or self.url
        log.info("listening on %s", self.url)

    async def _reload(self) -> None:
        for assignment, intake in zip(self.assignments, self._intakes, strict=True):
            if reloader := assignment.reloader:
                await reloader.check(intake)
                self.health.notices.pop("reload", None)
                if reloader.mistake:
                    self.health.notices["reload"] = reloader.mistake

    async def _reassert(self) -> None:
        with contextlib.suppress(StoreUnavailable):  # The schedulers report it.
            for engine in self.engines:
                await engine.reassert_if_due()

    async def _take_clicks(self) -> None:
        live = next(engine for engine in self.engines if engine.scope == ids.LIVE)
        await self._buttons.follow(live.program.settings.connection)

    async def _tidy(self) -> None:
        keep = self.settings.delivery.keep_history
        with contextlib.suppress(StoreUnavailable):  # The schedulers report it.
            for engine in self.engines:
                await engine.adopt_parked()
            await self.database.write(pruning.erase_secrets)
            for _ in range(_PRUNED_AT_A_TIME // pruning.BATCH):
                if await self.database.write(lambda tx: pruning.prune(tx, keep)) < pruning.BATCH:
                    break
                await asyncio.sleep(0.02)
