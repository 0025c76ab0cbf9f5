"""The Slack message that asks for approval, and the click that answers it."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict

from mcl_actions.actions.action import Attempt, Reply
from mcl_actions.actions.messages.letters import Letter
from mcl_actions.actions.messages.notice import line
from mcl_actions.actions.messages.people import is_channel, is_group
from mcl_actions.actions.slack.blocks import escape, literal, marked_up, slack_message, with_banner
from mcl_actions.actions.slack.step import Slack, mention_of, post
from mcl_actions.documents.phrases import counted

_BUTTONS = "approval"
_APPROVE, _REJECT = "approve", "reject"


class Ask(TypedDict):
    """What a letter holds under `ask`."""

    ids: list[str]
    expires_at: float
    console: str
    """The console's address."""


def message_key(approval_ids: Collection[str]) -> str:
    """Stands for the requests in one message. A button has no room for hundreds of ids."""
    return hashlib.blake2b(" ".join(sorted(approval_ids)).encode(), digest_size=12).hexdigest()


class AskInSlack(Slack):
    """Sends a letter with Approve and Reject buttons, or without an app token with the link alone."""

    def fold(self, payloads: Sequence[dict[str, Any]]) -> dict[str, Any]:
        folded, asks = super().fold(payloads), [payload["ask"] for payload in payloads]
        shown = [name for ask in asks for name in ask["ids"]]
        heading = line(counted(len(shown), "request"), folded["pipeline"])
        return folded | {
            "notice": folded["notice"] | {"heading": heading, "notes": [], "footer": ""},
            "ask": Ask(
                ids=shown, expires_at=min(it["expires_at"] for it in asks), console=asks[-1]["console"]
            ),
        }

    async def send(self, letter: Letter, attempt: Attempt) -> Reply:
        client, ask, to = attempt.client, attempt.payload["ask"], letter["to"]
        key, several = message_key(ask["ids"]), len(ask["ids"]) if len(ask["ids"]) > 1 else 0
        verb = ("See them all" if several else "See it") if client.takes_clicks else "Approve or reject"
        link = f"<{escape(ask['console'])}/approvals?message={key}|{verb} in the console>"
        day = f"{datetime.fromtimestamp(ask['expires_at'], UTC):%Y-%m-%d %H:%M} UTC"
        ending = [marked_up(f"{link}. {'The first' if several else 'It'} expires on {day}.")]
        if client.takes_clicks:
            # A click does not name a private channel, so the button says which one it was posted to.
            channel = to["id"] if to and is_channel(to) and not is_group(to) else ""
            ending.append(_buttons(f"{key} {channel}".strip(), several))

        def write(mentions: list[str]) -> dict[str, Any]:
            message = with_banner(slack_message(letter["notice"], mentions), "*Approval needed*")
            return message | {"blocks": [*message["blocks"], *ending]}

        mentions = [await mention_of(contact, client) for contact in letter["mentions"]]
        return (await post(to, write, mentions, client)).reply


def _buttons(value: str, several: int) -> dict[str, Any]:
    def button(action: str, style: str) -> dict[str, Any]:
        label = action.capitalize() + (f" all {several:,}" if several else "")
        made = {"type": "button", "action_id": action, "text": literal(label), "style": style, "value": value}
        question = {"title": f"{label}?", "text": "To choose among them, open the console.", "confirm": label}
        confirm = {part: literal(text) for part, text in (question | {"deny": "Cancel"}).items()}
        return made | {"confirm": confirm} if several else made

    elements = [button(_APPROVE, "primary"), button(_REJECT, "danger")]
    return {"type": "actions", "block_id": _BUTTONS, "elements": elements}


@dataclass(frozen=True, slots=True)
class Click:
    approves: bool
    message_key: str
    asked_channel: str
    """The channel that was named as an approver, if the message went to one."""
    member: str
    member_name: str
    team_id: str | None
    """The member's own workspace."""
    channel: str
    ts: str
    message: dict[str, Any]

    def answered(self, outcome: str) -> dict[str, Any]:
        """The message, with the outcome in place of its buttons."""
        kept = [block for block in self.message.get("blocks", ()) if block.get("block_id") != _BUTTONS]
        blocks = [marked_up(f"*{escape(outcome)}*"), *kept[1:]]
        return {"text": escape(outcome), "blocks": blocks, "parse": "none"}


def click_in(payload: dict[str, Any]) -> Click | None:
    """None for anything but a press of one of our buttons."""
    match payload:
        case {
            "type": "block_actions",
            "actions": [{"block_id": block, "action_id": action, "value": str(value)}],
            "user": {"id": str(member)} as user,
            "container": {"channel_id": str(channel), "message_ts": str(ts)},
        } if block == _BUTTONS and action in (_APPROVE, _REJECT):
            key, _, asked = value.partition(" ")
            return Click(
                approves=action == _APPROVE,
                message_key=key,
                asked_channel=asked,
                member=member,
                member_name=str(user.get("username") or member),
                team_id=user.get("team_id"),
                channel=channel,
                ts=ts,
                message=payload.get("message") or {},
            )
    return None
