"""The logic of a view, a model or a job, compared word by word, without white space and comments."""

import re
from functools import cache
from itertools import starmap, zip_longest

from mcl_actions.changes.aspect_update import AspectUpdate, Found, Json, items, text
from mcl_actions.datahub.urn import Urn

# A mark that is a comment in one dialect is an operator in another, so only `--` is taken for granted.
_LINE_COMMENTS = {
    **dict.fromkeys(("bigquery", "clickhouse", "mariadb", "mysql", "lookml"), "--|#"),
    "snowflake": "--|//",
    "m_query": "//",
}
"""By a view's language, or else by its platform."""

_WORD = r"""
      (?P<comment> (?:{line_comment})[^\r\n]* | /\*.*?\*/ | \{{\#.*?\#\}} )
    | (?P<fence> '{{3}}(?!') | "{{3}}(?!") | \$\w*\$ ) .*? (?P=fence)
    | (?P<quote> ['"`] ) (?: {escape} | (?!(?P=quote)). )*+ (?P=quote)
    | (?P<unclosed> (?: ['"`] | /\* | \{{\# | \$\w*\$ ) .* )
    | \w[\w$]*
    | \S
"""
_Words = list[re.Match[str]]


def sql(update: AspectUpdate) -> Found:
    before, after = _logic(update.before), _logic(update.after)
    if before == after:
        return
    if not (before and after):
        yield "sql.changed", {"before": before, "after": after, "line": None}
    elif line := first_changed_line(before, after, dialect_of(update.event.urn, update.after)):
        yield "sql.changed", {"before": before, "after": after, "line": line}


def dialect_of(urn: str, view: Json) -> str:
    language = (text(view, "viewLanguage") or "").lower()
    return language if language in _LINE_COMMENTS else Urn.lenient(urn).platform or ""


def first_changed_line(before: str, after: str, dialect: str) -> int | None:
    """In `after`, counted from 1. None if the two say the same.

    A backslash escapes a quote in some dialects only, so each reading that closes every quote counts.
    """
    escapes = (True, False) if "\\" in before + after else (False,)
    patterns = [_pattern(_LINE_COMMENTS.get(dialect, "--"), backslash_escapes=each) for each in escapes]
    readings = [(_words(before, pattern), _words(after, pattern)) for pattern in patterns]
    sound = [(old, new) for old, new in readings if _is_closed(old) and _is_closed(new)]
    return min(filter(None, starmap(_first_difference, sound or readings)), default=None)


def _first_difference(old: _Words, new: _Words) -> int | None:
    for was, now in zip_longest(old, new):
        if not (was and now and was[0] == now[0]):
            nearest = now or (new[-1] if new else None)
            return 1 + (nearest.string.count("\n", 0, nearest.start()) if nearest else 0)
    return None


def _logic(aspect: Json) -> str | None:
    """A view's, as its author wrote it, or else all of a job's statements."""
    statements = [text(each.get("queryStatement") or {}, "value") for each in items(aspect, "transforms")]
    return text(aspect, "viewLogic") or ";\n".join(filter(None, statements)) or None


def _words(logic: str, pattern: re.Pattern[str]) -> _Words:
    return [word for word in pattern.finditer(logic.replace("\r\n", "\n")) if word.lastgroup != "comment"]


def _is_closed(words: _Words) -> bool:
    return not (words and words[-1]["unclosed"])


@cache
def _pattern(line_comment: str, *, backslash_escapes: bool) -> re.Pattern[str]:
    escape = r"\\." if backslash_escapes else "(?!)"
    source = _WORD.format(line_comment=line_comment.replace("#", r"\#"), escape=escape)
    return re.compile(source, re.VERBOSE | re.DOTALL)
