"""What people call an entity. Ids are often GUIDs."""

from collections.abc import Iterator

from mcl_actions.datahub.catalogue import Aspects, Catalogue
from mcl_actions.datahub.urn import Urn

NAME_ASPECTS: dict[str, tuple[str, ...]] = {
    "businessAttribute": ("businessAttributeInfo",),
    "chart": ("chartInfo",),
    "container": ("containerProperties",),
    "corpGroup": ("corpGroupInfo",),
    "corpuser": ("corpUserEditableInfo", "corpUserInfo"),
    "dashboard": ("dashboardInfo",),
    "dataFlow": ("dataFlowInfo",),
    "dataJob": ("dataJobInfo",),
    "dataProduct": ("dataProductProperties",),
    "dataset": ("editableDatasetProperties", "datasetProperties"),
    "domain": ("domainProperties",),
    "glossaryNode": ("glossaryNodeInfo",),
    "glossaryTerm": ("glossaryTermInfo",),
    "mlModel": ("mlModelProperties",),
    "mlModelGroup": ("mlModelGroupProperties",),
    "notebook": ("notebookInfo",),
    "ownershipType": ("ownershipTypeInfo",),
    "structuredProperty": ("propertyDefinition",),
    "tag": ("tagProperties",),
}
"""By entity type, the aspects that may hold its name, the preferred one first."""

_NAME_FIELDS = ("displayName", "fullName", "name")
_TITLED = frozenset({"chartInfo", "dashboardInfo", "notebookInfo"})  # A user's `title` is their job.


async def display_name(catalogue: Catalogue, urn: str) -> str:
    names = NAME_ASPECTS.get(Urn.lenient(urn).type)
    return name_in(urn, (await catalogue.aspects(urn, names) if names else None) or {})


def name_in(urn: str, aspects: Aspects) -> str:
    """The display name among aspects already read, else the name in the URN."""
    return next(_names(urn, aspects))


def is_called(urn: str, aspects: Aspects, name: str) -> bool:
    qualified = (str(aspect.get("qualifiedName", "")) for aspect in aspects.values())
    return any(known and name.casefold() == known.casefold() for known in (*_names(urn, aspects), *qualified))


def is_removed(aspects: Aspects) -> bool:
    """Whether the `status` among these aspects says soft-deleted."""
    return bool(aspects.get("status", {}).get("removed"))


def _names(urn: str, aspects: Aspects) -> Iterator[str]:
    parsed = Urn.lenient(urn)
    for aspect in NAME_ASPECTS.get(parsed.type, ()):
        for field in ("title",) if aspect in _TITLED else _NAME_FIELDS:
            if name := str(aspects.get(aspect, {}).get(field) or "").strip():
                yield name
    yield parsed.name
