"""Every kind of change and its fields, declared once. Validation and the reference derive from this."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Literal

from mcl_actions.changes import aspects

FieldType = Literal["text", "time", "boolean", "number", "list", "column", "any"]
"""A `time` is ISO 8601 text, in UTC."""
Topic = Literal["versioned", "timeseries", "failed"]


@dataclass(frozen=True, slots=True)
class Field:
    """`refers_to` is the entity type that a field's URNs have, `owner` for a user or group, or `entity`."""

    type: FieldType
    summary: str
    refers_to: str | None = None


@dataclass(frozen=True, slots=True)
class Kind:
    """`identity` names the fields that tell one change from another; `aspects` is None for any aspect.

    An `explicit` kind is computed only where it is named in full. A kind with an `entity_type` reaches a
    pipeline even if its `where` does not ask for that type.
    """

    name: str
    summary: str
    fields: dict[str, Field]
    identity: tuple[str, ...]
    aspects: frozenset[str] | None
    topic: Topic = "versioned"
    explicit: bool = False
    entity_type: str | None = None


def _kinds(
    summaries: dict[str, str],
    carriers: Iterable[str] | None,
    fields: dict[str, Field] | None = None,
    identity: tuple[str, ...] = (),
    *,
    topic: Topic = "versioned",
    explicit: bool = False,
    entity_type: str | None = None,
) -> dict[str, Kind]:
    carried_by = None if carriers is None else frozenset(carriers)
    return {
        name: Kind(name, summary, fields or {}, identity, carried_by, topic, explicit, entity_type)
        for name, summary in summaries.items()
    }


def _before_and_after(field_type: FieldType, what: str, refers_to: str | None = None) -> dict[str, Field]:
    return {
        "before": Field(field_type, f"{what} before.", refers_to),
        "after": Field(field_type, f"{what} after.", refers_to),
    }


_COLUMN = {
    "column": Field("text", "The column's dotted name."),
    "field_path": Field("text", "The column's path, as DataHub stores it."),
}
_ON_COLUMN = {
    "column": Field("text", "The column's dotted name, if the change is on a column."),
    "field_path": Field("text", "That column's path, as DataHub stores it."),
}
_BREAKING = {"breaking": Field("boolean", "Whether it can break those who read the data.")}
_WHOLE_COLUMN = {
    **_COLUMN,
    "data_type": Field("text", "DataHub's logical type, such as string, number or array."),
    "native_type": Field("text", "The type as the source system spells it."),
    **_BREAKING,
}
_RAN_AT = {"ran_at": Field("time", "When it ran, which may be long before DataHub heard of it.")}
_OWNER = {"owner": Field("text", "The user or group.", "owner")}
_RESULT = {
    "assertion": Field("text", "The assertion.", "assertion"),
    "check": Field("text", "Its description, else its name in its tool, else its rule in words."),
    **_ON_COLUMN,
    "result": Field("text", "SUCCESS, FAILURE or ERROR."),
    "message": Field("text", "What the tool reported."),
    "url": Field("text", "The result in that tool."),
    **_RAN_AT,
}

KINDS: dict[str, Kind] = {
    **_kinds(
        {"entity.created": "The entity came to exist.", "entity.deleted": "The entity was deleted for good."},
        aspects.KEYS,
    ),
    **_kinds(
        {"entity.removed": "The entity was soft-deleted.", "entity.restored": "A soft delete was undone."},
        ["status"],
    ),
    **_kinds(
        {
            "entity.deprecated": "The entity was marked as deprecated.",
            "entity.undeprecated": "The entity is no longer deprecated.",
        },
        ["deprecation"],
        {
            "note": Field("text", "The reason given."),
            "replacement": Field("text", "What to use instead.", "entity"),
            "decommission": Field("time", "When it is to be taken out of use."),
        },
    ),
    **_kinds(
        {
            "owner.added": "A user or group became an owner.",
            "owner.removed": "A user or group is no longer an owner in any role.",
        },
        ["ownership"],
        {
            **_OWNER,
            "owner_types": Field(
                "list", "Their roles: names such as DATAOWNER, or a custom type's URN.", "ownershipType"
            ),
            "owners_left": Field("number", "How many owners the entity has now."),
        },
        ("owner",),
    ),
    **_kinds(
        {"owner.changed": "An owner stays, in other roles."},
        ["ownership"],
        {**_OWNER, **_before_and_after("list", "Their roles", "ownershipType")},
        ("owner",),
    ),
    **_kinds(
        {
            "tag.added": "The entity or one of its columns was tagged.",
            "tag.removed": "The entity or one of its columns lost a tag.",
        },
        {"globalTags", *aspects.SCHEMAS},
        {"tag": Field("text", "The tag.", "tag"), **_ON_COLUMN},
        ("tag", "column"),
    ),
    **_kinds(
        {
            "term.added": "The entity or one of its columns got a glossary term.",
            "term.removed": "The entity or one of its columns lost a glossary term.",
        },
        {"glossaryTerms", *aspects.SCHEMAS},
        {"term": Field("text", "The term.", "glossaryTerm"), **_ON_COLUMN},
        ("term", "column"),
    ),
    **_kinds(
        {"domain.changed": "The entity joined, left or moved between domains."},
        ["domains"],
        _before_and_after("text", "The domain", "domain"),
        ("after",),
    ),
    **_kinds(
        {"description.changed": "A description, or a term's definition, was written, edited or cleared."},
        {
            "documentation",
            *aspects.WITH_DESCRIPTION,
            *aspects.WITH_DEFINITION,
            aspects.DOCUMENT,
            *aspects.SCHEMAS,
        },
        {**_before_and_after("text", "The text"), **_ON_COLUMN},
        ("column",),
    ),
    **_kinds(
        {"column.added": "A column appeared."},
        ["schemaMetadata"],
        {
            **_WHOLE_COLUMN,
            "replaces": Field(
                "column",
                "The dropped column as it was, if it was the only one, and had this position and type.",
            ),
        },
        ("column",),
    ),
    **_kinds(
        {"column.removed": "A column was dropped or renamed."}, ["schemaMetadata"], _WHOLE_COLUMN, ("column",)
    ),
    **_kinds(
        {"column.type_changed": "A column has another type. It is breaking unless it is a known widening."},
        ["schemaMetadata"],
        {**_COLUMN, **_before_and_after("text", "The native type"), **_BREAKING},
        ("column",),
    ),
    **_kinds(
        {"column.nullability_changed": "A column became nullable, which is breaking, or required."},
        ["schemaMetadata"],
        {**_COLUMN, **_before_and_after("boolean", "Whether it is nullable"), **_BREAKING},
        ("column",),
    ),
    **_kinds(
        {"column.key_changed": "A column joined or left the primary key, which is always breaking."},
        ["schemaMetadata"],
        {**_COLUMN, **_before_and_after("boolean", "Whether it is in the key"), **_BREAKING},
        ("column",),
    ),
    **_kinds(
        {"sql.changed": "A view's, model's or job's logic changed in more than white space and comments."},
        aspects.LOGIC,
        {
            **_before_and_after("text", "The logic"),
            "line": Field("number", "The first line of `after` that differs."),
        },
    ),
    **_kinds(
        {"rows.changed": "A profile of the whole table counts other rows than the one before."},
        ["datasetProfile"],
        {
            **_before_and_after("number", "The row count"),
            "percent": Field("number", "The change, negative for a drop. Absent if the table was empty."),
        },
        topic="timeseries",
        explicit=True,
    ),
    **_kinds(
        {"property.changed": "A structured property was set, changed or cleared."},
        ["structuredProperties"],
        {
            "property": Field("text", "The property.", "structuredProperty"),
            **_before_and_after("list", "Its values"),
            **_ON_COLUMN,
        },
        ("property", "column"),
    ),
    **_kinds(
        {"custom_property.changed": "A custom property was set, changed or cleared."},
        aspects.WITH_CUSTOM_PROPERTIES,
        {"property": Field("text", "The property's name."), **_before_and_after("text", "Its value")},
        ("property",),
    ),
    **_kinds(
        {
            "upstream.added": "The entity or one of its columns has a new source.",
            "upstream.removed": "The entity or one of its columns lost a source.",
        },
        {"inputFields", *aspects.UPSTREAMS},
        {"upstream": Field("text", "The source: an entity, or a column's URN.", "entity"), **_ON_COLUMN},
        ("upstream", "column"),
    ),
    **_kinds(
        {
            "downstream.added": "A job, application or model has a new output.",
            "downstream.removed": "A job, application or model lost an output.",
        },
        aspects.DOWNSTREAMS,
        {"downstream": Field("text", "What it writes or feeds.", "entity")},
        ("downstream",),
    ),
    **_kinds(
        {"link.added": "The entity has a new link.", "link.removed": "The entity lost a link."},
        ["institutionalMemory"],
        {"url": Field("text", "The link's address."), "label": Field("text", "The link's text.")},
        ("url",),
    ),
    **_kinds(
        {"assertion.failed": "An assertion on the entity failed, or could not be evaluated."},
        ["assertionRunEvent"],
        {**_RESULT, "severity": Field("text", "LOW, MEDIUM or HIGH, if the tool reported one.")},
        ("assertion",),
        topic="timeseries",
    ),
    **_kinds(
        {"assertion.passed": "An assertion on the entity passed."},
        ["assertionRunEvent"],
        _RESULT,
        ("assertion",),
        topic="timeseries",
    ),
    **_kinds(
        {
            "run.failed": "A run of the job or flow failed, and is not up for retry.",
            "run.succeeded": "A run of the job or flow succeeded.",
        },
        ["dataProcessInstanceRunEvent"],
        {
            "run": Field("text", "The run.", "dataProcessInstance"),
            "level": Field("text", "`task` or `flow`."),
            "attempt": Field("number", "Which try this was."),
            "url": Field("text", "The run in its orchestrator."),
            **_RAN_AT,
        },
        topic="timeseries",
    ),
    **_kinds(
        {
            "incident.raised": "An incident on the entity was raised or reopened.",
            "incident.resolved": "An incident on the entity was resolved.",
        },
        ["incidentInfo"],
        {
            "incident": Field("text", "The incident.", "incident"),
            "title": Field("text", "Its title."),
            "priority": Field("number", "Its priority; 0 is the highest."),
        },
        ("incident",),
    ),
    **_kinds(
        {"user.deactivated": "An active account was deactivated, suspended, removed or deleted."},
        ["corpUserInfo", "corpUserStatus", "status", "corpUserKey"],
        {"reason": Field("text", "`deactivated`, `suspended`, `removed` or `deleted`.")},
        explicit=True,
        entity_type="corpuser",
    ),
    **_kinds(
        {"column.path_changed": "A column has another path, so what hangs on the old one is stranded."},
        ["schemaMetadata"],
        {**_COLUMN, **_before_and_after("text", "The stored path")},
        ("column",),
        explicit=True,
    ),
    **_kinds(
        {"proposal.failed": "DataHub refused an asynchronous write."},
        None,
        {"aspect": Field("text", "The aspect that was not written."), "error": Field("text", "Why not.")},
        ("aspect",),
        topic="failed",
        explicit=True,
    ),
    **_kinds(
        {"aspect.changed": "A value in any aspect changed: one JSON Patch operation for each leaf."},
        None,
        {
            "aspect": Field("text", "The aspect's name."),
            "op": Field("text", "`add`, `remove` or `replace`."),
            "path": Field("text", "A JSON Pointer, in which a list's item goes by its key."),
            **_before_and_after("any", "The value"),
        },
        ("aspect", "path"),
        explicit=True,
    ),
}


def usual_once_per(kinds: Iterable[str]) -> float | None:
    """For a pipeline that sets none. One person's leaving shows in several aspects, often weeks apart."""
    return timedelta(days=90).total_seconds() if set(kinds) == {"user.deactivated"} else None


def expand(pattern: str) -> list[str]:
    """The names of the kinds that a name or a glob stands for, ignoring case. Globs skip explicit kinds."""
    pattern = pattern.strip().lower()
    if pattern in KINDS:
        return [pattern]
    glob = pattern.replace("[", "[[]")
    return [name for name, kind in KINDS.items() if not kind.explicit and fnmatchcase(name, glob)]
