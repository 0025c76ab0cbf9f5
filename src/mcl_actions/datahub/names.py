"""What people call an entity, and which entity a short name such as `pii` means. Ids are often GUIDs."""

from collections.abc import Iterator

from mcl_actions.datahub.assertions import check_name
from mcl_actions.datahub.catalogue import Aspects, Catalogue
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import Refused

NAME_ASPECTS: dict[str, tuple[str, ...]] = {
    "agentSkill": ("agentSkillInfo",),
    "aiAgent": ("aiAgentInfo",),
    "api": ("apiProperties",),
    "application": ("applicationProperties",),
    "assertion": ("assertionInfo",),
    "businessAttribute": ("businessAttributeInfo",),
    "chart": ("chartInfo",),
    "container": ("containerProperties",),
    "corpGroup": ("corpGroupInfo",),
    "corpuser": ("corpUserEditableInfo", "corpUserInfo"),
    "dashboard": ("dashboardInfo",),
    "dataFlow": ("dataFlowInfo",),
    "dataHubPageModule": ("dataHubPageModuleProperties",),
    "dataHubPolicy": ("dataHubPolicyInfo",),
    "dataHubRole": ("dataHubRoleInfo",),
    "dataHubView": ("dataHubViewInfo",),
    "dataJob": ("dataJobInfo",),
    "dataPlatform": ("dataPlatformInfo",),
    "dataPlatformInstance": ("dataPlatformInstanceProperties",),
    "dataProcessInstance": ("dataProcessInstanceProperties",),
    "dataProduct": ("dataProductProperties",),
    "dataType": ("dataTypeInfo",),
    "dataset": ("editableDatasetProperties", "datasetProperties"),
    "document": ("documentInfo",),
    "domain": ("domainProperties",),
    "entityType": ("entityTypeInfo",),
    "erModelRelationship": ("editableERModelRelationshipProperties", "erModelRelationshipProperties"),
    "form": ("formInfo",),
    "glossaryNode": ("glossaryNodeInfo",),
    "glossaryTerm": ("glossaryTermInfo",),
    "incident": ("incidentInfo",),
    "lifecycleStageType": ("lifecycleStageTypeInfo",),
    "metric": ("metricInfo",),
    "mlModel": ("mlModelProperties",),
    "mlModelGroup": ("mlModelGroupProperties",),
    "notebook": ("notebookInfo",),
    "ownershipType": ("ownershipTypeInfo",),
    "query": ("queryProperties",),
    "repository": ("repositoryProperties",),
    "role": ("roleProperties",),
    "searchTemplate": ("searchTemplateProperties",),
    "semanticModel": ("semanticModelInfo",),
    "service": ("serviceProperties",),
    "structuredProperty": ("propertyDefinition",),
    "tag": ("tagProperties",),
    "test": ("testInfo",),
}
"""By entity type, the aspects that may hold its name, the preferred one first."""

_NAME_FIELDS = ("displayName", "fullName", "name")
# A user's `title` is their job.
_TITLED = frozenset({"chartInfo", "dashboardInfo", "documentInfo", "incidentInfo", "notebookInfo"})


async def display_name(catalogue: Catalogue, urn: str) -> str:
    names = NAME_ASPECTS.get(Urn.lenient(urn).type)
    return name_in(urn, (await catalogue.aspects(urn, names) if names else None) or {})


def name_in(urn: str, aspects: Aspects) -> str:
    """The display name among aspects already read, else the name in the URN."""
    return next(_names(urn, aspects))


def is_called(urn: str, aspects: Aspects, name: str) -> bool:
    qualified = (str(aspect.get("qualifiedName", "")) for aspect in aspects.values())
    # Of a user's addresses, DataHub can search only this one.
    address = str(aspects.get("corpUserInfo", {}).get("email") or "")
    spellings = (*_names(urn, aspects), *qualified, address)
    return any(known and name.casefold() == known.casefold() for known in spellings)


def is_removed(aspects: Aspects) -> bool:
    """Whether the `status` among these aspects says soft-deleted."""
    return bool(aspects.get("status", {}).get("removed"))


def _names(urn: str, aspects: Aspects) -> Iterator[str]:
    parsed = Urn.lenient(urn)
    if check := check_name(aspects.get("assertionInfo", {})):
        yield check
    for aspect in NAME_ASPECTS.get(parsed.type, ()):
        for field in ("title",) if aspect in _TITLED else _NAME_FIELDS:
            if name := str(aspects.get(aspect, {}).get(field) or "").strip():
                yield name
    yield parsed.name


OWNER = "owner"
"""Stands for an entity type where either a user or a group is meant."""

_URN_ESCAPES = str.maketrans({",": "%2C", "(": "%28", ")": "%29", "\u241f": "%E2%90%9F"})


def types_of(entity_type: str) -> tuple[str, ...]:
    return ("corpuser", "corpGroup") if entity_type == OWNER else (entity_type,)


def urn_for(entity_type: str, name: str) -> str:
    """The URN whose id is this name."""
    return f"urn:li:{entity_type}:{name.translate(_URN_ESCAPES)}"


async def resolve(catalogue: Catalogue, entity_type: str, name: str) -> str:
    """A full URN as it is, else the one entity with that id, display name or e-mail address.

    An id spelled exactly wins over namesakes. A tag that does not exist gets the URN that it would have.
    """
    if name.startswith("urn:li:"):
        return name
    types = types_of(entity_type)
    found = [urn for each in types for urn in await catalogue.named(each, name)]
    found = [urn for urn in found if urn.split(":", 3)[3] == name] or found
    if len(found) == 1:
        return found[0]
    if found:
        raise Refused(f"'{name}' could mean {' or '.join(found[:5])}; write the full URN")
    if entity_type == "tag":
        return urn_for("tag", name)
    raise Refused(f"DataHub has no {' or '.join(types)} called '{name}'; create it, or write its full URN")
