"""For each finding and step, what the outside world was last told.

A record is written by the transaction that ends the step's execution, never when work is queued. It lives
as long as its finding. Whatever changes it also makes the finding due to be reconciled.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import delete, select, update

from mcl_actions.store import ids, threads
from mcl_actions.store.sql import NOW, Transaction, among
from mcl_actions.store.states import EffectState, ExecutionState, Purpose
from mcl_actions.store.tables import effects, executions, findings, follow_ups
from mcl_actions.store.work import Stage

Ending = Literal["done", "failed", "declined", "stopped", "withdrawn"]
"""A step that had nothing to do is `done`. One that got no approval, or was discarded, is `declined`.

One that did not run because of an earlier step is `stopped`, and runs as soon as nothing stops it.
"""

_execution = executions.c
_effect = effects.c


class Place(msgspec.Struct):
    """Where a step told of a finding, and so where its closing must go."""

    destination: str
    channel: str
    thread: str
    thread_key: str | None
    revision: str
    step: int
    """The closing runs this step of this revision, whatever the pipeline has become."""
    is_open: bool = True

    @property
    def address(self) -> tuple[str, str, str]:
        return self.destination, self.channel, self.thread


class FollowUp(msgspec.Struct):
    """Stored as JSON, so its fields are a format. All but the last three are about the step's last run."""

    stage: Stage | None = None
    ending: Ending = "done"
    at: float = 0.0
    episode: int = -1
    relapses: int = 0
    revision: str = ""
    result: Any = None
    touched_in: int = -1
    """The last episode in which it did anything, even if it was then withdrawn."""
    places: list[Place] = msgspec.field(default_factory=list)

    @property
    def open_places(self) -> list[Place]:
        return [place for place in self.places if place.is_open]

    @property
    def places_to_close(self) -> list[Place]:
        """Those that one closing reaches. An edit may have given the step another connection in between."""
        places = self.open_places
        return [place for place in places if place.destination == places[-1].destination]


class Run(NamedTuple):
    """One step for one finding: what to start, or what is under way."""

    step_key: str
    stage: Stage
    episode: int
    relapses: int
    revision: str
    step: int


def note_ending(
    records: dict[str, FollowUp],
    run: Run,
    ending: Ending,
    now: float,
    *,
    has_acted: bool,
    places: Sequence[Place] = (),
    result: Any = None,
) -> None:
    """Update one finding's `records`. `places` are those that the run has reached, or may have."""
    record = records.setdefault(run.step_key, FollowUp())
    if has_acted or ending in ("done", "failed"):
        record.touched_in = run.episode
    if run.stage != "closed":
        reached = {place.address for place in places}
        record.places = [*(each for each in record.places if each.address not in reached), *places]
    elif ending in ("done", "declined"):
        _close(record.places_to_close, records)
    if result is not None and run.stage != "closed":
        record.result = result
    if ending != "withdrawn":
        record.stage = run.stage
        record.ending = ending
        record.at = now
        record.episode = run.episode
        record.relapses = run.relapses
        record.revision = run.revision
    elif record.ending in ("failed", "declined"):  # A person's retry was cut short, and is still owed.
        record.ending = "stopped"


def _close(places: Sequence[Place], records: Mapping[str, FollowUp]) -> None:
    """Steps that share a thread or a ticket need only one closing there."""
    shared = {place.address for place in places if place.thread}
    for place in places:
        place.is_open = False
    for record in records.values():
        for place in record.places:
            if place.address in shared:
                place.is_open = False


_DECODER = msgspec.json.Decoder(FollowUp)
_OF_FINDINGS = select(follow_ups).where(among(follow_ups.c.finding, name="ids"))


def load(tx: Transaction, finding_ids: Collection[str]) -> defaultdict[str, dict[str, FollowUp]]:
    """By finding and step."""
    found: defaultdict[str, dict[str, FollowUp]] = defaultdict(dict)
    for finding, step_key, record in tx.run(_OF_FINDINGS, {"ids": finding_ids}):
        found[finding][step_key] = _DECODER.decode(record)
    return found


def forget(tx: Transaction, finding_ids: Collection[str]) -> None:
    threads.forget(tx, finding_ids)
    tx.execute(delete(follow_ups).where(among(follow_ups.c.finding, finding_ids)))


_WAKE = update(findings).where(among(findings.c.id, name="ids")).values(due_at=NOW, is_settled=False)


def wake(tx: Transaction, finding_ids: Collection[str]) -> None:
    """Make them due to be reconciled. This also locks them."""
    if finding_ids:
        tx.run(_WAKE, {"ids": sorted(finding_ids), "now": tx.now})


_ENDING = select(
    _execution.seq,
    _execution.finding,
    _execution.is_withdrawn,
    _execution.dry_run,
    *(_execution[name] for name in Run._fields),
).where(among(_execution.seq, name="seqs"), _execution.finished_at.is_(None))
_EFFECTS = (
    select(
        *(_effect.execution, _effect.state, _effect.tried, _effect.size, _effect.target, _effect.result),
        *(_effect.follows_up, _effect.queue, _effect.channel, _effect.thread_name, _effect.thread),
    )
    .where(among(_effect.execution, name="seqs"), _effect.purpose == Purpose.STEP.value)
    .order_by(_effect.id)
)


def record_endings(tx: Transaction, ended: Mapping[int, ExecutionState]) -> None:
    """For follow-ups that are about to move to these states. The caller has woken their findings."""
    rows = tx.execute(_ENDING, {"seqs": ended}).all()
    records = load(tx, {row.finding for row in rows})
    effects_of = defaultdict(list)
    for effect in tx.execute(_EFFECTS, {"seqs": ended}):
        effects_of[effect.execution].append(effect)

    for row in rows:
        run = Run(*(getattr(row, name) for name in Run._fields))
        performed = [effect for effect in effects_of[row.seq] if _may_have_arrived(effect, row)]
        result = next((effect.result for effect in performed if effect.result), None)
        note_ending(
            records[row.finding],
            run,
            _ending(ended[row.seq], row.is_withdrawn, {effect.state for effect in effects_of[row.seq]}),
            tx.now,
            has_acted=any(effect.tried for effect in effects_of[row.seq]),
            places=[_place(effect, run) for effect in performed if effect.follows_up],
            result=result and msgspec.json.decode(result),
        )

    saved = [
        {"finding": finding, "step_key": step_key, "record": msgspec.json.encode(record)}
        for finding, own in records.items()
        for step_key, record in own.items()
    ]
    tx.upsert(follow_ups, saved)


def _ending(state: ExecutionState, is_withdrawn: bool, effect_states: Collection[str]) -> Ending:
    if is_withdrawn:
        return "withdrawn"
    if state is ExecutionState.FAILED:
        return "failed"
    if state is ExecutionState.DISCARDED or EffectState.DECLINED in effect_states:
        return "declined"
    return "stopped" if EffectState.STOPPED in effect_states else "done"


def _may_have_arrived(effect: Any, execution: Any) -> bool:
    if execution.dry_run:
        return bool(effect.size)
    # A ticket or an incident is read before it is closed, so one that was only tried may count too.
    was_cut_short = execution.is_withdrawn and effect.tried and effect.target is not None
    return bool(effect.state in (EffectState.DONE, EffectState.RUNNING) or was_cut_short)


def _place(effect: Any, run: Run) -> Place:
    destination = ids.destination_in(effect.queue)
    return Place(destination, effect.channel, effect.thread_name, effect.thread, run.revision, run.step)
