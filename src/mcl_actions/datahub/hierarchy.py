"""What lies above and beneath a domain, a container or a term, and the assets of these and of people."""

from collections.abc import Iterable
from dataclasses import dataclass

from mcl_actions.datahub.catalogue import Catalogue, Direction
from mcl_actions.datahub.lineage import for_each
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.urn import Urn, split_schema_field

MOST_ASSETS = 10_000

_PARENTS = {
    "domain": {"domainProperties": "parentDomain"},
    "container": {"container": "container"},
    "glossaryNode": {"glossaryNodeInfo": "parentNode"},
    "glossaryTerm": {"glossaryTermInfo": "parentNode", "glossaryRelatedTerms": "isRelatedTerms"},
}
"""By entity type, the aspects and keys that name its parents. A term is beneath those it inherits from."""
NESTED_TYPES = frozenset(_PARENTS)
PARENT_ASPECTS = {entity_type: frozenset(aspects) for entity_type, aspects in _PARENTS.items()}

_TO_ASSETS: dict[str, tuple[Direction, tuple[str, ...]]] = {
    "corpuser": ("INCOMING", ("OwnedBy",)),
    "corpGroup": ("INCOMING", ("OwnedBy",)),
    "tag": ("INCOMING", ("TaggedWith", "SchemaFieldTaggedWith", "EditableSchemaFieldTaggedWith")),
    "glossaryTerm": (
        "INCOMING",
        ("TermedWith", "SchemaFieldWithGlossaryTerm", "EditableSchemaFieldWithGlossaryTerm"),
    ),
    "glossaryNode": ("INCOMING", ("IsPartOf",)),
    "domain": ("INCOMING", ("AssociatedWith", "IsPartOf")),
    "container": ("INCOMING", ("IsPartOf",)),
    "dataProduct": ("OUTGOING", ("DataProductContains",)),
}
TYPES_WITH_ASSETS = frozenset(_TO_ASSETS)
ASSET_RELATIONSHIPS = frozenset(name for _, names in _TO_ASSETS.values() for name in names)
_NESTS = {"domain": {"domain"}, "container": {"container"}, "glossaryNode": {"glossaryNode", "glossaryTerm"}}
"""By entity type, what it holds whose assets are its own too."""
_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Assets:
    urns: list[str]
    capped: bool = False
    """Whether there are more than these."""


async def assets(catalogue: Catalogue, urn: str, *, most: int = MOST_ASSETS) -> Assets:
    """What a user or group owns, what carries a tag or term, or what lies in a domain, container or product.

    A table counts if a column carries it, and so does all in a sub-domain or an inner container.
    Whatever is soft-deleted does not. Any other type of entity has none.
    """
    nests = _NESTS.get(Urn.lenient(urn).type, set())
    found: dict[str, None] = {}
    seen, holders = {urn}, [urn]
    while holders and len(found) <= most:
        batch, holders = holders[:_AT_ONCE], holders[_AT_ONCE:]
        answers = await for_each(lambda holder: _held_by(catalogue, holder), batch)
        new = [
            other for other in dict.fromkeys(each for held in answers for each in held) if other not in seen
        ]
        seen.update(new)
        for other in await _present(catalogue, new, most + 1):
            entity_type = Urn.lenient(other).type
            if entity_type in nests:
                holders.append(other)
            if entity_type not in nests or entity_type == "container":
                found[other] = None
    return Assets(sorted(found)[:most], len(found) > most)


async def _held_by(catalogue: Catalogue, urn: str) -> list[str]:
    way = _TO_ASSETS.get(Urn.lenient(urn).type)
    held = await catalogue.related(urn, *way) if way else ()
    return [(split_schema_field(other) or [other])[0] for other in held]


async def _present(catalogue: Catalogue, urns: list[str], enough: int) -> list[str]:
    """The graph shows what is soft-deleted on older servers, and around an entity that is itself."""
    present: list[str] = []
    for start in range(0, len(urns), 1000):
        batch = urns[start : start + 1000]
        states = await for_each(lambda urn: catalogue.aspects(urn, ["status"]), batch, at_once=len(batch))
        present += [urn for urn, state in zip(batch, states, strict=True) if not is_removed(state or {})]
        if len(present) >= enough:
            break
    return present


async def ancestors(catalogue: Catalogue, urn: str) -> list[str]:
    """Nearest first. DataHub's API accepts a circle of parents, so each is visited once."""
    found = [urn]
    for each in found:
        found += [parent for parent in await _parents(catalogue, each) if parent not in found]
    return found[1:]


async def _parents(catalogue: Catalogue, urn: str) -> Iterable[str]:
    keys = _PARENTS.get(Urn.lenient(urn).type, {})
    aspects = (await catalogue.aspects(urn, keys) if keys else None) or {}
    named = [aspects.get(aspect, {}).get(key) or [] for aspect, key in keys.items()]
    return [parent for value in named for parent in ([value] if isinstance(value, str) else value)]


async def children(catalogue: Catalogue, urn: str) -> list[str]:
    """The domains, containers, term groups or terms directly beneath it."""
    if Urn.lenient(urn).type not in NESTED_TYPES:
        return []
    related = await catalogue.related(urn, "INCOMING", ("IsPartOf", "IsA"))
    return [other for other in related if Urn.lenient(other).type in NESTED_TYPES]
