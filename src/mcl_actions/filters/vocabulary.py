"""The fields of `entity` and `event`, and the values that some of them can have."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from mcl_actions.changes.aspects import KEYS
from mcl_actions.changes.kinds import KINDS
from mcl_actions.documents.mistakes import nearest, quoted
from mcl_actions.events.event import TIMESERIES_ASPECTS

Shape = Literal["text", "flag", "number", "time", "list", "map"]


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

ANY_ENTITY = "entity"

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
    "columns": Term(
        "Its columns, each of which prints and compares as its dotted name.",
        "list",
        True,
        only_of=("dataset", "glossaryTerm"),
    ),
    "upstream": Term("What it reads from, directly or through a job.", "list", True, (ANY_ENTITY,)),
    "downstream": Term("What reads it. A job comes with what it writes.", "list", True, (ANY_ENTITY,)),
    "assets": Term(
        "What an owner owns, what carries a tag or term, or what is in a domain, container or product.",
        "list",
        True,
        (ANY_ENTITY,),
    ),
    "created": Term("When its source says that it was made.", "time", True),
    "last_updated": Term(
        "The last operation on its data, else when its source says that it last changed.", "time", True
    ),
    "last_queried": Term(
        "The last day with a query, in UTC. Not known while its platform reports no usage.",
        "time",
        True,
        only_of=("dataset",),
    ),
    "rows": Term(
        "The row count of its latest profile of the whole table.", "number", True, only_of=("dataset",)
    ),
    "decommission": Term("When it is to be taken out of use, if it is deprecated.", "time", True),
    "email": Term("A user's address, as the directory gives it.", "text", True, only_of=("corpuser",)),
    "manager": Term("A user's manager.", "text", True, ("corpuser",), only_of=("corpuser",)),
    "active": Term(
        "Whether a user or group exists, and is neither deactivated, suspended nor removed.",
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

COLUMN_FIELDS = {
    "name": Term("Its dotted name. A test also sees the last part."),
    "description": Term(
        "The edited description, else the ingested one, else its documentation.", "text", True
    ),
    "tags": Term("Its tags.", "list", True, ("tag",)),
    "terms": Term("Its glossary terms.", "list", True, ("glossaryTerm",)),
    "properties": Term("Its structured properties, by id.", "map", True),
    "data_type": Term("DataHub's type, such as `string` or `number`."),
    "native_type": Term("The source's own type, such as `VARCHAR(20)`."),
    "nullable": Term("Whether it may be null.", "flag"),
    "key": Term("Whether it is in the primary key.", "flag"),
}

LINEAGE_FIELDS = ("upstream", "downstream")
GRAPH_FIELDS = (*LINEAGE_FIELDS, "assets")
_COSTLY = frozenset({"columns", "last_updated", "last_queried", "rows", *GRAPH_FIELDS})

COLUMN_PREFIX = "columns."
"""Starts a look-up for a field of the columns: `columns.tags`."""
ASPECT_PREFIX = "aspects."
NAMES = "names"
"""A look-up that is no field: the display names of all that a match refers to."""
REPLACED = "change.replaces"
"""Another: what people wrote on the column that a new one replaces."""
THEN = ">"
"""Joins the fields in a look-up that follows references: `container>owners>manager`, `change.tag>owners`."""
CHANGE_PREFIX = "change."


def look_up_for(field: str, key: str | None = None) -> set[str]:
    """What to ask `look_up` for, to read this field. `key` is the aspect's name, for `aspects`."""
    if field == "aspects":
        return {ASPECT_PREFIX + key} if key else set()
    term = FIELDS.get(field)
    return {field} if term and (term.looked_up or term.looked_up_for) else set()


def look_up_for_column(field: str) -> set[str]:
    """What to ask for beside `columns`, to read this field of theirs."""
    return {COLUMN_PREFIX + field} if COLUMN_FIELDS[field].looked_up else set()


def field_in_words(field: str, keys: Sequence[str] = ()) -> str:
    """Such as `last updated`, or for a key of a map `custom property team`."""
    if not keys:
        return field.replace("_", " ")
    noun = "" if field == "aspects" else field_in_words(field).replace("properties", "property ")
    return noun + ".".join(keys)


def look_up_of_hops(field: str, hops: int) -> str:
    """For `upstream` or `downstream`, as far as that."""
    return f"{field}.{hops}"


def hops_in(look_up: str) -> int:
    return int(look_up.partition(".")[2] or 1)


def field_behind(look_up: str) -> str:
    """`columns` for `columns.tags`, and `container` for `container>owners`."""
    return look_up.partition(THEN)[0].partition(".")[0]


@lru_cache(maxsize=1024)
def is_costly(look_up: str) -> bool:
    """Whether it takes more than the entity's small aspects."""
    is_series = look_up.removeprefix(ASPECT_PREFIX) in TIMESERIES_ASPECTS
    return is_series or THEN in look_up or look_up == NAMES or field_behind(look_up) in _COSTLY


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
