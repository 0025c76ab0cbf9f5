"""From the short name in a step (`pii`) to the one entity that it means."""

from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.errors import Refused

OWNER = "owner"
"""Stands for an entity type where either a user or a group is meant."""

_URN_ESCAPES = str.maketrans({",": "%2C", "(": "%28", ")": "%29", "\u241f": "%E2%90%9F"})


def types_of(entity_type: str) -> tuple[str, ...]:
    return ("corpuser", "corpGroup") if entity_type == OWNER else (entity_type,)


async def resolve(catalogue: Catalogue, entity_type: str, name: str) -> str:
    """A full URN as it is, else the one entity with that id or display name.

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
        return f"urn:li:tag:{name.translate(_URN_ESCAPES)}"
    raise Refused(f"DataHub has no {' or '.join(types)} called '{name}'; create it, or write its full URN")
