"""A finding of `until` is paired on a part of its entity, such as a check or a column, and ends with it."""

from collections.abc import Sequence

from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.urn import Urn
from mcl_actions.filters.lookups import look_up
from mcl_actions.findings.judging import Judgement
from mcl_actions.pipelines.tracking import Tracking
from mcl_actions.store.findings.record import FindingRecord

_GIVE_RESULTS = ("assertion", "incident")
"""Once one of these is soft-deleted, it will never close its finding, even if we never saw it exist."""


async def orphaned(
    records: Sequence[FindingRecord], tracking: Tracking, judgement: Judgement, catalogue: Catalogue
) -> list[str]:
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
            is_there, is_removed_now = await _look_for(name, value, judgement, catalogue)
            if is_there and name not in record.parts_seen:
                record.parts_seen.append(name)
            elif not is_there and (name in record.parts_seen or (is_removed_now and name in _GIVE_RESULTS)):
                found.append(record.id)
    return found


async def _look_for(
    name: str, value: object, judgement: Judgement, catalogue: Catalogue
) -> tuple[bool, bool]:
    """Whether the part is there, and whether it is soft-deleted."""
    if not isinstance(value, str):
        return False, False
    if name == "column":
        entity = await look_up(judgement.entity.urn, ["columns"], catalogue)
        return value.casefold() in {column.casefold() for column in entity.values_of("columns")}, False
    if not Urn.lenient(value).type:
        return False, False
    judgement.reads.add(value)
    held = await catalogue.aspects(value, ["status"])
    if held is None:
        return False, False
    return not is_removed(held), is_removed(held)
