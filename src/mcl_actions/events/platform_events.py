"""Events of the platform topic, each as an `Event` whose aspect is the payload, under the event's name."""

from typing import Any

import orjson

from mcl_actions.events.decoder import Wants
from mcl_actions.events.event import Event, Undecodable, parse_json

PLATFORM = "PLATFORM"
"""Their `change_type`."""


def platform_event(record: dict[str, Any], wants: Wants) -> Event | Undecodable | None:
    """None if nobody wants events of its name."""
    try:
        return (
            as_event(record["name"], record["payload"]) if wants("", "", PLATFORM, record["name"]) else None
        )
    except (KeyError, TypeError):
        return Undecodable("it is not a platform event")
    except Undecodable as error:
        return error


def as_event(name: str, payload: dict[str, Any]) -> Event:
    try:
        content = parse_json(payload["value"])
    except orjson.JSONDecodeError as error:
        raise Undecodable(f"the payload of the {name} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise Undecodable(f"the payload of the {name} is not a JSON object")
    urn, stamp = content.get("entityUrn") or content.get("sourceUrn"), content.get("auditStamp")
    if not (isinstance(urn, str) and isinstance(stamp, dict) and isinstance(stamp.get("time"), int)):
        raise Undecodable(f"the {name} lacks its entity's URN or its auditStamp")
    return Event(
        {
            "entityType": str(content.get("entityType", "")),
            "entityUrn": urn,
            "changeType": PLATFORM,
            "aspectName": name,
            "aspect": payload,
            "created": stamp,
        }
    )
