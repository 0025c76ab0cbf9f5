"""Plans a step that has `approve`: once to ask, and again after a yes, to see that it is still the same."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import orjson

from mcl_actions.actions.action import Effect, Execution, Withheld
from mcl_actions.actions.messages.approvers import approvers_of
from mcl_actions.actions.messages.finding_wording import facts_of
from mcl_actions.actions.messages.notice import MOST_LINES, Listing, and_more, as_text, line, some_of
from mcl_actions.actions.slack.approval import Ask
from mcl_actions.actions.writes.write import Write, describe_wish
from mcl_actions.actions.writes.write_action import WritesToDataHub, refusal
from mcl_actions.changes.diff import diff
from mcl_actions.changes.wording import short_name
from mcl_actions.datahub.names import is_removed
from mcl_actions.delivery.destinations import Destinations
from mcl_actions.errors import Refused
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event
from mcl_actions.pipelines.pipeline import ApprovalGate, Pipeline, Planned, Step, side_step
from mcl_actions.store import approvals
from mcl_actions.store.approvals import ApprovalStatus, Request, Update
from mcl_actions.store.database import Database
from mcl_actions.store.plans import Decision
from mcl_actions.store.states import ExecutionState
from mcl_actions.store.work import ClaimedExecution, NewEffect

_CHANGED = "the entity or the value changed after approval was asked for"


class Approver:
    def __init__(
        self,
        database: Database,
        destinations: Destinations,
        plan: Callable[[Pipeline, Execution, Sequence[int]], Awaitable[list[Planned]]],
        as_stored: Callable[[Pipeline, Planned], NewEffect],
    ) -> None:
        self._review = partial(_Review, database, destinations)
        self._plan, self._as_stored = plan, as_stored
        self._requests = database.batched(approvals.of_steps)

    async def decide(self, claimed: ClaimedExecution, pipeline: Pipeline, execution: Execution) -> Decision:
        """About the step at the cursor."""
        if (number := claimed.next_step) < 0:  # It asks about DataHub as it is, not overlaid with the event.
            return Decision(claimed, ExecutionState.SENDING, next_step=0)
        approval, plan = pipeline.steps[number].approval, partial(self._plan, pipeline, execution, [number])
        assert approval
        review = self._review(claimed, pipeline, number, execution, plan)
        planned, update = await review.outcome(
            approval, await self._requests.submit((claimed.seq, number)), claimed.claimed_at
        )
        effects = [self._as_stored(pipeline, each) for each in planned]
        decided = partial(Decision, claimed, effects=effects, approval=update)
        if update and update.status is ApprovalStatus.WAITING:
            reason = f"waiting for approval by {some_of(update.request.asked) or 'an operator'}"
            return decided(ExecutionState.PARKED, reason, update.request.expires_at)
        return decided(ExecutionState.SENDING, pipeline=pipeline, next_step=number + 1)


class _Outcome(NamedTuple):
    """The effects to store, and what becomes of the request. While that waits, they are its messages."""

    planned: Sequence[Planned]
    update: Update | None = None


@dataclass(slots=True)
class _Proposal:
    """One effect of the step. Only those that have `shown` need a yes."""

    effect: Effect
    shown: dict[str, Any] | None = None
    rests_on: object = None
    write_key: str = ""


@dataclass(slots=True)
class _Review:
    """One look at one step of one execution."""

    database: Database
    destinations: Destinations
    claimed: ClaimedExecution
    pipeline: Pipeline
    number: int
    execution: Execution
    plan: Callable[[], Awaitable[list[Planned]]]
    _step: Step = field(init=False)

    def __post_init__(self) -> None:
        self._step = self.pipeline.steps[self.number]

    async def outcome(
        self, approval: ApprovalGate, stored: approvals.Approval | None, now: float
    ) -> _Outcome:
        if stored is None:
            return await self._ask(approval, now)
        request, unchanged = stored.request, Update(stored.request, stored.status, stored.status)
        if stored.status is ApprovalStatus.WAITING:
            return _Outcome((), unchanged)
        if stored.status is not ApprovalStatus.APPROVED:
            reason = f"the request was {stored.outcome}" + (f": {stored.note}" if stored.note else "")
            is_expired = stored.status is ApprovalStatus.EXPIRED
            return _Outcome(
                self._skipped(request, "nobody approved it in time" if is_expired else reason), unchanged
            )
        proposals, fingerprint = await self._propose(request.asked_at)
        if fingerprint == request.fingerprint:
            return _Outcome([Planned(self.number, each.effect) for each in proposals], unchanged)
        withheld = [each.effect.withheld for each in proposals if each.effect.withheld]
        why = _CHANGED + (f" ({withheld[0]})" if withheld else "")
        told = await self._letters(approval.lapse, request, f"{stored.decided_by} approved, but {why}.")
        skipped = self._skipped(request, f"the approval lapsed: {why}")
        return _Outcome([*skipped, *told], unchanged._replace(status=ApprovalStatus.LAPSED))

    async def _ask(self, approval: ApprovalGate, now: float) -> _Outcome:
        proposals, fingerprint = await self._propose(now)
        if not (shown := [each.shown for each in proposals if each.shown]):
            return _Outcome([Planned(self.number, each.effect) for each in proposals])
        approvers = await approvers_of(approval.written, self.execution)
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
            expires_at=now + approval.written.expires,
        )
        letters = await self._letters(approval.request, request)
        for each in letters:
            ask = Ask(ids=[request.id], expires_at=request.expires_at, console=self.destinations.console_url)
            each.effect.payload["ask"] = ask
        return _Outcome(letters, Update(request, None, ApprovalStatus.WAITING))

    async def _propose(self, asked_at: float) -> tuple[list[_Proposal], str]:
        """The clock stands at the request, or a template with `now` in it could never be approved."""
        matches, catalogue = self.execution.matches, self.execution.catalogue
        for match in matches:
            match.entity.now = datetime.fromtimestamp(asked_at, UTC)
        proposals = await asyncio.gather(*(self._proposal(each.effect) for each in await self.plan()))
        if keys := [each.write_key for each in proposals if each.write_key]:
            rejecters = await self.database.read(partial(approvals.rejecters, writes=keys))
            for each in proposals:
                if who := rejecters.get(each.write_key):
                    each.effect, each.shown = replace(each.effect, withheld=f"{who} rejected it before"), None
        asked = sorted(_dumped([each.effect.payload, each.rests_on]) for each in proposals if each.shown)
        if not asked:
            return proposals, ""
        statuses = await asyncio.gather(
            *(catalogue.aspects(match.entity.urn, ["status"]) for match in matches)
        )
        holding = await asyncio.gather(*(self.pipeline.holds(match, catalogue) for match in matches))
        subjects = _dumped(
            [
                self.number,
                holding,
                await self._changes_in_force(),
                [it is None or is_removed(it) for it in statuses],
            ]
        )
        return proposals, hashlib.blake2b(b"\n".join([subjects, *asked]), digest_size=16).hexdigest()

    async def _changes_in_force(self) -> list[bool]:
        """Whether each change that set it off still shows between the event's `before` and DataHub now."""
        if not self.claimed.event:  # A digest or a finding.
            return []
        event, match = Event.load(self.claimed.event), self.execution.matches[0]
        if event.error is not None or event.holds_secrets or event.aspect in TIMESERIES_ASPECTS:
            return []
        now = (await self.execution.catalogue.aspects(event.urn, [event.aspect]) or {}).get(event.aspect)
        values = {"previousAspectValue": event.before, "aspect": now}
        record = {name: None if it is None else {"value": orjson.dumps(it)} for name, it in values.items()}
        since = Event({**event.record, **record, "changeType": "DELETE" if now is None else "UPSERT"})
        left = set(map(match.identity_of, diff(since, {each.kind for each in match.changes})))
        return [match.identity_of(each) in left for each in match.changes]

    async def _proposal(self, effect: Effect) -> _Proposal:
        step, is_write = self._step, isinstance(self._step.action, WritesToDataHub)
        if effect.withheld or (is_write and "refusal" in effect.payload):
            return _Proposal(effect)
        summary = {} if self.claimed.secret else effect.summary
        shown: dict[str, Any] = {"action": step.name, "connection": step.connection, "summary": summary}
        if not (is_write and "write" in effect.payload):
            words = ", ".join(f"{key}: {_plain(value)}" for key, value in summary.items())
            payload = {} if self.claimed.secret else effect.payload
            return _Proposal(
                effect, shown | {"text": f"{step.name} ({words})" if words else step.name, "payload": payload}
            )
        write = Write(**effect.payload["write"])
        try:
            preview = await self.destinations.writer.preview(write, is_copy="copy_of" in effect.payload)
        except Refused as error:
            return _Proposal(replace(refusal(str(error)), summary=effect.summary))
        if isinstance(preview, Withheld):
            return _Proposal(replace(effect, withheld=preview.reason))
        shown |= {"text": describe_wish(write, preview.before), "entity": write.entity}
        shown |= {"before": preview.before, "after": preview.after}
        return _Proposal(effect, shown, preview, preview.key)

    def _skipped(self, request: Request, reason: str) -> list[Planned]:
        return [
            Planned(self.number, Effect({}, each["summary"], withheld=reason)) for each in request.effects
        ]

    async def _letters(self, message: Step | None, request: Request, lapse: str = "") -> list[Planned]:
        """The letters that `slack` would write to the approvers, but about the effects."""
        if message is None:
            return []
        subject = request.entity["urn"] if request.entity else ""
        lines = [
            line(each["text"], "" if urn == subject else short_name(urn), None)
            for each in request.effects[:MOST_LINES]
            for urn in [each.get("entity", subject)]
        ]
        finding, letters = None if self.execution.digest else self.execution.finding, []
        failing = facts_of(finding, short_name)[:1] if finding else []
        # With its finding, a letter would go into that finding's thread.
        plain = tuple(replace(match, finding=None) for match in self.execution.matches)
        for effect in await message.action.plan(replace(self.execution, matches=plain)):  # type: ignore[misc]
            if notice := effect.payload.get("notice"):  # Else nobody can be reached, and an operator decides.
                causes = notice["changes"]
                more = [and_more(causes["total"] - 1) + "."] if causes["total"] > 1 else []
                why = [*(it["text"] for it in causes["lines"][:1]), *more, *failing]
                notice["notes"] = [lapse] if lapse else why
                notice["changes"] = Listing(lines=lines, total=len(request.effects))
                if lapse:
                    notice["heading"]["text"] = "an approval lapsed, and this was not done"
                effect.summary["text"] = as_text(notice)
                letters.append(Planned(side_step(self.number, is_lapse=bool(lapse)), effect))
        return letters


def _dumped(value: object) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError as error:
        raise Refused(f"the step planned an effect that is not JSON: {error}") from error


def _plain(value: object) -> str:
    return value if isinstance(value, str) else _dumped(value).decode()
