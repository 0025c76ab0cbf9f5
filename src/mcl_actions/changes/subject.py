"""The entity that an event is about, which is not always the one that it names."""

from collections.abc import Sequence
from dataclasses import replace

from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.urn import Urn, split_schema_field
from mcl_actions.events.event import Event

LATE_FIELDS: dict[str, frozenset[str]] = dict.fromkeys(
    ("run.failed", "run.succeeded"), frozenset({"level", "url"})
)
"""The fields of each kind that are known only after `resolve_subject`."""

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


async def resolve_subject(
    event: Event, changes: Sequence[Change], catalogue: Catalogue
) -> tuple[str, list[Change]]:
    """The subject, and the changes with their late fields. A run with no job or flow is its own subject."""
    if (subject := subject_of(event)) is not None:
        return subject, list(changes)
    run = await catalogue.aspects(event.urn, (_RELATIONSHIPS, _PROPERTIES)) or {}
    relationships = run.get(_RELATIONSHIPS, {})
    template = relationships.get("parentTemplate")
    level = _LEVELS.get(Urn.lenient(template).type) if template else None
    if not template and (parent := relationships.get("parentInstance")):
        parent_run = await catalogue.aspects(parent, (_RELATIONSHIPS,)) or {}
        template, level = parent_run.get(_RELATIONSHIPS, {}).get("parentTemplate"), "task"
    url = run.get(_PROPERTIES, {}).get("externalUrl")
    return template or event.urn, [
        replace(change, fields={**change.fields, "level": level, "url": change.fields.get("url") or url})
        if change.kind in LATE_FIELDS
        else change
        for change in changes
    ]
