"""The ways in which YAML surprises people who write it now and then, each with its own message."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from mcl_actions.documents.document import Spot

DEEPEST = 40
TOO_DEEP = f"this is nested more than {DEEPEST} levels deep"
COMMENT = 'YAML reads # as the start of a comment; put the channel in quotes, as in "#general"'
SPLIT_URN = "inside [...] or {...}, a URN splits at its commas; put it in quotes"
TEMPLATE = 'a value that starts with {{ or {% must be in quotes, as in "{{ entity.name }}"'
STAR = 'YAML reads * as the start of an alias; put the pattern in quotes, as in "*_pii"'

_LOOK_BACK = 50
_QUOTED = re.compile(r"""(?<![\w"'])("(?:[^"\\]|\\.)*"|'(?:[^']|'')*')""")
_STARTS_A_VALUE = r"(?:^\s*- +|: +|[\[,{] *|^\s*)"
_JINJA = r"\{\{.*?\}\}|\{%.*?%\}|\$\{.*?\}"
_OPENERS = [
    (re.compile(rf"{_STARTS_A_VALUE}(?=\{{[{{%])"), TEMPLATE),
    (re.compile(rf"{_STARTS_A_VALUE}(?=\*(?![\w-]+\s*(?:$|[,\]}}#])))"), STAR),
    (re.compile(rf"{_STARTS_A_VALUE}(?=[@`%])"), "a value that starts with @, ` or % must be in quotes"),
]
_IN_FLOW = [
    (re.compile(r"(?:[\[,] *|: +)(?=#[\w-])"), COMMENT),
    (
        re.compile(r"(?:[\[,] *|: +)(?=[^\s,\[\]{}][^,\[\]{}:]*(?:\{[{%]|(?<=\$)\{|\?))"),
        "inside [...] or {...}, a value with braces or a ? in it must be in quotes",
    ),
]
_SECOND_COLON = re.compile(r"^\s*(?:- +)*[\w.-]+: +(?=[^\s\[{\"'&|>].*?:(?: |$))")
_RETYPED = [
    (re.compile(r"(?i:yes|no|on|off)"), "true or false"),
    (re.compile(r"[-+]?[1-9]\d*(?::[0-5]?\d)+"), "a number of seconds or minutes"),
    (re.compile(r"[-+]?(?:\d+\.\d*0|0\d+)"), "a number, and lose a zero"),
]


@dataclass
class Trap(Exception):
    """A mistake that stops the parser. With an `end`, reading goes on with that part of the line quoted."""

    spot: Spot
    message: str
    end: int | None = None


def retyped_as(plain: str) -> str | None:
    """What YAML 1.1 would make of an unquoted text that we keep as it is written."""
    return next((what for pattern, what in _RETYPED if pattern.fullmatch(plain)), None)


def quoting(lines: list[str], spot: Spot, message: str, *, in_flow: bool) -> Trap:
    """A trap that is mended by quoting the value that starts at `spot`."""
    rest = lines[spot.line][spot.column :]
    value = re.match(rf"(?:{_JINJA}|\(.*?\)+|[^,\]}}])*" if in_flow else r"(?:(?!\s#\s).)*", rest)
    length = len(value[0].rstrip()) if value else 0
    return Trap(spot, message, spot.column + length if length else None)


def diagnose(error: yaml.MarkedYAMLError, lines: list[str]) -> Trap:
    mark = error.problem_mark or error.context_mark
    last = min(mark.line if mark else 0, len(lines) - 1)
    spot = Spot(last, min(mark.column if mark else 0, len(lines[last])))
    opened = error.context_mark
    context, problem = error.context or "", error.problem or ""
    if "depth" in problem:
        return Trap(spot, TOO_DEEP)
    first = opened.line if opened and "block" not in context else last
    for number in range(max(0, last - _LOOK_BACK), last):
        # A comment that swallowed a closing bracket upsets the parser only some lines later.
        for earlier in _traps_on(lines, number, within_flow=False):
            if earlier.message is COMMENT:
                return earlier
    for number in dict.fromkeys((*range(first, min(last, first + _LOOK_BACK) + 1), last)):
        if trap := next(_traps_on(lines, number, within_flow="flow" in context and number > first), None):
            return trap
    if "escape" in problem or "hexdecimal" in problem:
        return Trap(spot, "in double quotes a backslash starts an escape; use single quotes for a regex")
    if opened and ("quoted scalar" in context or "flow" in context):
        what = "quote" if "quoted" in context else "[" if "sequence" in context else "{"
        at = Spot(min(opened.line, last), opened.column)
        return Trap(at, f"this {what} is not closed, or a comma or a quote after it is missing")
    if opened and "simple key" in context:
        return Trap(Spot(opened.line, opened.column), "this key needs a colon and a space after it")
    return Trap(
        spot, f"YAML cannot read this ({problem}); check its indentation and quotes, and the line above"
    )


def _traps_on(lines: list[str], number: int, *, within_flow: bool) -> Iterator[Trap]:
    line = _QUOTED.sub(lambda found: '"' + "x" * (len(found[0]) - 2) + '"', lines[number][:2000])
    line = re.sub(r"(^|\s)#(\s.*|$)", "", line)
    if tab := re.match(r"[ -]*\t", line):
        yield Trap(Spot(number, tab.end() - 1), "YAML cannot be indented with tabs; use spaces")

    def in_flow(column: int) -> bool:
        before = line[:column]
        return within_flow or before.count("[") + before.count("{") > before.count("]") + before.count("}")

    for pattern, message in (*_OPENERS, *_IN_FLOW):
        for found in pattern.finditer(line):
            if in_flow(found.end()) or (pattern, message) in _OPENERS:
                yield quoting(lines, Spot(number, found.end()), message, in_flow=in_flow(found.end()))
    if colon := _SECOND_COLON.match(line):
        message = "a value with ': ' in it must be in quotes; a further key goes on a line of its own"
        yield quoting(lines, Spot(number, colon.end()), message, in_flow=False)


def pasted(lines: list[str]) -> Iterator[Trap]:
    """What comes along with text that is copied from a web page or a chat."""
    for number, line in enumerate(lines):
        if line.startswith("```"):
            yield Trap(Spot(number, 0), "this is a Markdown code fence, not YAML; delete the line")
        if "\xa0" in line and (found := re.match(r"[ -]*(?:[\w.-]+:)?\xa0", line)):
            yield Trap(Spot(number, found.end() - 1), "this is a no-break space; type an ordinary one")
