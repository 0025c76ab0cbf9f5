"""`diff`: the changes in a file of events, or between two ingestion output files."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import JsonOption, WorkspaceOption
from mcl_actions.cli.progress import showing, size_of
from mcl_actions.cli.terminal import say

if TYPE_CHECKING:
    from mcl_actions.events.event import Event, Undecodable
    from mcl_actions.events.files.json_records import Progress


def diff(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A file of events or, with NEW, the older ingestion output."),
    ],
    new: Annotated[Path | None, typer.Argument(metavar="[NEW]", help="The newer ingestion output.")] = None,
    every_kind: Annotated[
        bool, typer.Option("--all", help="Also the kinds that must be named in full, such as aspect.changed.")
    ] = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = Path(),
) -> None:
    """Show the changes in a file of events, or between two ingestion output files."""
    from mcl_actions.changes.diff import diff as changes_of
    from mcl_actions.changes.kinds import KINDS
    from mcl_actions.cli.diff_report import JsonReport, TextReport
    from mcl_actions.events.event import Undecodable

    kinds = frozenset(KINDS) if every_kind else None
    report = JsonReport(_ui_url(workspace)) if as_json else TextReport()
    with showing("Reading", size_of([file, new] if new else [file])) as progress:
        events = _compared(file, new, progress.advance) if new else _listed(file, progress.advance)
        for place, event in events:
            try:
                if isinstance(event, Undecodable):
                    raise event
                report.add(event, changes_of(event, kinds))
            except Undecodable as error:
                report.add_fault(place, error)
    report.finish()
    if report.faults:
        raise typer.Exit(1)


def _ui_url(workspace: Path) -> str:
    from mcl_actions.workspace.workspace import load_settings

    return load_settings(workspace).datahub.ui_url


def _listed(path: Path, progress: "Progress") -> Iterator[tuple[str, "Event | Undecodable"]]:
    from mcl_actions.changes.aspects import is_key
    from mcl_actions.events.event import Event
    from mcl_actions.events.files.json_events import read_events

    def is_cdc_delete(entry: tuple[int, Event | Exception]) -> bool:
        return isinstance(entry[1], Event) and entry[1].is_cdc_delete

    is_empty = True
    for are_deletions, entries in groupby(read_events(path, progress), is_cdc_delete):
        is_empty = False
        if not are_deletions:
            yield from ((f"{path}, line {line}", event) for line, event in entries)
            continue
        # Of the deletions that make up a hard delete, only the key's is a change.
        deletions = [(line, event) for line, event in entries if isinstance(event, Event)]
        purged = {event.urn for _, event in deletions if is_key(event.aspect)}
        for line, event in deletions:
            if is_key(event.aspect) or event.urn not in purged:
                yield f"{path}, line {line}", event
    if is_empty:
        _note_empty(path)


def _compared(
    old_path: Path, new_path: Path, progress: "Progress"
) -> Iterator[tuple[str, "Event | Undecodable"]]:
    from mcl_actions.events.files.ingestion import IngestionFile, compare, unrelated_urns

    old, new = IngestionFile(old_path, progress), IngestionFile(new_path, progress)
    for path, file in ((old_path, old), (new_path, new)):
        yield from ((f"{path}, line {line}", fault) for line, fault in file.faults)
        if not (file.entities or file.faults):
            _note_empty(path)
    if hint := unrelated_urns(old, new):
        say(f"warning: {' '.join(hint)}", stderr=True)
    yield from ((f"{old_path} or {new_path}", event) for event in compare(old, new))


def _note_empty(path: Path) -> None:
    """A failed export leaves such a file, which would otherwise pass for good or terrible news."""
    say(f"warning: {path} holds no records", stderr=True)
