"""`carry_over`: what people wrote on a column follows it to its new name."""

from collections.abc import Iterator
from typing import ClassVar

from mcl_actions.actions.action import Execution
from mcl_actions.actions.writes.targets import column_of
from mcl_actions.actions.writes.write import Write
from mcl_actions.actions.writes.write_action import WriteAction
from mcl_actions.changes.column import Column
from mcl_actions.filters.fields import PROPERTY_PREFIX
from mcl_actions.filters.vocabulary import REPLACED


class CarryOver(WriteAction):
    """Give a new column the tags, terms, description and properties of the one that it `replaces`."""

    looks_up: ClassVar[frozenset[str]] = frozenset({REPLACED})

    async def writes(self, execution: Execution) -> list[Write]:
        return [
            write
            for match in execution.matches
            for change in match.changes
            if (old := change.fields.get("replaces"))
            for write in _writes(match.entity.urn, column_of(change), old)
        ]


def _writes(urn: str, column: str, old: Column) -> Iterator[Write]:
    for tag in old.tags:
        yield Write(urn, "tag", tag, column=column)
    for term in old.terms:
        yield Write(urn, "term", term, column=column)
    if old.description:
        yield Write(urn, "description", value=old.description, column=column)
    for name, value in old.properties.items():
        yield Write(urn, "property", PROPERTY_PREFIX + name, value, column=column)
