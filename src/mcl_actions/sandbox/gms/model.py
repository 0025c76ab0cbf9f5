"""URNs, aspects' classes, and the ways in which the stand-in says no."""

from collections.abc import Iterator, Sized
from typing import Any
from urllib.parse import quote

from mcl_actions.datahub.metadata_model import aspect_classes
from mcl_actions.errors import Error

Json = dict[str, Any]

SYSTEM_ACTOR = "urn:li:corpuser:__datahub_system"

LINEAGE = frozenset(
    {"upstreamLineage", "dataJobInputOutput", "chartInfo", "dashboardInfo"}
    | {"dataProcessInstanceInput", "dataProcessInstanceOutput"}
    | {"mlModelProperties", "mlFeatureProperties", "mlPrimaryKeyProperties"}
)

RESULT_WINDOW = 10_000
"""A search engine neither pages nor counts beyond this."""

_LONGEST_URN = 512
_KEY_FIELDS = {
    "assertion": "assertionId",
    "chart": "dashboardTool chartId",
    "container": "guid",
    "corpGroup": "name",
    "corpuser": "username",
    "dashboard": "dashboardTool dashboardId",
    "dataFlow": "orchestrator flowId cluster",
    "dataJob": "flow jobId",
    "dataPlatform": "platformName",
    "dataPlatformInstance": "platform instance",
    "dataset": "platform name origin",
    "glossaryNode": "name",
    "glossaryTerm": "name",
    "mlFeature": "featureNamespace name",
    "mlFeatureTable": "platform name",
    "mlModel": "platform name origin",
    "mlModelDeployment": "platform name origin",
    "mlModelGroup": "platform name origin",
    "mlPrimaryKey": "featureNamespace name",
    "notebook": "notebookTool notebookId",
    "schemaField": "parent fieldPath",
    "tag": "name",
}


class Rejection(Error):
    """The server says no. Its two APIs give different statuses for one cause."""

    restli = 400
    openapi = 400


class Unparsable(Rejection):
    """Rest.li logs such a proposal, skips it, and answers 200."""


class Invalid(Rejection):
    restli = 422


class Conflict(Invalid):
    openapi = 412


class Unpatchable(Rejection):
    restli = 500


class Missing(Rejection):
    restli = openapi = 404


class Forbidden(Rejection):
    restli = openapi = 403


def total_of(hits: Sized) -> int:
    return min(len(hits), RESULT_WINDOW)


def entity_type(urn: str) -> str:
    return urn.split(":", 3)[2]


def key_aspect(urn: str) -> str:
    kind = entity_type(urn)
    return "corpUserKey" if kind == "corpuser" else f"{kind}Key"


def key_of(urn: str) -> Json:
    """The value of an entity's key aspect, which is also the check that its URN is well formed."""
    pieces = urn.split(":", 3)
    if len(pieces) < 4 or pieces[:2] != ["urn", "li"] or not all(pieces):
        raise Unparsable(f"Invalid urn: {urn}")
    parts = _split(pieces[3][1:-1]) if pieces[3].startswith("(") and pieces[3].endswith(")") else [pieces[3]]
    names = _KEY_FIELDS.get(pieces[2], "id").split()
    if (
        not all(parts)
        or urn.count("(") != urn.count(")")
        or (pieces[2] in _KEY_FIELDS and len(parts) != len(names))
    ):
        raise Unparsable(f"Invalid urn: {urn}")
    return dict(zip(names, parts, strict=False))


def check_writable(urn: str) -> None:
    key_of(urn)
    too_long = entity_type(urn) != "schemaField" and len(quote(urn, safe="")) > _LONGEST_URN
    if too_long or urn != urn.strip() or "␟" in urn:
        raise Unparsable(f"Invalid urn: {urn}")


def _split(key: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for position, character in enumerate(key):
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            parts.append(key[start:position])
            start = position + 1
    return [*parts, key[start:]]


def class_of(aspect: str) -> str:
    """`globalTags` is a `com.linkedin.common.GlobalTags`."""
    return f"com.linkedin.{aspect_classes().get(aspect, aspect)}"


def aspect_of(class_name: str) -> str:
    """A class that DataHub does not ship is taken to be named after its aspect."""
    name = class_name.rpartition(".")[2]
    known = (aspect for aspect, each in aspect_classes().items() if each.endswith(f".{name}"))
    return next(known, name[:1].lower() + name[1:])


def values_at(value: Any, path: str) -> Iterator[Any]:
    """Whatever lies at a dotted path, through any lists on the way."""
    if isinstance(value, list):
        for item in value:
            yield from values_at(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict):
        name, _, rest = path.partition(".")
        if value.get(name) is not None:
            yield from values_at(value[name], rest)
