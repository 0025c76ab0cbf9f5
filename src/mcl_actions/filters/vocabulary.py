"""The fields of `entity` and `event`, which conditions, templates and `digest.by` share."""

from dataclasses import dataclass
from typing import Literal

Shape = Literal["text", "flag", "time", "list", "map"]


@dataclass(frozen=True, slots=True)
class Term:
    summary: str
    shape: Shape = "text"
    looked_up: bool = False
    refers_to: tuple[str, ...] = ()
    """The entity types whose URNs it holds."""


ENTITY_FIELDS = {
    "urn": Term("The whole URN."),
    "type": Term("The entity type, such as `dataset`, `dashboard` or `dataJob`."),
    "name": Term("The name as the URN has it."),
    "platform": Term("The data platform, orchestrator or tool, such as `snowflake`."),
    "env": Term("The environment, such as `PROD`; a job's or flow's cluster."),
    "url": Term("Its page in DataHub."),
    "display_name": Term("The name that DataHub shows.", looked_up=True),
    "description": Term("The edited description, else the ingested one.", looked_up=True),
    "deprecated": Term("Whether it is deprecated.", "flag", True),
    "subtype": Term("Such as `Table` or `View`. A condition sees all, a template the first.", "text", True),
    "domain": Term("Its domain.", "text", True, ("domain",)),
    "container": Term("The schema, folder or project that holds it.", "text", True, ("container",)),
    "tags": Term("Its own tags, not its columns'.", "list", True, ("tag",)),
    "terms": Term("Its own glossary terms.", "list", True, ("glossaryTerm",)),
    "owners": Term("Its owners and its siblings' owners.", "list", True, ("corpuser", "corpGroup")),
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


def look_up_for(field: str, key: str | None = None) -> set[str]:
    """What to ask `look_up` for, to read this field. `key` is the aspect's name, for `aspects`."""
    if field == "aspects":
        return {ASPECT_PREFIX + key} if key else set()
    return {field} if field in FIELDS and FIELDS[field].looked_up else set()
