"""The sizes at which Slack refuses a message."""

import html
import json
from collections.abc import Iterator
from typing import Any

_MOST_BLOCKS = 50
_MOST_ITEMS = 10
_LONGEST_TEXT = {"section": 3000, "header": 150, "context": 3000}
_LONGEST_FIELD = 2000
_LONGEST_MARKDOWN = 12_000
_LONGEST_BLOCKS = 13_000
_RUN_CONTENT = {"text": "text", "link": "url"}
_OTHER_BLOCKS = frozenset({"actions", "divider", "file", "image", "input", "table", "video"})


def refusal(message: dict[str, Any]) -> str | None:
    """Slack's error code for this message, or None if it would be posted."""
    blocks = message.get("blocks") or []
    if not (blocks or message.get("text") or message.get("attachments") or message.get("markdown_text")):
        return "no_text"
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        return "invalid_blocks_format"
    if len(blocks) > _MOST_BLOCKS or not all(map(_is_valid, blocks)):
        return "invalid_blocks"
    if sum(map(len, texts(blocks))) > _LONGEST_BLOCKS:
        return "msg_blocks_too_long"
    return None


def texts(node: Any) -> Iterator[str]:
    """Every piece of text in Slack blocks or an Adaptive Card, in order. Rich text is spelled as mrkdwn."""
    if isinstance(node, dict) and node.get("type") == "rich_text_section":
        yield "".join(map(_as_mrkdwn, node["elements"]))
        return
    if isinstance(node, dict):
        if isinstance(node.get("text"), str):
            yield node["text"]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from texts(child)


def with_parsed_blocks(form: dict[str, Any]) -> dict[str, Any]:
    """A form or a query carries `blocks` as JSON text."""
    if isinstance(form.get("blocks"), str):
        return form | {"blocks": json.loads(form["blocks"])}
    return form


def _is_valid(block: dict[str, Any]) -> bool:
    match block:
        case {"type": "header", "text": {"type": "plain_text"} as text}:
            return _fits(text, _LONGEST_TEXT["header"])
        case {"type": "section"} if block.get("text") or block.get("fields"):
            fields = block.get("fields") or []
            return (
                ("text" not in block or _fits(block["text"], _LONGEST_TEXT["section"]))
                and len(fields) <= _MOST_ITEMS
                and all(_fits(field, _LONGEST_FIELD) for field in fields)
            )
        case {"type": "context", "elements": list(elements)}:
            return 0 < len(elements) <= _MOST_ITEMS and all(
                "image_url" in element or _fits(element, _LONGEST_TEXT["context"]) for element in elements
            )
        case {"type": "rich_text", "elements": [_, *_] as sections}:
            return all(map(_is_rich_section, sections))
        case {"type": "markdown", "text": str(markdown)}:
            return 0 < len(markdown) <= _LONGEST_MARKDOWN
    return block.get("type") in _OTHER_BLOCKS


def _is_rich_section(section: Any) -> bool:
    match section:
        case {"type": "rich_text_section", "elements": [_, *_] as runs}:
            return all(
                isinstance(run, dict) and run.get(_RUN_CONTENT.get(run.get("type", ""))) for run in runs
            )
    return False


def _as_mrkdwn(run: dict[str, Any]) -> str:
    text = html.escape(run.get("text", ""), quote=False)
    text = f"<{run['url']}|{text}>" if run["type"] == "link" else text
    return f"*{text}*" if run.get("style", {}).get("bold") else text


def _fits(text_object: Any, limit: int) -> bool:
    match text_object:
        case {"type": "plain_text", "verbatim": _} | {"type": "mrkdwn", "emoji": _}:
            return False
        case {"type": "plain_text" | "mrkdwn", "text": str(text)}:
            return 0 < len(text) <= limit
    return False
