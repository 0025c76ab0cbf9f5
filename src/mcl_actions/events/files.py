"""A file of events."""

from collections.abc import Iterator
from pathlib import Path

from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.json_events import event_from_json
from mcl_actions.events.json_records import Progress, read_records


def read_events(path: Path, progress: Progress | None = None) -> Iterator[tuple[int, Event | Undecodable]]:
    """Each event with the line that it starts on. Raises InputError if the file cannot be read at all."""
    for line, record in read_records(path, progress):
        try:
            read = record if isinstance(record, Undecodable) else event_from_json(record)
        except Undecodable as error:
            read = error
        yield line, read
