"""Two ingestion output files, compared: the events that would turn the one catalogue into the other."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from mcl_actions.datahub.urn import Urn
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event, Undecodable
from mcl_actions.events.files.json_records import Progress, read_records
from mcl_actions.events.files.patches import apply_patch
from mcl_actions.events.files.proposals import Proposal, read_proposals

_FEW = 0.1
_REMOVED = b'{"removed":true}'


class IngestionFile:
    """What a file leaves in an empty DataHub. Values are kept as JSON, a fraction of their parsed size."""

    def __init__(self, path: Path, progress: Progress | None = None) -> None:
        self.entities: dict[str, dict[str, bytes]] = {}
        self.data_points: dict[tuple[str, str, bytes], None] = {}
        self.faults: list[tuple[int, Undecodable]] = []
        for line, record in read_records(path, progress):
            try:
                if isinstance(record, Undecodable):
                    raise record
                for proposal in read_proposals(record):
                    self._take(proposal)
            except Undecodable as error:
                self.faults.append((line, Undecodable(str(error))))

    def _take(self, proposal: Proposal) -> None:
        urn, name, value = proposal.urn, proposal.aspect, proposal.value
        aspects = self.entities.setdefault(urn, {})
        if name == _key_aspect(urn):
            return
        if proposal.change_type == "DELETE":
            aspects.pop(name, None)
        elif name in TIMESERIES_ASPECTS:
            self.data_points[urn, name, _serialised(value)] = None
        elif proposal.change_type == "PATCH":
            patched = orjson.loads(aspects.get(name, b"{}"))
            apply_patch(patched, value)
            aspects[name] = _serialised(patched)
        elif name not in aspects or not proposal.change_type.startswith("CREATE"):
            aspects[name] = _serialised(value)


def compare(old: IngestionFile, new: IngestionFile) -> Iterator[Event]:
    """An entity that only `old` has is soft-deleted, as stateful ingestion would do it.

    Where a record of `new` could not be read, nothing is taken to be gone: it may have been in that record.
    """
    for urn, after in new.entities.items():
        before = old.entities.get(urn, {})
        if urn not in old.entities:
            yield _event(urn, _key_aspect(urn), None, b"{}")
        for name in after if new.faults else after | before:
            if before.get(name) != after.get(name):
                yield _event(urn, name, before.get(name), after.get(name))
    for urn, name, value in new.data_points:
        if (urn, name, value) not in old.data_points:
            yield _event(urn, name, None, value)
    for urn, before in old.entities.items():
        if urn not in new.entities and not new.faults:
            yield _event(urn, "status", before.get("status", b"{}"), _REMOVED)


def unrelated_urns(old: IngestionFile, new: IngestionFile) -> tuple[str, str] | None:
    """A warning and an example, if `new` lacks nearly all of `old`. Tags and users are shared regardless."""
    was, now = ({urn for urn in file.entities if Urn.lenient(urn).env} for file in (old, new))
    if not (was and now):
        was, now = set(old.entities), set(new.entities)
    shared = was & now
    if not (was and now) or len(shared) > _FEW * len(was):
        return None
    missing = min(was - shared)
    table = Urn.lenient(missing).name.rpartition(".")[2].casefold()
    namesakes = [urn for urn in now - shared if Urn.lenient(urn).name.casefold().endswith(table)]
    warning = (
        f"The two files share almost no URN ({len(shared):,} of the older one's {len(was):,}), so the "
        "rest count as removed. Make both from the whole project, with the same env, platform instance and "
        "database."
    )
    if not namesakes:
        return f"{warning} The newer one lacks, for example,", missing
    return f"{warning} Compare", f"{missing} with {min(namesakes)}"


def _key_aspect(urn: str) -> str:
    entity_type = Urn.lenient(urn).type
    return "corpUserKey" if entity_type == "corpuser" else f"{entity_type}Key"


def _serialised(value: Any) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise Undecodable("the aspect is nested too deeply") from None


def _event(urn: str, aspect: str, before: bytes | None, after: bytes | None) -> Event:
    return Event(
        {
            "entityType": Urn.lenient(urn).type,
            "entityUrn": urn,
            "changeType": "UPSERT" if after else "DELETE",
            "aspectName": aspect,
            "aspect": after and {"value": after, "contentType": "application/json"},
            "previousAspectValue": before and {"value": before, "contentType": "application/json"},
        }
    )
