"""The entity that an event is about, which is not always the one that it names."""

from collections.abc import Sequence
from dataclasses import replace

from mcl_actions.changes.aspect_update import Json, on_column
from mcl_actions.changes.aspects import is_key
from mcl_actions.changes.change import Change
from mcl_actions.changes.rows import ROWS_CHANGED, with_previous_count
from mcl_actions.datahub.assertions import check_name, checked_column
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.series import PROFILE
from mcl_actions.datahub.urn import Urn, split_schema_field
from mcl_actions.errors import Unavailable
from mcl_actions.events.event import RESULT_ASPECTS, Event

LATE_FIELDS: dict[str, frozenset[str]] = {
    **dict.fromkeys(("run.failed", "run.succeeded"), frozenset({"level", "url"})),
    **dict.fromkeys(("assertion.failed", "assertion.passed"), frozenset({"check", "column", "field_path"})),
    ROWS_CHANGED: frozenset({"before", "percent"}),
}
"""The fields of each kind that are known only after `resolve_subject`."""

_DEFINITION = "assertionInfo"
_RELATIONSHIPS = "dataProcessInstanceRelationships"
_PROPERTIES = "dataProcessInstanceProperties"
_LEVELS = {"dataJob": "task", "dataFlow": "flow"}
# These changes name no column, so a field's removal or deprecation would pass for its dataset's.
_ABOUT_THE_FIELD_ITSELF = frozenset({"schemaFieldKey", "status", "deprecation", "ownership", "domains"})
_RECORDS = frozenset(
    """
    assertion businessAttribute corpGroup corpuser dataContract dataPlatform dataPlatformInstance
    dataProcessInstance dataType entityType form globalSettings incident inviteToken lifecycleStageType
    ownershipType platformResource post query role schemaField searchTemplate structuredProperty tag telemetry
    test versionSet
    """.split()  # noqa: SIM905
)


class NotIngestedYet(Unavailable):
    """A result refers to something that DataHub does not hold, and may in a moment.

    With asynchronous ingestion a result goes straight to the change log, while the rest waits in a queue.
    """


def is_data_asset(entity_type: str) -> bool:
    """False for DataHub's own records, which a pipeline sees only if it names their type."""
    return entity_type not in _RECORDS and not entity_type.startswith("dataHub")


def subject_of(event: Event) -> str | None:
    """None for a run, whose job or flow must be looked up."""
    if event.error is not None:
        return event.urn
    if event.entity_type == "schemaField" and event.aspect not in _ABOUT_THE_FIELD_ITSELF:
        field = split_schema_field(event.urn)
        return field[0] if field else event.urn
    named: object = None
    match event.aspect:
        case "dataProcessInstanceRunEvent":
            return None
        case "assertionRunEvent":
            named = (event.after or {}).get("asserteeUrn")
        case "incidentInfo":
            entities = (event.after or event.before or {}).get("entities")
            named = entities[0] if entities and isinstance(entities, list) else None
    if not named or not isinstance(named, str):
        return event.urn
    field = split_schema_field(named)
    return field[0] if field else named


def needs_resolving(event: Event) -> bool:
    """Whether `resolve_subject` reads DataHub for this event."""
    if event.is_cdc_delete:
        return not is_key(event.aspect)
    return event.error is None and (event.aspect in RESULT_ASPECTS or event.aspect == PROFILE)


async def resolve_subject(
    event: Event, changes: Sequence[Change], catalogue: Catalogue, *, wait: bool = True
) -> tuple[str, list[Change]]:
    """The subject, and the changes with their late fields; without those that turn out to be none.

    Raises NotIngestedYet, unless `wait` is false: then it makes do with what DataHub holds, as it should
    on the last attempt.
    """
    subject = subject_of(event)
    # A result without a time was made up for a test, so no ingestion is under way.
    wait = wait and event.result_time_ms is not None
    if subject is None:
        return await _resolve_run(event.urn, changes, catalogue, wait=wait)
    if not needs_resolving(event):
        return subject, list(changes)
    if event.aspect == PROFILE:
        return subject, await with_previous_count(event, changes, catalogue)
    if event.aspect not in RESULT_ASPECTS:
        # The key's deletion follows, and gives the one `entity.deleted`.
        return subject, list(changes) if await _exists(event.urn, catalogue) else []
    # Only an ingestion run sends a check along with its result. Other clients may never define it.
    wait = wait and event.provenance.origin == "ingestion"
    definition = (await catalogue.aspects(event.urn, (_DEFINITION,)) or {}).get(_DEFINITION)
    if wait and definition is None:
        raise NotIngestedYet(f"DataHub has no definition of the assertion {event.urn}")
    if wait and not await _exists(subject, catalogue):
        raise NotIngestedYet(f"DataHub does not have {subject}, which the assertion checks")
    return subject, with_definition(changes, definition or {})


def with_definition(changes: Sequence[Change], definition: Json) -> list[Change]:
    """An assertion's results, with what its `assertionInfo` says about the check."""
    field_path = checked_column(definition)
    late = {"check": check_name(definition), **(on_column(field_path) if field_path else {})}
    return [_with(change, late) for change in changes]


async def _resolve_run(
    urn: str, changes: Sequence[Change], catalogue: Catalogue, *, wait: bool
) -> tuple[str, list[Change]]:
    """A run that has no job or flow is its own subject."""
    run = await catalogue.aspects(urn, (_RELATIONSHIPS, _PROPERTIES)) or {}
    relationships = run.get(_RELATIONSHIPS)
    template = (relationships or {}).get("parentTemplate")
    level = _LEVELS.get(Urn.lenient(template).type) if template else None
    if not template and (parent := (relationships or {}).get("parentInstance")):
        relationships = (await catalogue.aspects(parent, (_RELATIONSHIPS,)) or {}).get(_RELATIONSHIPS)
        template, level = (relationships or {}).get("parentTemplate"), "task"
    if wait and relationships is None:
        raise NotIngestedYet(f"DataHub does not say which job or flow {urn} is a run of")
    if wait and template and not await _exists(template, catalogue):
        raise NotIngestedYet(f"DataHub does not have {template}, which this is a run of")
    url = run.get(_PROPERTIES, {}).get("externalUrl")
    return template or urn, [
        _with(change, {"level": level, "url": change.fields.get("url") or url}) for change in changes
    ]


async def _exists(urn: str, catalogue: Catalogue) -> bool:
    return await catalogue.aspects(urn, ("status",)) is not None


def _with(change: Change, late: Json) -> Change:
    return replace(change, fields=change.fields | late) if change.kind in LATE_FIELDS else change
