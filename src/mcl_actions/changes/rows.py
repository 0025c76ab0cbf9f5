"""A change in a table's row count. The log has only the new profile, so the last is read from DataHub."""

from collections.abc import Sequence
from dataclasses import replace

from mcl_actions.changes.aspect_update import AspectUpdate, Found
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.series import PROFILE, WHOLE_PROFILE, Series, reported_at, whole_profile_before
from mcl_actions.events.event import Event

ROWS_CHANGED = "rows.changed"
_WHOLE = Series(WHOLE_PROFILE, PROFILE, "whole")


def rows(update: AspectUpdate) -> Found:
    if _WHOLE.counts(update.after):
        yield ROWS_CHANGED, {"before": None, "after": update.after["rowCount"], "percent": None}


async def with_previous_count(event: Event, changes: Sequence[Change], catalogue: Catalogue) -> list[Change]:
    """Without the change if the count is the same as before, or is the first."""
    others = [change for change in changes if change.kind != ROWS_CHANGED]
    if len(others) == len(changes):
        return others
    [change] = (change for change in changes if change.kind == ROWS_CHANGED)
    name = whole_profile_before(reported_at(event.after or {}))
    before = (await catalogue.aspects(event.urn, [name]) or {}).get(name, {}).get("rowCount")
    after = change.fields["after"]
    if before in (None, after):
        return others
    percent = round(100 * (after - before) / before, 2) if before else None
    return [*others, replace(change, fields={"before": before, "after": after, "percent": percent})]
