"""Digests: executions that gather others.

A member joins only a digest that is not yet due, so the members are fixed before its first attempt.
An edit to the pipeline starts a new digest only if it changes the `digest` key.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from sqlalchemy import bindparam, select, update

from mcl_actions.changes.change import Change
from mcl_actions.store import ids
from mcl_actions.store.admission import decode_changes, enqueue, event_body, execution_row
from mcl_actions.store.sql import NOW, Transaction, among, one_of
from mcl_actions.store.states import ExecutionKind, ExecutionState
from mcl_actions.store.tables import digest_members, events, executions
from mcl_actions.store.transitions import Transitions
from mcl_actions.store.work import ClaimedExecution

GATHERED = "gathered for a digest"
_PAGE = 200
_PAGE_BYTES = 4 << 20

_execution = executions.c
_member = digest_members.c

_OPEN = (
    select(_execution.lane, _execution.seq, _execution.not_before)
    .where(among(_execution.lane, name="lanes"), _execution.finished_at.is_(None))
    .where(one_of(_execution.state, [ExecutionState.QUEUED, ExecutionState.READY, ExecutionState.SUSPENDED]))
    .where(_execution.not_before > NOW)
    .with_for_update(key_share=True)  # No worker may claim a digest while a member is joining it.
)
_GROW = (
    update(executions)
    .where(_execution.seq == bindparam("of"))
    .values(size=_execution.size + bindparam("more"))
)


@dataclass(frozen=True, kw_only=True)
class Series:
    """The digests of one group of one pipeline. They follow each other in a lane of their own."""

    scope: str
    dry_run: bool
    pipeline: str
    original_name: str
    revision: str
    steps: int
    schedule: str
    """The pipeline's `digest` key, as text."""
    by: str | None
    group: str | None
    closes_after: Callable[[float], float] = field(compare=False)
    """When a digest that opens at a given time is sent."""

    @property
    def name(self) -> str:
        return f"digest {self.schedule} {self.group!r}"

    @property
    def lane(self) -> int:
        return ids.number_of(ids.stream(self.scope, self.original_name, self.dry_run), self.name)


class OpenDigest(NamedTuple):
    seq: int
    closes_at: float


def open_digests(moves: Transitions, wanted: Sequence[Series]) -> list[OpenDigest]:
    """The one that is open in each series. It is made if there is none."""
    tx = moves.tx
    lanes = [series.lane for series in wanted]
    found = _open_in(tx, lanes)
    missing = {lane: series for lane, series in zip(lanes, wanted, strict=True) if lane not in found}
    if missing:
        enqueue(moves, [_new_digest(series, tx.now) for series in missing.values()])
        found = _open_in(tx, lanes)
    return [found[lane] for lane in lanes]


def _open_in(tx: Transaction, lanes: Sequence[int]) -> dict[int, OpenDigest]:
    rows = tx.run(_OPEN, {"lanes": set(lanes), "now": tx.now})
    return {lane: OpenDigest(seq, closes_at) for lane, seq, closes_at in rows}


def _new_digest(series: Series, now: float) -> dict[str, Any]:
    row = execution_row(
        ExecutionKind.DIGEST,
        scope=series.scope,
        pipeline=series.pipeline,
        original_name=series.original_name,
        revision=series.revision,
        dry_run=series.dry_run,
        key=ids.event_key(int(now * 1000), uuid.uuid4().hex),
        lane=series.name,
        steps=series.steps,
        changes=orjson.dumps({"by": series.by, "value": series.group}),
    )
    return row | {"created_at": now, "not_before": series.closes_after(now)}


def gather(moves: Transitions, joining: Sequence[tuple[ClaimedExecution, Series]]) -> None:
    digests = open_digests(moves, [series for _, series in joining])
    rows = []
    growth = Counter[int]()
    for (member, _), digest in zip(joining, digests, strict=True):
        rows.append({"digest": digest.seq, "member": member.seq})
        growth[digest.seq] += member.size
    moves.tx.insert_new(digest_members, rows)
    moves.tx.run(_GROW, *[{"of": seq, "more": size} for seq, size in growth.items()])


def members(tx: Transaction, digest: int, after: int) -> dict[int, tuple[bytes, list[Change]]]:
    """By sequence, the event and changes of the next ones: as many as are safe to load at once."""
    sizes = (
        select(_execution.seq, _execution.size)
        .where(_execution.seq == _member.member, _member.digest == digest, _member.member > after)
        .order_by(_member.member)
        .limit(_PAGE)
    )
    page = []
    used = 0
    for seq, size in tx.execute(sizes).all():
        if used < _PAGE_BYTES:
            page.append(seq)
        used += size
    contents = (
        select(_execution.seq, _execution.changes, events.c.body, events.c.compressed)
        .where(events.c.key == _execution.event, among(_execution.seq, page))
        .order_by(_execution.seq)
    )
    return {
        row.seq: (event_body(row.body, row.compressed), decode_changes(row.changes))
        for row in tx.execute(contents)
    }
