"""A notice as Block Kit, within Slack's limits: 3,000 characters a section, and about 13,000 in all."""

import html
import re
from collections.abc import Sequence
from typing import Any

from mcl_actions.actions.messages.notice import (
    Line,
    Listing,
    Notice,
    affected_title,
    as_text,
    fitted,
    line,
    plain,
    shortened,
    within,
)
from mcl_actions.documents.phrases import and_more

Run = dict[str, Any]

SECTION = 2900
MOST_MENTIONS = 400
_AFFECTED = 2000
_MENTIONS = 2300
_SMALL_PRINT = 600
_PREVIEW_MENTIONS = 900
_UPDATE_BYTES = 4000
_MENTION = re.compile(r"<(?:@[UW]|!(?!date\^))[^<>]*>")
_MARKUP = re.compile(r"<(?:[^<>|]*\|)?([^<>]*)>")
_UNFINISHED_MARKUP = re.compile(r"(?:<[^<>]*|&\w{0,3})$")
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
        blocks = [_rich([_runs(heading, bold=True)]), _rich(_listed(notice["changes"], SECTION))]
        preview = as_text(notice, escape=escape)
    else:
        preview = custom
        blocks = [marked_up(_cut(custom, SECTION))]
    if notice["affected"]["total"]:
        title = _runs(line("", affected_title(notice)), bold=True)
        blocks.append(_rich([title, *_listed(notice["affected"], _AFFECTED)]))
    if first := within(mentions, _MENTIONS, lambda mention: len(mention) + 1):
        blocks.append(marked_up(" ".join(first)))
    if rest := mentions[len(first) :]:
        blocks.append(marked_up(fitted(rest, len(rest), _MENTIONS, " ")))
    small_print = [" ".join(notice["notes"]), notice["footer"] if custom is None else ""]
    for text in filter(None, small_print):
        blocks.append({"type": "context", "elements": [literal(_cut(escape(text), _SMALL_PRINT))]})
    named = fitted(mentions, len(mentions), _PREVIEW_MENTIONS, " ")
    return {
        "text": f"{_cut(preview, SECTION)}\n{named}".strip(),
        "blocks": blocks,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }


def with_banner(message: dict[str, Any], text: str) -> dict[str, Any]:
    return {**message, "text": f"{text}\n{message['text']}", "blocks": [marked_up(text), *message["blocks"]]}


def as_update(message: dict[str, Any]) -> dict[str, Any]:
    """`chat.update` counts `text` in bytes. Readers see the blocks, so cutting it loses nothing."""
    text = message["text"]
    if len(text.encode()) > _UPDATE_BYTES:
        start = text.encode()[: _UPDATE_BYTES - len("…".encode())].decode(errors="ignore")
        text = _UNFINISHED_MARKUP.sub("", start) + "…"
    return {"text": text, "blocks": message["blocks"], "parse": message["parse"]}


def _rich(lines: Sequence[list[Run]]) -> dict[str, Any]:
    """Rich text is never parsed, so `*`, `_` and backticks, which have no escape, stay as they are."""
    runs = [run for each in lines for run in (_run("\n"), *each)][1:]
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": runs}]}


def _listed(listing: Listing, budget: int) -> list[list[Run]]:
    bullet = [_run("• ")] if listing["total"] > 1 else []
    shown = within(listing["lines"], budget, lambda item: len(plain(item)) + len(item["url"] or ""))
    more = listing["total"] - len(shown)
    return [[*bullet, *_runs(item)] for item in shown] + ([[_run(and_more(more))]] if more else [])


def _runs(item: Line, *, bold: bool = False) -> list[Run]:
    runs = []
    if item["name"]:
        link = {"type": "link", "url": item["url"]} if item["url"] else {}
        runs.append(_run(item["name"]) | link | ({"style": {"bold": True}} if bold else {}))
    if item["text"]:
        runs.append(_run((": " if runs else "") + item["text"]))
    return runs


def _run(text: str) -> Run:
    return {"type": "text", "text": text}


def _cut(text: str, budget: int) -> str:
    return _BROKEN_MARKUP.sub("", shortened(text, budget))


def marked_up(text: str) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}


def literal(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}
