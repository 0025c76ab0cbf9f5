"""Reads what a form or a query string says."""

from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from aiohttp import web

from mcl_actions.durations import parse_duration
from mcl_actions.errors import InputError
from mcl_actions.store.ids import storable

_LONGEST_FIELD = 2000
_LONGEST_NUMBER = 18


async def posted(request: web.Request) -> dict[str, str]:
    """Read here, because a request of many effects has more ticks than aiohttp allows a form."""
    try:
        fields = parse_qsl(await request.text(), keep_blank_values=True)
    except (ValueError, LookupError):
        raise InputError("the form is not readable text") from None
    return {name: storable(value) for name, value in fields}


def text(fields: Mapping[str, str], name: str) -> str:
    value = storable(fields.get(name, "")).strip()
    if len(value) > _LONGEST_FIELD:
        raise InputError(f"`{name}` has at most {_LONGEST_FIELD:,} characters")
    return value


def number(fields: Mapping[str, str], name: str) -> int | None:
    value = text(fields, name)
    if value and not (value.isdecimal() and len(value) <= _LONGEST_NUMBER):
        raise InputError(f"`{name}` must be a whole number, not '{value}'")
    return int(value) if value else None


def one_of(fields: Mapping[str, str], name: str, choices: Collection[str]) -> str | None:
    value = text(fields, name).lower()
    if value and value not in choices:
        raise InputError(f"'{value}' is not a {name}; choose from {', '.join(choices)}")
    return value or None


def filled_in(fields: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """To be carried into links and forms."""
    return {name: value for name in names if (value := text(fields, name))}


def duration(fields: Mapping[str, str], name: str) -> float:
    try:
        return parse_duration(text(fields, name))
    except ValueError as error:
        raise InputError(str(error)) from None


def moment(fields: Mapping[str, str], name: str) -> float | None:
    if not (value := text(fields, name)):
        return None
    try:
        found = datetime.fromisoformat(value)
    except ValueError:
        raise InputError(f"`{name}` must be a time such as 2026-03-01T09:30, not '{value}'") from None
    return (found if found.tzinfo else found.replace(tzinfo=UTC)).timestamp()
