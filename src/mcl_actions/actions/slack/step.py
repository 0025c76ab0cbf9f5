"""The `slack` action: posts to channels and people, and keeps a finding's messages in one thread."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict, cast

import orjson
from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from mcl_actions.actions.action import Attempt, Effect, Execution, Performed, Reply, Withheld
from mcl_actions.actions.connection import Connection
from mcl_actions.actions.messages.audience import Audience
from mcl_actions.actions.messages.finding_wording import state_of
from mcl_actions.actions.messages.letters import Letter, fold_letters
from mcl_actions.actions.messages.message import ChatMessage
from mcl_actions.actions.messages.people import Contact, is_channel, is_group
from mcl_actions.actions.messages.targets import Target, Targets, written_channels
from mcl_actions.actions.slack.blocks import (
    MOST_MENTIONS,
    SECTION,
    escape,
    mentions_in,
    slack_message,
    with_banner,
    without_markup,
)
from mcl_actions.actions.slack.connection import SlackConnection
from mcl_actions.documents.phrases import clip
from mcl_actions.errors import Refused, Unreachable
from mcl_actions.templates.template import Template

if TYPE_CHECKING:
    from mcl_actions.actions.slack.client import Posted, SlackClient


_MOST_MARKED = 20
"""A summary marks the first messages of this many of its findings. Each takes a request."""


class Thread(TypedDict):
    """The result of each effect for one finding and recipient."""

    url: str | None
    """The first message's link."""
    places: list[tuple[str, str | None]]
    """Its channel and `ts`: several if fallbacks took it, and no `ts` from an incoming webhook."""
    message: dict[str, Any] | None
    """As it was posted, because an update replaces all of it. None for a summary of several findings."""


class Slack(ChatMessage):
    """Post to Slack channels, and to people directly."""

    shorthand: ClassVar[str] = "to"
    connection_kind: ClassVar[str] = "slack"
    result_fields: ClassVar[tuple[str, ...]] = ("url",)
    longest_text: ClassVar[int] = SECTION - 50

    mention: Targets = Field(default_factory=list)
    """People to mention in the messages that go to channels. Written like `to`."""

    _has_own_channel: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _fits_the_connection(self, info: ValidationInfo) -> "Slack":
        connection = (info.context or {}).get("connection")
        if isinstance(connection, SlackConnection):
            if not self.to and not connection.is_webhook:
                raise ValueError('say whom to tell with `to`, such as "#data-governance" or owners')
            self._has_own_channel = connection.is_webhook
        return self

    @classmethod
    def addressed_to(cls, targets: list[Target], connection: Connection | None) -> "Slack":
        """For a message that no step spells out."""
        step = cls.model_construct(to=targets)
        step._has_own_channel = isinstance(connection, SlackConnection) and connection.is_webhook
        return step

    @property
    def targets(self) -> list[Target]:
        return [*super().targets, *self.mention]

    @property
    def channels(self) -> list[str]:
        """Those that the step names outright, for `validate --online`."""
        return written_channels(self.targets)

    def addresses(self, contact: Contact) -> Iterable[str | None]:
        finds_by_email = not self._has_own_channel and not is_group(contact)
        return contact["slack"], contact["email"] if finds_by_email else None

    def render(self, template: Template, execution: Execution) -> str:
        text = template.render(execution, escape=escape)
        if len(text) <= self.longest_text:
            return text
        # The end will be cut off, so its mentions go in front.
        return " ".join(dict.fromkeys(mentions_in(text))) + "\n" + text

    async def plan_letters(self, execution: Execution) -> list[Effect]:
        if self._has_own_channel or not self.to:
            return await self.plan_one(execution)
        return await self.plan_each(execution)

    def effect(self, letter: Letter, execution: Execution) -> Effect:
        effect = super().effect(letter, execution)
        finding = execution.finding
        if finding is None or (finding.stage == "closed" and not execution.is_closing):
            return effect
        in_thread = {
            "in_thread": True,
            "closing": f":white_check_mark: *{state_of(finding).capitalize()}*"
            if execution.is_closing
            else None,
            "is_relapse": finding.stage == "opened" and bool(execution.told),
        }
        return replace(effect, payload=effect.payload | in_thread, thread=f"slack {finding.id}")

    async def mentions(self, recipient: Contact | None, execution: Execution) -> list[Contact]:
        if not self.mention or (recipient and not is_channel(recipient)):
            return []
        audience = Audience(execution, self.addresses)
        await audience.include(self.mention)
        return [each.contact for each in audience.recipients] + audience.unreached

    def fold(self, payloads: Sequence[dict[str, Any]]) -> dict[str, Any]:
        letters = cast(Sequence[Letter], payloads)
        written = dict.fromkeys(mention for payload in payloads for mention in _written_mentions(payload))
        folded = dict(fold_letters(letters, without_markup))
        if len(letters) == 1:
            return folded
        in_threads = [payload for payload in payloads if payload.get("in_thread")]
        return {**folded, "written_mentions": list(written), "members": in_threads}

    async def send(self, letter: Letter, attempt: Attempt) -> Reply:
        client: SlackClient = attempt.client
        payload = attempt.payload
        is_summary = "members" in payload
        members: list[dict[str, Any]] = (
            payload["members"] if is_summary else [payload | {"earlier": attempt.earlier}]
        )
        members = [member for member in members if member.get("in_thread")]
        threads: list[Thread] = [member["earlier"] for member in members if member.get("earlier")]
        # Marking comes first, since it can be repeated harmlessly if the message fails.
        await _mark_first_messages(members, client)

        mentions = await _mentions_of(letter, payload, client)
        message = slack_message(letter["notice"], mentions)
        if any(member["closing"] for member in members):
            return await _close(threads, message, client, in_thread=not is_summary)
        if threads and threads[0]["message"] and not is_summary:
            with suppress(Unreachable):  # Then it goes as a first message does, to the fallback if need be.
                return Performed(await _post_at(threads[0]["places"], message, client), threads[0])

        try:
            posts = [await post(letter["to"], partial(slack_message, letter["notice"]), mentions, client)]
            reply = posts[0].reply
        except Unreachable as error:
            if not letter["fallback"]:
                raise
            posts, outcome = await _forward(letter, mentions, attempt)
            reply = f"{error}; {outcome}"
        url = posts[0].url if posts else None
        if not members:
            return Performed(reply, {"url": url})
        places = [(each.channel, each.ts) for each in posts]
        return Performed(
            reply, Thread(url=url, places=places, message=message if posts and not is_summary else None)
        )


async def _mentions_of(letter: Letter, payload: dict[str, Any], client: "SlackClient") -> list[str]:
    of_contacts = [
        await mention_of(contact, client, may_look_up=number < MOST_MENTIONS)
        for number, contact in enumerate(letter["mentions"])
    ]
    return list(dict.fromkeys([*payload.get("written_mentions", ()), *of_contacts]))


def _written_mentions(payload: dict[str, Any]) -> list[str]:
    return [*payload.get("written_mentions", ()), *mentions_in(payload["notice"]["custom"] or "")]


async def _address(contact: Contact, client: "SlackClient") -> str | None:
    if contact["slack"] or not contact["email"] or is_group(contact):
        return contact["slack"]
    return await client.member_id(contact["email"])


async def mention_of(contact: Contact, client: "SlackClient", *, may_look_up: bool = True) -> str:
    member = await _address(contact, client) if may_look_up and not is_channel(contact) else None
    return f"<@{member}>" if member else escape(clip(contact["name"], 80))


async def post(
    to: Contact | None,
    write: Callable[[list[str]], dict[str, Any]],
    mentions: list[str],
    client: "SlackClient",
) -> "Posted":
    """`write` makes the message, given its mentions."""
    if client.is_webhook:
        # Planned for a bot token, before the connection was changed.
        if to and not is_channel(to):
            mentions = [await mention_of(to, client), *mentions]
        return await client.post("", write(mentions))
    if to is None:
        raise Refused("the step has no `to`, which a bot token needs")
    address = await _address(to, client)
    if address is None:
        raise Unreachable(f"Slack has no member with the e-mail address {to['email']}")
    return await client.post(address, write(mentions))


async def _forward(letter: Letter, mentions: list[str], attempt: Attempt) -> "tuple[list[Posted], str]":
    client: SlackClient = attempt.client
    notice = letter["notice"].copy()
    name = letter["to"]["name"] if letter["to"] else ""
    notice["notes"] = [f"Could not reach {clip(name, 80)}.", *notice["notes"]]
    news = hashlib.blake2b(orjson.dumps(letter["notice"]), digest_size=8).hexdigest()
    posts, outcomes, refusals = [], [], []
    for contact in letter["fallback"]:
        key = f"{attempt.execution_id} {contact['id']} {news}"
        async with client.forwarding:
            if contact["id"] in letter["told"] or client.forwarded.get(key):
                outcomes.append(f"the fallback {contact['name']} has it already")
                continue
            try:
                posts.append(await post(contact, partial(slack_message, notice), mentions, client))
                outcomes.append(f"fallback {posts[-1].reply}")
                client.forwarded[key] = True
            except Unreachable as error:
                refusals.append(str(error))
    if not outcomes:
        raise Refused(f"could reach neither {name} nor the fallback: {'; '.join(refusals)}")
    return posts, "; ".join(outcomes + refusals)


async def _mark_first_messages(members: Sequence[dict[str, Any]], client: "SlackClient") -> None:
    """A finding's own first message shows its closing, until a relapse takes that off again."""
    changing = [member for member in members if member["closing"] or member.get("is_relapse")]
    with_own = [member for member in changing if member.get("earlier") and member["earlier"]["message"]]
    for member in with_own[:_MOST_MARKED]:
        thread = member["earlier"]
        marked = with_banner(thread["message"], member["closing"]) if member["closing"] else thread["message"]
        for channel, ts in thread["places"]:
            if ts and not client.is_webhook:
                with suppress(Refused):  # It was deleted, or is too old to edit. The new message still tells.
                    await client.update(channel, ts, marked)


async def _close(
    threads: Sequence[Thread], message: dict[str, Any], client: "SlackClient", *, in_thread: bool
) -> Reply:
    places = [(channel, ts if in_thread else None) for thread in threads for channel, ts in thread["places"]]
    if not places:
        return Withheld("no message here shows the finding as open")
    return await _post_at(list(dict.fromkeys(places)), message, client)


async def _post_at(
    places: Sequence[tuple[str, str | None]], message: dict[str, Any], client: "SlackClient"
) -> str:
    posts = [await client.post(channel, message, thread_ts=ts) for channel, ts in places]
    return "; ".join(each.reply for each in posts)
