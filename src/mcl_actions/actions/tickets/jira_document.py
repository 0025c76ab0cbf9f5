"""A notice in Atlassian Document Format. Its text nodes are never parsed, so they need no escaping."""

import json
from typing import Any

from mcl_actions.actions.messages.notice import Line, Notice, line
from mcl_actions.documents.phrases import and_more

Json = dict[str, Any]

_LONGEST_JSON = 32_767
_CUT = "… the rest does not fit in Jira"


def document(notice: Notice, *ending: Json) -> Json:
    """As much of the notice as fits. Jira's limit is on the document's JSON, not on its text."""
    for percent in range(100, -1, -5):
        body = _own_text(notice["custom"], percent) if notice["custom"] else _changes(notice, percent)
        small_print = [_paragraph(line(text)) for text in (*notice["notes"], notice["footer"]) if text]
        blocks = [_paragraph(notice["heading"]), *body, *small_print, *ending]
        whole = {"type": "doc", "version": 1, "content": blocks}
        # How Jira spells the JSON that it counts is not published, and this spelling is the longest.
        if len(json.dumps(whole)) <= _LONGEST_JSON:
            break
    return whole


def signature(mark: str) -> Json:
    return _paragraph(line(f"mcl-actions {mark}"))


def _own_text(text: str, percent: int) -> list[Json]:
    if percent < 100:
        text = f"{text[: len(text) * percent // 100]}\n{_CUT}"
    return [_paragraph(Line(name="", url=None, text=each)) for each in text.splitlines() if each.strip()]


def _changes(notice: Notice, percent: int) -> list[Json]:
    lines = notice["changes"]["lines"]
    if not lines:
        return []
    shown = lines[: len(lines) * percent // 100]
    if more := notice["changes"]["total"] - len(shown):
        shown.append(line(and_more(more)))
    items = [{"type": "listItem", "content": [_paragraph(item)]} for item in shown]
    return [{"type": "bulletList", "content": items}]


def _paragraph(item: Line) -> Json:
    nodes: list[Json] = []
    if item["name"]:
        link = {"marks": [{"type": "link", "attrs": {"href": item["url"]}}]} if item["url"] else {}
        nodes.append({"type": "text", "text": item["name"], **link})
    if item["text"]:
        nodes.append({"type": "text", "text": (": " if nodes else "") + item["text"]})
    return {"type": "paragraph", "content": nodes}
