"""The JSON that programs receive, by webhook or on a Kafka topic."""

from typing import Any

from mcl_actions.actions.action import Execution


def envelope(execution: Execution) -> dict[str, Any]:
    """All but the effect's id, which is not known while planning. A digest has its last event's time."""
    time = execution.matches[-1].event.time
    timestamp = time.isoformat(timespec="milliseconds" if time.microsecond else "seconds")
    kind = "metadata.changed" if execution.digest is None else "metadata.digest"
    if execution.report:
        kind = f"report.{execution.report}"
    return {
        "type": f"finding.{execution.finding.stage}" if execution.finding else kind,
        "timestamp": timestamp.replace("+00:00", "Z"),
        "data": execution.to_json(),
    }


def with_id(planned: dict[str, Any], effect_id: str) -> dict[str, Any]:
    return {**planned, "data": {"id": effect_id, **planned["data"]}}


def subject(planned: dict[str, Any]) -> str | None:
    """The entity's URN. A digest has none."""
    entity = planned["data"].get("entity")
    return entity["urn"] if entity else None
