"""What planning can decide about an execution, and the storing of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select, update

from mcl_actions.durations import format_duration
from mcl_actions.filters.entity import Match
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.store import approvals, digests, ids, limits, outbox
from mcl_actions.store.admission import LONGEST_INDEXED_URN, encode_changes
from mcl_actions.store.sql import Transaction, among
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.tables import executions
from mcl_actions.store.transitions import Transitions
from mcl_actions.store.work import ClaimedExecution, NewEffect, Streak

_x = executions.c
_LEASED = select(_x.seq).where(among(_x.seq, name="seqs"), _x.lease == bindparam("token"))
_SET = update(executions).where(_x.seq == bindparam("of"))


@dataclass(slots=True)
class Decision:
    """The state that a claimed execution moves to, and what is stored with the move."""

    execution: ClaimedExecution
    state: X
    reason: str | None = None
    due_at: float | None = None
    streak: Streak = Streak()  # noqa: RUF009
    pipeline: Pipeline | None = None
    narrowed: Match | None = None
    """The match, if its subject or changes are no longer those that are stored."""
    next_step: int | None = None
    effects: Sequence[NewEffect] = ()
    joins: Sequence[digests.Series] = ()
    approval: approvals.Update | None = None

    @property
    def targets(self) -> set[str]:
        return {each.target for each in self.effects if each.target and not each.state.is_finished}

    @property
    def locks(self) -> list[int]:
        locks = [self.execution.lane, *(series.lane for series in self.joins)]
        return [*locks, ids.number_of("limit", self.execution.stream)] if self.targets else locks


def record(moves: Transitions, decisions: Sequence[Decision], token: str) -> None:
    """A decision counts only if its worker still has the lease."""
    tx, by_seq = moves.tx, {each.execution.seq: each for each in decisions}
    ours = {seq: by_seq[seq] for seq in sorted(tx.column(_LEASED, {"seqs": by_seq, "token": token}))}
    for seq in approvals.overtaken(tx, {seq: each.approval for seq, each in ours.items() if each.approval}):
        ours[seq] = Decision(ours[seq].execution, X.READY, due_at=tx.now)
    _hold_over_limit(tx, ours)
    progress, narrowed = [], []
    for seq, each in ours.items():
        moves.move(each.execution, each.state, each.reason, each.due_at)
        if each.state is X.SENDING:
            moves.touched.add(seq)
        next_step = each.execution.next_step if each.next_step is None else each.next_step
        if (next_step, each.streak) != (each.execution.next_step, each.execution.streak):
            progress.append({"of": seq, "next_step": next_step, **each.streak._asdict()})
        if match := each.narrowed:
            entity = match.entity.urn[:LONGEST_INDEXED_URN]
            narrowed.append({"of": seq, "entity": entity, "changes": encode_changes(match.changes)})
    tx.run(_SET, *progress)
    tx.run(_SET, *narrowed)
    approvals.record(moves, [(it.execution, it.approval, it.effects) for it in ours.values() if it.approval])
    outbox.add(tx, [(each.execution, each.effects) for each in ours.values()])
    if joining := [(each.execution, series) for each in ours.values() for series in each.joins]:
        digests.gather(moves, joining)


def _hold_over_limit(tx: Transaction, decisions: dict[int, Decision]) -> None:
    """Tickets are counted apart from writes, and first."""
    exempt = {seq for seq, each in decisions.items() if each.execution.ignores_limit}
    for counted, suffix in (("tickets", "t"), ("entities", "")):
        asking: defaultdict[tuple[str, Pipeline], dict[int, set[str]]] = defaultdict(dict)
        for seq, each in decisions.items():
            targets = {it for it in each.targets if it.startswith("ticket ") == (counted == "tickets")}
            if each.pipeline and targets:
                asking[each.execution.stream, each.pipeline][seq] = targets
        for (stream, pipeline), wanted in asking.items():
            limit = pipeline.ticket_limit if counted == "tickets" else pipeline.limit
            reason = f"over the limit of {limit.entities} {counted} per {format_duration(limit.per)}"
            for seq in limits.over_limit(tx, stream + suffix, limit, wanted, exempt):
                decisions[seq] = Decision(decisions[seq].execution, X.HELD, reason)
