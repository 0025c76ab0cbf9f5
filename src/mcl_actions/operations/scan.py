"""A scan that someone asks for. It needs no worker, and is safe beside one."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial

from mcl_actions.delivery.metrics import Metrics
from mcl_actions.documents.mistakes import unknown
from mcl_actions.errors import InputError
from mcl_actions.findings.rules import RuleSet
from mcl_actions.findings.scanner import Progress, Scan
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.program import Program
from mcl_actions.store import history, ids
from mcl_actions.store.database import Database
from mcl_actions.store.findings import rules, schedule
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.leases import StoreInUse
from mcl_actions.store.states import Status
from mcl_actions.workspace.workspace import Workspace

_PATIENCE = 90.0
"""Long enough for a rate limit or a retry. Other pipelines' waits and digests are left to a worker."""


@dataclass(slots=True)
class ScanReport:
    scan: Scan
    moved: list[FindingRecord] = field(default_factory=list)
    """The findings whose status changed, or in a dry run would."""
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
    on_page: Callable[[Progress], None],
    *,
    dry_run: bool,
) -> ScanReport:
    chosen = rules_to_scan(workspace, name)
    async with _engine(workspace, may_deliver=not dry_run) as (engine, delivers):
        database = engine.database
        monitor = engine.monitor
        if not (dry_run or delivers):
            await monitor.load(chosen, dry_run=False, remove_others=False)
        if delivers:  # A worker's scan that was stopped will not be gone on with here.
            await database.write(partial(schedule.bring_forward, scope=ids.LIVE))
        rule_set = await _rule_set(engine, chosen, with_removed=name is None and not dry_run)
        scan = Scan(engine.gms, monitor.reviewer, rule_set, Progress(database.now()))
        report = ScanReport(scan)
        async for reviews in scan.pages():
            counted = reviews if dry_run else await database.write(partial(scan.store, reviews=reviews))
            report.moved += [record for each in counted for record in each.moved]
            on_page(scan.progress)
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


async def _rule_set(engine: Engine, chosen: Sequence[NativePipeline], *, with_removed: bool) -> RuleSet:
    known = await engine.database.read(lambda tx: rules.load(tx, ids.LIVE))
    pipelines: dict[Rule, NativePipeline | None] = {
        _rule_of(each, known, number): each for number, each in enumerate(chosen, len(known))
    }
    if with_removed:  # With no worker, nothing else closes a removed rule's findings.
        leaving = {rule.number for rule in known if rule.state == "removed" and rule.scanned != rule.version}
        judged = await engine.monitor.registry.rule_set()
        pipelines |= {rule: each for rule, each in judged.pipelines.items() if rule.number in leaving}
    is_partial = any(rule.state == "active" and rule not in pipelines for rule in known)
    return RuleSet(pipelines, is_partial=is_partial)


def _rule_of(pipeline: NativePipeline, known: Sequence[Rule], new_number: int) -> Rule:
    """A dry run registers nothing, so the store may lack the rule, or have it in another revision."""
    key = (pipeline.name, pipeline.mode == "dry_run")
    new = Rule(ids.LIVE, new_number, *key, pipeline.revision, "active", 0.0)
    rule = next((each for each in known if (each.pipeline, each.dry_run) == key), new)
    return rule._replace(revision=pipeline.revision, state="active")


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
