"""Digests: executions that gather others.

A member joins only a digest that is not yet due, so the members are fixed before its first attempt.
An edit to the pipeline starts a new digest only if it changes the `digest` key.
"""

import uuid
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
from sqlalchemy import bindparam, select, update

from mcl_actions.changes.change import Change
from mcl_actions.filters.entity import Match
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.store import ids
from mcl_actions.store.admission import decode_changes, enqueue, event_body, execution_row
from mcl_actions.store.sql import NOW, Transaction, among, one_of
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.tables import digest_members, events, executions
from mcl_actions.store.transitions import Transitions
from mcl_actions.store.work import ClaimedExecution

GATHERED = "gathered for a digest"
_PAGE, _PAGE_BYTES = 200, 4 << 20
_m, _x = digest_members.c, executions.c

_OPEN = select(_x.lane, _x.seq, _x.not_before).where(among(_x.lane, name="lanes"), _x.finished_at.is_(None))
_OPEN = _OPEN.where(one_of(_x.state, [X.QUEUED, X.READY, X.SUSPENDED]), _x.not_before > NOW)
_OPEN = _OPEN.with_for_update(key_share=True)  # No worker may claim a digest while a member is joining it.
_GROW = update(executions).where(_x.seq == bindparam("of")).values(size=_x.size + bindparam("more"))


class Series(NamedTuple):
    """The digests of one group of one pipeline. They follow each other in a lane of their own."""

    scope: str
    dry_run: bool
    pipeline: Pipeline
    group: str | None

    @property
    def name(self) -> str:
        return f"digest {self.pipeline.digest!r} {self.group!r}"

    @property
    def lane(self) -> int:
        return ids.number_of(ids.stream(self.scope, self.pipeline.name, self.dry_run), self.name)

    def new_digest(self, now: float) -> dict[str, Any]:
        pipeline, key = self.pipeline, ids.event_key(int(now * 1000), uuid.uuid4().hex)
        assert pipeline.digest
        row = execution_row(self.scope, pipeline.name, self.dry_run, key, self.name)
        row.update(revision=pipeline.revision, steps=len(pipeline.steps), entity="")
        row.update(created_at=now, not_before=pipeline.digest.closes_after(now))
        return row | {"changes": orjson.dumps({"by": pipeline.digest.by, "value": self.group})}


def series_for(scope: str, dry_run: bool, pipeline: Pipeline, match: Match) -> list[Series]:
    """A match joins a digest for each of its groups."""
    return [Series(scope, dry_run, pipeline, group) for group in pipeline.groups(match) or [None]]


def open_digests(moves: Transitions, wanted: Sequence[Series]) -> list[tuple[int, float]]:
    """For each, the sequence of the digest that is open, and when it closes. It is made if there is none."""
    tx, lanes = moves.tx, [series.lane for series in wanted]
    found = tx.run(_OPEN, terms := {"lanes": set(lanes), "now": tx.now})
    present = {lane for lane, _, _ in found}
    if missing := {lane: series for lane, series in zip(lanes, wanted, strict=True) if lane not in present}:
        enqueue(moves, [series.new_digest(tx.now) for series in missing.values()])
        found = tx.run(_OPEN, terms)
    by_lane = {lane: (seq, closes_at) for lane, seq, closes_at in found}
    return [by_lane[lane] for lane in lanes]


def gather(moves: Transitions, joining: Sequence[tuple[ClaimedExecution, Series]]) -> None:
    rows, sizes = [], Counter[int]()
    for (member, _), (seq, _) in zip(joining, open_digests(moves, [it for _, it in joining]), strict=True):
        rows.append({"digest": seq, "member": member.seq})
        sizes[seq] += member.size
    moves.tx.insert_new(digest_members, rows)
    moves.tx.run(_GROW, *[{"of": seq, "more": size} for seq, size in sizes.items()])


def members(tx: Transaction, digest: int, after: int) -> dict[int, tuple[bytes, list[Change]]]:
    """By sequence, the event and changes of the next ones: as many as are safe to load at once."""
    sizes = select(_x.seq, _x.size).where(_x.seq == _m.member, _m.digest == digest, _m.member > after)
    page, used = [], 0
    for seq, size in tx.execute(sizes.order_by(_m.member).limit(_PAGE)).all():
        if used < _PAGE_BYTES:
            page.append(seq)
        used += size
    query = select(_x.seq, _x.changes, events.c.body, events.c.compressed).where(events.c.key == _x.event)
    rows = tx.execute(query.where(among(_x.seq, page)).order_by(_x.seq))
    return {seq: (event_body(*stored), decode_changes(changes)) for seq, changes, *stored in rows}
