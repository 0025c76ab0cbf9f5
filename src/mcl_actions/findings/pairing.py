"""A finding of `until` is paired on a part of its entity, such as a check or a column, and ends with it."""

from collections.abc import Sequence

from mcl_actions.datahub.field_path import column_name, field_paths
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.urn import Urn
from mcl_actions.findings.judging import Judgement
from mcl_actions.pipelines.tracking import Tracking
from mcl_actions.store.findings.record import FindingRecord

_GIVE_RESULTS = ("assertion", "incident")
"""Once one of these is soft-deleted, it will never close its finding, even if we never saw it exist."""


async def orphaned(records: Sequence[FindingRecord], tracking: Tracking, judgement: Judgement) -> list[str]:
    """The ids of the unclosed findings whose part has gone.

    `when` may be about the very removal of the part, and a tag need not exist as an entity. So a part counts
    as gone only after it has been seen, which is noted in the finding.
    """
    found = []
    for record in records:
        if record.status == "closed" or not record.changes:
            continue
        for name in tracking.paired_on:
            value = record.changes[0].get(name)
            is_there, is_removed_now = await _look_for(name, value, judgement)
            if is_there and name not in record.parts_seen:
                record.parts_seen.append(name)
            elif not is_there and (name in record.parts_seen or (is_removed_now and name in _GIVE_RESULTS)):
                found.append(record.id)
    return found


async def _look_for(name: str, value: object, judgement: Judgement) -> tuple[bool, bool]:
    """Whether the part is there, and whether it is soft-deleted."""
    catalogue = judgement.questions
    if not isinstance(value, str):
        return False, False
    if name == "column":
        # Its own schema alone, since a sibling may go on listing a column that was dropped.
        schema = await catalogue.aspects(judgement.entity.urn, ["schemaMetadata"]) or {}
        return value.casefold() in {column_name(path).casefold() for path in field_paths(schema)}, False
    if not Urn.lenient(value).type:
        return False, False
    held = await catalogue.aspects(value, ["status"])
    if held is None:
        return False, False
    return not is_removed(held), is_removed(held)
