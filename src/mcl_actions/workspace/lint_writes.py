"""The writes that DataHub's model rules out, as far as a pipeline's text can tell."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mcl_actions.actions.writes.places import why_unwritable
from mcl_actions.actions.writes.resolving import fault_in
from mcl_actions.actions.writes.step import WriteStep
from mcl_actions.actions.writes.steps import Emit
from mcl_actions.actions.writes.targets import AssetsTarget, DownstreamTarget
from mcl_actions.datahub.hierarchy import TYPES_WITH_ASSETS
from mcl_actions.datahub.metadata_model import aspect_classes, entity_types, lacks
from mcl_actions.documents.mistakes import Mistake, Place, nearest
from mcl_actions.filters.conditions import AllOf, OnField
from mcl_actions.filters.context import Context
from mcl_actions.filters.vocabulary import ASPECT_PREFIX
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.steps import NativeStep

_MOST_NAMED = 5
"""A pipeline that leaves more types open than this has not chosen them, and is warned only if all fail."""


def refused_values(steps: Sequence[NativeStep]) -> Iterator[Mistake]:
    for step in steps:
        action = step.action
        faults = [fault_in(write) for write in action.sketch("any")] if isinstance(action, WriteStep) else []
        yield from (Mistake(step.place, fault) for fault in faults if fault)
        if isinstance(action, Emit) and action.aspect not in aspect_classes() and not any(faults):
            message = f"DataHub ships no aspect '{action.aspect}', so this needs one of your own by that name"
            if meant := nearest(action.aspect, aspect_classes(), likeness=0.8):
                message += f"; did you mean '{meant}'?"
            yield Mistake((*step.place, "aspect"), message, is_warning=True)


def lacking_aspects(pipeline: NativePipeline) -> Iterator[Mistake]:
    for step in pipeline.steps:
        if not isinstance(action := step.action, WriteStep):
            continue
        if isinstance(action.target, AssetsTarget) and TYPES_WITH_ASSETS.isdisjoint(matched_types(pipeline)):
            message = (
                f"this writes nothing, as only these have assets: {', '.join(sorted(TYPES_WITH_ASSETS))}"
            )
            yield Mistake((*step.place, "target"), message, is_warning=True)
        types = _open_types(pipeline, action)
        reasons = [
            reason
            for each in types
            for write in action.sketch(each)
            if (reason := why_unwritable(write.slot))
        ]
        is_chosen = len(types) <= _MOST_NAMED and not step.only_if
        if reasons and (is_chosen or len(reasons) == len(types)):
            yield Mistake(step.place, f"this write will be withheld: {reasons[0]}", is_warning=True)


def unreadable_aspects(pipeline: NativePipeline) -> Iterator[Mistake]:
    """Tests on an aspect that no entity of the types in `where` can have."""
    types = matched_types(pipeline)
    clauses = [*pipeline.criteria.clauses, *(pipeline.tracking.clauses if pipeline.tracking else ())]
    leaves = [
        leaf for each in clauses if each.document is pipeline.document for leaf in each.condition.leaves()
    ]
    for leaf in leaves if 0 < len(types) <= _MOST_NAMED else ():
        for aspect in sorted(each.removeprefix(ASPECT_PREFIX) for each in leaf.look_ups):
            if leaf.name == "aspects" and all(lacks(each, aspect) for each in types):
                message = f"a {' or '.join(types)} has no aspect '{aspect}'"
                yield Mistake(leaf.place, message, on_key=True, spares_stored=True)


def chosen_types(pipeline: NativePipeline, action: WriteStep) -> list[str]:
    """The entity types that a step writes to, if its conditions name a few."""
    types = _open_types(pipeline, action)
    return types if len(types) <= _MOST_NAMED else []


def _open_types(pipeline: NativePipeline, action: WriteStep) -> list[str]:
    """The entity types that the conditions leave open to a step."""
    if isinstance(action.target, DownstreamTarget | AssetsTarget):
        others = (
            action.target.downstream if isinstance(action.target, DownstreamTarget) else action.target.assets
        )
        return [
            each for each in entity_types() if not others.where or _admits(others.where.condition.maps, each)
        ]
    return matched_types(pipeline)


def matched_types(pipeline: NativePipeline) -> list[str]:
    criteria = pipeline.criteria
    required = [criteria.when, *(clause for clause in criteria.clauses if clause.key == "where")]
    return [
        each for each in entity_types() if all(_admits(clause.condition.maps, each) for clause in required)
    ]


def _admits(alternatives: Sequence[AllOf], entity_type: str) -> bool:
    return not alternatives or any(
        all(
            leaf.test.judge([entity_type], Context()) is not False
            for leaf in conditions.parts
            if isinstance(leaf, OnField) and leaf.name == "type"
        )
        for conditions in alternatives
    )


def stricter_for_writes(pipeline: NativePipeline, mistakes: Sequence[Mistake]) -> list[Mistake]:
    """A condition that cannot work as it is written may let the whole catalogue be written to."""
    if pipeline.mode != "live" or not any(step.is_write for step in pipeline.steps):
        return list(mistakes)
    advice = "a pipeline that writes to DataHub does not run like this"
    return [
        replace(each, message=f"{each.message}; {advice}", is_warning=False)
        if each.is_warning and _may_widen(each.place)
        else each
        for each in mistakes
    ]


def _may_widen(place: Place) -> bool:
    return place == ("where",) or place[:1] in (("unless",), ("must",)) or (place[-1:] == ("if",))
