"""What an execution for a finding sees: the steps that are due, and the entity as it is now."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from mcl_actions.actions.action import Action, Attempt, Effect, Execution
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.filters.entity import Match
from mcl_actions.filters.grouping import grouped
from mcl_actions.filters.lookups import follow_references, look_up
from mcl_actions.findings.judging import no_event, tracking_of
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Planned
from mcl_actions.pipelines.steps import NativeStep
from mcl_actions.store.findings.finding_runs import FindingRun
from mcl_actions.store.findings.findings import FindingRecord


class _NotDue(Action):
    def plan(self, execution: Execution) -> list[Effect]:
        return []

    def perform(self, attempt: Attempt) -> None:
        raise NotImplementedError("it plans no effect")


@dataclass(frozen=True, kw_only=True, eq=False)
class _DueSteps(NativePipeline):
    async def plan(self, execution: Execution, steps: Sequence[int] | None = None) -> list[Planned]:
        """A digest of findings is one execution, so its groups are planned here, one after another."""
        group, digest = execution.digest, tracking_of(self).digest
        if not (group and digest and digest.by) or group.is_summary:
            return await super().plan(execution, steps)
        planned = []
        for value, matches in grouped(execution.matches, digest.by).items():
            part = replace(
                execution, matches=tuple(matches), digest=replace(group, by=digest.by, value=value)
            )
            planned += await super().plan(part, steps)
        return sorted(planned, key=lambda each: each.step)


def due_steps(pipeline: NativePipeline, run: FindingRun, told: Collection[str] = ()) -> NativePipeline:
    """The pipeline with the same step numbers, in which only the run's steps do anything.

    At a closing, a step follows up if it is among those that `told` of the finding, whatever its own keys.
    """
    following = frozenset(number for key, number in run.follow_ups.items() if key in told)
    return _due_steps(
        pipeline, max(run.steps) + 1, frozenset(run.steps) - set(run.follow_ups.values()), following
    )


@lru_cache(maxsize=256)
def _due_steps(
    pipeline: NativePipeline, count: int, due: frozenset[int], following: frozenset[int]
) -> NativePipeline:
    steps = [
        step
        if number in due
        else NativeStep(step.name, step.action, step.connection, None, step.place, hours=step.hours)
        if number in following
        else NativeStep(step.name, _NotDue(), step.connection, None, step.place, result_name=step.result_name)
        for number, step in enumerate(pipeline.steps[:count])
    ]
    values: dict[str, Any] = {each.name: getattr(pipeline, each.name) for each in fields(pipeline)}
    values["steps"] = steps
    return _DueSteps(**values)


async def match_of(
    record: FindingRecord, run: FindingRun, pipeline: NativePipeline, catalogue: Catalogue, now: float
) -> Match:
    entity = await look_up(
        record.entity, pipeline.look_ups, catalogue, pipeline.ui_url, now=datetime.fromtimestamp(now, UTC)
    )
    event = replace(no_event(run.at), **(record.event if record.changes else {}))
    match = Match(
        entity, event, tuple(map(Change.from_json, record.changes)), finding=record.at_stage(run.stage)
    )
    await follow_references(match, pipeline.look_ups, catalogue)
    return match
