"""What an official pipeline ends in: its action, as one of our steps."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

from pydantic import BaseModel

from mcl_actions.actions.action import Action, Effect
from mcl_actions.actions.execution import Execution
from mcl_actions.compat.entity_changes import EnvelopeMatch
from mcl_actions.compat.envelopes import EVENT_TYPES, Envelope
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.pipelines.pipeline import Step


class Ending(BaseModel):
    """A built-in action of the official framework. Its fields are the keys of its `config`."""

    event_types: ClassVar[Collection[str]] = EVENT_TYPES
    needs_datahub: ClassVar[bool] = False

    @abstractmethod
    def step(self) -> Step:
        """Raises `Mistakes`, placed within `config`."""

    def connections(self) -> dict[str, Any]:
        """As in `mcl-actions.yaml`."""
        return {}

    def takes(self, envelope: Envelope) -> bool:
        """Asked only about its own `event_types`."""
        return True

    async def confirms(self, envelope: Envelope, catalogue: Catalogue) -> bool:
        """As `takes`, for what needs a look-up."""
        return True


class EnvelopeAction(Action):
    """Its one effect holds the envelope, which is all that `perform` needs."""

    async def plan(self, execution: Execution) -> list[Effect]:
        match = execution.matches[0]
        assert isinstance(match, EnvelopeMatch)
        return [Effect(dict(match.envelope), {"event_type": match.envelope["event_type"]})]

    async def close(self) -> None:
        """Called when the worker stops."""
