"""An entity in a test's few words, and the aspects that DataHub would hold for it."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    model_validator,
)

from mcl_actions.datahub.names import NAME_ASPECTS
from mcl_actions.datahub.series import PROFILE, USAGE
from mcl_actions.datahub.urn import Urn, schema_field_urn
from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.documents.mistakes import quoted
from mcl_actions.errors import InputError
from mcl_actions.filters.fields import PROPERTY_PREFIX, STAMPS_WITHIN, properties_aspect
from mcl_actions.filters.predicates import as_time

_BUILT_IN_ROLES = ("TECHNICAL_OWNER", "BUSINESS_OWNER", "DATA_STEWARD", "DATAOWNER", "NONE")
_LOGICAL_TYPES = {
    "Array": r"array|list",
    "Record": r"struct|record|row",
    "Map": r"map",
    "Boolean": r"bool",
    "Time": r"time|datetime",
    "Date": r"date",
    "Bytes": r"bytes|(var)?binary|blob",
    "Number": r"(tiny|small|big)?int(?!erval)|long|float|double|real|decimal|numeric|number",
}


def _well_formed(name: str) -> str:
    try:
        return name if not name.startswith("urn:") or Urn.parse(name) else ""
    except InputError as error:
        raise ValueError(str(error)) from None


def _time(written: Any) -> datetime:
    if (time := as_time(written)) is None:
        raise ValueError(f"{quoted(written)} is not a time such as 2026-03-01 or 2026-03-01T09:30:00Z")
    return time


def milliseconds(time: datetime | None) -> int:
    return round(time.timestamp() * 1000) if time else 0


Reference = Annotated[str, AfterValidator(_well_formed)]
Time = Annotated[datetime, PlainValidator(_time, json_schema_input_type=str)]


def urn_of(entity_type: str, name: str) -> str:
    if name.startswith("urn:"):
        return name
    if entity_type == "dataset":
        return f"urn:li:dataset:(urn:li:dataPlatform:hive,{name},PROD)"
    return f"urn:li:{entity_type}:{name}"


class Keys(BaseModel):
    model_config = YAML_MAP


def _bare(key: str) -> BeforeValidator:
    def wrap(value: Any) -> Any:
        return value if isinstance(value, dict) else {key: str(value)}

    return BeforeValidator(wrap, json_schema_input_type=str | dict[str, Any])


class Column(Keys):
    name: str
    """Its name or field path."""
    type: str = "string"
    """Its native type, such as `int` or `varchar(20)`."""
    nullable: bool = True
    """Whether it may be null."""
    key: bool = False
    """Whether it is in the primary key."""
    description: str | None = None
    """Its description."""
    tags: list[Reference] = Field(default_factory=list)
    """Its tags."""
    terms: list[Reference] = Field(default_factory=list)
    """Its glossary terms."""
    properties: dict[str, list[Any]] = Field(default_factory=dict)
    """Its structured properties, by id."""

    def to_field(self) -> dict[str, Any]:
        logical = next(
            (name for name, start in _LOGICAL_TYPES.items() if re.match(start, self.type, re.I)), "String"
        )
        return {
            "fieldPath": self.name,
            "nativeDataType": self.type,
            "type": {"type": {f"com.linkedin.schema.{logical}Type": {}}},
            "nullable": self.nullable,
            "isPartOfKey": self.key,
            "globalTags": _tags(self.tags),
            "glossaryTerms": _terms(self.terms),
            **({"description": self.description} if self.description else {}),
        }


class Owner(Keys):
    owner: Reference
    """A user's id, or the URN of a user or group."""
    type: Reference = "TECHNICAL_OWNER"
    """A built-in or custom ownership type."""

    def to_owner(self) -> dict[str, str]:
        owner, role = urn_of("corpuser", self.owner), self.type.upper().replace(" ", "_")
        if role in _BUILT_IN_ROLES:
            return {"owner": owner, "type": role}
        return {"owner": owner, "type": "CUSTOM", "typeUrn": urn_of("ownershipType", self.type)}


class State(Keys):
    """What DataHub holds about an entity."""

    columns: list[Annotated[Column, _bare("name")]] | None = None
    """A bare name is a nullable string."""
    owners: list[Annotated[Owner, _bare("owner")]] | None = None
    """A bare id is a user who is a technical owner."""
    tags: list[Reference] | None = None
    """Ids or URNs."""
    terms: list[Reference] | None = None
    """Ids or URNs."""
    domain: Reference | None = None
    """An id or a URN, or `null` for none."""
    container: Reference | None = None
    """An id or a URN."""
    parent: Reference | None = None
    """A domain's parent domain, or the term group of a term or of another group."""
    display_name: str | None = None
    """The name that DataHub shows."""
    description: str | None = None
    """Its description."""
    sql: str | None = None
    """A view's or model's logic."""
    subtype: list[str] | None = None
    """Such as `View`."""
    deprecated: bool | None = None
    """Whether it is deprecated."""
    decommission: Time | None = None
    """When it is to be taken out of use. It is then deprecated too."""
    created: Time | None = None
    """When its source made it."""
    last_updated: Time | None = None
    """When its source last changed it."""
    last_queried: Time | None = None
    """The last day with a query, or `null` for never. Either way, its platform then reports usage."""
    rows: int | None = Field(None, ge=0)
    """The row count in a profile of the whole table."""
    manager: Reference | None = None
    """A user's manager."""
    active: bool | None = None
    """`false` for a user who is deactivated."""
    removed: bool | None = None
    """Whether it is soft-deleted."""
    exists: bool | None = None
    """`false` before it is created, or after it is hard-deleted."""
    properties: dict[str, list[Any]] | None = None
    """Structured properties, by id."""
    custom_properties: dict[str, str] | None = None
    """Custom properties."""
    upstreams: list[Reference] | None = None
    """What it reads directly: datasets' names, or URNs."""
    aspects: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Any other aspects, as DataHub stores them."""

    def to_aspects(self, entity_type: str) -> dict[str, dict[str, Any]]:
        """One for each key that was written, even if it was written empty."""
        described = properties_aspect(entity_type)
        name_aspect = NAME_ASPECTS.get(entity_type, (described,))[-1]
        name_key = "title" if entity_type in ("chart", "dashboard", "notebook") else "name"
        text_key = "definition" if entity_type.startswith("glossary") else "description"
        parent_type, parent_key = (
            ("domain", "parentDomain") if entity_type == "domain" else ("glossaryNode", "parentNode")
        )
        ending = {"deprecated": True, "note": "", "decommissionTime": milliseconds(self.decommission)}
        by_key: dict[str, tuple[str, dict[str, Any]]] = {
            "columns": ("schemaMetadata", {"fields": [each.to_field() for each in self.columns or ()]}),
            "owners": ("ownership", {"owners": [each.to_owner() for each in self.owners or ()]}),
            "tags": ("globalTags", _tags(self.tags)),
            "terms": ("glossaryTerms", _terms(self.terms)),
            "domain": ("domains", {"domains": [urn_of("domain", self.domain)] if self.domain else []}),
            "container": ("container", {"container": self.container and urn_of("container", self.container)}),
            "display_name": (name_aspect, {name_key: self.display_name}),
            "description": (described, {text_key: self.description}),
            "custom_properties": (described, {"customProperties": self.custom_properties or {}}),
            "sql": _logic(entity_type, self.sql or ""),
            "subtype": ("subTypes", {"typeNames": self.subtype or []}),
            "deprecated": ("deprecation", {"deprecated": bool(self.deprecated), "note": ""}),
            "decommission": ("deprecation", ending if self.decommission else {}),
            "parent": (described, {parent_key: self.parent and urn_of(parent_type, self.parent)}),
            "manager": ("corpUserInfo", {"managerUrn": self.manager and urn_of("corpuser", self.manager)}),
            "active": ("corpUserInfo", {"active": self.active is not False}),
            **dict.fromkeys(("created", "last_updated"), (described, self._stamps(entity_type))),
            "removed": ("status", {"removed": bool(self.removed)}),
            "properties": ("structuredProperties", _properties(self.properties or {})),
            "upstreams": reading_from(
                entity_type, [urn_of("dataset", name) for name in self.upstreams or ()]
            ),
            "last_queried": (USAGE, _usage(self.last_queried)),
            "rows": (PROFILE, {"rowCount": self.rows}),
        }
        aspects = {name: dict(value) for name, value in self.aspects.items()}
        for key, (name, value) in by_key.items():
            if key in self.model_fields_set:
                aspects[name] = value | aspects.get(name, {})
        return aspects

    def of_columns(self, urn: str) -> dict[str, dict[str, dict[str, Any]]]:
        """By URN, the aspects of its columns' own entities."""
        return {
            schema_field_urn(urn, each.name): {"structuredProperties": _properties(each.properties)}
            for each in self.columns or ()
            if "properties" in each.model_fields_set
        }

    def _stamps(self, entity_type: str) -> dict[str, Any]:
        times = {"created": self.created, "lastModified": self.last_updated}
        stamps = {key: {"time": milliseconds(time)} for key, time in times.items() if time}
        return {STAMPS_WITHIN[entity_type]: stamps} if entity_type in STAMPS_WITHIN else stamps


class StateAfter(State):
    """What DataHub holds after the change, and what else happened."""

    assertion: Literal["failed", "passed"] | None = None
    """An assertion on the entity was evaluated."""
    severity: Literal["low", "medium", "high"] | None = None
    """How badly that assertion failed."""
    run: Literal["failed", "succeeded"] | None = None
    """A run of the entity, which is a job or a flow, ended."""
    incident: Literal["raised", "resolved"] | None = None
    """An incident on the entity was raised or resolved."""

    @model_validator(mode="after")
    def _only_a_failure_has_severity(self) -> "StateAfter":
        if self.severity and self.assertion != "failed":
            raise ValueError("`severity` goes with `assertion: failed`")
        return self


class Other(State):
    """Another entity, a user or a group."""

    email: str | None = None
    """A user's or group's address."""
    slack: str | None = None
    """A user's member id, or a group's channel."""
    downstream: list[Reference] = Field(default_factory=list)
    """What reads it directly: datasets' names, or URNs."""
    siblings: list[Reference] = Field(default_factory=list)
    """Its siblings, such as a table's dbt model."""

    def to_aspects(self, entity_type: str) -> dict[str, dict[str, Any]]:
        aspects = super().to_aspects(entity_type)
        if self.siblings:
            aspects["siblings"] = {"siblings": [urn_of("dataset", name) for name in self.siblings]}
        if self.email or self.slack:
            name = "corpGroupEditableInfo" if entity_type == "corpGroup" else "corpUserEditableInfo"
            aspects[name] = {"email": self.email, "slack": self.slack} | aspects.get(name, {})
        return aspects


def reading_from(entity_type: str, urns: list[str]) -> tuple[str, dict[str, Any]]:
    """The aspect in which an entity of this type says that it reads these."""
    edges = [{"destinationUrn": urn} for urn in urns]
    if entity_type == "dashboard":
        charts = [edge for edge in edges if edge["destinationUrn"].startswith("urn:li:chart:")]
        return "dashboardInfo", {
            "chartEdges": charts,
            "datasetEdges": [it for it in edges if it not in charts],
        }
    if entity_type == "chart":
        return "chartInfo", {"inputEdges": edges}
    if entity_type == "dataJob":
        return "dataJobInputOutput", {"inputDatasetEdges": edges}
    return "upstreamLineage", {"upstreams": [{"dataset": urn, "type": "TRANSFORMED"} for urn in urns]}


def _usage(last_queried: datetime | None) -> dict[str, Any]:
    if last_queried is None:
        return {"totalSqlQueries": 0}
    return {"timestampMillis": milliseconds(last_queried), "totalSqlQueries": 1}


def _logic(entity_type: str, sql: str) -> tuple[str, dict[str, Any]]:
    if entity_type == "dataJob":
        return "dataTransformLogic", {"transforms": [{"queryStatement": {"value": sql}}]}
    return "viewProperties", {"materialized": False, "viewLogic": sql, "viewLanguage": "SQL"}


def _tags(names: list[str] | None) -> dict[str, Any]:
    return {"tags": [{"tag": urn_of("tag", name)} for name in names or ()]}


def _terms(names: list[str] | None) -> dict[str, Any]:
    return {"terms": [{"urn": urn_of("glossaryTerm", name)} for name in names or ()]}


def _properties(properties: dict[str, list[Any]]) -> dict[str, Any]:
    def wrapped(value: Any) -> dict[str, Any]:
        return {"double": float(value)} if type(value) in (int, float) else {"string": str(value)}

    return {
        "properties": [
            {
                "propertyUrn": PROPERTY_PREFIX + key.removeprefix(PROPERTY_PREFIX),
                "values": list(map(wrapped, values)),
            }
            for key, values in properties.items()
        ]
    }
