"""Events that several of these tests send."""

from datetime import UTC, datetime

from mcl_actions.filters.entity import FailingCondition, Finding
from tests.rig import mcl

ORDERS = mcl.dataset()
HOSTILE = '<!channel> @here "quoted" \\ <https://evil.test|click> [x](https://evil.test) & more\nsecond line'


def column_dropped(urn=ORDERS, **details):
    return mcl.event("schemaMetadata", mcl.schema("id", "total"), mcl.schema("id"), urn=urn, **details)


def many_columns_dropped(count=2000):
    names = [f"<&列{'x' * 150}_{number}" for number in range(count)]
    return mcl.event("schemaMetadata", mcl.schema("id", *names), mcl.schema("id"))


def described(text=HOSTILE):
    return mcl.event("editableDatasetProperties", {"description": "old"}, {"description": text})


def owners_changed(before, after, urn=ORDERS):
    return mcl.event("ownership", mcl.ownership(*before), mcl.ownership(*after), urn=urn)


def unchanged(urn=ORDERS):
    """As a rule's scan sees an entity."""
    return mcl.event("status", {"removed": False}, {"removed": False}, urn=urn)


def finding(stage, finding_id="f1", reason="fixed"):
    is_closed = stage == "closed"
    unowned = FailingCondition("owners: {exists: true}", [], message="It has no owners.")
    failing = (unowned, FailingCondition("env: PROD", "DEV"))  # The second as an earlier release stored it.
    return Finding(
        id=finding_id,
        status="closed" if is_closed else "open",
        stage=stage,
        failing=() if is_closed else failing,
        opened_at=datetime(2026, 3, 1, 9, 30, tzinfo=UTC),
        reason=reason if is_closed else None,
    )
