"""Events of the platform topic, carried as an `Event` whose aspect is the payload and has the event's name."""

from typing import Any

from mcl_actions.events.decoder import Wants
from mcl_actions.events.event import Event, Undecodable

PLATFORM = "PLATFORM"
"""Their `change_type`."""


def platform_event(record: dict[str, Any], wants: Wants) -> Event | Undecodable | None:
    """None if nobody wants events of its name."""
    try:
        name, payload = record["name"], record["payload"]
        if not wants("", "", PLATFORM, name):
            return None
        event = Event(
            {
                "entityType": "",
                "entityUrn": "",
                "changeType": PLATFORM,
                "aspectName": name,
                "aspect": payload,
                "created": {"time": record["header"]["timestampMillis"]},
            }
        )
        content = event.after or {}
    except (KeyError, TypeError):
        return Undecodable("it is not a platform event")
    except Undecodable as error:
        return error
    urn = content.get("entityUrn") or content.get("sourceUrn") or ""
    return Event({**event.record, "entityType": str(content.get("entityType", "")), "entityUrn": str(urn)})
