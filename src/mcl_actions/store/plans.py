"""What planning can decide about an execution, and the storing of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import bindparam, select, update

from mcl_actions.changes.change import Change
from mcl_actions.durations import format_duration
from mcl_actions.store import asking, digests, ids, limits, operations, outbox
from mcl_actions.store.admission import LONGEST_INDEXED_URN, encode_changes
from mcl_actions.store.sql import Transaction, among
from mcl_actions.store.states import ExecutionState
from mcl_actions.store.tables import executions
from mcl_actions.store.transitions import Transitions
from mcl_actions.store.work import ClaimedExecution, NewEffect, Streak

_execution = executions.c

_LEASED = select(_execution.seq).where(
    among(_execution.seq, name="seqs"), _execution.lease == bindparam("token")
)
_SET = update(executions).where(_execution.seq == bindparam("of"))


@dataclass(slots=True)
class Decision:
    """The state that a claimed execution moves to, and what is stored with the move."""

    execution: ClaimedExecution
    state: ExecutionState
    reason: str | None = None
    due_at: float | None = None
    streak: Streak = Streak()  # noqa: RUF009
    next_step: int | None = None
    """Set once its conditions are confirmed."""
    effects: Sequence[NewEffect] = ()
    charges: Mapping[limits.Quota, set[str]] = field(default_factory=dict)
    """What its effects would write to. If that exceeds a quota, it is held instead."""
    narrowed: tuple[str, Sequence[Change]] | None = None
    """Its entity and its changes, if they are no longer those that are stored."""
    joins: Sequence[digests.Series] = ()
    approval: asking.Update | None = None
    run_id: str | None = None
    """The ingestion run that led to it, which is named if it is held."""

    @property
    def locks(self) -> list[int]:
        locks = [self.execution.lane, *(series.lane for series in self.joins)]
        if self.charges:
            locks.append(ids.number_of("limit", self.execution.stream))
        return locks


def record(moves: Transitions, decisions: Sequence[Decision], token: str) -> None:
    """A decision counts only if its worker still has the lease. `DISCARDED` withdraws a follow-up."""
    tx = moves.tx
    by_seq = {each.execution.seq: each for each in decisions}
    ours = {seq: by_seq[seq] for seq in sorted(tx.column(_LEASED, {"seqs": by_seq, "token": token}))}
    for seq in asking.overtaken(tx, {seq: each.approval for seq, each in ours.items() if each.approval}):
        ours[seq] = Decision(ours[seq].execution, ExecutionState.READY, due_at=tx.now)
    _hold_over_quota(tx, ours)

    withdrawn = {
        seq: each.reason or "" for seq, each in ours.items() if each.state is ExecutionState.DISCARDED
    }
    operations.withdraw(tx, withdrawn)
    kept = [each for seq, each in ours.items() if seq not in withdrawn]
    for each in kept:
        moves.move(each.execution, each.state, each.reason, each.due_at)
        if each.state is ExecutionState.SENDING:
            moves.touched.add(each.execution.seq)
    _save_progress(tx, kept)
    asking.record(moves, [(each.execution, each.approval, each.effects) for each in kept if each.approval])
    outbox.add(tx, [(each.execution, each.effects) for each in kept])
    joining = [(each.execution, series) for each in kept for series in each.joins]
    if joining:
        digests.gather(moves, joining)


def _save_progress(tx: Transaction, decisions: Sequence[Decision]) -> None:
    advanced = []
    streaks = []
    narrowed = []
    for each in decisions:
        seq = each.execution.seq
        if each.next_step is not None:
            advanced.append({"of": seq, "is_confirmed": True, "next_step": each.next_step})
        if each.streak != each.execution.streak:
            streaks.append({"of": seq, **each.streak._asdict()})
        if each.narrowed:
            entity, changes = each.narrowed
            narrowed.append(
                {"of": seq, "entity": entity[:LONGEST_INDEXED_URN], "changes": encode_changes(changes)}
            )
    for rows in (advanced, streaks, narrowed):
        tx.run(_SET, *rows)


def _hold_over_quota(tx: Transaction, decisions: dict[int, Decision]) -> None:
    exempt = {seq for seq, each in decisions.items() if each.execution.ignores_limit}
    asked: defaultdict[limits.Quota, dict[int, set[str]]] = defaultdict(dict)
    for seq, each in decisions.items():
        for quota, targets in each.charges.items():
            asked[quota][seq] = targets
    # The smaller quota first, so that what it holds does not use up the larger.
    for quota in sorted(asked, key=lambda quota: quota.most):
        wanted = {seq: targets for seq, targets in asked[quota].items() if decisions[seq].charges}
        reason = f"over the limit of {quota.most} {quota.noun} per {format_duration(quota.seconds)}"
        for seq in limits.over_quota(tx, quota, wanted, exempt):
            run_id = decisions[seq].run_id
            cause = f", after the ingestion run {run_id}" if run_id else ""
            decisions[seq] = Decision(decisions[seq].execution, ExecutionState.HELD, reason + cause)
