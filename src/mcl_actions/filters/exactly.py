"""`exactly`: a list of owners, tags or terms holds those that are named, and no others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.text import folded
from mcl_actions.filters.context import Context, Truth
from mcl_actions.filters.predicates import Predicate

FIELDS_WITH_EXACTLY = ("owners", "tags", "terms")


def names_in(cell: str) -> list[str]:
    """Several in one text, as people list them in a spreadsheet's cell."""
    return list(dict.fromkeys(filter(None, map(str.strip, re.split(r"[,;\n]", cell)))))


@dataclass(frozen=True, slots=True)
class Exactly(Predicate):
    """Each goes by its URN, id or display name, and a user by their e-mail address too."""

    names: Sequence[str]

    @classmethod
    def of(cls, cell: str) -> "Exactly":
        return cls(names_in(cell))

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        wanted = set(map(folded, self.names))
        spellings = [_spellings(urn, context) for urn in values]
        known = [each for each in spellings if each is not None]
        if len(known) < len(spellings):
            return None
        return wanted <= set[str]().union(*known) and all(each & wanted for each in known)


def _spellings(urn: str, context: Context) -> set[str] | None:
    parsed = Urn.lenient(urn)
    name = context.name_of(urn)
    addresses: list[str] | None = []
    if parsed.type == "corpuser":
        addresses = context.about(urn).values_of("email") if context.entity else None
    if name is None or addresses is None:
        return None
    return set(map(folded, [urn, parsed.name, name, *addresses]))
