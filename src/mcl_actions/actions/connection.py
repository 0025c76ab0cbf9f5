"""Connections: the operator's addresses and secrets, which steps reach by name."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Protocol

from pydantic import BaseModel, Field

from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.durations import Duration, Rate, RateLimit

DATAHUB = "datahub"
"""The name and kind of the connection that write-backs use. It is always there."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """How hard one destination may be pressed. A `timeout` of None means `delivery.action_timeout`."""

    concurrency: int = 8
    timeout: float | None = None
    rate: Rate | None = None
    channel_rate: Rate | None = None


class Client(Protocol):
    """An open connection. Actions get it as `attempt.client`."""

    async def check(self) -> None:
        """Raise a `DeliveryError` if the set-up is wrong, as far as can be told without sending anything."""

    async def close(self) -> None: ...


class Connection(BaseModel):
    """The settings under `connections.<name>.<kind>`."""

    model_config = YAML_MAP

    concurrency: int = Field(64, ge=1, le=1000)
    """The most requests in flight from one worker."""
    rate: RateLimit | None = None
    """The most requests in a period from all workers, such as `5/s`."""
    timeout: Duration = 30.0
    """How long one attempt may take."""

    @property
    def limits(self) -> Limits:
        return Limits(concurrency=self.concurrency, timeout=self.timeout, rate=self.rate)

    @abstractmethod
    def open(self, name: str) -> Client:
        """Called inside the event loop, on first use. It must not send anything."""
