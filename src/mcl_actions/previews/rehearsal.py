"""What pipelines would do about events, by the worker's own path but with no store and nothing sent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mcl_actions.actions.action import Effect, Execution, Group
from mcl_actions.actions.messages.approvers import asked_by
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import NO_LEDGER
from mcl_actions.errors import Error
from mcl_actions.filters.entity import Match
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.secrets import redact


@dataclass(frozen=True, slots=True)
class Intent:
    """An effect that would be performed."""

    action: str
    connection: str | None
    effect: Effect
    lacks_input: bool = False
    """Whether it only stands for a step that reads a result, which no service is called to get."""
    step: int = 0
    refusal: str | None = None
    """Why DataHub would refuse it, if that was checked."""

    def to_json(self) -> dict[str, Any]:
        return {"action": self.action, "via": self.connection, "summary": self.effect.summary}

    def with_its_fate(self) -> dict[str, Any]:
        return self.to_json() | {"withheld": self.effect.withheld, "refusal": self.refusal}


async def intents(
    pipeline: Pipeline,
    matches: Iterable[Match],
    catalogue: Catalogue,
    group: Group | None = None,
    replies: Mapping[str, Any] | None = None,
) -> list[Intent]:
    """`replies` stand in for results, by `as`. A step gets its own only if it has something to perform."""
    execution = Execution("rehearsal", pipeline.name, tuple(matches), catalogue, NO_LEDGER, group)
    return await intents_of(pipeline, execution, replies or {}, range(len(pipeline.steps)))


async def intents_of(
    pipeline: Pipeline, execution: Execution, replies: Mapping[str, Any], numbers: Sequence[int]
) -> list[Intent]:
    """Of the steps with these numbers."""
    results = dict(execution.steps)
    execution = replace(execution, steps=results)
    found = []
    for number in numbers:
        step = pipeline.steps[number]
        effects = [planned.effect for planned in await pipeline.plan(execution, [number])]
        lacks_input = not (execution.is_closing or step.inputs.issubset(results))
        if step.approval and effects and not (lacks_input or execution.is_closing):
            asked = {"approve": [each["id"] for each in await asked_by(step.approval.written, execution)]}
            effects = [replace(each, summary=(each.summary or each.payload) | asked) for each in effects]
        found += [Intent(step.name, step.connection, effect, lacks_input, number) for effect in effects]
        name = step.result_name
        if name and name in replies and not all(effect.withheld for effect in effects):
            results[name] = replies[name]
    return found


async def rehearse(
    pipeline: Pipeline,
    matches: Iterable[Match],
    catalogue: Catalogue,
    replies: Mapping[str, Any] | None = None,
) -> list[Intent]:
    """The effects of each match in turn, or of the digests that they make up together."""
    if pipeline.digest is None:
        return [
            intent
            for match in matches
            for intent in await intents(pipeline, [match], catalogue, None, replies)
        ]
    groups: dict[str | None, list[Match]] = {}
    for match in matches:
        for value in pipeline.groups(match):
            groups.setdefault(value, []).append(match)
    return [
        intent
        for value, members in groups.items()
        for intent in await intents(pipeline, members, catalogue, Group(pipeline.digest.by, value))
    ]


def failure_of(error: Exception) -> str:
    """A plugin may raise anything."""
    return redact(str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
