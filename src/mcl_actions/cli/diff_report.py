"""What `diff` prints. It may be millions of lines, so they are written plainly, with a few colours."""

import os
import sys

import typer

from mcl_actions.changes.change import Change
from mcl_actions.changes.subject import subject_of
from mcl_actions.changes.wording import describe, short_name
from mcl_actions.cli.terminal import make_room, plain, print_json, say
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.filters.entity import Entity

_MOST_FAULTS_SHOWN = 100
_MARKS = {
    **dict.fromkeys(("added", "created", "restored", "passed", "succeeded", "resolved"), ("+", "green")),
    **dict.fromkeys(("removed", "deleted"), ("-", "red")),
    **dict.fromkeys(("failed", "raised"), ("!", "red")),
}
_OTHER_MARK = ("~", "yellow")


class _Report:
    def __init__(self) -> None:
        self.faults = 0

    def add_fault(self, place: str, error: Undecodable) -> None:
        self.faults += 1
        if self.faults <= _MOST_FAULTS_SHOWN:
            say(f"{place}: {error}", stderr=True)

    def finish(self) -> None:
        if self.faults:
            shown = f"; the first {_MOST_FAULTS_SHOWN} are above" if self.faults > _MOST_FAULTS_SHOWN else ""
            print(f"{_count(self.faults, 'record')} could not be read{shown}.", file=sys.stderr)


class JsonReport(_Report):
    def __init__(self, ui_url: str) -> None:
        super().__init__()
        self._ui_url = ui_url

    def add(self, event: Event, changes: list[Change]) -> None:
        if changes:
            line = {
                "entity": Entity(subject_of(event) or event.urn, self._ui_url).to_json(),
                "aspect": event.aspect,
                "changes": [change.to_json() for change in changes],
            }
            print_json(line)


class TextReport(_Report):
    """Changes in the file's order, under a heading each time the entity is another."""

    def __init__(self) -> None:
        super().__init__()
        self._coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        self._heading = ""
        self._entities: set[str] = set()
        self._events = self._changes = self._breaking = 0

    def add(self, event: Event, changes: list[Change]) -> None:
        self._events += 1
        if not changes:
            return
        entity = Entity(subject_of(event) or event.urn)
        lines = [self._line(change, entity.urn) for change in changes]
        if entity.urn != self._heading:
            details = ", ".join(filter(None, (entity.type, entity.platform, entity.env)))
            heading = f"{self._styled(short_name(entity.urn), bold=True)}  {self._styled(details, dim=True)}"
            lines.insert(0, f"\n{heading}" if self._heading else heading)
            self._heading = entity.urn
        self._entities.add(entity.urn)
        self._changes += len(changes)
        self._breaking += sum(bool(change.fields.get("breaking")) for change in changes)
        _write("\n".join(lines))

    def finish(self) -> None:
        if self._changes:
            breaking = f", {self._breaking:,} breaking" if self._breaking else ""
            entities = _count(len(self._entities), "entity", "entities")
            _write(f"\n{_count(self._changes, 'change')} to {entities}{breaking}.")
        elif self._events or not self.faults:
            _write(f"No changes in {_count(self._events, 'event')}." if self._events else "No changes.")
        super().finish()

    def _line(self, change: Change, about: str) -> str:
        mark, colour = _MARKS.get(change.kind.partition(".")[2], _OTHER_MARK)
        kind = self._styled(f"{mark} {change.kind:<26}", fg=colour)
        sentence = describe(change, about=about)
        return f"  {kind} {self._styled(sentence, bold=change.fields.get('breaking'))}"

    def _styled(
        self, text: str, *, fg: str | None = None, bold: bool | None = None, dim: bool | None = None
    ) -> str:
        text = plain(text)
        return typer.style(text, fg=fg, bold=bold, dim=dim) if self._coloured else text


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    make_room()
    print(text.encode(encoding, errors="backslashreplace").decode(encoding))


def _count(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or f'{one}s'}"
