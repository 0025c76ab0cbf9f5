"""Compares what the outside world should know of a finding with what it was last told. It does no I/O.

Nothing here depends on how the finding came to be as it is, so a wake-up that is lost, late or repeated does
no harm. The worker, dry runs and `test` all call `reconcile`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.messages.message import Message
from mcl_actions.actions.tickets.step import Ticket
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.steps import NativeStep
from mcl_actions.store.findings.record import BY_AN_EDIT, FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.findings.runs import Unfinished
from mcl_actions.store.follow_ups import FollowUp, Run
from mcl_actions.store.states import ExecutionState, Status
from mcl_actions.store.work import Stage

RULE_IS_MISSING = "its rule's file is gone"
_ROUNDING = 0.001
_NEVER_RAN = FollowUp()

Steps = Mapping[str, tuple[int, NativeStep]]
"""The steps that act on one finding, in order, by key, each with its number."""


@dataclass(slots=True)
class Due:
    """What to do about one finding now."""

    start: list[Run] = field(default_factory=list)
    withdraw: dict[int, str] = field(default_factory=dict)
    """The executions that are no longer called for, each with the reason."""
    review_at: float | None = None
    """When to judge the entity afresh and look again."""
    is_settled: bool = False

    def look_again(self, at: float) -> None:
        self.review_at = at if self.review_at is None else min(at, self.review_at)


def steps_of(rule: Rule, pipeline: NativePipeline | None) -> Steps:
    if pipeline is None:
        return {}
    listing = digest_steps(pipeline)
    return {
        known.key: (known.number, pipeline.steps[known.number])
        for known in rule.steps
        if known.number is not None and known.number not in listing
    }


def digest_steps(pipeline: NativePipeline) -> list[int]:
    """With `digest`, these get the list of findings. The rest act on one finding, or at its own times."""
    if not pipeline.timetable:
        return []
    return [number for number, step in enumerate(pipeline.steps) if not _acts_on_one(step)]


def _acts_on_one(step: NativeStep) -> bool:
    has_own_times = bool(step.after or step.every or step.is_on_close)
    return has_own_times or step.connection == DATAHUB or isinstance(step.action, Ticket)


def ignores_mutes(run: Run, steps: Steps) -> bool:
    """Only the news of a closing does."""
    if run.stage != "closed":
        return False
    _, step = steps.get(run.step_key, (None, None))
    return step is None or step.action.follows_up


def why_unwanted(finding: FindingRecord, stage: Stage, episode: int) -> str | None:
    """Why a step that was started at this stage has been overtaken, if it has."""
    if stage == "closed":
        return (
            None
            if finding.status == "closed" and finding.episode == episode
            else "the finding relapsed first"
        )
    if finding.status == "open":
        return None
    return "the finding was waived first" if finding.status == "waived" else "the finding closed first"


def stopper_of(
    step_key: str, steps: Steps, finding: FindingRecord, follow_ups: Mapping[str, FollowUp]
) -> str | None:
    """The key of the earlier step that stops this one: a write that failed, or a step that got a no."""
    number, step = steps[step_key]
    for key, (other_number, other) in steps.items():
        last = follow_ups.get(key, _NEVER_RAN)
        is_earlier = other_number < number and other.is_on_close == step.is_on_close
        is_current = last.episode == finding.episode and other.is_on_close == (last.stage == "closed")
        has_failed = last.ending == "failed" and other.is_write
        was_declined = last.ending == "declined" and _may_stop_others(other)
        if is_earlier and is_current and (has_failed or was_declined) and not step.always:
            return key
    return None


def _may_stop_others(step: NativeStep) -> bool:
    return step.is_write or step.approval is not None


def _is_free_again(
    step_key: str, steps: Steps, finding: FindingRecord, follow_ups: Mapping[str, FollowUp]
) -> bool:
    """Whether it was stopped, by a step that has been put right since. A reminder is not made up for."""
    last = follow_ups.get(step_key, _NEVER_RAN)
    was_stopped = last.ending == "stopped" and not (last.stage == "reminded" and last.open_places)
    return was_stopped and not stopper_of(step_key, steps, finding, follow_ups)


def reconcile(
    finding: FindingRecord,
    rule: Rule,
    pipeline: NativePipeline | None,
    follow_ups: Mapping[str, FollowUp],
    unfinished: Mapping[str, Unfinished],
    now: float,
    muted_until: float | None = None,
) -> Due:
    """`pipeline` is the rule's. Without one, only closings follow up. A rule that is off starts nothing."""
    steps = steps_of(rule, pipeline)
    due = Due(withdraw=_overtaken(finding, rule, steps, unfinished))
    if rule.state in ("paused", "missing") or finding.status in ("pending", "waived"):
        return due
    if finding.revision != rule.revision:  # The edit may have changed the verdict.
        due.look_again(now)
        return due

    if finding.status == "open":
        wanted = _while_open(finding, rule, steps, follow_ups, due)
    else:
        wanted = _once_closed(finding, rule, steps, follow_ups, unfinished, due)

    for run in _in_their_order(wanted, steps, unfinished):
        if muted_until and not ignores_mutes(run, steps):
            due.look_again(muted_until)
        else:
            due.start.append(run)
    due.is_settled = finding.status == "closed" and not (wanted or unfinished or due.review_at)
    return due


def _overtaken(
    finding: FindingRecord, rule: Rule, steps: Steps, unfinished: Mapping[str, Unfinished]
) -> dict[int, str]:
    """News that may have arrived is finished, so that we know what was told. A write never needs to be."""
    reasons = {}
    for key, work in unfinished.items():
        reason = why_unwanted(finding, work.run.stage, work.run.episode)
        if rule.state == "paused":
            reason = reason or "its rule was disabled"
        elif rule.state == "missing":  # A request for approval stays, or it would be made twice.
            reason = reason or (None if work.state is ExecutionState.PARKED else RULE_IS_MISSING)
        elif key not in steps and work.run.stage != "closed":
            reason = reason or "its rule no longer has this step"
        if reason and work.begun_at in (None, DATAHUB):
            reasons[work.seq] = reason
    return reasons


def _while_open(
    finding: FindingRecord, rule: Rule, steps: Steps, follow_ups: Mapping[str, FollowUp], due: Due
) -> list[Run]:
    wanted = []
    for key, (number, step) in steps.items():
        if step.is_on_close:
            continue
        last = follow_ups.get(key, _NEVER_RAN)
        period_start, next_start = _period(finding, step, last)
        if next_start is not None:
            due.look_again(next_start)
        if period_start is None:
            continue
        if _must_open(finding, rule, step, last) or _is_free_again(key, steps, finding, follow_ups):
            wanted.append(Run(key, "opened", finding.episode, finding.relapses, rule.revision, number))
        elif step.every and last.at + _ROUNDING < period_start:
            has_told = bool(last.open_places) or not step.action.follows_up
            stage: Stage = "reminded" if has_told else "opened"
            wanted.append(Run(key, stage, finding.episode, finding.relapses, rule.revision, number))
    return wanted


def _period(finding: FindingRecord, step: NativeStep, last: FollowUp) -> tuple[float | None, float | None]:
    """When the step last came due, as of the latest verdict, and when it next will.

    Its times count from the opening, so that neither an edit nor a late run shifts them. But someone who
    was told of the closing is not escalated to again until the relapse is as old as `after`.
    """
    has_heard_of_closing = isinstance(step.action, Message) and last.places and not last.open_places
    start = (
        finding.reopened_at if has_heard_of_closing and step.after and finding.reopened_at else finding.since
    )
    first = start + step.after
    elapsed = finding.judged_at + _ROUNDING - first
    if elapsed < 0:
        return None, first
    if not step.every:
        return first, None
    latest = first + elapsed // step.every * step.every
    return latest, latest + step.every


def _must_open(finding: FindingRecord, rule: Rule, step: NativeStep, last: FollowUp) -> bool:
    if last.stage in (None, "closed"):
        return True
    if last.ending == "failed" and last.revision != rule.revision and not last.open_places:
        return True  # The edit may have mended it.
    if step.is_write and last.revision != rule.revision and step.reads_a_table:
        return True  # The table may now say to write something else.
    if step.action.people_can_close and last.relapses < finding.relapses:
        return True
    return last.episode < finding.episode and not last.open_places


def _once_closed(
    finding: FindingRecord,
    rule: Rule,
    steps: Steps,
    follow_ups: Mapping[str, FollowUp],
    unfinished: Mapping[str, Unfinished],
    due: Due,
) -> list[Run]:
    assert finding.closing_at is not None
    if finding.judged_at + _ROUNDING < finding.closing_at:
        due.look_again(finding.closing_at)
        return []
    wanted = _closings(finding, follow_ups, unfinished)
    # What a closing takes back must have been written first.
    if not any(work.begun_at == DATAHUB and work.run.stage != "closed" for work in unfinished.values()):
        wanted += [
            Run(key, "closed", finding.episode, finding.relapses, rule.revision, number)
            for key, (number, step) in steps.items()
            if step.is_on_close and _is_owed(finding, key, steps, follow_ups)
        ]
    return wanted


def _closings(
    finding: FindingRecord, follow_ups: Mapping[str, FollowUp], unfinished: Mapping[str, Unfinished]
) -> list[Run]:
    """One for each step whose last word is `open`. Steps that share a thread close it one after the other."""

    def threads_of(key: str) -> set[tuple[str, str, str]]:
        return {place.address for place in follow_ups.get(key, _NEVER_RAN).open_places if place.thread}

    busy = set[tuple[str, str, str]]().union(*map(threads_of, unfinished))
    closings = []
    for key, last in sorted(follow_ups.items()):
        has_failed = last.stage == "closed" and last.ending == "failed" and last.episode == finding.episode
        if last.open_places and not has_failed and busy.isdisjoint(threads_of(key)):
            busy |= threads_of(key)
            place = last.open_places[-1]
            closings.append(Run(key, "closed", finding.episode, finding.relapses, place.revision, place.step))
    return closings


def _is_owed(finding: FindingRecord, step_key: str, steps: Steps, follow_ups: Mapping[str, FollowUp]) -> bool:
    """A step of `on_close` runs once for each closing, unless nothing came of the opening."""
    _, step = steps[step_key]
    last = follow_ups.get(step_key, _NEVER_RAN)
    if finding.opened_at is None or (finding.reason in BY_AN_EDIT and not step.action.takes_back):
        return False
    if last.episode == finding.episode:
        return _is_free_again(step_key, steps, finding, follow_ups)
    opening = {key: other for key, (_, other) in steps.items() if not other.is_on_close}
    writes = {key: other for key, other in opening.items() if other.is_write}
    if step.action.takes_back and writes:
        is_left_over = last.ending in ("failed", "stopped")  # From an earlier closing.
        return is_left_over or any(
            follow_ups.get(key, _NEVER_RAN).touched_in > last.episode for key in writes
        )
    # The rule may have had steps that it has no longer.
    ran = [each.touched_in for key, each in follow_ups.items() if key in opening or key not in steps]
    had_none_to_run = all(other.after for other in opening.values())
    return had_none_to_run or any(episode > last.episode for episode in ran)


def _in_their_order(wanted: Sequence[Run], steps: Steps, unfinished: Mapping[str, Unfinished]) -> list[Run]:
    """Those that may start now. The steps of `do` run in order, and so do those of `on_close`."""
    coming = {run.step_key for run in wanted}
    free = []
    for run in wanted:
        if run.step_key in unfinished:
            continue
        number, step = steps.get(run.step_key, (0, None))
        if step is None or (run.stage == "closed" and not step.is_on_close):
            free.append(run)
            continue
        earlier = [
            (other, unfinished.get(key))
            for key, (other_number, other) in steps.items()
            if other_number < number
            and other.is_on_close == step.is_on_close
            and (key in coming or key in unfinished)
        ]
        if not _must_wait(step, earlier):
            free.append(run)
    return free


def _must_wait(step: NativeStep, earlier: Sequence[tuple[NativeStep, Unfinished | None]]) -> bool:
    """For earlier steps that are due or under way. It passes one that is held, or failing somewhere else."""
    for other, work in earlier:
        if work is None or other.result_name in step.inputs:
            return True
        is_held = work.state.status == Status.HELD and not (other.is_write and step.is_write)
        is_failing = work.state.status == Status.RETRYING and other.connection != step.connection
        could_be_stopped = is_failing and _may_stop_others(other) and not step.always
        if could_be_stopped or not (is_held or is_failing):
            return True
    return False
