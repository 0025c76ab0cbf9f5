"""Plans a step that has `approve`: once to ask, and again after a yes, to see that it is still the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

import orjson

from mcl_actions.actions.action import Effect, Execution
from mcl_actions.actions.calling import call
from mcl_actions.actions.messages.approvers import approvers_of
from mcl_actions.actions.messages.finding_wording import facts_of
from mcl_actions.actions.messages.notice import MOST_LINES, Listing, as_text, line
from mcl_actions.actions.slack.approval import Ask, message_key
from mcl_actions.changes.wording import short_name
from mcl_actions.delivery.proposing import Grounds, Proposal, Proposer, fingerprint_of, without_changes
from mcl_actions.documents.phrases import and_more
from mcl_actions.pipelines.pipeline import ApprovalGate, Step
from mcl_actions.store import approvals
from mcl_actions.store.approvals import Approval, ApprovalStatus, LeftOut, Request
from mcl_actions.store.asking import Update
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import Purpose
from mcl_actions.store.work import ClaimedEffect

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
class StepReview:
    """One look at one step of one execution."""

    proposer: Proposer
    execution: Execution

    async def outcome(self, requests: Sequence[Approval]) -> Reviewed:
        """`requests` are all that the execution has made."""
        number = self.proposer.number
        gate = self.proposer.pipeline.steps[number].approval
        assert gate is not None
        stored = approvals.current_of(requests, number)
        if stored is None:
            return await self._ask(gate, sum(each.request.step == number for each in requests))
        unchanged = Update(stored.request, stored.status, stored.status)
        if stored.status is ApprovalStatus.WAITING:
            messages = await self._asking_messages(gate, stored) if stored.is_unannounced else []
            return Reviewed(update=unchanged, messages=messages)
        if stored.status is ApprovalStatus.APPROVED:
            return await self._after_a_yes(gate, stored)
        return Reviewed(_skipped(stored, _why_declined(stored)), unchanged, is_declined=True)

    async def _ask(self, gate: ApprovalGate, asked_before: int) -> Reviewed:
        claimed = self.proposer.claimed
        now = claimed.claimed_at
        self._stop_the_clock(now)
        proposals = await self.proposer.proposals(self.execution)
        asked = [each for each in proposals if each.shown]
        barred = [each for each in proposals if each.is_barred]
        if not asked:
            return Reviewed([each.effect for each in barred or proposals], is_declined=bool(barred))
        grounds = await self.proposer.grounds(self.execution)
        fingerprint = fingerprint_of(self.proposer.number, asked, grounds)
        approvers = await approvers_of(gate.written, self.execution)
        # A request that is made again has another id, which no old button holds.
        again = f"-{asked_before + 1}" if asked_before else ""
        request = Request(
            id=f"{claimed.id}-{fingerprint[:8]}{again}",
            step=self.proposer.number,
            fingerprint=fingerprint,
            entity=None if self.execution.digest else self.execution.entity.to_json(),
            effects=[each.shown for each in asked if each.shown],
            writes=[each.write_key for each in asked if each.write_key],
            approvers=approvers.by_address,
            asked=approvers.names,
            asked_at=now,
            expires_at=now + gate.written.expires,
            keys=[each.key for each in asked],
            banned=[each.key.payload for each in barred],
            doubts=grounds.doubts,
            members=approvers.members,
            authors=approvers.authors,
        )
        new = Approval(request, claimed.seq, claimed.id, claimed.pipeline)
        return Reviewed(
            update=Update(request, None, new.status), messages=await self._asking_messages(gate, new)
        )

    async def _after_a_yes(self, gate: ApprovalGate, stored: Approval) -> Reviewed:
        request = stored.request
        self._stop_the_clock(request.asked_at)
        left_out = {request.keys[place].payload for place in stored.left_out}
        unwanted = left_out.union(request.banned)
        dropped = await self.proposer.changes_behind(self.execution, unwanted)
        grounds = await self.proposer.grounds(without_changes(self.execution, dropped))
        proposals = await self.proposer.proposals(self.execution)
        wanted = [each for each in proposals if each.key.payload not in unwanted]
        if _is_as_approved(stored, wanted, grounds):
            banned = [each.effect for each in proposals if each.key.payload in request.banned]
            effects = [
                *(each.effect for each in wanted),
                *(replace(each, withheld=each.withheld or "nobody was asked about it") for each in banned),
                *_left_out(stored),
            ]
            return Reviewed(effects, Update(request, stored.status, stored.status, dropped))
        withheld = [each.withheld for each in wanted if each.withheld]
        why = f"{_CHANGED} ({withheld[0]})" if withheld else _CHANGED
        return Reviewed(
            _skipped(stored, f"the approval lapsed: {why}"),
            Update(request, stored.status, ApprovalStatus.LAPSED),
            await self._messages(gate.lapse, stored, f"{stored.decided_by} approved, but {why}."),
            Purpose.APPROVAL_LAPSE,
            is_declined=True,
        )

    def _stop_the_clock(self, asked_at: float) -> None:
        """It stands at the request, or a template with `now` in it could never be approved."""
        for match in self.execution.matches:
            match.entity.now = datetime.fromtimestamp(asked_at, UTC)

    async def _asking_messages(self, gate: ApprovalGate, approval: Approval) -> list[Effect]:
        request = approval.request
        console = self.proposer.destinations.console_url
        messages = [
            message
            for message in await self._messages(gate.request, approval)
            if (message.payload["to"] or {}).get("id") not in request.authors
        ]
        for message in messages:
            message.payload["ask"] = Ask(ids=[request.id], expires_at=request.expires_at, console=console)
        return messages

    async def _messages(self, step: Step | None, approval: Approval, lapse: str = "") -> list[Effect]:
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
            notice["changes"] = _listing_of(approval)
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


def _is_as_approved(stored: Approval, proposals: Sequence[Proposal], grounds: Grounds) -> bool:
    request = stored.request
    if not request.keys:
        return fingerprint_of(request.step, proposals, grounds) == request.fingerprint
    approved = {request.keys[place] for place in stored.included}
    is_the_same = {each.key for each in proposals if each.shown} == approved
    return is_the_same and set(grounds.doubts) <= set(request.doubts)


def _why_declined(stored: Approval) -> str:
    if stored.status is ApprovalStatus.EXPIRED:
        return "nobody approved it in time"
    if stored.status is ApprovalStatus.REPLACED:
        return "a newer request asks for the same"
    return f"the request was {stored.outcome}" + (f": {stored.note}" if stored.note else "")


def _skipped(stored: Approval, reason: str) -> list[Effect]:
    return [
        Effect({}, stored.request.effects[place]["summary"], withheld=reason) for place in stored.included
    ]


def _left_out(stored: Approval) -> list[Effect]:
    return [
        Effect(
            {},
            stored.request.effects[place]["summary"],
            withheld=f"rejected by {stored.decided_by}" if why is LeftOut.REJECTED else why.value,
        )
        for place, why in stored.left_out.items()
    ]


def _first_cause(causes: Listing) -> list[str]:
    sentences = [item["text"] for item in causes["lines"][:1]]
    if causes["total"] > 1:
        sentences.append(and_more(causes["total"] - 1) + ".")
    return sentences


def _listing_of(approval: Approval) -> Listing:
    """An effect on another entity than the request's own names it."""
    request = approval.request
    subject = request.entity["urn"] if request.entity else ""
    lines = []
    for place in approval.included[:MOST_LINES]:
        effect = request.effects[place]
        urn = effect.get("entity", subject)
        lines.append(line(effect["text"], "" if urn == subject else short_name(urn)))
    return Listing(lines=lines, total=len(approval.included))
