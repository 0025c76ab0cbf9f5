"""The items of `to`, `fallback` and `mention`, as they are written."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mcl_actions.actions.messages.people import as_written, is_channel, split_names
from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.documents.mistakes import Mistake, Mistakes, nearest, quoted, unknown
from mcl_actions.documents.validation import validated
from mcl_actions.filters.conditions import Condition
from mcl_actions.filters.grouping import fault_in_by, look_ups_of_by
from mcl_actions.filters.parse_predicates import Extensions
from mcl_actions.filters.parser import ConditionParser
from mcl_actions.filters.where import Where
from mcl_actions.templates.template import Template


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


class _Keys(BaseModel):
    model_config = YAML_MAP


class OwnerRoles(_Keys):
    type: Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])] = Field(
        default_factory=list
    )
    """Only owners of these types, such as `technical_owner` or the name of a custom type."""


class Picked(OwnerRoles):
    where: Where | None = None
    """Only the entities that meet these conditions."""


class Downstream(Picked):
    hops: int | None = Field(None, ge=1)
    """How far along lineage to go. By default all the way, to a cap that the message reports."""


class Owners(_Keys):
    owners: OwnerRoles
    """The entity's owners, before and after the change."""


class Managers(_Keys):
    managers: OwnerRoles
    """The managers of the entity's owners."""


class DomainOwners(_Keys):
    domain_owners: OwnerRoles
    """The owners of the entity's domain, before and after the change."""


class ContainerOwners(_Keys):
    container_owners: OwnerRoles
    """The owners of the schema, folder or project that holds the entity."""


class DownstreamOwners(_Keys):
    downstream_owners: Downstream
    """The owners of what reads the entity."""


class AssetOwners(_Keys):
    asset_owners: Picked
    """The owners of its assets, such as all that carries a term or lies in a domain."""


class NoKeys(_Keys):
    pass


class Followers(_Keys):
    followers: NoKeys
    """Those who pressed Follow on the entity's page in the console."""


FOLLOWS = "FollowsInMclActions"
"""The relationship by which planning asks a catalogue for followers. The store answers it, not DataHub."""

_Word = Owners | Managers | DomainOwners | ContainerOwners | DownstreamOwners | AssetOwners | Followers
_WORDS: dict[str, type[_Word]] = {next(iter(model.model_fields)): model for model in get_args(_Word)}
_FIELD_BEHIND: dict[type, str] = {
    Owners: "owners",
    Managers: "owners",
    DomainOwners: "domain",
    ContainerOwners: "container",
}


class Table(_Keys):
    by: str
    """A field of the entity or the event, such as `domain` or `custom_properties.team`."""
    map: dict[str, "Targets"] = Field(min_length=1)
    """Whom to tell for each value. A key is matched as in `where`, and every row that matches is told."""
    otherwise: "Targets" = Field(default_factory=list, alias="else")
    """Whom to tell if no row matches."""

    _rows: list[tuple[Condition, list["Target"]]] = PrivateAttr()

    @field_validator("by")
    @classmethod
    def _known_field(cls, by: str) -> str:
        by = by.removeprefix("entity.").removeprefix("event.")
        if fault := fault_in_by(by):
            raise ValueError(fault)
        return by

    @model_validator(mode="after")
    def _compile_rows(self) -> "Table":
        self._rows = []
        for key, row in self.map.items():
            mistakes: list[Mistake] = []
            self._rows.append(
                (ConditionParser(Extensions(), mistakes).read("where", {self.by: key}, ()), row)
            )
            if wrong := [mistake for mistake in mistakes if not mistake.is_warning]:
                raise Mistakes([Mistake(("map", key), mistake.message, on_key=True) for mistake in wrong])
        return self

    @property
    def rows(self) -> list[tuple[Condition, list["Target"]]]:
        return self._rows

    @field_validator("map", mode="before")
    @classmethod
    def _text_keys(cls, rows: object) -> object:
        return {str(key): row for key, row in rows.items()} if isinstance(rows, dict) else rows


Target = Template | _Word | Table


def _read_target(value: object, info: ValidationInfo) -> Target:
    if value is None:
        advice = 'this is empty; put a channel in quotes, as in "#general", or YAML reads a comment'
        raise Mistakes([Mistake((), advice)])
    if isinstance(value, str) and value in _WORDS:
        value = {value: {}}
    if not isinstance(value, dict):
        return _checked(Template(str(value)))
    if word := next((word for word in _WORDS if word in value), None):
        return validated(_WORDS[word], {**value, word: value[word] or {}}, info.context)
    if not value.keys() & {"by", "map"}:
        raise ValueError(unknown(next(iter(value), ""), "a kind of recipient", (*_WORDS, "by")))
    return validated(Table, value, info.context)


def _checked(template: Template) -> Template:
    if template.is_constant:
        for name in split_names(template.source) or [""]:
            if name[:1] not in "#@" and "@" not in name and (close := nearest(name, _WORDS, 0.85)):
                raise ValueError(f"did you mean '{close}'? For a channel of this name, write \"#{name}\"")
            if as_written(name) is None:
                raise ValueError(
                    f"{quoted(name)} is not a channel, a member id, an e-mail address, "
                    "or the URN of a user or group"
                )
    return template


_Written = str | _Word | Table
Targets = Annotated[
    list[Annotated[Any, PlainValidator(_read_target)]],
    BeforeValidator(_as_list, json_schema_input_type=_Written | list[_Written]),
]
Table.model_rebuild()


def flattened(targets: Iterable[Target]) -> Iterator[Target]:
    """With the rows of their tables."""
    for target in targets:
        yield target
        if isinstance(target, Table):
            for row in (*target.map.values(), target.otherwise):
                yield from flattened(row)


def fields_read(targets: Iterable[Target]) -> frozenset[str]:
    fields: set[str] = set()
    for target in flattened(targets):
        if field := _FIELD_BEHIND.get(type(target)):
            fields.add(field)
        elif isinstance(target, Table):
            fields |= look_ups_of_by(target.by)
    return frozenset(fields)


def names_followers(action: object) -> bool:
    return any(isinstance(target, Followers) for target in flattened(getattr(action, "targets", ())))


def written_channels(targets: Iterable[Target]) -> list[str]:
    constants = [
        each.source for each in flattened(targets) if isinstance(each, Template) and each.is_constant
    ]
    contacts = filter(None, map(as_written, split_names(",".join(constants))))
    return list(dict.fromkeys(contact["id"] for contact in contacts if is_channel(contact)))


def refuse_channels(targets: Iterable[Target], action: str) -> None:
    if channels := written_channels(targets):
        raise ValueError(
            f"{action} cannot post to {channels[0]}, because its connection says where messages go; "
            "choose another connection with `via`, and name only people here"
        )
