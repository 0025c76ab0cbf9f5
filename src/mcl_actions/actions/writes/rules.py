"""The reasons not to write."""

from mcl_actions.actions.writes.snapshot import Snapshot
from mcl_actions.actions.writes.standing import Standing
from mcl_actions.datahub.ledger import Entry, satisfies

ALREADY_SO = "it is already so"
NO_ENTITY = "the entity does not exist, and a write would create it"
CHANGED_SINCE = "it has changed since"
_FORCE = "`force: true` overrides that"


def is_already_so(wish: Entry, now: Snapshot) -> bool:
    return satisfies(now.elsewhere if now.value is None else now.value, wish.after)


def objection(wish: Entry, now: Snapshot, standing: Standing, *, force: bool) -> str | None:
    """Why a wish for something that is not yet so must be left unmet, if it must."""
    if wish.undoes:
        return None if standing.write_of(now.value) else CHANGED_SINCE
    if now.value is None and wish.after is None:
        return "it comes from ingestion or from the column's own entity, and can only be removed there"
    if wish.source and standing.backers(now.value):
        return "another source or pipeline still wants the value that is there"
    if force:
        return None
    if now.value is not None and not standing.write_of(now.value):
        return f"the value that is there was not written by mcl-actions; {_FORCE}"
    if now.value is None and now.elsewhere is not None:
        return f"it would hide the value that ingestion wrote; {_FORCE}"
    if wish.after is not None and standing.person_removed(wish.after):
        return f"a person removed it; {_FORCE}"
    # Intake does not watch what `emit` writes, so there only the aspect itself can point to ingestion.
    overwritten = wish.slot.facet == "aspect" and now.run_id
    if now.value is None and not overwritten and standing.vanished(wish.after):
        return f"someone removed it after we wrote it; {_FORCE}"
    return None
