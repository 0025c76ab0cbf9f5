"""The fields of `entity` and `event`, and the values that some of them can have."""

from dataclasses import dataclass
from typing import Literal

from mcl_actions.changes.aspects import KEYS
from mcl_actions.changes.kinds import KINDS
from mcl_actions.documents.mistakes import nearest, quoted
from mcl_actions.events.event import TIMESERIES_ASPECTS

Shape = Literal["text", "flag", "time", "list", "map"]


@dataclass(frozen=True, slots=True)
class Term:
    summary: str
    shape: Shape = "text"
    looked_up: bool = False
    refers_to: tuple[str, ...] = ()
    """The entity types whose URNs it holds."""
    looked_up_for: frozenset[str] = frozenset()
    """For a field that most URNs hold, the entity types that keep it in an aspect."""
    only_of: tuple[str, ...] = ()
    """The entity types that have it, where few do."""


_PLATFORM_IN_AN_ASPECT = frozenset(
    """
    agentSkill aiAgent api assertion container dataHubConnection dataProcessInstance document metric mlFeature
    mlPrimaryKey platformResource query repository semanticModel service
    """.split()  # noqa: SIM905
)


ENTITY_FIELDS = {
    "urn": Term("The whole URN."),
    "type": Term("The entity type, such as `dataset`, `dashboard` or `dataJob`."),
    "name": Term("The name as the URN has it."),
    "platform": Term(
        "The data platform, orchestrator or tool, such as `snowflake`. Looked up if the URN has none.",
        looked_up_for=_PLATFORM_IN_AN_ASPECT,
    ),
    "env": Term(
        "The environment, such as `PROD`; a job's or flow's cluster. A container's is looked up.",
        looked_up_for=frozenset({"container"}),
    ),
    "url": Term("Its page in DataHub."),
    "display_name": Term("The name that DataHub shows.", looked_up=True),
    "description": Term(
        "The edited description, else the ingested one, else its documentation.", looked_up=True
    ),
    "deprecated": Term("Whether it is deprecated.", "flag", True),
    "subtype": Term("Such as `Table` or `View`. A condition sees all, a template the first.", "text", True),
    "domain": Term("Its domain.", "text", True, ("domain",)),
    "container": Term("The schema, folder or project that holds it.", "text", True, ("container",)),
    "tags": Term("Its tags, not its columns'.", "list", True, ("tag",)),
    "terms": Term("Its glossary terms, not its columns'.", "list", True, ("glossaryTerm",)),
    "owners": Term("Its owners.", "list", True, ("corpuser", "corpGroup")),
    "columns": Term("Its columns' dotted names.", "list", True, only_of=("dataset", "glossaryTerm")),
    "created": Term("When its source says that it was made.", "time", True),
    "last_updated": Term(
        "Its latest operation, else when its source says that it last changed.", "time", True
    ),
    "decommission": Term("When it is to be taken out of use, if it is deprecated.", "time", True),
    "manager": Term("A user's manager.", "text", True, ("corpuser",), only_of=("corpuser",)),
    "active": Term(
        "Whether a user or group is neither deactivated, suspended nor removed.",
        "flag",
        True,
        only_of=("corpuser", "corpGroup"),
    ),
    "properties": Term("Structured properties, by id.", "map", True),
    "custom_properties": Term("Custom properties, by key.", "map", True),
    "aspects": Term("Any aspect as DataHub stores it: `aspects.status.removed`.", "map", True),
}

EVENT_FIELDS = {
    "actor": Term("Who made the change.", refers_to=("corpuser",)),
    "actor_groups": Term("The groups that the actor is in.", "list", True, ("corpGroup",)),
    "origin": Term("How it was made: `ui`, `ingestion`, `api`, or `self` for a write-back of ours."),
    "run_id": Term("The ingestion run."),
    "time": Term("When it was made.", "time"),
    "aspect": Term("The aspect that changed."),
}

FIELDS = ENTITY_FIELDS | EVENT_FIELDS

ASPECT_PREFIX = "aspects."
NAMES = "names"
"""A look-up that is no field: the display names of all that a match refers to."""
THEN = ">"
"""Joins the fields in a look-up that follows references: `container>owners>manager`, `change.tag>owners`."""
CHANGE_PREFIX = "change."


def look_up_for(field: str, key: str | None = None) -> set[str]:
    """What to ask `look_up` for, to read this field. `key` is the aspect's name, for `aspects`."""
    if field == "aspects":
        return {ASPECT_PREFIX + key} if key else set()
    term = FIELDS.get(field)
    return {field} if term and (term.looked_up or term.looked_up_for) else set()


def needs_look_up(field: str, entity_type: str) -> bool:
    """True also for what is no plain field, such as `aspects.status`."""
    term = FIELDS.get(field)
    return term is None or term.looked_up or entity_type in term.looked_up_for


def _split(text: str) -> tuple[str, ...]:
    return tuple(text.split())


CHOICES = {
    "origin": _split("ui ingestion api self"),
    "op": _split("add remove replace"),
    "level": _split("task flow"),
    "result": _split("SUCCESS FAILURE ERROR"),
    "severity": _split("LOW MEDIUM HIGH"),
    "data_type": _split("boolean fixed string bytes number date time enum null map array union record"),
    "env": _split("PROD DEV TEST QA UAT EI PRE STG NON_PROD CORP RVW PRD TST SIT SBX SANDBOX CERT"),
    "type": tuple(sorted(aspect.removesuffix("Key") for aspect in KEYS)),
    "aspect": (
        *sorted({aspect for kind in KINDS.values() for aspect in kind.aspects or ()} | TIMESERIES_ASPECTS),
        *_split("browsePaths browsePathsV2 container dataPlatformInstance forms institutionalMemory"),
        *_split("corpUserEditableInfo groupMembership siblings subTypes"),
        *_split("dataHubExecutionRequestInput dataHubExecutionRequestResult dataHubExecutionRequestSignal"),
    ),
}


def near_miss(name: str, field: str) -> str | None:
    """A custom aspect or a flow's cluster can have any name, so only a near miss is worth a warning."""
    choices = CHOICES[field]
    meant = nearest(name, choices, likeness=0.88)
    if field == "env":
        meant = meant or next((choice for choice in choices if name.upper().startswith(choice)), None)
    return (
        f"{quoted(name)} is not a usual {field}; did you mean '{meant}'?" if meant and meant != name else None
    )
