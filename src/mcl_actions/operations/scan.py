"""A scan that someone asks for. It needs no worker, and is safe beside one."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial

from mcl_actions.delivery.metrics import Metrics
from mcl_actions.documents.mistakes import unknown
from mcl_actions.errors import InputError
from mcl_actions.findings import registering
from mcl_actions.findings.rules import RuleSet
from mcl_actions.findings.scanner import Progress, Scan
from mcl_actions.operations.scorecard import Scorecard
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.program import Program
from mcl_actions.store import history, ids
from mcl_actions.store.database import Database
from mcl_actions.store.findings import rules, schedule
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.leases import StoreInUse
from mcl_actions.store.renaming import PipelineNames
from mcl_actions.store.states import Status
from mcl_actions.workspace.workspace import Workspace

_PATIENCE = 90.0
"""Long enough for a rate limit or a retry. Other pipelines' waits and digests are left to a worker."""


@dataclass(slots=True)
class ScanReport:
    scan: Scan
    scorecard: Scorecard
    moved: list[FindingRecord] = field(default_factory=list)
    """The findings whose status changed, or in a dry run would."""
    differing: list[str] = field(default_factory=list)
    """The rules that a running worker has in another version than these files, or not at all."""
    is_complete: bool = False
    statuses: dict[Status, int] | None = None
    """Of the executions, unless they were left to a running worker."""


def rules_to_scan(workspace: Workspace, name: str | None) -> list[NativePipeline]:
    keeping = [each for each in workspace.pipelines if each.tracking and each.mode != "disabled"]
    if name is not None and name not in [each.name for each in keeping]:
        raise InputError(
            unknown(name, "an enabled pipeline with `must` or `until`", [it.name for it in keeping])
        )
    if not keeping:
        raise InputError("there is nothing to scan for: no enabled pipeline has `must`")
    return [each for each in keeping if name in (None, each.name)]


async def scan_now(
    workspace: Workspace,
    name: str | None,
    stop: asyncio.Event,
    on_page: Callable[[int, int], None],
    *,
    dry_run: bool,
    by: str = "platform",
) -> ScanReport:
    chosen = rules_to_scan(workspace, name)
    async with _engine(workspace, may_deliver=not dry_run) as (engine, delivers):
        database = engine.database
        monitor = engine.monitor
        if not (dry_run or delivers):
            await engine.load(engine.program)
        if delivers:  # A worker's scan that was stopped will not be gone on with here.
            await database.write(partial(schedule.bring_forward, scope=ids.LIVE))
        rule_set = await (_as_written(engine, chosen) if dry_run else _in_force(engine, name))
        scan = Scan(engine.gms, monitor.reviewer, rule_set, Progress(database.now()))
        report = ScanReport(scan, Scorecard(rule_set, by))
        in_force = {rule.revision for rule in rule_set.active}
        report.differing = [each.name for each in chosen if each.revision not in in_force]
        async for reviews in scan.pages():
            counted = reviews if dry_run else await database.write(partial(scan.store, reviews=reviews))
            report.moved += [record for each in counted for record in each.moved]
            report.scorecard.count(reviews)
            on_page(scan.progress.seen, scan.progress.total)
            if stop.is_set():
                break
        else:
            report.is_complete = True
        if not dry_run:
            await monitor.scanner.finish(scan, rule_set.pipelines if report.is_complete else ())
        if delivers:
            await engine.settle(flush=False, stop=stop, patience=_PATIENCE)
            report.statuses = await database.read(
                lambda tx: history.count_in_scope(tx, ids.LIVE, scan.progress.began)
            )
        return report


async def _in_force(engine: Engine, name: str | None) -> RuleSet:
    """With those just removed, since without a worker nothing else closes their findings."""
    judged = await engine.monitor.registry.rule_set()
    if name is None:
        over = {
            rule.number
            for rule in engine.monitor.registry.rules
            if rule.state == "removed" and rule.scanned == rule.version
        }
        return RuleSet({rule: each for rule, each in judged.pipelines.items() if rule.number not in over})
    chosen: dict[Rule, NativePipeline | None] = {
        rule: each for rule, each in judged.active.items() if rule.pipeline == name
    }
    return RuleSet(chosen, is_partial=len(chosen) < len(judged.active))


async def _as_written(engine: Engine, chosen: Sequence[NativePipeline]) -> RuleSet:
    """A dry run registers nothing, so the store may lack a rule, or have it in another revision."""
    known = await engine.database.read(lambda tx: rules.load(tx, ids.LIVE))
    wanted = registering.called_for(known, chosen, PipelineNames(), ids.LIVE, 0.0, dry_run=False)
    return RuleSet({rule: each for rule, each in wanted.items() if rule.state == "active"}, is_partial=True)


@asynccontextmanager
async def _engine(workspace: Workspace, *, may_deliver: bool) -> AsyncIterator[tuple[Engine, bool]]:
    """It delivers only on a SQLite store that no worker has. Else that is left to the workers."""
    async with AsyncExitStack() as stack:
        database = stack.enter_context(closing(Database.open(workspace.settings.state, workspace.root)))
        engine = Engine(database, Program.of(workspace), ids.LIVE, Metrics(), dry_run=False)
        delivers = False
        if may_deliver and database.file:
            try:
                await stack.enter_async_context(engine.running())
                delivers = True
            except StoreInUse:
                engine = Engine(database, engine.program, ids.LIVE, Metrics(), dry_run=False)
        stack.push_async_callback(engine.gms.close)
        yield engine, delivers
