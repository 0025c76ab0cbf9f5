"""What people do with requests for approval: say yes to all or a part, say no, and take a no back."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import delete, select

from mcl_actions.documents.phrases import clip, counted, some_of
from mcl_actions.errors import InputError
from mcl_actions.store import admission, approvals, asking, audit, follow_ups, ids
from mcl_actions.store.approvals import Approval, ApprovalStatus, LeftOut
from mcl_actions.store.audit import Act
from mcl_actions.store.sql import Transaction, among
from mcl_actions.store.states import EffectState, ExecutionKind, Purpose
from mcl_actions.store.tables import digest_members, effects, executions, rejections
from mcl_actions.store.transitions import Transitions, transitions

_LONGEST_NOTE = 1000
_MOST_OUTCOMES_TOLD = 5

_execution = executions.c


@dataclass(frozen=True, slots=True)
class Decider:
    who: str
    addresses: Collection[str] = ()
    """All that they are known by, the groups that they are in now included."""
    is_operator: bool = False

    def may_decide(self, approval: Approval) -> bool:
        return self.is_operator or not approval.request.deciders.isdisjoint(self.addresses)

    def is_author_of(self, approval: Approval) -> bool:
        """Their yes then does not count."""
        return any(address in self.addresses for address in approval.request.authors)


@dataclass(frozen=True, slots=True)
class Answer:
    verdict: ApprovalStatus
    note: str = ""
    only: Collection[int] | None = None
    """For a partial yes, the places of the effects that get it. The others are rejected."""


@dataclass(slots=True)
class Decided:
    """What came of a decision on some requests."""

    counted: list[Approval] = field(default_factory=list)
    too_late: list[Approval] = field(default_factory=list)
    not_theirs: list[Approval] = field(default_factory=list)
    left_waiting: list[str] = field(default_factory=list)
    """For each yes that did not count, the reason."""
    unknown: int = 0

    @property
    def sentence(self) -> str:
        parts = Counter(each.outcome for each in self.counted)
        parts["not found"] = self.unknown
        parts.update(f"already {each.outcome}" for each in self.too_late)
        parts.update(map(_only_for, self.not_theirs))
        parts.update(self.left_waiting)
        told = [f"{counted(number, 'request')} {what}" for what, number in (+parts).items()]
        if len(told) > _MOST_OUTCOMES_TOLD:
            told[_MOST_OUTCOMES_TOLD:] = ["…"]
        return "; ".join(told) or "no request is waiting"


def decide(tx: Transaction, answers: Mapping[str, Answer], decider: Decider) -> Decided:
    """`answers` are by the requests' ids."""
    found = asking.find_locked(tx, answers)
    decided = Decided(unknown=len(answers) - len(found))
    for each in found:
        answer = answers[each.request.id]
        if not decider.may_decide(each):
            decided.not_theirs.append(each)
        elif each.status is not ApprovalStatus.WAITING:
            decided.too_late.append(each)
        elif objection := _objection_to(answer, each, decider):
            decided.left_waiting.append(objection)
        else:
            decided.counted.append(_answered(each, answer, decider.who, tx.now))
    _store(tx, decided.counted, decider.who)
    return decided


def _only_for(approval: Approval) -> str:
    return f"only for {some_of(approval.request.asked) or 'operators'} to decide"


def _objection_to(answer: Answer, approval: Approval, decider: Decider) -> str | None:
    if answer.verdict is not ApprovalStatus.APPROVED:
        return None
    if decider.is_author_of(approval):
        return "left for a second person, because you made the change"
    if answer.only is None or set(approval.included) <= set(answer.only):
        return None
    if set(approval.included).isdisjoint(answer.only):
        return "left waiting, because none of its effects was chosen"
    return None if approval.request.has_parts else "left waiting, because it can only be decided whole"


def _answered(approval: Approval, answer: Answer, who: str, now: float) -> Approval:
    left_out = dict(approval.left_out)
    if answer.verdict is ApprovalStatus.APPROVED and answer.only is not None:
        left_out |= dict.fromkeys(sorted(set(approval.included) - set(answer.only)), LeftOut.REJECTED)
    note = clip(answer.note, _LONGEST_NOTE)
    return replace(
        approval, status=answer.verdict, decided_by=who, decided_at=now, note=note, left_out=left_out
    )


def _store(tx: Transaction, answered: Sequence[Approval], who: str) -> None:
    approvals.save(tx, answered)
    bans = {key: each.request.id for each in answered for key in each.writes_at(set(each.rejected))}
    rows = [{"key": key, "who": who, "at": tx.now, "request": bans[key]} for key in sorted(bans)]
    tx.insert_new(rejections, rows)

    approved = [each for each in answered if each.status is ApprovalStatus.APPROVED]
    audit.record_each(tx, who, "approve", [_act(each, each.included, each.note) for each in approved])
    rejected = [each for each in answered if each.rejected]
    audit.record_each(tx, who, "reject", [_act(each, each.rejected, each.note) for each in rejected])
    with transitions(tx) as moves:
        for outcome in {each.outcome for each in answered}:
            asking.wake(moves, [each.execution for each in answered if each.outcome == outcome], outcome)


def _act(approval: Approval, places: Sequence[int], note: str) -> Act:
    request = approval.request
    own = request.entity["urn"] if request.entity else ""
    texts = []
    others: dict[str, None] = {}
    for effect in (request.effects[place] for place in places):
        urn = effect.get("entity", own)
        texts.append(effect["text"] if urn == own else f"{effect['text']} ({urn})")
        others[urn] = None
    others.pop(own, None)
    return Act(
        approval.execution_id, note, own, approval.pipeline, texts, list(others), request.id, request.step
    )


def reopen(tx: Transaction, request_id: str, decider: Decider, note: str = "") -> str:
    """Lift a rejection's bans, and let what was rejected wait again. Says in words what came of it.

    The first execution stays as it ended. A second takes the request, under the same id, from its step on.
    """
    found = asking.find_locked(tx, [request_id])
    if not found:
        return _lift_old_bans(tx, request_id, decider, note)
    (old,) = found
    if not decider.may_decide(old):
        raise InputError(f"that request is {_only_for(old)}")
    if not old.may_be_reopened:
        state = "reopened already" if old.is_reopened else old.outcome
        raise InputError(f"that request has no rejection to take back: it is {state}")

    tx.execute(delete(rejections).where(among(rejections.c.key, old.writes_at(set(old.rejected)))))
    audit.record_each(tx, decider.who, "reopen", [_act(old, old.rejected, clip(note, _LONGEST_NOTE))])
    with transitions(tx) as moves:
        second = _start_second_execution(moves, old)
        if second is None:
            approvals.save(tx, [replace(old, is_reopened=True)])
            return "The ban is lifted. This request cannot wait again, but a later one may ask for the same."
        waiting = _waiting_again(tx, old, second)
        kept = replace(old.request, id=f"{request_id}-{ids.digest_of(str(second), size=2).hex()}")
        approvals.save(tx, [waiting, replace(old, request=kept, is_reopened=True)])
        asking.take_over_writes(moves, [waiting])
    return "The request waits again, and the ban is lifted."


def _lift_old_bans(tx: Transaction, request_id: str, decider: Decider, note: str) -> str:
    if not approvals.has_bans(tx, request_id):
        raise InputError(f"there is no request {request_id}, and no ban that came of one")
    if not decider.is_operator:
        raise InputError("that request is older than history goes, so only an operator can lift its ban")
    tx.execute(delete(rejections).where(rejections.c.request == request_id))
    logged = audit.page(tx, audit.Search(operation="reject", request=request_id), most=1)
    acts = [replace(each.act, note=clip(note, _LONGEST_NOTE)) for each in logged]
    audit.record_each(tx, decider.who, "reopen", acts)
    return "The ban is lifted. The request is older than history goes, but a later one may ask for the same."


def _waiting_again(tx: Transaction, old: Approval, execution: int) -> Approval:
    """With as long to run as it had at first."""
    request = old.request
    rejected = set(old.rejected)
    left_out = {
        place: old.left_out.get(place, LeftOut.APPROVED_BEFORE)
        for place in range(len(request.effects))
        if place not in rejected
    }
    (others,) = approvals.of_executions(tx, [old.execution])
    dropped = [change for each in others if each.request.step < request.step for change in each.dropped]
    period = request.period or request.expires_at - request.asked_at
    request = replace(request, expires_at=tx.now + period, period=period)
    return Approval(
        request, execution, "", old.pipeline, left_out=left_out, dropped=dropped, is_unannounced=True
    )


_NOT_COPIED = frozenset(
    {"seq", "state", "status", "position", "due_at", "lease", "reason", "finished_at", "is_withdrawn"}
    | {"attempts", "strikes", "failing_since", "ignores_limit", "ignores_mutes"}
)


def _start_second_execution(moves: Transitions, approval: Approval) -> int | None:
    """Its sequence. None if the event was erased, or the finding has that step under way."""
    tx = moves.tx
    first = tx.execute(select(executions).where(_execution.seq == approval.execution)).one()
    if first.erased:
        return None
    step = approval.request.step
    scope = ids.live_scope(first.scope) or first.scope
    # It starts with the event's key, like the first one's, which keeps the event from being pruned.
    suffix = ids.digest_of(first.id, approval.request.id, size=6).hex()
    second_id = f"{first.id.partition('-')[0]}-{suffix}"
    row = {name: value for name, value in first._asdict().items() if name not in _NOT_COPIED} | {
        "id": second_id,
        "scope": scope,
        "queue": ids.queue_name(scope, ids.LOOKUPS, first.pipeline),
        "is_confirmed": True,
        "next_step": step,
        "created_at": tx.now,
        "not_before": tx.now,
    }
    if first.kind == ExecutionKind.DIGEST:  # In its old lane it would wait for the next digest.
        row["lane"] = ids.number_of(second_id)
    if first.finding:
        follow_ups.wake(tx, [first.finding])
    admission.enqueue(moves, [row])
    second: int | None = tx.execute(select(_execution.seq).where(_execution.id == second_id)).scalar()
    if second is not None:
        _inherit(tx, first.seq, second, step)
    return second


def _inherit(tx: Transaction, first: int, second: int, step: int) -> None:
    """A digest's events, and the results of earlier steps, which later ones may read."""
    members = tx.column(select(digest_members.c.member).where(digest_members.c.digest == first))
    tx.insert_new(digest_members, [{"digest": second, "member": member} for member in members])

    with_results = select(effects).where(
        effects.c.execution == first,
        effects.c.purpose == Purpose.STEP.value,
        effects.c.step < step,
        effects.c.result.is_not(None),
    )
    not_repeated: dict[str, Any] = {
        "execution": second,
        "state": EffectState.SKIPPED.value,
        "reason": "done before the request was reopened",
        "replies": None,
    }
    rows = [row._asdict() | not_repeated for row in tx.execute(with_results.order_by(effects.c.id))]
    tx.insert_new(effects, [{name: row[name] for name in row if name != "id"} for row in rows])
