"""What intake needs of a source of events."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from mcl_actions.events.decoder import CluesFor, Wants, no_clues
from mcl_actions.events.event import Event, Undecodable


class Receipt(NamedTuple):
    """Where a message came from, and its bytes."""

    fingerprint: str
    """The same each time this message is read, and different for any other."""
    time_ms: int
    place: dict[str, Any]
    raw: bytes


@dataclass(frozen=True, slots=True)
class Batch:
    messages: list[Any]
    positions: Mapping[str, str] = field(default_factory=dict)
    """To be saved in the transaction that stores the batch's executions."""
    read_at: float = field(default_factory=time.monotonic)


@dataclass(slots=True)
class SourceState:
    """A source's problems, lag and counts. It writes them from any thread; health and metrics read them."""

    problems: dict[str, str] = field(default_factory=dict)
    lag: dict[tuple[str, int], int] = field(default_factory=dict)
    commits: Counter[str] = field(default_factory=Counter)
    resets: int = 0


class Positions(Protocol):
    """Where a source saves how far it has read. Calls block, and raise `Unavailable` in a store outage."""

    def load(self) -> dict[str, str]: ...

    def save(self, values: Mapping[str, str], *, replace: bool) -> None: ...

    def take_turn(self) -> bool:
        """Whether this worker is the one that reads. It stays so for as long as it keeps asking."""


class Source(Protocol):
    name: str
    state: SourceState

    def subscribe(self, topics: Collection[str]) -> None:
        """Start on these topics, or change to them: `versioned`, `timeseries`, `failed` or `platform`."""

    async def next_batch(self) -> Batch | None:
        """Wait for more messages. None means the end of the log, for a source that was asked to stop
        there."""

    async def decode(
        self, messages: Sequence[Any], wants: Wants, clues_for: CluesFor = no_clues
    ) -> list[tuple[Any, Event | Undecodable]]:
        """The wanted messages, each with its event. Raises a `DeliveryError` if it cannot tell yet."""

    def receipt(self, message: Any) -> Receipt: ...

    def message_of(self, place: dict[str, Any], raw: bytes) -> Any:
        """The reverse of `receipt`, to decode a stored message again."""

    def acknowledge(self, batch: Batch) -> None:
        """Called once the batch's executions are stored, so that the source may move past it."""

    async def close(self) -> None: ...
