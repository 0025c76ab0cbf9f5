"""The pages' templates, and the filters by which they put stored things in words."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
import orjson

from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.actions.writes.write import describe_write
from mcl_actions.changes.change import Change
from mcl_actions.changes.kinds import KINDS
from mcl_actions.changes.wording import describe
from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.phrases import counted
from mcl_actions.durations import format_duration, format_time
from mcl_actions.findings.views import age_of, problems_of
from mcl_actions.runtime.undecodable import UNDECODABLE
from mcl_actions.store.findings.scores import Counts
from mcl_actions.store.history import ExecutionRecord

EXECUTION_ID = re.compile(r"[0-9a-f]{27}-[0-9a-f]{12}(-s?[0-9]+-[0-9]+)?")
"""Or that of one of its effects."""
FINDING_ID = re.compile(r"[0-9a-f]{16}")

_LONGEST_SHOWN = 20_000


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def iso(seconds: float | None) -> str:
    return format_time(seconds) or ""


def in_words(change: Change, names: DisplayNames) -> str:
    if change.kind == UNDECODABLE:
        return "Read at " + ", ".join(f"{name} {value}" for name, value in change.place.items())
    return describe(change, names) if change.kind in KINDS else change.kind


def _subject_of(entry: ExecutionRecord, names: DisplayNames) -> str:
    if entry.digest is not None:
        by, value = entry.digest["by"], entry.digest["value"]
        what = entry.kind.capitalize()
        return f"{what} for {names.in_text(value) if value else f'no {by}'}" if by else what
    if entry.pipeline == UNDECODABLE:
        return "A message that could not be decoded"
    return names(entry.entity) if entry.entity else "An event"


def _page_of(subject: str) -> str | None:
    """For a subject of the audit log."""
    if FINDING_ID.fullmatch(subject):
        return f"/findings/{subject}"
    return f"/executions/{subject}" if EXECUTION_ID.fullmatch(subject) else None


def _as_text(value: object) -> str:
    """Text as it is, and anything else as JSON, cut to what a page can carry."""
    text = value if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    cut = len(text) - _LONGEST_SHOWN
    return f"{text[:_LONGEST_SHOWN]}\n… and {counted(cut, 'more character')}" if cut > 0 else text


def _in_brief(value: object, names: DisplayNames) -> str:
    """For people who do not read JSON: lists and maps in words, and a URN by its name."""
    if isinstance(value, list):
        return _as_text(", ".join(_in_brief(item, names) for item in value))
    if isinstance(value, dict):
        return _as_text(", ".join(f"{key}: {_in_brief(item, names)}" for key, item in value.items()))
    text = _as_text(value)
    return names.in_text(text) if text.startswith("urn:li:") else text


def _percent(counts: Counts) -> str:
    """Rounded down, so that 100% means that nothing fails."""
    return "n/a" if counts.percent is None else f"{counts.percent * 10 // 1 / 10:.1f}%"


def _relative(seconds: float, now: float) -> str:
    if abs(now - seconds) < 60:
        return "just now" if seconds <= now else f"in {seconds - now:.0f}s"
    span = format_duration(abs(now - seconds))
    rounded = f"{float(span[:-1]):.0f}{span[-1]}"
    return f"{rounded} ago" if seconds < now else f"in {rounded}"


def _with_names(phrase: Callable[[Any, DisplayNames], object]) -> Callable[..., object]:
    """A filter that is handed the page's `names`."""
    return jinja2.pass_context(lambda context, value: phrase(value, context["names"]))


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mcl_actions.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(link=link)
TEMPLATES.filters.update(
    age=age_of,
    as_text=_as_text,
    counted=counted,
    day=lambda seconds: iso(seconds)[:10],
    duration=format_duration,
    in_brief=_with_names(_in_brief),
    in_words=_with_names(in_words),
    iso=iso,
    name=_with_names(lambda urn, names: names(urn)),
    named=_with_names(lambda text, names: names.in_text(text)),
    number="{:,}".format,
    page_of=_page_of,
    percent=_percent,
    problems=_with_names(problems_of),
    relative=_relative,
    segment=partial(quote, safe="", errors="replace"),
    subject=_with_names(_subject_of),
    urn=Urn.lenient,
    utc=lambda seconds: iso(seconds).replace("T", " ").removesuffix("Z"),
    write_in_words=_with_names(lambda entry, names: names.in_text(describe_write(entry))),
)
