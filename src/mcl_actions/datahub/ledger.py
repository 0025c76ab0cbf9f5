"""The record of what we wrote to DataHub, and of what others took away."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, Protocol

import orjson

from mcl_actions.errors import Refused

Facet = Literal[
    "tag", "term", "owner", "domain", "property", "link", "description", "deprecation", "removed", "aspect"
]
MOST_VALUES = 20
"""Times the loop cap, the most writes of any values to one slot in an hour. A loop need not repeat itself."""


@dataclass(frozen=True, slots=True)
class Slot:
    """One place in the catalogue that holds one value, or none: a tag on a column, a table's domain."""

    entity: str
    facet: Facet
    key: str = ""
    """Which tag, term, owner, property, link or aspect."""
    field_path: str = ""
    role: str = ""
    """An owner's type."""


class Deed(StrEnum):
    WRITING = "writing"
    """Recorded ahead of the request, so it may or may not have happened."""
    WROTE = "wrote"
    FAILED = "failed"
    AGREED = "agreed"
    """A pipeline wanted what was already so."""
    LET_GO = "let_go"
    """A pipeline, or one source of a propagated copy, no longer wants the value."""
    PERSON_REMOVED = "person_removed"
    LAPSED = "lapsed"
    """Ingestion overwrote the value, or its entity was deleted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One thing that happened to a slot. A value of None means that the slot is empty."""

    id: str
    slot: Slot
    deed: Deed
    before: Any = None
    after: Any = None
    pipeline: str = ""
    execution_id: str = ""
    source: str = ""
    """The entity that a propagated copy came from."""
    source_column: str = ""
    undoes: str = ""
    """The id of the entry that this one takes back."""
    finding: str = ""
    """The id of the finding whose step wrote it."""
    is_closing: bool = False
    """Whether that step is one of `on_close`."""
    received_at: float = 0.0
    at: float = 0.0
    """Set by the ledger."""


@dataclass(frozen=True, slots=True)
class Observation:
    """A value that the change log shows leaving its slot. With no slot, the whole entity was deleted."""

    id: str
    entity: str
    slot: Slot | None = None
    value: Any = None
    """None where the removal speaks against any value, as lifting a deprecation does."""
    by_ingestion: bool = False


def id_from(*parts: object) -> str:
    return hashlib.blake2b(orjson.dumps(parts), digest_size=16).hexdigest()


def satisfies(actual: Any, wanted: Any) -> bool:
    """Whether a slot's value is the wanted one, allowing for fields that DataHub fills in."""
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return all(satisfies(actual.get(key), value) for key, value in wanted.items())
    if isinstance(actual, list) and isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(satisfies, actual, wanted))
    return bool(actual == wanted)


class Ledger(Protocol):
    """Entries come oldest first."""

    async def history(self, slot: Slot) -> Sequence[Entry]:
        """The slot's entries, with those for its column's other paths and its owner's other roles."""

    async def entries_on(self, entity: str) -> Sequence[Entry]: ...

    async def entries_from(self, source: str) -> Sequence[Entry]:
        """The entries for copies propagated from an entity or its columns."""

    async def record(self, entry: Entry, *, hourly_cap: int | None = None) -> bool:
        """Add an entry in place of any with its id. `WROTE` and `FAILED` keep the place of their `WRITING`.

        False, with nothing recorded, if in the last hour the slot got this value `hourly_cap` times, or
        any values `MOST_VALUES` times as often.
        """

    async def any_stands(self, finding_ids: Collection[str]) -> bool:
        """Whether any of these findings is still open, or not yet closed for long enough to count."""


class _NoLedger:
    async def any_stands(self, finding_ids: Collection[str]) -> bool:
        return False

    async def history(self, slot: Slot) -> Sequence[Entry]:
        return ()

    async def entries_on(self, entity: str) -> Sequence[Entry]:
        return ()

    async def entries_from(self, source: str) -> Sequence[Entry]:
        return ()

    async def record(self, entry: Entry, *, hourly_cap: int | None = None) -> bool:
        raise Refused("nothing is written to DataHub without a store to record it in")


NO_LEDGER: Ledger = _NoLedger()
"""For planning where there is no store: it knows of no writes, and allows none."""
