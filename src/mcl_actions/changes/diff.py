"""From an event to its typed changes."""

import re
from collections.abc import Collection
from functools import lru_cache

from mcl_actions.changes import aspects, governance, lifecycle
from mcl_actions.changes.aspect_update import AspectUpdate, Differ, Json
from mcl_actions.changes.change import Change
from mcl_actions.changes.columns import column_keys_needed, columns, may_change_columns
from mcl_actions.changes.kinds import KINDS, expand
from mcl_actions.changes.leaves import leaves
from mcl_actions.changes.lineage import downstreams, upstreams
from mcl_actions.changes.rows import rows
from mcl_actions.changes.schema_shortcut import edited_part
from mcl_actions.changes.sql import sql
from mcl_actions.errors import InputError
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event, Undecodable

_USUAL_KINDS = frozenset(expand("*"))
_STACK_FRAME = re.compile(r"\n\s+(?:at |\.\.\. \d+ ).*")
_LONGEST_ERROR = 2000

_DIFFERS: dict[str, Differ] = {
    kind: differ
    for pattern, differ in (
        ("entity.created", lifecycle.existence),
        ("entity.deleted", lifecycle.existence),
        ("entity.removed", lifecycle.status),
        ("entity.restored", lifecycle.status),
        ("entity.*deprecated", lifecycle.deprecation),
        ("assertion.*", lifecycle.assertion),
        ("run.*", lifecycle.run),
        ("incident.*", lifecycle.incident),
        ("owner.*", governance.owners),
        ("tag.*", governance.tags),
        ("term.*", governance.terms),
        ("domain.changed", governance.domains),
        ("description.changed", governance.description),
        ("sql.changed", sql),
        ("rows.changed", rows),
        ("property.changed", governance.structured_properties),
        ("custom_property.changed", governance.custom_properties),
        ("upstream.*", upstreams),
        ("downstream.*", downstreams),
        ("link.*", governance.links),
        ("user.deactivated", lifecycle.departure),
        ("aspect.changed", leaves),
    )
    for kind in expand(pattern)
}
_WHOLE_ASPECT_DIFFERS: dict[str, Differ] = {
    **dict.fromkeys(aspects.SCHEMAS, columns),
    "documentation": governance.documentation,
}
_PYTHON_TYPES = {
    "text": str,
    "time": str,
    "boolean": bool,
    "number": int | float,
    "list": list,
    "column": str,
    "any": object,
}


def diff(event: Event, kinds: Collection[str] | None = None) -> list[Change]:
    """The event's changes of these kinds, which may be globs; by default, of all but the explicit ones.

    Raises Undecodable if an aspect that these kinds need has an unexpected shape.
    """
    kinds = [kinds] if isinstance(kinds, str) else kinds
    wanted = _USUAL_KINDS if kinds is None else _expanded(frozenset(kinds))
    if event.error is not None:
        return [_refusal(event, event.error)] if "proposal.failed" in wanted else []
    differs = _differs(event.aspect, wanted)
    if not differs or event.change_type == "RESTATE" or event.is_verbatim:
        return []
    is_about_columns = differs == (columns,)
    if is_about_columns and not may_change_columns(event, wanted):
        return []
    part = edited_part(event) if is_about_columns else None
    before, after, other_paths = part or (event.parse("previousAspectValue"), event.parse("aspect"), ())
    if before == after and event.change_type != "DELETE":
        return []
    rewritten = before is not None and after is not None
    update = AspectUpdate(event, before or {}, after or {}, rewritten, wanted, other_paths)
    initial = before is None and after is not None and event.aspect not in TIMESERIES_ASPECTS
    try:
        changes = [
            Change(kind, _checked(kind, fields), initial, initial and event.is_backfill)
            for differ in differs
            for kind, fields in differ(update)
            if kind in wanted
        ]
    except (TypeError, AttributeError, KeyError, RecursionError) as error:
        raise Undecodable(
            f"{event.aspect} of {event.urn} has an unexpected shape: {_cause(error)}"
        ) from error
    # Asked last, since telling an upgrade job's replay takes the whole record.
    return [] if changes and event.is_replay else changes


def keys_needed(aspect: str, kinds: frozenset[str]) -> frozenset[bytes] | None:
    """An event whose values have none of these JSON keys has no such change. None where any event may."""
    return column_keys_needed(kinds) if _differs(aspect, kinds) == (columns,) else None


@lru_cache(maxsize=256)
def _expanded(patterns: frozenset[str]) -> frozenset[str]:
    if unknown := sorted(pattern for pattern in patterns if not expand(pattern)):
        raise InputError(f"'{unknown[0]}' is not a kind of change")
    return frozenset(kind for pattern in patterns for kind in expand(pattern))


@lru_cache(maxsize=4096)
def _differs(aspect: str, kinds: frozenset[str]) -> tuple[Differ, ...]:
    differs = (
        _WHOLE_ASPECT_DIFFERS.get(aspect) or _DIFFERS[name] if kind.aspects else _DIFFERS.get(name)
        for name, kind in KINDS.items()
        if name in kinds and (kind.aspects is None or aspect in kind.aspects)
    )
    return tuple(dict.fromkeys(differ for differ in differs if differ))


def _checked(kind: str, fields: Json) -> Json:
    """Whatever an aspect holds, filters and templates get the types that the kind declares."""
    declared = KINDS[kind].fields
    for name, value in fields.items():
        if value is not None and not isinstance(value, _PYTHON_TYPES[declared[name].type]):
            raise TypeError(f"`{name}` should be of type {declared[name].type}")
    return fields


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"an item has no `{error.args[0]}`"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return str(error) if str(error).startswith("`") else f"a value is of the wrong type ({error})"


def _refusal(event: Event, error: str) -> Change:
    # DataHub's message may quote the value that it refused.
    reason = (
        "withheld, since the aspect holds secrets" if event.holds_secrets else _STACK_FRAME.sub("", error)
    )
    return Change("proposal.failed", {"aspect": event.aspect, "error": reason.strip()[:_LONGEST_ERROR]})
