"""What `impact` prints: one outline, for a terminal or as a pull-request comment."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mcl_actions.changes.wording import describe, short_name
from mcl_actions.cli.terminal import Part, plain, say
from mcl_actions.documents.phrases import counted
from mcl_actions.operations.impact import AssessedChange, Impact
from mcl_actions.operations.impact_dependents import Dependent, Dependents

LONGEST_COMMENT = 65_536
"""GitHub's limit, in characters. It is held in bytes here, which are never fewer."""

_ROOM_FOR_CLOSING = 200
_LONGEST_TEXT = 500
_LONGEST_LINK = 1000
_MOST_LISTED = 10
_BASES = {"entity": "Read by", "column": "Used by", "unknown": "May be used by"}
_RULED_OUT = {"mended": "by this change, which ends their use", "other_columns": "by column lineage"}
_OUTCOMES = {"fires": "Would fire: ", "unknown": "May fire (a look-up is needed): ", "fails": "Would fail: "}
_TYPES = {"dataJob": "job", "dataFlow": "flow"}

Warnings = Sequence[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class _Text:
    """From a file, the catalogue or a service, so never markup."""

    text: str
    url: str = ""


@dataclass(frozen=True, slots=True)
class _Line:
    depth: int
    parts: Sequence[str | _Text]


def print_text(impact: Impact, warnings: Warnings) -> None:
    for verdict, colour in (("breaking", "bold red"), ("safe", "bold green")):
        if changes := _with_verdict(impact, verdict):
            say((verdict.capitalize(), colour))
            for line in _outline(changes, None):
                say("  " * (line.depth + 1), *(_on_terminal(part, line.depth) for part in line.parts))
            say()
    say(_summary(impact))
    for text, detail in warnings:
        say(("warning: ", "yellow"), f"{text} {detail}".strip())


def as_markdown(impact: Impact, warnings: Warnings) -> str:
    """To fit, lists of dependents are shortened first, those of safe changes before the others."""
    head = f"### Impact on the catalogue\n\n{_summary(impact)}\n"
    head += "".join(f"\n> **Warning:** {text} {detail and _code(detail)}\n" for text, detail in warnings)
    breaking, safe = _with_verdict(impact, "breaking"), _with_verdict(impact, "safe")
    for most, most_if_safe in ((None, None), (None, 5), (None, 0), (50, 0), (10, 0), (3, 0), (0, 0)):
        room = LONGEST_COMMENT - _ROOM_FOR_CLOSING - len(head.encode())
        first, is_whole = _fitted("\n#### Breaking\n\n", _outline(breaking, most), room)
        opening = f"\n<details><summary>{counted(len(safe), 'safe change')}</summary>\n\n"
        room = room - len(first.encode()) if is_whole else 0
        second, is_rest_whole = _fitted(opening, _outline(safe, most_if_safe), room)
        # What breaks is not cut short to make room for what does not.
        if is_whole and (is_rest_whole or most_if_safe == 0):
            break
    cut = "\nThe rest does not fit in a comment. `mcl-actions impact` without `--markdown` lists it all.\n"
    return head + first + (second and f"{second}\n</details>\n") + ("" if is_whole and is_rest_whole else cut)


def _fitted(opening: str, lines: Iterable[_Line], room: int) -> tuple[str, bool]:
    """As many of the lines as fit, and whether that is all of them."""
    kept: list[str] = []
    for line in lines:
        item = f"{'' if kept else opening}{'  ' * line.depth}- {''.join(map(_in_markdown, line.parts))}\n"
        if (room := room - len(item.encode())) < 0:
            return "".join(kept), False
        kept.append(item)
    return "".join(kept), True


def _with_verdict(impact: Impact, verdict: str) -> list[AssessedChange]:
    return [change for change in impact.changes if change.verdict == verdict]


def _summary(impact: Impact) -> str:
    if not impact.changes:
        return "No changes of a known kind were found." if impact.untyped else "No changes were found."
    entities, breaking = len({each.entity.urn for each in impact.changes}), _with_verdict(impact, "breaking")
    summary = (
        f"{counted(len(impact.changes), 'change')} to {entities:,} entit{'y' if entities == 1 else 'ies'}"
    )
    return f"{summary}, {f'{len(breaking):,}' if breaking else 'none'} breaking."


def _outline(changes: Sequence[AssessedChange], most: int | None) -> Iterator[_Line]:
    """Each entity; under it its changes, those with the same dependents together; and under them those."""
    by_entity: dict[str, list[AssessedChange]] = {}
    for change in changes:
        by_entity.setdefault(change.entity.urn, []).append(change)
    for urn, theirs in by_entity.items():
        entity = theirs[0].entity
        place = ", ".join(filter(None, (entity.platform, entity.env)))
        heading: list[str | _Text] = [
            f"{_type(entity.type).capitalize()} ",
            _Text(short_name(urn), entity.url),
        ]
        yield _Line(0, [*heading, " in ", _Text(place)] if place else heading)
        by_dependents: dict[Dependents, list[AssessedChange]] = {}
        for change in theirs:
            by_dependents.setdefault(change.dependents, []).append(change)
        # A change with nothing under it goes last, or it would seem to share the next one's dependents.
        for dependents, alike in sorted(by_dependents.items(), key=lambda item: item[0].is_empty):
            for each in alike:
                yield _Line(1, [_Text(describe(each.change).removesuffix(" (breaking)"))])
            if not dependents.is_empty:
                yield from _dependents(dependents, most)
            elif alike[0].verdict == "breaking":
                yield _Line(2, ["DataHub knows of nothing that depends on it"])
        yield from _firings(theirs)


def _dependents(dependents: Dependents, most: int | None) -> Iterator[_Line]:
    shown = dependents.found[:most]
    yield from (_Line(2, list(_dependent(each))) for each in shown)
    if more := len(dependents.found) - len(shown):
        yield _Line(2, [f"{counted(more, 'more dependent' if shown else 'dependent')}, not listed here"])
    for basis, reason in _RULED_OUT.items():
        if names := [_title(each) for each in dependents.ruled_out if each.basis == basis]:
            shown_names = _listed(names, len(names) if most is None else max(1, min(most, _MOST_LISTED)))
            yield _Line(2, [f"Ruled out {reason}: ", *shown_names])
    if dependents.gap:
        what = "what else depends" if dependents.found else "what depends"
        yield _Line(2, [f"Could not tell {what} on it: ", _Text(dependents.gap)])


def _dependent(dependent: Dependent) -> Iterator[str | _Text]:
    profile = dependent.profile
    entity = profile.entity
    yield from (f"{_BASES[dependent.basis]} {_type(entity.type)} ", _Text(profile.title, entity.url))
    if entity.platform:
        yield from (" in ", _Text(entity.platform))
    if dependent.columns:
        yield from (", as ", *_listed(dependent.columns, _MOST_LISTED))
    if dependent.basis == "unknown":
        yield " (a gap in column lineage)"
    owners = list(profile.owners.values())
    yield from ("; owned by ", *_listed(owners, _MOST_LISTED)) if owners else ["; no owner"]


def _title(dependent: Dependent) -> str:
    profile = dependent.profile
    return f"{profile.title} in {profile.entity.platform}" if profile.entity.platform else profile.title


def _firings(changes: Sequence[AssessedChange]) -> Iterator[_Line]:
    firings = dict.fromkeys(firing for change in changes for firing in change.firings)
    for outcome, label in _OUTCOMES.items():
        names = [
            each.pipeline
            + ("" if each.mode == "live" else f" ({each.mode})")
            + (f": {each.reason}" if outcome == "fails" else "")
            for each in firings
            if each.outcome == outcome
        ]
        if names:
            yield _Line(1, [label, *_listed(list(dict.fromkeys(names)), len(names))])


def _listed(names: Sequence[str], most: int) -> Iterator[str | _Text]:
    for number, name in enumerate(names[:most]):
        yield from (", " if number else "", _Text(name))
    if len(names) > most:
        yield f" and {len(names) - most:,} more"


def _type(entity_type: str) -> str:
    """A URN's type is letters, digits and underscores; the last are markup."""
    return _TYPES.get(entity_type) or re.sub("(?=[A-Z])|_", " ", entity_type[:50]).lower() or "entity"


def _on_terminal(part: str | _Text, depth: int) -> Part:
    if isinstance(part, str):
        return part, "dim"
    return (part.text, "bold") if part.url and not depth else part.text


def _in_markdown(part: str | _Text) -> str:
    if isinstance(part, str):
        return part
    code = _code(part.text)
    is_linked = 0 < len(part.url) <= _LONGEST_LINK and not re.search(r"[\s<>()`\\]", part.url)
    return f"[{code}]({part.url})" if is_linked else code


def _code(text: str) -> str:
    """A code span: the one place where GitHub makes no mention, link, reference or emoji of a name."""
    text = plain(text)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT - 1]}…"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if not text or {text[0], text[-1]} & {"`", " "} else ""
    return f"{fence}{pad}{text}{pad}{fence}"
