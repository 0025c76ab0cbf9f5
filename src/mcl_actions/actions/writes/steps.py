"""The built-in actions that write one kind of value, and the list of all write actions."""

import re
from contextlib import suppress
from datetime import date, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from mcl_actions.actions.action import Action
from mcl_actions.actions.writes.carry_over import CarryOver
from mcl_actions.actions.writes.incident import RaiseIncident
from mcl_actions.actions.writes.propagate import Propagate
from mcl_actions.actions.writes.set_owners import SetOwners
from mcl_actions.actions.writes.step import ColumnWriteStep, Render, Text, Wanted, WriteStep
from mcl_actions.durations import parse_duration
from mcl_actions.templates.template import Template


def _keyed(*keys: str, **wanted: Any) -> Wanted:
    return [{"key": key, **wanted} for key in keys if key]


def _valued(value: str) -> Wanted:
    return [{"value": value}] if value else []


class AddTag(ColumnWriteStep):
    """Add a tag, and create it if DataHub has none of that name."""

    facet = shorthand = "tag"
    tag: Text
    """The tag's name or URN, or a template that gives a list of them."""

    def wanted(self, render: Render) -> Wanted:
        return _keyed(*render.each(self.tag))


class RemoveTag(AddTag):
    """Remove a tag that mcl-actions added."""

    def wanted(self, render: Render) -> Wanted:
        return _keyed(*render.each(self.tag), value=None)


class AddTerm(ColumnWriteStep):
    """Add a glossary term."""

    facet = shorthand = "term"
    term: Text
    """The term's name or URN, or a template that gives a list of them."""

    def wanted(self, render: Render) -> Wanted:
        return _keyed(*render.each(self.term))


class RemoveTerm(AddTerm):
    """Remove a glossary term that mcl-actions added."""

    def wanted(self, render: Render) -> Wanted:
        return _keyed(*render.each(self.term), value=None)


class AddOwner(WriteStep):
    """Add an owner. Without `type`, someone who is an owner in any role is left as they are."""

    facet = shorthand = "owner"
    owner: Text
    """A user's or group's name or URN, or a template that gives a list of them."""
    type: Text | None = None
    """A built-in type, or a custom one's name or URN. An added owner is a TECHNICAL_OWNER by default."""

    def wanted(self, render: Render) -> Wanted:
        return _keyed(*render.each(self.owner), role=render.text(self.type))


class RemoveOwner(AddOwner):
    """Remove an owner that mcl-actions added: from one `type`, or from all."""

    def wanted(self, render: Render) -> Wanted:
        return [{**wanted, "value": None} for wanted in super().wanted(render)]


class ReplaceOwner(WriteStep):
    """Put one owner in the place of another, with the same roles, in one write to each entity."""

    facet = "owner"

    owner: Text
    """The user or group that goes, by name or URN, whoever made them an owner."""
    with_: Text = Field(alias="with")
    """Who takes over. For a user who has left too, it is their nearest manager who has not."""

    def wanted(self, render: Render) -> Wanted:
        owner = render.text(self.owner)
        return _keyed(render.text(self.with_), replaces=owner) if owner else []


class RemoveLink(WriteStep):
    """Remove a link that mcl-actions added. Other links stay."""

    facet = "link"
    shorthand = "url"
    url: Text
    """The link's address."""

    def wanted(self, render: Render) -> Wanted:
        return _keyed(render.text(self.url), value=None)


class AddLink(RemoveLink):
    """Add a link to the entity's documentation. Other links stay."""

    label: Template | None = None
    """The link's text. Its address by default."""

    def wanted(self, render: Render) -> Wanted:
        return _keyed(render.text(self.url), value=render.text(self.label) or True)


class SetDomain(WriteStep):
    """Set the domain, where there is none or mcl-actions set it."""

    facet = shorthand = "domain"
    domain: Text
    """The domain's name or URN."""

    def wanted(self, render: Render) -> Wanted:
        return _valued(render.text(self.domain))


class SetDescription(ColumnWriteStep):
    """Set the description, where there is none or mcl-actions set it."""

    facet = shorthand = "description"
    description: Text
    """The text, in Markdown."""

    def wanted(self, render: Render) -> Wanted:
        return _valued(render.text(self.description))


def _templated(value: Any) -> Any:
    """JSON with a template for each text in it."""
    if isinstance(value, dict):
        return {str(key): _templated(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_templated(item) for item in value]
    return Template(str(value)) if isinstance(value, str | date) else value


def _rendered(value: Any, render: Render) -> Any:
    if isinstance(value, dict):
        return {key: _rendered(item, render) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_rendered(item, render) for item in value]
    return render.text(value) if isinstance(value, Template) else value


def _flat(value: Any) -> Any:
    if any(
        isinstance(item, dict | list | None) for item in (value if isinstance(value, list) else [value or ""])
    ):
        raise ValueError("write a text, a number, or a list of them")
    return value


TemplatedJson = Annotated[Any, BeforeValidator(_templated)]


class SetProperty(ColumnWriteStep):
    """Set a structured property, where it has no value or mcl-actions set it."""

    facet = "property"
    property: Text
    """The property's name or URN. It must be defined in DataHub."""
    value: Annotated[TemplatedJson, BeforeValidator(_flat)]
    """A text, a number or a list of them; null removes the property."""

    def wanted(self, render: Render) -> Wanted:
        value = _rendered(self.value, render)
        if isinstance(value, list) and value:
            value = [item for item in value if item != ""] or ""
        return [] if value == "" else _keyed(render.text(self.property), value=value)


def _date_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, date) else value


class Deprecate(WriteStep):
    """Mark as deprecated."""

    facet = "deprecation"
    shorthand = "note"
    note: Template | None = None
    """Why."""
    replacement: Text | None = None
    """The URN of what to use instead."""
    decommission: Annotated[Text | None, BeforeValidator(_date_as_text)] = None
    """When it goes away: a date such as `2027-03-31`, or a time from the event such as `90d`."""

    def wanted(self, render: Render) -> Wanted:
        day = render.text(self.decommission)
        with suppress(ValueError):
            day = (render.time + timedelta(seconds=parse_duration(day))).date().isoformat()
        given = {
            "note": render.text(self.note),
            "replacement": render.text(self.replacement),
            "decommission": day,
        }
        return [{"value": {key: text for key, text in given.items() if text}}]


class Undeprecate(WriteStep):
    """Lift a deprecation that mcl-actions set."""

    facet = "deprecation"

    def wanted(self, render: Render) -> Wanted:
        return [{"value": None}]


class SoftDelete(WriteStep):
    """Hide from search and lineage. Nothing is erased."""

    facet = "removed"

    def wanted(self, render: Render) -> Wanted:
        return [{"value": True}]


class Restore(WriteStep):
    """Bring back what mcl-actions soft-deleted."""

    facet = "removed"

    def wanted(self, render: Render) -> Wanted:
        return [{"value": None}]


def _checked_pointer(path: str) -> str:
    if not re.fullmatch(r"(/([^/~]|~[01])+)*", path):
        raise ValueError(f"'{path}' is not a JSON pointer; write one such as /customProperties/tier")
    return path


class Emit(WriteStep):
    """Write any versioned aspect, or one field of it, where it has no value or mcl-actions wrote it."""

    facet = "aspect"
    aspect: str = Field(pattern=r"^\w+$")
    """The aspect's name, such as `datasetProperties`."""
    path: Annotated[str, AfterValidator(_checked_pointer)] = ""
    """A JSON pointer to a field, such as `/customProperties/tier`. The whole aspect by default."""
    value: TemplatedJson
    """JSON as DataHub stores it, in which each text is a template; null removes it."""

    def wanted(self, render: Render) -> Wanted:
        return _keyed(self.aspect + self.path, value=_rendered(self.value, render))


WRITE_ACTIONS: tuple[type[Action], ...] = (
    *(AddTag, RemoveTag, AddTerm, RemoveTerm, AddOwner, RemoveOwner, ReplaceOwner, AddLink, RemoveLink),
    *(SetOwners, SetDomain, SetProperty, SetDescription, Deprecate, Undeprecate, SoftDelete, Restore),
    *(Propagate, CarryOver, Emit, RaiseIncident),
)
