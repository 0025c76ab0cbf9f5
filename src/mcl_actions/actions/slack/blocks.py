"""A notice as Block Kit, within Slack's limits: 3,000 characters a section, and about 13,000 in all."""

import html
import re
from collections.abc import Sequence
from typing import Any

from mcl_actions.actions.messages.notice import (
    AFFECTED,
    Line,
    Listing,
    Notice,
    as_text,
    fitted,
    shortened,
    within,
)

SECTION = 2900
MOST_MENTIONS = 400
_AFFECTED = 2000
_MENTIONS = 2300
_SMALL_PRINT = 600
_PREVIEW_MENTIONS = 900
_MENTION = re.compile(r"<(?:@[UW]|!(?!date\^))[^<>]*>")
_MARKUP = re.compile(r"<(?:[^<>|]*\|)?([^<>]*)>")
_BROKEN_MARKUP = re.compile(r"(?:<[^<>]*|&\w{0,3})(?=… and [\d,]+ more characters$)")


def escape(text: str) -> str:
    """Disarms mentions and links."""
    return html.escape(text, quote=False)


def without_markup(text: str) -> str:
    return html.unescape(_MARKUP.sub(r"\1", _MENTION.sub("", text)))


def mentions_in(text: str) -> list[str]:
    """Those that an author wrote. Catalogue text has none, because it was escaped."""
    return _MENTION.findall(text)


def slack_message(notice: Notice, mentions: Sequence[str]) -> dict[str, Any]:
    """`mentions` are in Slack's markup."""
    custom = notice["custom"]
    if custom is None:
        heading = notice["heading"]
        blocks = [_marked_up(_linked(heading, "*")), _changes(notice["changes"])]
        preview = as_text(notice, escape=escape)
    else:
        preview = custom
        blocks = [_marked_up(_cut(custom, SECTION))]
    if notice["affected"]["total"]:
        blocks.append(_marked_up(f"*{AFFECTED}*\n{_bulleted(notice['affected'], _AFFECTED)}"))
    if first := within(mentions, _MENTIONS, lambda mention: len(mention) + 1):
        blocks.append(_marked_up(" ".join(first)))
    if rest := mentions[len(first) :]:
        blocks.append(_marked_up(fitted(rest, len(rest), _MENTIONS, " ")))
    small_print = [" ".join(notice["notes"]), notice["footer"] if custom is None else ""]
    for text in filter(None, small_print):
        blocks.append({"type": "context", "elements": [_literal(_cut(escape(text), _SMALL_PRINT))]})
    named = fitted(mentions, len(mentions), _PREVIEW_MENTIONS, " ")
    return {
        "text": f"{_cut(preview, SECTION)}\n{named}".strip(),
        "blocks": blocks,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _changes(changes: Listing) -> dict[str, Any]:
    if any(item["name"] for item in changes["lines"]):
        return _marked_up(_bulleted(changes, SECTION))
    # Plain text, because `*`, `_` and backticks in a description have no escape.
    return {"type": "section", "text": _literal(_bulleted(changes, SECTION))}


def _bulleted(listing: Listing, budget: int) -> str:
    bullet = "• " if listing["total"] > 1 else ""
    return fitted((bullet + _linked(item) for item in listing["lines"]), listing["total"], budget)


def _linked(item: Line, emphasis: str = "") -> str:
    name = escape(item["name"])
    if item["url"]:
        name = f"<{escape(item['url']).replace('|', '%7C')}|{name}>"
    return ": ".join(filter(None, (name and emphasis + name + emphasis, escape(item["text"]))))


def _cut(text: str, budget: int) -> str:
    return _BROKEN_MARKUP.sub("", shortened(text, budget))


def _marked_up(text: str) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}


def _literal(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}
