"""The interface of every action, built in or not."""

from abc import abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from mcl_actions.actions.connection import Limits
from mcl_actions.actions.execution import Execution


@dataclass(frozen=True, slots=True)
class Effect:
    """One message to one recipient, or one write to one target. It is stored before it is performed."""

    payload: dict[str, Any]
    """All that `perform` needs, as JSON. Never a secret."""
    summary: dict[str, Any] = field(default_factory=dict)
    """What it does, briefly and in the step's own words: history shows it and `expect` compares with it."""
    channel: str = ""
    """The recipient within the connection, where each is paced and kept in order on its own."""
    foldable: bool = False
    """Whether `Action.fold` may merge it with others that pile up for its channel."""
    writes_to: str | None = None
    """The entity that it changes, which counts against the pipeline's `limit`."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at one effect."""

    id: str
    """The same on every try, so that a receiver can drop repeats."""
    payload: dict[str, Any]
    pipeline: str
    execution_id: str
    received_at: float
    """When the event was taken in, in Unix seconds."""
    client: Any = None
    """The step's open connection, if the action has a `connection_kind`."""


@dataclass(frozen=True, slots=True)
class Withheld:
    """What `perform` returns when it rightly did nothing."""

    reason: str


@dataclass(frozen=True, slots=True)
class Deferred:
    """From `perform`: the effect is done only once `acknowledged` is. Later effects go on meanwhile."""

    acknowledged: Awaitable[None]


@dataclass(frozen=True, slots=True)
class Halted:
    """What `perform` returns to hold this effect, and all behind it, until a release or a restart."""

    reason: str


Reply = str | Withheld | Deferred | Halted | None


class Action(BaseModel):
    """A step of a pipeline. Its fields are the step's keys, and its name is the class's name in snake case.

    `plan` and `perform` may each be plain or `async`; a plain one runs in a thread. `perform` makes one
    attempt and raises `Unavailable`, `Misconfigured` or `Refused` to say what should happen next.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    shorthand: ClassVar[str | None] = None
    """The field that a bare value fills, as in `add_tag: pii`."""
    connection_kind: ClassVar[str | None] = None
    """The kind of connection that it needs. A step then takes `via`, which is not a field of the action."""
    looks_up: ClassVar[frozenset[str]] = frozenset()
    """The looked-up fields of `execution.entity` that `plan` reads, beside those of its templates."""
    limits: ClassVar[Limits] = Limits()
    """For an action with no connection; a connection brings its own."""

    def plan(self, execution: Execution) -> Iterable[Effect] | Awaitable[Iterable[Effect]]:
        """Decide what to do, reading only. By default: one effect, with the JSON that a webhook gets."""
        return [Effect(execution.to_json())]

    @abstractmethod
    def perform(self, attempt: Attempt) -> Reply | Awaitable[Reply]:
        """Do one effect. Text that it returns is kept in history as the reply."""

    def fold(self, payloads: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """One payload that stands for several foldable ones, given oldest first."""
        raise NotImplementedError
