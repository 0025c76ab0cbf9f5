"""A notice as an Adaptive Card. All text is in `TextRun`s, which render no Markdown, within Teams's 28 KB."""

import re
from collections.abc import Sequence
from typing import Any

import orjson

from mcl_actions.actions.messages.notice import Line, Listing, Notice, affected_title, within
from mcl_actions.actions.messages.people import Contact, is_group
from mcl_actions.documents.phrases import and_more, clip

Element = dict[str, Any]

_CHANGES_BYTES = 9000
_AFFECTED_BYTES = 4000
_MENTIONS_BYTES = 6000
_LONGEST_NOTES = 600
_NOT_PART_OF_A_NAME = re.compile(r"[^\w .,'@-]|_")


def teams_message(notice: Notice, mentions: Sequence[Contact]) -> dict[str, Any]:
    heading = notice["heading"]
    if notice["custom"] is None:
        title = _paragraph({**heading, "url": None}, weight="Bolder", size="Medium")
        body = [title, *_listed(notice["changes"], _CHANGES_BYTES)]
    else:
        body = [_text(notice["custom"])]
    if notice["affected"]["total"]:
        body += [
            _text(affected_title(notice), weight="Bolder"),
            *_listed(notice["affected"], _AFFECTED_BYTES),
        ]
    named = within(map(_mention, mentions), _MENTIONS_BYTES, lambda pair: _size(pair) + 2)
    if mentions:
        more = [and_more(len(mentions) - len(named))] if len(mentions) > len(named) else []
        # Mentions work only in a TextBlock, so names are cleared of anything that Markdown would read.
        body.append(
            {"type": "TextBlock", "wrap": True, "text": ", ".join([text for text, _ in named] + more)}
        )
    small_print = [
        clip(" ".join(notice["notes"]), _LONGEST_NOTES),
        notice["custom"] is None and notice["footer"],
    ]
    body += [_text(text, isSubtle=True, size="Small") for text in small_print if text]
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": body,
        "msteams": {"width": "Full", "entities": [entity for _, entity in named if entity]},
    }
    if heading["url"]:
        card["actions"] = [{"type": "Action.OpenUrl", "title": "Open in DataHub", "url": heading["url"]}]
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": card,
    }
    return {"type": "message", "attachments": [attachment]}


def _mention(contact: Contact) -> tuple[str, Element | None]:
    name = clip(_NOT_PART_OF_A_NAME.sub(" ", contact["name"]), 80)
    if not contact["email"] or is_group(contact):
        return name, None
    text = f"<at>{name}</at>"
    return text, {"type": "mention", "text": text, "mentioned": {"id": contact["email"], "name": name}}


def _listed(listing: Listing, budget: int) -> list[Element]:
    shown = within(map(_paragraph, listing["lines"]), budget, _size)
    more = listing["total"] - len(shown)
    return [*shown, _text(and_more(more))] if more else shown


def _paragraph(item: Line, **style: object) -> Element:
    runs: list[Element] = []
    if item["name"]:
        link = {"selectAction": {"type": "Action.OpenUrl", "url": item["url"]}} if item["url"] else {}
        runs.append({"type": "TextRun", "text": item["name"], **link, **style})
    if item["text"]:
        runs.append({"type": "TextRun", "text": (": " if runs else "") + item["text"], **style})
    return {"type": "RichTextBlock", "spacing": "Small", "inlines": runs}


def _text(text: str, **style: object) -> Element:
    return _paragraph(Line(name="", url=None, text=text), **style)


def _size(element: object) -> int:
    return len(orjson.dumps(element))
