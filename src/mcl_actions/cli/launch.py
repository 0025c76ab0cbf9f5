"""Starts a set of pipelines in the way that the flags ask: as a worker, on a file, or to drain the store."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from mcl_actions.cli.terminal import describe_counts
from mcl_actions.compat.envelopes import read_envelopes
from mcl_actions.delivery.metrics import Metrics
from mcl_actions.errors import InputError
from mcl_actions.runtime import finite_runs
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.process import run_stoppable
from mcl_actions.runtime.program import Program
from mcl_actions.runtime.reloading import Reloader
from mcl_actions.runtime.sources import open_source
from mcl_actions.runtime.worker import Assignment
from mcl_actions.store import ids
from mcl_actions.store.database import Database
from mcl_actions.workspace.settings import Settings
from mcl_actions.workspace.workspace import load_workspace, name_within

if TYPE_CHECKING:
    from mcl_actions.runtime.worker import Worker

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Fleet:
    """All that one process runs, and the settings that its parts share."""

    root: Path
    settings: Settings
    assignments: list[Assignment]


def workspace_fleet(root: Path) -> Fleet:
    workspace = load_workspace(root)
    for warning in workspace.warnings:
        log.warning("%s", warning)
    if not workspace.pipelines and not workspace.foreign:
        raise InputError(
            f"{root / 'pipelines'} has no pipeline; `mcl-actions init DIR` writes a starter workspace"
        )
    reloader = Reloader(workspace)
    native = Assignment(ids.LIVE, Program.of(workspace), open_source, reloader=reloader)
    if not workspace.foreign:
        return Fleet(workspace.root, workspace.settings, [native])

    from mcl_actions.compat.assignments import load_official

    files = {path: name_within(workspace.root, path) for path in workspace.foreign}
    official = load_official(files, workspace.settings, skip_unreadable=False)
    if not (workspace.pipelines or official):
        raise InputError("there is nothing to run: every file is disabled")
    # With no pipeline of our own, the settings' source may be nowhere.
    return Fleet(workspace.root, workspace.settings, [native, *official] if workspace.pipelines else official)


@dataclass(frozen=True, slots=True)
class Launch:
    dry_run: bool = False
    from_file: Path | None = None
    drain: bool = False

    def __post_init__(self) -> None:
        if self.drain and (self.dry_run or self.from_file):
            raise typer.BadParameter("--drain takes nothing in, so it goes with neither --from nor --dry-run")

    def run(self, fleet: Fleet) -> int:
        """The exit code."""
        with closing(
            Database.open(fleet.settings.state, fleet.root, may_migrate=not self.dry_run)
        ) as database:
            mode = self._drain if self.drain else self._read_file if self.from_file else self._work
            return run_stoppable(partial(mode, fleet, database))

    def worker(self, fleet: Fleet, database: Database) -> "Worker":
        from mcl_actions.console.site import add_console
        from mcl_actions.runtime.worker import Worker  # Only a worker needs Faust.

        worker = Worker(fleet.settings, database, self._scoped(fleet))
        if not self.dry_run:
            add_console(worker)
        return worker

    def _scoped(self, fleet: Fleet) -> list[Assignment]:
        def scope(live: str) -> str:
            return ids.new_dry_run() if self.dry_run else ids.file_scope(live) if self.from_file else live

        return [replace(each, scope=scope(each.scope), dry_run=self.dry_run) for each in fleet.assignments]

    async def _work(self, fleet: Fleet, database: Database, stop: asyncio.Event) -> int:
        # A dry run stands beside the live worker, which has the port.
        await self.worker(fleet, database).run(stop, listen=not self.dry_run)
        return 0

    async def _read_file(self, fleet: Fleet, database: Database, stop: asyncio.Event) -> int:
        assert self.from_file is not None
        metrics = Metrics()
        engines = [
            Engine(database, each.program, each.scope, metrics, dry_run=each.dry_run)
            for each in self._scoped(fleet)
        ]
        platform = any("platform" in each.program.router.topics for each in engines)
        lines = read_envelopes(self.from_file, platform=platform)
        report = await finite_runs.run_file(engines, self.from_file, lines, stop)
        print(f"{report.events} events read; executions: {describe_counts(report.statuses)}")
        if report.to_approve:
            print(f"{report.to_approve} wait for approval: mcl-actions approvals list")
        if report.repeated:
            print(f"{report.repeated} of them come from an earlier run, and were not repeated")
        if report.bad_lines:
            print(f"{report.bad_lines} lines could not be read")
        return 0 if report.succeeded and not stop.is_set() else 1

    async def _drain(self, fleet: Fleet, database: Database, stop: asyncio.Event) -> int:
        programs: Mapping[str, Program] = {each.scope: each.program for each in fleet.assignments}
        left = await finite_runs.drain(
            database, lambda scope: programs.get(ids.live_scope(scope) or ""), stop
        )
        for row in left:
            print(
                f"{row.pipeline}: {row.executions} still {row.status}"
                + (f" ({row.reason})" if row.reason else "")
            )
        if not left:
            print("nothing is unfinished")
        return 1 if left else 0
