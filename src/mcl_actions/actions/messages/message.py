"""What `slack`, `teams` and `notify` have in common: from a step's keys to one letter for each recipient."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from pydantic import Field

from mcl_actions.actions.action import Action, Attempt, Effect, Execution, Reply, Withheld
from mcl_actions.actions.messages.audience import Audience, Share
from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.actions.messages.finding_wording import state_of
from mcl_actions.actions.messages.letters import AboutFinding, Letter
from mcl_actions.actions.messages.notice import Notice, as_text, line, shortened
from mcl_actions.actions.messages.people import Contact, as_written, is_channel
from mcl_actions.actions.messages.targets import AssetOwners, Target, Targets, fields_read, flattened
from mcl_actions.actions.messages.wording import default_notice
from mcl_actions.changes.wording import with_platform
from mcl_actions.documents.phrases import some_of
from mcl_actions.errors import Refused
from mcl_actions.filters.entity import Finding
from mcl_actions.templates.template import Template

_FACTS_IN_A_SUMMARY = 2
OWN_CHANNEL = "channel"
"""`Effect.channel` where the connection has one destination of its own."""


class Message(Action):
    follows_up: ClassVar[bool] = True
    result_fields: ClassVar[tuple[str, ...]] = ()
    longest_text: ClassVar[int]
    """The most characters of a step's own text that the service takes."""

    to: Targets = Field(default_factory=list)
    """Whom to tell: channels, people, templates, tables, and words such as `owners`."""
    fallback: Targets = Field(default_factory=list)
    """Who is told if someone in `to` cannot be reached, or no owner is left. Written like `to`."""
    text: Template | None = None
    """The message, as a template. By default: what changed, on what and by whom, with a link."""

    @property
    def looks_up(self) -> frozenset[str]:  # type: ignore[override]
        return fields_read(self.targets)

    @property
    def targets(self) -> list[Target]:
        return [*self.to, *self.fallback]

    @abstractmethod
    def addresses(self, contact: Contact) -> Iterable[str | None]:
        """Where this service can reach a contact, the best first."""

    @abstractmethod
    async def send(self, letter: Letter, attempt: Attempt) -> Reply: ...

    @abstractmethod
    async def plan_letters(self, execution: Execution) -> list[Effect]:
        """By `plan_each` or by `plan_one`."""

    async def plan(self, execution: Execution) -> list[Effect]:
        if execution.is_closing:
            return await self._plan_closing(execution)
        return await self.plan_letters(execution)

    async def _plan_closing(self, execution: Execution) -> list[Effect]:
        """It goes to whoever was told, which need not be whom `to` names by now.

        It has the default wording, since the step's own text describes the problem.
        """
        notice = await DisplayNames(execution.catalogue).fill(partial(default_notice, execution, {}))
        effects = []
        for told in execution.told:
            to = None if told.channel == OWN_CHANNEL else as_written(told.channel)
            letter = Letter(
                pipeline=execution.pipeline, to=to, notice=notice, mentions=[], fallback=[], told=[], count=1
            )
            effects.append(replace(self.effect(letter, execution), channel=told.channel))
        return effects

    def render(self, template: Template, execution: Execution) -> str:
        return template.render(execution)

    def effect(self, letter: Letter, execution: Execution) -> Effect:
        summary: dict[str, Any] = {"text": as_text(letter["notice"])}
        channel = OWN_CHANNEL
        if contact := letter["to"]:
            summary = {"to": contact["slack"] if is_channel(contact) else contact["id"], **summary}
            channel = next(filter(None, self.addresses(contact)))
        if letter["mentions"]:
            summary["mention"] = [contact["id"] for contact in letter["mentions"]]
        if execution.finding is None:
            return Effect(dict(letter), summary, channel)
        about = _about(execution.finding, letter["notice"], execution)
        return Effect({**letter, "finding": about}, summary, channel, foldable=True)

    async def perform(self, attempt: Attempt) -> Reply:
        if reason := attempt.payload.get("nobody"):
            if attempt.payload["is_failure"]:
                raise Refused(reason)
            return Withheld(reason)
        letter: Any = attempt.payload
        return await self.send(letter, attempt)

    async def gather(self, execution: Execution) -> tuple[Audience, list[Contact]]:
        """Everyone to tell, with the fallback if it is needed already; and the fallback, for later."""
        audience, reserve = Audience(execution, self.addresses), Audience(execution, self.addresses)
        await audience.include(self.to)
        if self.fallback:
            await reserve.include(self.fallback)
        left_over = audience.left_over
        if audience.unreached:
            names = some_of([contact["name"] for contact in audience.unreached])
            left_over.notes[f"Could not reach {names}."] = None
        for recipient in reserve.recipients:
            if matches := left_over.matches & recipient.share.matches:
                audience.tell(recipient.contact, replace(left_over, matches=matches))
        return audience, [recipient.contact for recipient in reserve.recipients]

    async def plan_each(self, execution: Execution) -> list[Effect]:
        """One letter for each recipient."""
        audience, fallback = await self.gather(execution)
        if not audience.recipients:
            return [_nobody(audience, execution)]
        names = DisplayNames(execution.catalogue)
        effects: list[Effect] = []
        for recipient in audience.recipients:
            share = recipient.share
            if is_channel(recipient.contact) and audience.left_over.matches <= share.matches:
                share.notes |= audience.left_over.notes
            others = [contact for contact in fallback if audience.recipient(contact) is not recipient]
            letter = Letter(
                pipeline=execution.pipeline,
                to=recipient.contact,
                notice=await self.notice(execution, share, names),
                mentions=await self.mentions(recipient.contact, _part(execution, share)),
                fallback=others,
                told=[
                    contact["id"]
                    for contact in others
                    if (told := audience.recipient(contact)) and told.share.covers(share)
                ],
                count=1,
            )
            effect = self.effect(letter, _part(execution, share))
            if audience.unreached and not effects:
                effect.summary["unreached"] = [contact["id"] for contact in audience.unreached]
            effects.append(effect)
        return effects

    async def plan_one(self, execution: Execution) -> list[Effect]:
        """One letter for the connection's own destination, which mentions the people in `to`."""
        share = Share(set(range(len(execution.matches))))
        people: list[Contact] = []
        channels: list[str] = []
        if self.to:
            audience, _ = await self.gather(execution)
            for recipient in audience.recipients:
                share.add(recipient.share)
                if is_channel(recipient.contact) and recipient.contact["id"] == recipient.contact["slack"]:
                    channels.append(recipient.contact["id"])
                else:
                    people.append(recipient.contact)
            share.add(audience.left_over)
        people += await self.mentions(None, execution)
        letter = Letter(
            pipeline=execution.pipeline,
            to=None,
            notice=await self.notice(execution, share, DisplayNames(execution.catalogue)),
            mentions=list({contact["id"]: contact for contact in people}.values()),
            fallback=[],
            told=[],
            count=1,
        )
        effect = self.effect(letter, _part(execution, share))
        if channels:
            effect.summary["to"] = channels[0] if len(channels) == 1 else channels
        return [effect]

    async def mentions(self, recipient: Contact | None, execution: Execution) -> list[Contact]:
        return []

    async def notice(self, execution: Execution, share: Share, names: DisplayNames) -> Notice:
        part = _part(execution, share)
        notice = await names.fill(partial(default_notice, part, share.affected))
        notice["notes"] += share.notes
        if any(isinstance(target, AssetOwners) for target in flattened(self.targets)):
            notice["about_assets"] = True
        # A template that comes out empty would be refused by every service, and the news lost.
        if self.text and (text := self.render(self.text, part).strip()):
            notice["custom"] = shortened(text, self.longest_text)
        return notice


def _part(execution: Execution, share: Share) -> Execution:
    return replace(execution, matches=tuple(execution.matches[number] for number in sorted(share.matches)))


def _about(finding: Finding, notice: Notice, execution: Execution) -> AboutFinding:
    is_closed = finding.stage == "closed"
    facts = [item["text"].removesuffix(".") for item in notice["changes"]["lines"][:_FACTS_IN_A_SUMMARY]]
    text = state_of(finding) if is_closed else "; ".join(facts)
    return AboutFinding(
        line=line(
            text, with_platform(notice["heading"]["name"], execution.entity.urn), notice["heading"]["url"]
        ),
        closed_as=finding.reason if is_closed else None,
        list_url=execution.findings_url,
    )


def _nobody(audience: Audience, execution: Execution) -> Effect:
    """It fails if someone should have been told, so that it is seen. An empty `to` alone is no failure."""
    why = " ".join(audience.left_over.notes)
    reason = f"Nobody was told. {why or '`to` named nobody.'} No `fallback` took it."
    is_failure = bool(audience.unreached)
    payload, summary = {"nobody": reason, "is_failure": is_failure}, {"to": "nobody", "reason": reason}
    if is_failure:  # Only `perform` can fail one effect. A channel of its own keeps it out of any queue.
        return Effect(payload, summary, channel=f"nobody {execution.id}")
    return Effect(payload, summary, withheld=reason)


class ChatMessage(Message):
    folds: bool = Field(True, alias="fold")
    """Whether messages that pile up for one channel are sent as one summary, which keeps their mentions."""

    def effect(self, letter: Letter, execution: Execution) -> Effect:
        return replace(super().effect(letter, execution), foldable=self.folds)
