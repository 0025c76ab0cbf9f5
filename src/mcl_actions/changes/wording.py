"""A change as one sentence of plain text. Whoever shows it escapes it."""

import re
from collections.abc import Callable
from typing import Any

import orjson

from mcl_actions.changes.access_wording import describe_access, label_of
from mcl_actions.changes.change import Change
from mcl_actions.datahub.field_path import column_name
from mcl_actions.datahub.urn import Urn, split_schema_field

Namer = Callable[[str], str]

_LONGEST_VALUE = 200
_HASH = re.compile(r"[0-9a-f-]{20,}", re.IGNORECASE)
_LIFECYCLE = {
    "created": "Created",
    "deleted": "Deleted permanently",
    "removed": "Removed (soft-deleted)",
    "restored": "Restored",
    "undeprecated": "No longer deprecated",
}
_PREPOSITIONS = {"added": "to", "removed": "from"}
_FOUND_BY_BACKFILL = {"created": "Already in DataHub", "removed": "Already removed (soft-deleted)"}


def short_name(urn: str) -> str:
    """What to call an entity without looking it up."""
    if field := split_schema_field(urn):
        return f"{Urn.lenient(field[0]).name}.{column_name(field[1])}"
    return Urn.lenient(urn).name


def with_platform(name: str, urn: str) -> str:
    """For a list, in which two tables are often called alike."""
    parsed = Urn.lenient(urn)
    if not parsed.platform or parsed.type == "dataPlatform":
        return name
    is_elsewhere = parsed.type == "dataset" and parsed.env != "PROD"
    return f"{name} ({parsed.platform}, {parsed.env})" if is_elsewhere else f"{name} ({parsed.platform})"


def describe(change: Change, name: Namer = short_name, about: str | None = None) -> str:
    """Says what changed. `name` turns a URN into what people call it.

    The entity goes unnamed, except that a change of access starts with the name of `about`, if given.
    """
    family, _, verb = change.kind.partition(".")
    fields, backfilled = change.fields, change.backfilled
    if backfilled and verb == "added":
        verb = "is present"
    before, after = fields.get("before"), fields.get("after")
    column = f"column {fields['column']}" if fields.get("column") else ""
    of_column = column and f" of {column}"

    def transition(subject: str, was: str | None, now: str | None) -> str:
        if was is None:
            return f"{subject} {'is' if backfilled else 'set to'} {now}"
        return f"{subject} cleared (was {was})" if now is None else f"{subject} changed from {was} to {now}"

    match family:
        case "entity":
            found = backfilled and _FOUND_BY_BACKFILL.get(verb)
            return found or _LIFECYCLE.get(verb) or _deprecation(fields, name)
        case "user":
            return f"{name(about) if about else 'The user'} was {fields['reason']}"
        case "owner":
            return _ownership(verb, fields, name)
        case "tag" | "term" | "upstream" | "downstream":
            place = column and f" {_PREPOSITIONS.get(verb, 'on')} {column}"
            # A dbt model and its table share a name.
            platform = Urn.lenient(fields[family]).platform
            named = f"{name(fields[family])} ({platform})" if platform else name(fields[family])
            return f"{family.capitalize()} {named} {verb}{place}"
        case "link":
            label = f" {_value(fields['label'])}" if fields.get("label") else ""
            return f"Link{label} {verb}: {fields['url']}"
        case "domain":
            return transition("Domain", before and name(before), after and name(after))
        case "description":
            return transition(f"Description{of_column}", _value(before), _value(after))
        case "column":
            return _column(verb, fields) + (" (breaking)" if fields.get("breaking") else "")
        case "sql":
            return "SQL is present" if backfilled else _sql(fields)
        case "rows":
            counts = (None if count is None else f"{count:,}" for count in (before, after))
            return transition("Row count", *counts) + (
                f" ({fields['percent']:+g}%)" if fields.get("percent") else ""
            )
        case "property":
            subject = f"Property {name(fields['property'])}{of_column}"
            return transition(subject, _values(before), _values(after))
        case "custom_property":
            return transition(f"Custom property {fields['property']}", _value(before), _value(after))
        case "assertion":
            outcome = "could not be evaluated" if fields.get("result") == "ERROR" else verb
            if fields.get("severity"):
                outcome += f" with {fields['severity'].lower()} severity"
            check = f"{_check(fields, name)}{column and f' on {column}'}"
            return f"{check} {outcome}{_ran_at(fields)}{_detail(fields.get('message'))}"
        case "run":
            attempt = f" on attempt {fields['attempt']}" if (fields.get("attempt") or 0) > 1 else ""
            return f"{fields.get('level') or ''} run {verb}{attempt}".strip().capitalize() + _ran_at(fields)
        case "incident":
            return f"Incident {verb}{_detail(fields.get('title'))}"
        case "proposal":
            return (
                f"DataHub refused a write of {fields.get('aspect') or 'an aspect'}{_detail(fields['error'])}"
            )
    if predicate := describe_access(change, lambda urn: _readable(name(urn))):
        who = about and _readable(name(about))
        return f"{who} {predicate}" if who else predicate[0].upper() + predicate[1:]
    place = label_of(change) or f"{fields['aspect']}{fields['path']}"
    if before is None and after is None:
        return f"{place} changed"
    return transition(place, _value(before), _value(after))


def _deprecation(fields: dict[str, Any], name: Namer) -> str:
    instead = f" in favour of {name(fields['replacement'])}" if fields.get("replacement") else ""
    until = f", to be decommissioned on {fields['decommission'][:10]}" if fields.get("decommission") else ""
    return f"Deprecated{instead}{until}{_detail(fields.get('note'))}"


def _check(fields: dict[str, Any], name: Namer) -> str:
    if fields.get("check"):
        return f"Assertion {_value(fields['check'])}"
    called = _readable(name(fields["assertion"]))
    return f"Assertion {called}" if called else "An assertion"


def _readable(name: str) -> str | None:
    """None for a hash or a GUID, which tells a reader nothing."""
    return None if _HASH.fullmatch(name) else name


def _ran_at(fields: dict[str, Any]) -> str:
    time = fields.get("ran_at")
    return f" at {time[:10]} {time[11:16]} UTC" if time else ""


def _ownership(verb: str, fields: dict[str, Any], name: Namer) -> str:
    def roles(field: str) -> str:
        return ", ".join(
            name(role)
            if role.startswith("urn:")
            else role.replace("DATAOWNER", "DATA_OWNER").lower().replace("_", " ")
            for role in fields.get(field) or ()
            if role != "NONE"
        )

    owner = f"Owner {name(fields['owner'])}"
    if verb == "changed":
        return f"{owner} went from {roles('before') or 'no role'} to {roles('after') or 'no role'}"
    held = roles("owner_types")
    orphaned = "; no owners are left" if fields.get("owners_left") == 0 else ""
    return f"{owner}{held and f' ({held})'} {verb}{orphaned}"


def _column(verb: str, fields: dict[str, Any]) -> str:
    column = f"Column {fields['column'] or '(top level)'}"
    match verb:
        case "type_changed":
            return f"{column} changed type from {_one_line(fields['before'])} to {_one_line(fields['after'])}"
        case "nullability_changed":
            return f"{column} {'became' if fields['after'] else 'is no longer'} nullable"
        case "key_changed":
            return f"{column} {'joined' if fields['after'] else 'left'} the primary key"
        case "path_changed":
            return f"{column} moved from path {fields['before']} to {fields['after']}"
    column_type = fields.get("native_type") or fields.get("data_type")
    of_type = f" of type {_one_line(column_type)}" if column_type else ""
    in_place = f" in place of {fields['replaces']}" if fields.get("replaces") else ""
    return f"{column}{of_type} {verb}{in_place}"


def _sql(fields: dict[str, Any]) -> str:
    if not (fields["before"] and fields["after"]):
        return "SQL added" if fields["after"] else "SQL removed"
    lines = fields["after"].split("\n")
    return f"SQL changed, first on line {fields['line']}{_detail(lines[fields['line'] - 1])}"


def _detail(text: str | None) -> str:
    return f": {_one_line(text)}" if text else ""


def _values(values: list[Any] | None) -> str | None:
    return _one_line(", ".join(str(_value(value)) for value in values)) if values else None


def _value(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        return f'"{_one_line(value)}"'
    return _one_line(orjson.dumps(value).decode().removesuffix(".0"))


def _one_line(text: str | None) -> str:
    line = " ".join((text or "").split())
    return line if len(line) <= _LONGEST_VALUE else f"{line[: _LONGEST_VALUE - 1]}…"
