"""`by: FIELD`, which groups the events of a digest and the findings of a ticket."""

from collections.abc import Iterable

from mcl_actions.documents.mistakes import unknown
from mcl_actions.documents.text import as_text
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.entity import Entity, Match
from mcl_actions.filters.predicates import as_values
from mcl_actions.filters.vocabulary import FIELDS, look_up_for


def fault_in_by(by: str) -> str | None:
    name, _, key = by.partition(".")
    if name not in FIELDS:
        return unknown(key or name, "a field of the entity or the event", FIELDS)
    if bool(key) != (FIELDS[name].shape == "map"):
        return f"write {name}" if key else f"say which one, as in {name}.NAME"
    return None


def look_ups_of_by(by: str | None) -> set[str]:
    return look_up_for(*by.split(".")[:2]) if by else set()


def groups_of(match: Match, by: str | None) -> list[str | None]:
    """A match is in one group for each of its values, or else in the group None."""
    if not by:
        return [None]
    name, _, path = by.partition(".")
    values = Facts(_as_if_present(match.entity), match.event).values_of(name) or []
    for key in path.split(".") if name == "aspects" else filter(None, [path]):
        values = as_values([value.get(key) for value in values if isinstance(value, dict)])
    return list(dict.fromkeys(map(as_text, values))) or [None]


def grouped(matches: Iterable[Match], by: str | None) -> dict[str | None, list[Match]]:
    groups: dict[str | None, list[Match]] = {}
    for match in matches:
        for value in groups_of(match, by):
            groups.setdefault(value, []).append(match)
    return groups


def _as_if_present(entity: Entity) -> Entity:
    return Entity(entity.urn, "", entity.looked_up, also=entity.also) if entity.gone else entity
