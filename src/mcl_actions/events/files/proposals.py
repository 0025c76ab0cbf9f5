"""The three shapes of record in an ingestion output file, as proposals with Pegasus JSON in them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import UnionType
from typing import Any

from mcl_actions.datahub.urn import Urn
from mcl_actions.events.event import Undecodable, parse_json

_AVRO_NAMESPACE, _NAMESPACE = "com.linkedin.pegasus2avro.", "com.linkedin."
_MODEL_ASPECTS = frozenset(
    {
        "Metrics",
        "EvaluationData",
        "TrainingData",
        "QuantitativeAnalyses",
        "EthicalConsiderations",
        "CaveatsAndRecommendations",
    }
)
_NESTED = frozenset({dict, list})
_AVRO_TYPES: dict[str, type | UnionType] = {
    "array": list,
    "map": dict,
    "boolean": bool,
    **dict.fromkeys(("string", "bytes"), str),
    **dict.fromkeys(("int", "long", "float", "double"), int | float),
}
# Where DataHub's model has a true union, as a field's parent and its name. There the type's name stays.
_UNIONS = re.compile(
    r"(type|dataJobInfo)/type|allowedValues/value|hyperParameters/.*"
    r"|.*/(platformSchema|transformation|foreignKey)"
)
# People choose the keys of these maps, so `{"string": "x"}` is an entry.
_FREE_KEYS = ("customProperties", "nativeResults", "nativeParameters", "properties")


@dataclass(frozen=True, slots=True)
class Proposal:
    """`value` is the aspect or, for a PATCH, the patch."""

    urn: str
    aspect: str
    change_type: str
    value: Any


def read_proposals(record: Any) -> list[Proposal]:
    try:
        proposals = list(_snapshot(record) if record.get("proposedSnapshot") else _proposal(record))
        for proposal in proposals:
            if not Urn.lenient(proposal.urn).type or not isinstance(proposal.aspect, str):
                raise Undecodable("not a metadata change proposal: it needs an entityUrn and an aspectName")
            if proposal.change_type not in ("PATCH", "DELETE") and not isinstance(proposal.value, dict):
                raise Undecodable(f"the value of {proposal.aspect} is not a JSON object")
    except KeyError as error:
        raise Undecodable(f"not a metadata change proposal: it has no {error.args[0]}") from None
    except (TypeError, AttributeError, RecursionError):
        raise Undecodable("neither a metadata change proposal nor a snapshot") from None
    except ValueError as error:
        raise Undecodable(f"aspect.value is not JSON: {error}") from None
    return proposals


def _proposal(record: dict[str, Any]) -> Iterator[Proposal]:
    urn, name = _unwrapped(record["entityUrn"]), _unwrapped(record["aspectName"])
    change_type = (record.get("changeType") or "UPSERT").strip().upper()
    value = None
    if change_type != "DELETE":
        aspect = _unwrapped(record["aspect"])
        value = aspect["json" if "json" in aspect else "value"]
    value = parse_json(value) if isinstance(value, str) else value
    # A patch's values may be true unions, and it does not show where in the model they belong.
    yield Proposal(urn, name, change_type, _pegasus(value, None if change_type == "PATCH" else str(name)))


def _snapshot(record: dict[str, Any]) -> Iterator[Proposal]:
    for snapshot in record["proposedSnapshot"].values():
        for aspect in snapshot["aspects"]:
            for class_name, value in aspect.items():
                name = _aspect_name(class_name)
                yield Proposal(snapshot["urn"], name, "UPSERT", _pegasus(value, name))


def _aspect_name(class_name: str) -> str:
    name = class_name.rpartition(".")[2]
    if name in _MODEL_ASPECTS:
        return f"mlModel{name}"
    capitals = 2 if name.startswith("ML") else 1
    return name[:capitals].lower() + name[capitals:]


def _pegasus(value: Any, field: str | None) -> Any:
    """From Avro's JSON, which has other type names, spells out nulls, and may wrap optional values.

    `field` is the name that the value stands under. With None, nothing is unwrapped.
    """
    if isinstance(value, list):
        return [_pegasus(item, field) for item in value]
    if not isinstance(value, dict):
        return value
    members = {}
    for name, inner in value.items():
        if type(inner) in _NESTED:
            if field is not None and len(inner) == 1 and _may_be_wrapped(field, name, inner):
                inner = _unwrapped(inner)
            inner = _pegasus(inner, field and name)
        if inner is not None:
            members[name.replace(_AVRO_NAMESPACE, _NAMESPACE)] = inner
    chosen = members.get("fieldDiscriminator")
    return {chosen: members[chosen]} if chosen in members else members


def _may_be_wrapped(parent: str, name: str, value: Collection[Any]) -> bool:
    return not _is_union(parent, name) and (name not in _FREE_KEYS or "map" in value)


@lru_cache(maxsize=1024)
def _is_union(parent: str, name: str) -> bool:
    return bool(_UNIONS.fullmatch(f"{parent}/{name}"))


def _unwrapped(value: Any) -> Any:
    """`{"string": "x"}` is `"x"`."""
    if isinstance(value, dict) and len(value) == 1:
        [(name, inner)] = value.items()
        if name.startswith(_NAMESPACE) or isinstance(inner, _AVRO_TYPES.get(name, ())):
            return inner
    return value
