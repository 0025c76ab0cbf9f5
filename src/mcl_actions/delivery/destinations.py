"""The destinations of effects, by name: their clients, limits and circuit breakers."""

import asyncio
from collections.abc import Collection

from mcl_actions.actions.connection import DATAHUB, Client, Limits
from mcl_actions.actions.messages.message import Message
from mcl_actions.actions.writes.writer import Writer
from mcl_actions.delivery.breaker import CircuitBreaker
from mcl_actions.errors import Misconfigured
from mcl_actions.pipelines.pipeline import Pipeline, Step
from mcl_actions.workspace.settings import DeliverySettings, Settings


def destination_of(step: Step) -> str:
    """A step's connection. An action without one is a destination of its own."""
    return step.connection or f"action {step.name}"


class Destinations:
    def __init__(self, delivery: DeliverySettings, writer: Writer) -> None:
        self.delivery = delivery
        self.writer = writer
        self.console_url = ""
        self._limits = {DATAHUB: writer.limits}
        self._settings: Settings | None = None
        self._clients: dict[str, Client] = {}
        self._replaced: dict[Client, asyncio.Task[None]] = {}
        self.breakers: dict[str, CircuitBreaker] = {}
        self.ahead_of_messages: dict[tuple[str, str], set[str]] = {}
        """By pipeline and destination, where findings' messages go: the destinations of the steps before."""

    def connect(self, settings: Settings) -> None:
        """Use these connections from the next attempt on."""
        self.console_url = settings.console.url or self.console_url or f"http://{settings.listen}"
        if self._settings and settings.connection is self._settings.connection:
            return
        self._settings = settings
        self._limits.update((name, connection.limits) for name, connection in settings.connection.items())
        for name, client in self._clients.items():
            self._replaced[client] = asyncio.create_task(self._close_later(client, self.timeout(name)))
        self._clients = {}

    async def _close_later(self, client: Client, seconds: float) -> None:
        """Attempts in flight still use it."""
        await asyncio.sleep(seconds)
        del self._replaced[client]
        await client.close()

    def learn(self, pipeline: Pipeline) -> None:
        for step in pipeline.steps:
            if step.connection is None:
                self._limits[destination_of(step)] = step.action.limits
        if pipeline.tracking:
            destinations = [destination_of(step) for step in pipeline.steps]
            for number, step in enumerate(pipeline.steps):
                if isinstance(step.action, Message):
                    ahead = self.ahead_of_messages.setdefault((pipeline.name, destinations[number]), set())
                    ahead.update(destinations[:number])

    def limits(self, name: str) -> Limits:
        return self._limits.get(name) or Limits(concurrency=1)

    def timeout(self, name: str) -> float:
        return self.limits(name).timeout or self.delivery.action_timeout

    def breaker(self, name: str) -> CircuitBreaker:
        if name not in self.breakers:
            self.breakers[name] = CircuitBreaker(name)
        return self.breakers[name]

    def reset_breakers(self, *, but: Collection[str] = ()) -> None:
        for name, breaker in list(self.breakers.items()):
            if name not in but:
                breaker.reset()

    def client(self, step: Step) -> Client | None:
        name = step.connection
        kind = step.action.connection_kind
        if name is None:
            return None
        if name == DATAHUB:
            return self.writer
        declared = self._settings.connections.get(name) if self._settings else None
        if not (self._settings and declared and declared.kind == kind):
            raise Misconfigured(f"mcl-actions.yaml has no {kind} connection named '{name}'")
        if name not in self._clients:
            self._clients[name] = self._settings.connection[name].open(name)
        return self._clients[name]

    async def close(self) -> None:
        for closing in self._replaced.values():
            closing.cancel()
        for client in (*self._replaced, *self._clients.values()):
            await client.close()
