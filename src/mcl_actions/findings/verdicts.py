"""What one rule makes of one entity, from the facts at hand. It does no I/O."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from mcl_actions.errors import Refused
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.context import Truth
from mcl_actions.filters.entity import FailingCondition, Match, no_event
from mcl_actions.filters.predicates import all_of
from mcl_actions.findings.evidence import failures
from mcl_actions.pipelines.criteria import If
from mcl_actions.pipelines.tracking import Requirement, Tracking
from mcl_actions.store.findings.record import Waiver


class Verdict(NamedTuple):
    """With `until` only events decide, so `failing` then says no more than that the entity is covered."""

    outcome: Literal["passing", "failing", "out_of_scope", "deleted"]
    failing: Sequence[FailingCondition] = ()
    waiver: Waiver | None = None
    only_lacks: bool = False
    """Whether it fails for want of values alone, which a sibling may have."""


PASSING = Verdict("passing")
OUT_OF_SCOPE = Verdict("out_of_scope")
DELETED = Verdict("deleted")


def verdict_on(facts: Facts, tracking: Tracking, ifs: Sequence[If], now: float) -> Verdict | None:
    """For an entity that `where` and `unless` admit. None if that is not known yet."""
    evidence: list[list[FailingCondition]] = []
    if tracking.must:
        for condition in ifs:
            if not (holds := _holds(condition, facts, now)):
                return None if holds is None else OUT_OF_SCOPE
        is_known = True
        for requirement in tracking.must:
            is_met = _meets(requirement, facts, now)
            if is_met:
                return PASSING
            is_known &= is_met is not None
        if not is_known:
            return None
        evidence = [list(failures(requirement, facts)) for requirement in tracking.must]

    longest = None
    for waiver in sorted(tracking.waivers, key=lambda each: each.until):
        applies = waiver.until > now and waiver.where.passes(facts)
        if applies is None:
            return None
        if applies:
            longest = Waiver(waiver.reason, waiver.until, by=None)
    only_lacks = any(all(map(_found_nothing, failing)) for failing in evidence)
    for alternative in filter(None, evidence[1:]):
        alternative[0] = replace(alternative[0], begins_alternative=True)
    return Verdict("failing", [each for failing in evidence for each in failing], longest, only_lacks)


def _meets(requirement: Requirement, facts: Facts, now: float) -> Truth:
    verdict = requirement.tests.judge(facts)
    if requirement.expression is None or verdict is False:
        return verdict
    try:
        return all_of([verdict, _holds(requirement.expression, facts, now)])
    except Refused:
        if verdict is None:  # An `if` may rely on the tests beside it, which may yet fail.
            return None
        raise


def _holds(condition: If, facts: Facts, now: float) -> Truth:
    assert facts.entity is not None
    if not facts.context.has(condition.look_ups):
        return None
    return condition.holds(Match(facts.entity, no_event(now), ()))


def _found_nothing(failing: FailingCondition) -> bool:
    return failing.actual is None or failing.actual is False or failing.actual == []
