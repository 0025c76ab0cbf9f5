"""A notice as Markdown, in which the catalogue's text stays text."""

import re

from mcl_actions.actions.action import Execution
from mcl_actions.actions.messages.notice import Line, Notice, shortened
from mcl_actions.documents.phrases import and_more
from mcl_actions.templates.template import Template

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_REFERENCE = re.compile(r"@(?=\w)|(?:#|\bGH-)(?=\d)", re.IGNORECASE)


def without_references(text: str) -> str:
    """GitHub finds `@name` and `#12` after it has removed escapes, so a zero-width space breaks them up."""
    return _REFERENCE.sub("\\g<0>\u200b", text)


def escape(text: str) -> str:
    unindented = re.sub(r"(?<=[\r\n])[ \t]+", "", text)  # Four spaces would start a block of code.
    return _PUNCTUATION.sub(r"\\\g<0>", without_references(unindented))


def render_markdown(template: Template, execution: Execution, longest: int) -> str:
    """The author's own text is Markdown. Values are escaped, but for `entity.url`, which stays a link."""
    links = {match.entity.url for match in execution.matches}
    text = template.render(execution, escape=lambda value: value if value in links else escape(value))
    return shortened(text.strip(), longest)


def as_markdown(notice: Notice) -> str:
    changes = notice["changes"]
    items = [f"- {_line(item)}" for item in changes["lines"]]
    if more := changes["total"] - len(items):
        items.append(f"- {and_more(more)}")
    parts = [_line(notice["heading"]), notice["custom"] or "\n".join(items)]
    return "\n\n".join(filter(None, [*parts, *map(escape, (*notice["notes"], notice["footer"]))]))


def _line(item: Line) -> str:
    name = f"[{escape(item['name'])}](<{item['url']}>)" if item["url"] else escape(item["name"])
    return ": ".join(filter(None, (name, escape(item["text"]))))
