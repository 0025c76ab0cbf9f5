"""Plans a step that has `approve`: once to ask, and again after a yes, to see that it is still the same."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import orjson

from mcl_actions.actions.action import Effect, Execution, Withheld
from mcl_actions.actions.calling import call
from mcl_actions.actions.messages.approvers import approvers_of
from mcl_actions.actions.messages.finding_wording import facts_of
from mcl_actions.actions.messages.notice import MOST_LINES, Listing, as_text, line
from mcl_actions.actions.slack.approval import Ask, message_key
from mcl_actions.actions.writes.hand_over import preview_hand_over
from mcl_actions.actions.writes.slot_history import ALREADY_SO
from mcl_actions.actions.writes.write import Write, describe_wish
from mcl_actions.actions.writes.write_action import WritesToDataHub, refusal
from mcl_actions.changes.diff import diff
from mcl_actions.changes.wording import short_name
from mcl_actions.datahub.names import is_removed
from mcl_actions.delivery.destinations import Destinations
from mcl_actions.documents.phrases import and_more
from mcl_actions.errors import Refused
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event
from mcl_actions.pipelines.pipeline import ApprovalGate, Pipeline, Planned, Step
from mcl_actions.store import approvals
from mcl_actions.store.approvals import ApprovalStatus, Request, Update
from mcl_actions.store.database import Database
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import Purpose
from mcl_actions.store.work import ClaimedEffect, ClaimedExecution

_CHANGED = "the entity or the value changed after approval was asked for"


class Reviewed(NamedTuple):
    effects: Sequence[Effect] = ()
    """Those of the step itself."""
    update: Update | None = None
    """What becomes of its request."""
    messages: Sequence[Effect] = ()
    """To the approvers."""
    purpose: Purpose = Purpose.APPROVAL_REQUEST
    is_declined: bool = False
    """Whether it got no yes. Its effects are then all withheld, and later steps are stopped."""


@dataclass(slots=True)
class _Proposal:
    """One effect of the step. Only those that have `shown` need a yes."""

    effect: Effect
    shown: dict[str, Any] | None = None
    rests_on: object = None
    write_key: str = ""
    was_rejected: bool = False

    @property
    def withheld(self) -> str | None:
        return ALREADY_SO if "only_agrees" in self.effect.payload else self.effect.withheld


@dataclass(slots=True)
class StepReview:
    """One look at one step of one execution."""

    database: Database
    destinations: Destinations
    claimed: ClaimedExecution
    pipeline: Pipeline
    number: int
    execution: Execution
    plan: Callable[[], Awaitable[list[Planned]]]

    @property
    def _step(self) -> Step:
        return self.pipeline.steps[self.number]

    async def outcome(self, stored: approvals.Approval | None) -> Reviewed:
        gate = self._step.approval
        assert gate is not None
        if stored is None:
            return await self._ask(gate)
        request = stored.request
        unchanged = Update(request, stored.status, stored.status)
        if stored.status is ApprovalStatus.WAITING:
            return Reviewed(update=unchanged)
        if stored.status is ApprovalStatus.EXPIRED:
            return Reviewed(_skipped(request, "nobody approved it in time"), unchanged, is_declined=True)
        if stored.status is not ApprovalStatus.APPROVED:
            note = f": {stored.note}" if stored.note else ""
            return Reviewed(
                _skipped(request, f"the request was {stored.outcome}{note}"), unchanged, is_declined=True
            )

        proposals, fingerprint = await self._propose(request.asked_at)
        if fingerprint == request.fingerprint:
            return Reviewed([each.effect for each in proposals], unchanged)
        withheld = [each.withheld for each in proposals if each.withheld]
        why = f"{_CHANGED} ({withheld[0]})" if withheld else _CHANGED
        return Reviewed(
            _skipped(request, f"the approval lapsed: {why}"),
            unchanged._replace(status=ApprovalStatus.LAPSED),
            await self._messages(gate.lapse, request, f"{stored.decided_by} approved, but {why}."),
            Purpose.APPROVAL_LAPSE,
            is_declined=True,
        )

    async def _ask(self, gate: ApprovalGate) -> Reviewed:
        now = self.claimed.claimed_at
        proposals, fingerprint = await self._propose(now)
        shown = [each.shown for each in proposals if each.shown]
        if not shown:
            rejected = [each.effect for each in proposals if each.was_rejected]
            return Reviewed(rejected or [each.effect for each in proposals], is_declined=bool(rejected))
        approvers = await approvers_of(gate.written, self.execution)
        request = Request(
            # A request that is made again for other effects has another id, which no old button holds.
            id=f"{self.execution.id}-{fingerprint[:8]}",
            step=self.number,
            fingerprint=fingerprint,
            entity=None if self.execution.digest else self.execution.entity.to_json(),
            effects=shown,
            writes=[each.write_key for each in proposals if each.shown and each.write_key],
            approvers=approvers.by_address,
            asked=approvers.names,
            asked_at=now,
            expires_at=now + gate.written.expires,
        )
        messages = await self._messages(gate.request, request)
        ask = Ask(ids=[request.id], expires_at=request.expires_at, console=self.destinations.console_url)
        for message in messages:
            message.payload["ask"] = ask
        return Reviewed(update=Update(request, None, ApprovalStatus.WAITING), messages=messages)

    async def _propose(self, asked_at: float) -> tuple[list[_Proposal], str]:
        """The step's effects, and a fingerprint of those that need a yes and of what they rest on."""
        # The clock stands at the request, or a template with `now` in it could never be approved.
        for match in self.execution.matches:
            match.entity.now = datetime.fromtimestamp(asked_at, UTC)
        proposals = await asyncio.gather(*(self._proposal(each.effect) for each in await self.plan()))
        await self._withhold_rejected(proposals)
        asked = sorted(_dumped([each.effect.payload, each.rests_on]) for each in proposals if each.shown)
        if not asked:
            return proposals, ""
        grounds = _dumped([self.number, *await self._grounds()])
        return proposals, hashlib.blake2b(b"\n".join([grounds, *asked]), digest_size=16).hexdigest()

    async def _withhold_rejected(self, proposals: Sequence[_Proposal]) -> None:
        keys = [each.write_key for each in proposals if each.write_key]
        if not keys:
            return
        rejecters = await self.database.read(partial(approvals.rejecters, writes=keys))
        for each in proposals:
            if each.write_key in rejecters:
                each.effect = replace(each.effect, withheld=f"{rejecters[each.write_key]} rejected it before")
                each.shown = None
                each.was_rejected = True

    async def _grounds(self) -> list[list[bool]]:
        """Whether the conditions still hold, the changes are still in force, and the entities are gone."""
        matches = self.execution.matches
        catalogue = self.execution.catalogue
        statuses = await asyncio.gather(
            *(catalogue.aspects(match.entity.urn, ["status"]) for match in matches)
        )
        holding = await asyncio.gather(*(self.pipeline.holds(match, catalogue) for match in matches))
        gone = [status is None or is_removed(status) for status in statuses]
        return [holding, await self._changes_in_force(), gone]

    async def _changes_in_force(self) -> list[bool]:
        """Whether each change that set it off still shows between the event's `before` and DataHub now."""
        if not self.claimed.event:  # A digest or a finding.
            return []
        event = Event.load(self.claimed.event)
        match = self.execution.matches[0]
        if event.error is not None or event.holds_secrets or event.aspect in TIMESERIES_ASPECTS:
            return []
        held = await self.execution.catalogue.aspects(event.urn, [event.aspect]) or {}
        now = held.get(event.aspect)
        values = {"previousAspectValue": event.before, "aspect": now}
        record = {name: None if it is None else {"value": orjson.dumps(it)} for name, it in values.items()}
        since = Event({**event.record, **record, "changeType": "DELETE" if now is None else "UPSERT"})
        left = set(map(match.identity_of, diff(since, {each.kind for each in match.changes})))
        return [match.identity_of(each) in left for each in match.changes]

    async def _proposal(self, effect: Effect) -> _Proposal:
        step = self._step
        is_write = isinstance(step.action, WritesToDataHub)
        if effect.withheld or (is_write and "refusal" in effect.payload):
            return _Proposal(effect)
        summary = {} if self.claimed.secret else effect.summary
        shown: dict[str, Any] = {"action": step.name, "connection": step.connection, "summary": summary}
        if not (is_write and "write" in effect.payload):
            words = ", ".join(f"{key}: {_plain(value)}" for key, value in summary.items())
            payload = {} if self.claimed.secret else effect.payload
            text = f"{step.name} ({words})" if words else step.name
            return _Proposal(effect, shown | {"text": text, "payload": payload})
        write = Write(**effect.payload["write"])
        try:
            if write.replaces:
                preview = await preview_hand_over(self.destinations.writer, write)
            else:
                preview = await self.destinations.writer.preview(write, is_copy="copy_of" in effect.payload)
        except Refused as error:
            return _Proposal(replace(refusal(str(error)), summary=effect.summary))
        if preview == Withheld(ALREADY_SO):  # The ledger must still learn that this step wants the value.
            return _Proposal(replace(effect, payload=effect.payload | {"only_agrees": True}, writes_to=None))
        if isinstance(preview, Withheld):
            return _Proposal(replace(effect, withheld=preview.reason))
        shown |= {"text": describe_wish(write, preview.before), "entity": write.entity}
        shown |= {"before": preview.before, "after": preview.after}
        return _Proposal(effect, shown, preview, preview.key)

    async def _messages(self, step: Step | None, request: Request, lapse: str = "") -> list[Effect]:
        """What `slack` would write to the approvers, but about the effects."""
        if step is None:
            return []
        finding = self.execution.finding
        failing = facts_of(finding, short_name)[: len(finding.failing) or 1] if finding else []
        # With its finding, a message would go into that finding's thread.
        matches = tuple(replace(match, finding=None) for match in self.execution.matches)
        planned = await call(step.action.plan, replace(self.execution, matches=matches, told=()))
        # Without a notice nobody can be reached, and an operator decides.
        messages = [effect for effect in planned if "notice" in effect.payload]
        for message in messages:
            notice = message.payload["notice"]
            notice["notes"] = [lapse] if lapse else [*_first_cause(notice["changes"]), *failing]
            notice["changes"] = _listing_of(request)
            if lapse:
                notice["heading"]["text"] = "an approval lapsed, and this was not done"
            message.summary["text"] = as_text(notice)
        return messages


def remember_messages(tx: Transaction, claimed: Sequence[ClaimedEffect]) -> None:
    """Which requests each message shows is stored before it is sent, so a click decides exactly those."""
    for effect in claimed:
        if effect.purpose == Purpose.APPROVAL_REQUEST:
            asks = [orjson.loads(member.payload)["ask"] for member in effect.members]
            shown = [request_id for ask in asks for request_id in ask["ids"]]
            approvals.remember_message(tx, message_key(shown), shown, max(ask["expires_at"] for ask in asks))


def _skipped(request: Request, reason: str) -> list[Effect]:
    return [Effect({}, each["summary"], withheld=reason) for each in request.effects]


def _first_cause(causes: Listing) -> list[str]:
    sentences = [item["text"] for item in causes["lines"][:1]]
    if causes["total"] > 1:
        sentences.append(and_more(causes["total"] - 1) + ".")
    return sentences


def _listing_of(request: Request) -> Listing:
    """An effect on another entity than the request's own names it."""
    subject = request.entity["urn"] if request.entity else ""
    lines = []
    for effect in request.effects[:MOST_LINES]:
        urn = effect.get("entity", subject)
        lines.append(line(effect["text"], "" if urn == subject else short_name(urn)))
    return Listing(lines=lines, total=len(request.effects))


def _dumped(value: object) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError as error:
        raise Refused(f"the step planned an effect that is not JSON: {error}") from error


def _plain(value: object) -> str:
    return value if isinstance(value, str) else _dumped(value).decode()
