"""The circuit breaker, and the catalogue behind one."""

import logging
import math
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction
from mcl_actions.delivery.failures import reason_of
from mcl_actions.errors import DeliveryError, Misconfigured, Unavailable
from mcl_actions.retry import backoff

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


class CircuitBreaker:
    """The health of something that we depend on, as this worker sees it.

    After a failure it lets one request through at a time. Once `trips_after` different ones have failed in a
    row it is down, and also pauses between them. Any answer resets it.
    """

    def __init__(self, name: str, *, trips_after: int = 3, longest_pause: float = 8.0) -> None:
        self.name = name
        self.error: DeliveryError | None = None
        self.failing_since = 0.0
        self.paused_until = 0.0
        self.last_success = -math.inf
        """When the latest request began that succeeded."""
        self._trips_after = trips_after
        self._longest_pause = longest_pause
        self._failed: set[str] = set()
        self._pauses = 0

    @property
    def is_down(self) -> bool:
        return len(self._failed) >= self._trips_after

    def is_paused(self, now: float) -> bool:
        """Not if the clock has stepped back since."""
        return self.paused_until - self._longest_pause <= now < self.paused_until

    def width(self, concurrency: int) -> int:
        return 1 if self.error else concurrency

    def reset(self) -> None:
        self.error = None
        self.paused_until = 0.0
        self._failed = set()
        self._pauses = 0

    def succeeded(self, began: float) -> None:
        self.last_success = max(self.last_success, began)
        if self.error:
            log.info("%s works again", self.name)
            self.reset()

    def failed(self, error: DeliveryError, now: float, request: str = "") -> None:
        reason = reason_of(error)
        if self.error is None:
            log.warning("%s: %s; the work is kept and will be tried again", self.name, reason)
            self.failing_since = now
        self.error = Misconfigured(reason) if isinstance(error, Misconfigured) else Unavailable(reason)
        if not self.is_down and not (
            request and error.retry_after
        ):  # That request waits, and the rest with it.
            self._failed.add(request)
        if self.is_down and not self.is_paused(now):
            self._pauses += 1
            self.paused_until = now + backoff(self._pauses, self._longest_pause)


class NotAsked(Unavailable):
    """No request was made, because DataHub is known to be down or the caller cannot wait for it."""


@dataclass(slots=True)
class GuardedCatalogue:
    """The catalogue as one execution sees it: behind a breaker, so that an outage is probed, not hammered."""

    _catalogue: Catalogue | None
    _breaker: CircuitBreaker
    _began: float = 0.0
    _is_probe: bool = False
    has_failed: bool = False

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        return await self._ask(lambda catalogue: catalogue.aspects(urn, names))

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        return await self._ask(lambda catalogue: catalogue.related(urn, direction, types))

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return await self._ask(lambda catalogue: catalogue.named(entity_type, name))

    async def _ask(self, question: Callable[[Catalogue], Awaitable[Answer]]) -> Answer:
        if self._catalogue is None or (self._breaker.is_down and not self._is_probe):
            raise NotAsked(str(self._breaker.error))
        try:
            answer = await question(self._catalogue)
        except DeliveryError:
            self.has_failed = True
            raise
        self._breaker.succeeded(self._began)
        return answer
