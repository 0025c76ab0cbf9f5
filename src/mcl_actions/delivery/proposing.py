"""What a step that needs approval would do now, in a form that can be shown, and compared later."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import orjson

from mcl_actions.actions.action import Effect, Execution, Withheld
from mcl_actions.actions.writes.hand_over import preview_of
from mcl_actions.actions.writes.slot_history import ALREADY_SO, NO_COLUMN, NO_ENTITY
from mcl_actions.actions.writes.write import Write, describe_wish
from mcl_actions.actions.writes.write_action import WritesToDataHub, refusal
from mcl_actions.changes.diff import diff
from mcl_actions.datahub.names import is_removed
from mcl_actions.delivery.destinations import Destinations
from mcl_actions.errors import Refused
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event
from mcl_actions.pipelines.pipeline import Pipeline, Planned
from mcl_actions.store import approvals
from mcl_actions.store.approvals import EffectKey
from mcl_actions.store.database import Database
from mcl_actions.store.work import ClaimedExecution


@dataclass(slots=True)
class Proposal:
    """One effect of the step. Only those that have `shown` need a yes."""

    effect: Effect
    shown: dict[str, Any] | None = None
    rests_on: object = None
    write_key: str = ""
    is_barred: bool = False
    """It can get no yes: it was rejected before, or its place is gone, so that one would lapse."""

    @property
    def withheld(self) -> str | None:
        return ALREADY_SO if "only_agrees" in self.effect.payload else self.effect.withheld

    @property
    def key(self) -> EffectKey:
        return EffectKey(_payload_key(self.effect), _hashed(_dumped(self.rests_on)))


class Grounds(NamedTuple):
    """What must stay so between the request and the yes. Each is by entity, or by change."""

    holds: list[tuple[str, bool]]
    """Whether the conditions hold."""
    is_in_force: list[tuple[str, bool]]
    is_gone: list[tuple[str, bool]]

    @property
    def doubts(self) -> list[str]:
        return [
            *(f"fails {urn}" for urn, holds in self.holds if not holds),
            *(f"undone {change}" for change, is_in_force in self.is_in_force if not is_in_force),
            *(f"gone {urn}" for urn, is_gone in self.is_gone if is_gone),
        ]


def fingerprint_of(step: int, proposals: Sequence[Proposal], grounds: Grounds) -> str:
    """Of those that need a yes, and of what they rest on. Requests store it, so it is a format."""
    asked = sorted(_dumped([each.effect.payload, each.rests_on]) for each in proposals if each.shown)
    answers = [[answer for _, answer in each] for each in grounds]
    return _hashed(b"\n".join([_dumped([step, *answers]), *asked]))


def without_changes(execution: Execution, dropped: Collection[str]) -> Execution:
    """A digest also loses the events of which nothing is left."""
    if not dropped:
        return execution
    dropped = set(dropped)
    matches = [match.keeping(set(match.identities) - dropped) for match in execution.matches]
    kept = [
        new for new, old in zip(matches, execution.matches, strict=True) if new.changes or not old.changes
    ]
    return replace(execution, matches=tuple(kept)) if kept else execution


@dataclass(slots=True)
class Proposer:
    """For one step of one execution."""

    database: Database
    destinations: Destinations
    claimed: ClaimedExecution
    pipeline: Pipeline
    number: int
    plan: Callable[[Execution], Awaitable[list[Planned]]]

    async def proposals(self, execution: Execution) -> list[Proposal]:
        proposals = await asyncio.gather(
            *(self._proposal(each.effect) for each in await self.plan(execution))
        )
        keys = [each.write_key for each in proposals if each.write_key]
        rejecters = await self.database.read(partial(approvals.rejecters, writes=keys)) if keys else {}
        for each in proposals:
            if each.write_key in rejecters:
                each.effect = replace(each.effect, withheld=f"{rejecters[each.write_key]} rejected it before")
                each.shown = None
                each.is_barred = True
        return proposals

    async def changes_behind(self, execution: Execution, payloads: Collection[str]) -> list[str]:
        """The identities of the changes that lead to nothing but effects with these payloads."""
        if not payloads or len(execution.changes) < 2:
            return []
        behind = []
        for match in execution.matches:
            for change in match.changes:
                alone = replace(execution, matches=(replace(match, changes=(change,)),))
                own = [_payload_key(each.effect) for each in await self.plan(alone)]
                if own and all(payload in payloads for payload in own):
                    behind.append(match.identity_of(change))
        return behind

    async def grounds(self, execution: Execution) -> Grounds:
        matches = execution.matches
        catalogue = execution.catalogue
        urns = [match.entity.urn for match in matches]
        statuses = await asyncio.gather(*(catalogue.aspects(urn, ["status"]) for urn in urns))
        holding = await asyncio.gather(*(self.pipeline.holds(match, catalogue) for match in matches))
        gone = [status is None or is_removed(status) for status in statuses]
        return Grounds(
            holds=list(zip(urns, holding, strict=True)),
            is_in_force=await self._changes_in_force(execution),
            is_gone=list(zip(urns, gone, strict=True)),
        )

    async def _changes_in_force(self, execution: Execution) -> list[tuple[str, bool]]:
        """Whether each change that set it off still shows between the event's `before` and DataHub now."""
        if not self.claimed.event:  # A digest or a finding.
            return []
        event = Event.load(self.claimed.event)
        match = execution.matches[0]
        if event.error is not None or event.holds_secrets or event.aspect in TIMESERIES_ASPECTS:
            return []
        held = await execution.catalogue.aspects(event.urn, [event.aspect]) or {}
        now = held.get(event.aspect)
        values = {"previousAspectValue": event.before, "aspect": now}
        record = {name: None if it is None else {"value": orjson.dumps(it)} for name, it in values.items()}
        since = Event({**event.record, **record, "changeType": "DELETE" if now is None else "UPSERT"})
        left = set(map(match.identity_of, diff(since, {each.kind for each in match.changes})))
        return [(identity, identity in left) for identity in match.identities]

    async def _proposal(self, effect: Effect) -> Proposal:
        step = self.pipeline.steps[self.number]
        is_write = isinstance(step.action, WritesToDataHub)
        if effect.withheld or (is_write and "refusal" in effect.payload):
            return Proposal(effect)
        summary = {} if self.claimed.secret else effect.summary
        shown: dict[str, Any] = {"action": step.name, "connection": step.connection, "summary": summary}
        if not (is_write and "write" in effect.payload):
            words = ", ".join(f"{key}: {_plain(value)}" for key, value in summary.items())
            payload = {} if self.claimed.secret else effect.payload
            text = f"{step.name} ({words})" if words else step.name
            return Proposal(effect, shown | {"text": text, "payload": payload})
        write = Write(**effect.payload["write"])
        try:
            preview = await preview_of(self.destinations.writer, effect.payload)
        except Refused as error:
            return Proposal(replace(refusal(str(error)), summary=effect.summary))
        if preview == Withheld(ALREADY_SO):  # The ledger must still learn that this step wants the value.
            return Proposal(replace(effect, payload=effect.payload | {"only_agrees": True}, writes_to=None))
        if isinstance(preview, Withheld):
            is_gone = preview.reason.startswith((NO_ENTITY, NO_COLUMN))
            return Proposal(replace(effect, withheld=preview.reason), is_barred=is_gone)
        shown |= {"text": describe_wish(write, preview.before), "entity": write.entity}
        shown |= {"before": preview.before, "after": preview.after}
        return Proposal(effect, shown, preview, preview.key)


def _payload_key(effect: Effect) -> str:
    return _hashed(_dumped({key: value for key, value in effect.payload.items() if key != "only_agrees"}))


def _hashed(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=16).hexdigest()


def _dumped(value: object) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError as error:
        raise Refused(f"the step planned an effect that is not JSON: {error}") from error


def _plain(value: object) -> str:
    return value if isinstance(value, str) else _dumped(value).decode()
