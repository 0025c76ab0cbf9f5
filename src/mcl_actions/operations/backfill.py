"""Runs one pipeline over what the catalogue already holds, as if every aspect had just been written."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import compress
from typing import TypeVar

import orjson

from mcl_actions.actions.log import Log
from mcl_actions.actions.writes.write_action import WritesToDataHub
from mcl_actions.changes.kinds import KINDS
from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.search import Page, abilities, scroll_on
from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.mistakes import unknown
from mcl_actions.documents.yaml_reader import read_documents
from mcl_actions.errors import InputError, Refused, Unavailable
from mcl_actions.events.event import BACKFILL_APP_SOURCE, Event
from mcl_actions.findings.searches import covered_types
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.router import Router
from mcl_actions.retry import retry
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.program import Program
from mcl_actions.store import approvals, history, positions
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import UNFINISHED, Status
from mcl_actions.workspace.definition import read_definition, with_files, write_definition
from mcl_actions.workspace.workspace import Workspace

_OF_FIRST_WRITES = (".added", ".changed", ".created", "entity.deprecated", ".raised", ".resolved")


def backfill_pipeline(workspace: Workspace, name: str, *, notify: bool) -> NativePipeline:
    pipeline = next((each for each in workspace.pipelines if each.name == name), None)
    if pipeline is None:
        raise InputError(
            unknown(name, "a pipeline of this workspace", [each.name for each in workspace.pipelines])
        )
    if pipeline.tracking:
        raise InputError(f"{name} keeps findings, which a backfill does not; a rule is applied with `scan`")
    if pipeline.mode == "disabled":
        raise InputError(f"{name} is disabled; set its `mode` to live or dry_run")
    if not any(
        kind.endswith(_OF_FIRST_WRITES) and kind != "owner.changed" for kind in pipeline.criteria.kinds
    ):
        raise InputError(
            f"a backfill treats what it finds as new, so it gives none of the changes that {name} waits for"
        )
    return _narrowed(workspace, pipeline, notify)


def backfill_program(workspace: Workspace, pipeline: NativePipeline) -> Program:
    """Just this pipeline. Removals and moved columns are not watched for, since a backfill sees neither."""
    return Program(workspace.settings, [pipeline], Router([pipeline]), workspace.restore)


def _narrowed(workspace: Workspace, pipeline: NativePipeline, notify: bool) -> NativePipeline:
    """A revision of its own, so that work which is finished later, by anyone, still notifies nobody."""
    kept = [notify or isinstance(step.action, WritesToDataHub | Log) for step in pipeline.steps]
    if not any(kept):
        raise InputError(f"{pipeline.name} writes nothing to DataHub; add --notify to run its other steps")
    dropped = {
        step.result_name: step for step, is_kept in zip(pipeline.steps, kept, strict=True) if not is_kept
    }
    for step in compress(pipeline.steps, kept):
        if name := min(step.inputs.intersection(dropped), default=None):
            raise InputError(
                f"{step.name} reads steps.{name}; add --notify to run the {dropped[name].name} step too"
            )
    stored, written = read_definition(pipeline.definition), pipeline.document.data
    steps = written["do"] if isinstance(written["do"], list) else [written["do"]]
    narrowed = {key: value for key, value in written.items() if key not in ("tests", "wait")}
    narrowed["do"] = list(compress(steps, kept))
    text = orjson.dumps(narrowed, option=orjson.OPT_INDENT_2 | orjson.OPT_NON_STR_KEYS).decode()
    [document] = read_documents(replace(stored.pipeline, text=text), [])
    filters = [each for source in stored.filters for each in read_documents(source, [])]
    definition = write_definition(document, filters, list(compress(stored.connections, kept)))
    return workspace.restore(with_files(definition, stored.files))


Result = TypeVar("Result")

_PAGE = 500
_READ_AT_ONCE = 100
_TRIES = 3
_LONGEST_WAIT = 4.0
_MOST_RESTARTS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Walk:
    """How far a backfill has got. Execution ids derive from `began`, so a page read twice adds nothing."""

    began: float
    cursor: str | None = None
    seen: int = 0
    total: int = 0
    is_complete: bool = False


@dataclass(frozen=True, slots=True)
class Report:
    walk: Walk
    statuses: dict[Status, int]
    unreadable: int
    to_approve: int

    @property
    def is_finished(self) -> bool:
        """What waits for approval is the live worker's to finish."""
        unfinished = sum(self.statuses.get(status, 0) for status in UNFINISHED)
        return self.walk.is_complete and unfinished <= self.to_approve


class Backfill:
    """The walk is remembered until its last execution has finished, so running it again carries on."""

    def __init__(self, engine: Engine, pipeline: NativePipeline, on_page: Callable[[Walk], None]) -> None:
        # The aspects of a column's entity or of an incident are about another entity.
        self._types = {*covered_types(pipeline), "schemaField", "incident"}
        carriers = [KINDS[kind].aspects for kind in pipeline.criteria.kinds]
        self._aspects = (
            None if None in carriers else sorted({name for each in carriers for name in each or ()})
        )
        self._engine = engine
        self._reader = EntityReader(engine.gms)
        self._on_page = on_page
        self._restarts = 0
        self._unreadable = 0

    async def run(self, stop: asyncio.Event, *, restart: bool = False) -> Report:
        engine, database = self._engine, self._engine.database
        saved = None if restart else await database.read(self._load)
        walk = saved or Walk(database.now())
        await self._save(walk)
        types = sorted(self._types & (await _patiently(partial(abilities, engine.gms))).types)
        while not walk.is_complete and not stop.is_set():
            walk, page = await self._next_page(walk, types)
            for start in range(0, len(page.urns), _READ_AT_ONCE):
                await self._take(page.urns[start : start + _READ_AT_ONCE], walk)
            seen = walk.seen + len(page.urns)
            walk = Walk(walk.began, page.cursor, seen, max(seen, page.total), page.cursor is None)
            await self._save(walk)
            await self._deliver(stop)
            self._on_page(walk)
        await engine.settle(stop=stop)
        statuses = await database.read(lambda tx: history.count_in_scope(tx, engine.scope, walk.began))
        to_approve = await database.read(lambda tx: approvals.waiting_in(tx, [engine.scope]))
        report = Report(walk, statuses, self._unreadable, to_approve)
        if report.is_finished:
            await database.write(lambda tx: positions.forget(tx, engine.scope))
        return report

    async def _deliver(self, stop: asyncio.Event) -> None:
        """Do the work that is due before reading another page, so that progress counts finished work."""
        scheduler = self._engine.scheduler
        while not stop.is_set() and await scheduler.try_turn() and scheduler.busy:
            await scheduler.wait()

    async def _next_page(self, walk: Walk, types: Sequence[str]) -> tuple[Walk, Page]:
        page, is_restarted = await scroll_on(self._engine.gms, types, walk.cursor, _PAGE)
        self._restarts += is_restarted
        if self._restarts > _MOST_RESTARTS:
            raise Unavailable("DataHub's search keeps failing after its first pages")
        return replace(walk, cursor=None, seen=0) if is_restarted else walk, page

    async def _take(self, urns: Sequence[str], walk: Walk) -> None:
        found = await asyncio.gather(*(self._events(urn, walk) for urn in urns))
        await self._engine.take(
            (f"{walk.began} {event.aspect} {event.urn}", event) for events in found for event in events
        )

    async def _events(self, urn: str, walk: Walk) -> list[Event]:
        entity_type = Urn.lenient(urn).type
        names = self._wanted_aspects(entity_type, urn)
        if names is not None and not names:
            return []
        try:
            stored = await _patiently(lambda: self._reader.read(urn, names))
        except Refused as error:
            log.error("%s cannot be read, and is left out: %s", urn, error)
            self._unreadable += 1
            return []
        return [
            Event(
                {
                    "entityType": entity_type,
                    "entityUrn": urn,
                    "changeType": "UPSERT",
                    "aspectName": name,
                    "aspect": {"value": orjson.dumps(value), "contentType": "application/json"},
                    "systemMetadata": {"properties": {"appSource": BACKFILL_APP_SOURCE}},
                    "created": {"time": int(walk.began * 1000)},
                }
            )
            for name, value in sorted(stored.aspects.items() if stored else ())
        ]

    def _wanted_aspects(self, entity_type: str, urn: str) -> Collection[str] | None:
        """The aspects to read of this entity, or None for all that it has."""
        if self._aspects is None:
            return None
        wants = self._engine.program.router.wants
        return [name for name in self._aspects if wants(entity_type, urn, "UPSERT", name)]

    def _load(self, tx: Transaction) -> Walk | None:
        saved = positions.load(tx, self._engine.scope).get("walk")
        return Walk(**orjson.loads(saved)) if saved else None

    async def _save(self, walk: Walk) -> None:
        values = {"walk": orjson.dumps(asdict(walk)).decode()}
        await self._engine.database.write(lambda tx: positions.save(tx, self._engine.scope, values))


async def _patiently(read: Callable[[], Awaitable[Result]]) -> Result:
    return await retry(read, on=Unavailable, attempts=_TRIES, longest_delay=_LONGEST_WAIT)
