"""A scan that someone asks for. It needs no worker, and is safe beside one."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial

from mcl_actions.delivery.metrics import Metrics
from mcl_actions.documents.mistakes import unknown
from mcl_actions.errors import InputError
from mcl_actions.findings.reviewing import RuleSet
from mcl_actions.findings.scanning import Progress, Scan, give_up_scans
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.program import Program
from mcl_actions.store import history, ids
from mcl_actions.store.database import Database
from mcl_actions.store.findings import rules
from mcl_actions.store.findings.findings import FindingRecord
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
        database, monitor = engine.database, engine.monitor
        if not (dry_run or delivers):
            await monitor.load(chosen, dry_run=False, remove_others=False)
        if delivers:
            await database.write(partial(give_up_scans, scope=ids.LIVE))
        known = await database.read(lambda tx: rules.load(tx, ids.LIVE))
        pipelines: dict[Rule, NativePipeline | None] = {
            _rule_of(each, known, number): each for number, each in enumerate(chosen, len(known))
        }
        if name is None and not dry_run:  # With no worker, nothing else closes a removed rule's findings.
            leaving = {it.number for it in known if it.state == "removed" and it.scanned != it.version}
            judged = (await monitor.registry.rule_set()).pipelines
            pipelines |= {rule: each for rule, each in judged.items() if rule.number in leaving}
        is_partial = any(each.state == "active" and each not in pipelines for each in known)
        rule_set = RuleSet(pipelines, is_partial=is_partial)
        report = ScanReport(
            Scan(engine.gms, monitor.reviewer, rule_set, Progress(database.now(), whose="person"))
        )
        async for reviews in report.scan.pages():
            counted = reviews if dry_run else await database.write(partial(report.scan.store, reviews))
            report.moved += [record for each in counted for record in each.moved]
            on_page(report.scan.progress)
            if stop.is_set():
                break
        else:
            report.is_complete = True
        if not dry_run:
            await monitor.scanner.finish(report.scan, pipelines if report.is_complete else ())
            await monitor.release_summaries()
        if delivers:
            await engine.settle(flush=False, stop=stop, patience=_PATIENCE)
            began = report.scan.progress.began
            report.statuses = await database.read(lambda tx: history.count_in_scope(tx, ids.LIVE, began))
        return report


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
