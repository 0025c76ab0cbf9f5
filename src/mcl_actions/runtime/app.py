"""The Faust app: an agent for each intake, a service for each scheduler, and timers for periodic tasks.

Kafka is read through confluent-kafka rather than Faust's transports, which commit past unacknowledged events.
"""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any

import faust
from mode import Service

from mcl_actions.delivery.scheduler import Scheduler
from mcl_actions.events.source import Batch
from mcl_actions.findings.monitor import Monitor
from mcl_actions.runtime.intake import Intake


class _WithoutKafka(faust.App.BootStrategy):  # type: ignore[misc,valid-type]
    enable_kafka = False
    enable_web = False
    enable_sensors = False


class _Feed(Service):
    """Moves a source's batches onto the channel that its agent reads."""

    def __init__(self, intake: Intake, channel: faust.ChannelT[Any]) -> None:
        super().__init__()
        self._intake = intake
        self._channel = channel

    @Service.task
    async def _forward(self) -> None:
        self._intake.follow_pipelines()
        while batch := await self._intake.source.next_batch():
            await self._channel.put(batch)  # type: ignore[arg-type]


class _Delivery(Service):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self.scheduler = scheduler
        self.drained = asyncio.Event()

    @Service.task
    async def _schedule(self) -> None:
        try:
            await self.scheduler.run()
        finally:
            self.drained.set()


class _Findings(Service):
    def __init__(self, monitor: Monitor) -> None:
        super().__init__()
        self._monitor = monitor

    @Service.task
    async def _watch(self) -> None:
        await self._monitor.run()


class App(faust.App):
    """Any part that fails crashes the whole app, so that nothing dies while the process looks well."""

    BootStrategy = _WithoutKafka

    def __init__(self) -> None:
        # The broker is never started. `kafka://` would import aiokafka's driver, which we do not use.
        super().__init__(
            "mcl-actions",
            broker="confluent://unused",
            store="memory://",
            web_enabled=False,
            loop=asyncio.get_running_loop(),
        )
        self._feeds: list[_Feed | _Findings] = []
        self._deliveries: list[_Delivery] = []

    def add_intake(self, intake: Intake) -> None:
        channel = self.channel(maxsize=1)
        self._feeds.append(_Feed(intake, channel))
        if intake.engine.program.rules is not None:
            self._feeds.append(_Findings(intake.engine.monitor))
        self._deliveries.append(_Delivery(intake.engine.scheduler))

        @self.agent(channel, name=f"intake {len(self._deliveries)}")
        async def absorb(batches: AsyncIterable[Batch]) -> None:
            try:
                async for batch in batches:
                    await intake.absorb(batch)
            except Exception as error:
                # Faust would restart the agent without its batch, and the next commit would skip it.
                await self.crash(error)

    def every(self, seconds: float, task: Callable[[], Awaitable[None]]) -> None:
        async def run_task() -> None:
            await task()

        self.timer(seconds, name=task.__name__, max_drift_correction=0.0)(run_task)

    async def on_first_start(self) -> None:
        """Faust would make a folder for its tables. We have none, and the disk may be read-only."""

    async def on_start(self) -> None:
        self.finalize()

    async def on_stop(self) -> None:
        """Faust would flush a producer that was never started."""

    async def on_started(self) -> None:
        self.flow_control.resume()
        for service in (*self._deliveries, *self._feeds):
            await self.add_runtime_dependency(service)
        await self.on_started_init_extra_tasks()

    async def drain(self) -> None:
        """Take nothing more in, and give the effects in flight their time to finish."""
        for feed in self._feeds:
            await feed.stop()
        for delivery in self._deliveries:
            delivery.scheduler.stop()
        for delivery in self._deliveries:
            await delivery.drained.wait()
