"""What an event means to a pipeline with `until`: which findings it opens, and which it closes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.writes.incident import is_our_incident
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.events.event import Event
from mcl_actions.filters.entity import Match
from mcl_actions.findings.judging import tracking_of
from mcl_actions.findings.life_cycle import Signal
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Mismatch


def matching_until(pipeline: NativePipeline) -> NativePipeline | None:
    """A pipeline that matches what `until` names."""
    until = tracking_of(pipeline).until
    return replace(pipeline, criteria=until, steps=()) if until else None


@lru_cache(maxsize=256)
def _when_and_until(pipeline: NativePipeline) -> tuple[NativePipeline, NativePipeline]:
    """Without steps, so that only what the conditions read is looked up."""
    until = matching_until(pipeline)
    assert until is not None
    return replace(pipeline, steps=()), until


async def signals_in(
    pipeline: NativePipeline,
    event: bytes,
    changes: Sequence[Change],
    catalogue: Catalogue,
    *,
    wait: bool = False,
) -> tuple[Match, list[Signal]] | Mismatch:
    when, until = _when_and_until(pipeline)
    signals = []
    matches = []
    reason = "neither `when` nor `until` matches"
    for matcher in (when, until):
        own = [change for change in changes if change.kind in matcher.criteria.kinds]
        if not own:
            continue
        match = await matcher.confirm(event, own, catalogue, wait=wait)
        if isinstance(match, Mismatch):
            reason = match.reason
        elif matcher is when and _is_its_own_doing(pipeline, match):
            reason = "a write of ours opens no finding in a pipeline that writes"
        else:
            matches.append(match)
            signals += _signals_of(pipeline, match, Event.load(event).result_time_ms, opens=matcher is when)
    if not matches:
        return Mismatch(reason)
    all_changes = tuple(change for match in matches for change in match.changes)
    return replace(matches[0], changes=all_changes), signals


def _signals_of(
    pipeline: NativePipeline, match: Match, result_time_ms: int | None, *, opens: bool
) -> list[Signal]:
    by_identity = defaultdict(list)
    for change in match.changes:
        by_identity[tracking_of(pipeline).identity_of(change)].append(change)
    return [
        Signal(opens, identity, changes, match.event, result_time_ms)
        for identity, changes in by_identity.items()
    ]


def _is_its_own_doing(pipeline: NativePipeline, match: Match) -> bool:
    is_ours = match.event.origin == "self" or any(map(is_our_incident, match.changes))
    return is_ours and any(step.connection == DATAHUB for step in pipeline.steps)
