"""The audit log as the console and the command line search and export it."""

import asyncio

from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.documents.mistakes import unknown
from mcl_actions.durations import format_time
from mcl_actions.errors import InputError
from mcl_actions.operations.name_search import NameSearch
from mcl_actions.store import audit
from mcl_actions.store.audit import AuditEntry

COLUMNS = (
    *("at", "who", "who_name", "operation", "entity", "entity_name", "pipeline"),
    *("effects", "outcome", "note", "subject", "request"),
)


async def search_for(
    by_name: NameSearch,
    *,
    who: str | None,
    entity: str | None,
    pipeline: str | None,
    action: str | None,
    since: float | None,
    until: float | None,
) -> audit.Search:
    """A person or an entity may go by the name that DataHub shows."""
    action = action and action.lower()
    if action and action not in audit.OPERATIONS:
        raise InputError(unknown(action, "an action", audit.OPERATIONS))
    people, entities = await asyncio.gather(by_name.entities(who, ["corpuser"]), by_name.entities(entity))
    return audit.Search(
        who=[who, *people] if who else (),
        entities=[entity, *entities] if entity else (),
        pipeline=pipeline,
        operation=action,
        since=since,
        until=until,
    )


def as_row(entry: AuditEntry, names: DisplayNames) -> list[str]:
    act = entry.act
    cells = {
        "at": format_time(entry.at),
        "who": entry.who,
        "who_name": names.in_text(entry.who),
        "operation": entry.operation,
        "entity": act.entity,
        "entity_name": names.in_text(act.entity),
        "pipeline": act.pipeline,
        "effects": names.in_text("\n".join(act.effects)),
        "outcome": names.in_text(entry.outcome),
        "note": act.note,
        "subject": act.subject,
        "request": act.request,
    }
    return [cells[column] or "" for column in COLUMNS]
