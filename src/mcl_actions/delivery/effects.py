"""From the effects that an action plans to the rows that the store keeps, and what they count against."""

from collections import defaultdict
from collections.abc import Sequence

import orjson

from mcl_actions.actions.action import Effect
from mcl_actions.actions.tickets.step import Ticket
from mcl_actions.delivery.destinations import Destinations, destination_of
from mcl_actions.errors import Refused
from mcl_actions.pipelines.pipeline import Pipeline, Step
from mcl_actions.store.limits import Quota
from mcl_actions.store.states import EffectState, Purpose
from mcl_actions.store.work import NewEffect

_LONGEST_CHANNEL = 300


def as_stored(
    effect: Effect,
    step: Step,
    number: int,
    destinations: Destinations,
    *,
    fold_key: str,
    purpose: Purpose = Purpose.STEP,
    holds_lane: bool = False,
) -> NewEffect:
    """`number` is the step's. With `holds_lane`, even a chat message holds up the next execution."""
    try:
        summary = orjson.dumps(effect.summary)
        payload = orjson.dumps(effect.payload)
    except TypeError as error:
        raise Refused(f"{step.name} planned an effect that is not JSON: {error}") from error
    destination = destination_of(step)
    if effect.withheld:
        skipped = EffectState.SKIPPED
        return NewEffect(
            number, step.name, destination, summary, purpose=purpose, state=skipped, reply=effect.withheld
        )
    is_paced = destinations.limits(destination).channel_rate is not None
    return NewEffect(
        number,
        step.name,
        destination,
        summary,
        payload,
        purpose=purpose,
        channel=effect.channel[:_LONGEST_CHANNEL],
        is_serial=is_paced or effect.foldable or bool(effect.thread),
        fold_key=fold_key if effect.foldable else None,
        holds_lane=holds_lane or not effect.foldable,
        target=str(effect.writes_to) if effect.writes_to else None,
        thread=effect.thread,
        follows_up=step.action.follows_up,
        is_write=step.is_write,
        always=step.always,
        state=EffectState.BLOCKED if purpose is Purpose.STEP else EffectState.QUEUED,
    )


def stopped(step: Step, number: int, reason: str) -> NewEffect:
    """Stands for what a step would have done. A retry plans the step again."""
    return NewEffect(number, step.name, destination_of(step), b"{}", state=EffectState.STOPPED, reply=reason)


def charges_of(effects: Sequence[NewEffect], pipeline: Pipeline, stream: str) -> dict[Quota, set[str]]:
    """Tickets are counted apart from the entities that are written to."""
    charges: defaultdict[Quota, set[str]] = defaultdict(set)
    for effect in effects:
        if effect.target is None or effect.state.is_finished:
            continue
        if isinstance(pipeline.steps[effect.step].action, Ticket):
            quota = Quota(stream + "t", pipeline.ticket_limit.entities, pipeline.ticket_limit.per, "tickets")
        else:
            quota = Quota(stream, pipeline.limit.entities, pipeline.limit.per, "entities")
        charges[quota].add(effect.target)
    return charges
