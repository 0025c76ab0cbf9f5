"""What `/metrics` shows."""

from collections.abc import Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from mcl_actions.store.states import Status

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)

        def counter(name: str, summary: str, *labels: str) -> Counter:
            return Counter(f"mcl_actions_{name}", summary, labels, registry=registry)

        def gauge(name: str, summary: str, *labels: str) -> Gauge:
            return Gauge(f"mcl_actions_{name}", summary, labels, registry=registry)

        self.events = counter("events", "Events read.", "source")
        self.commits = counter("commits", "Offset commits, by result.", "source", "result")
        self.position_resets = counter(
            "position_resets", "Times a lost offset was resumed at the earliest.", "source"
        )
        self.lag = gauge("lag", "Events not yet stored.", "source", "topic", "partition")
        self.finished = counter("executions", "Executions finished, by status.", "pipeline", "status")
        self.unfinished = gauge("unfinished_executions", "Executions not yet finished.", "pipeline", "status")
        self.oldest = gauge(
            "oldest_unfinished_seconds", "How long the oldest unfinished execution has been due.", "pipeline"
        )
        self.destination_up = gauge("connection_up", "0 while a destination is failing.", "connection")
        self.findings = gauge("findings", "Findings that are not closed.", "pipeline", "status")
        self.scan_age = gauge("scan_age_seconds", "Time since a rule's last finished scan.", "pipeline")
        self.problems = gauge("problems", "How many problems /readyz names.")
        attempts = counter("attempts", "Attempts at effects, by result.", "connection", "result")
        seconds = Histogram(
            "mcl_actions_attempt_seconds",
            "How long attempts take.",
            ["connection"],
            registry=registry,
            buckets=_SECONDS,
        )
        self._attempts = cache(attempts.labels)
        self._seconds = cache(seconds.labels)

    def expect(self, pipelines: Iterable[str]) -> None:
        """Series that start at zero let `increase()` see a pipeline's first failure."""
        for pipeline in pipelines:
            for status in (Status.DONE, Status.SKIPPED, Status.FAILED):
                self.finished.labels(pipeline, status.value)

    def attempted(self, destination: str, status: Status, seconds: float) -> None:
        self._attempts(destination, status.value).inc()
        self._seconds(destination).observe(seconds)

    def count_finished(self, pipeline: str, status: str, count: int) -> None:
        self.finished.labels(pipeline, status).inc(count)
