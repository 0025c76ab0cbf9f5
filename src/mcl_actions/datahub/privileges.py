"""What DataHub's policies let our token do. Asking changes nothing."""

from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.search import graphql, graphql_type
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import Misconfigured, Refused

_SYSTEM = "urn:li:corpuser:__datahub_system"
"""Allowed everything before any policy is read. With authentication off, everyone is this user."""
_GUEST = "urn:li:corpuser:guest"
_OUTSIDE_POLICIES = ("incident", "test", "schemaField")
"""A policy cannot name these types, and the Editor role does not list them."""
_ME = "query me { me { corpUser { urn } } }"
_GRANTED = (
    "query granted($input: GetGrantedPrivilegesInput!) { getGrantedPrivileges(input: $input) { privileges } }"
)
_TITLES = {
    "EDIT_ENTITY": "Edit Entity",
    "DELETE_ENTITY": "Delete",
    "MANAGE_USERS_AND_GROUPS": "Manage Users & Groups",
    "MANAGE_POLICIES": "Manage Policies",
}


def _any_of(entity_type: str, deletes: bool) -> list[str]:
    """As DataHub's `PoliciesConfig` has it for the REST APIs, where Edit Tags and the like do not count."""
    if entity_type in ("corpuser", "corpGroup"):
        return ["MANAGE_USERS_AND_GROUPS", *([] if deletes else ["UPDATE_USERS_AND_GROUPS"])]
    if entity_type == "dataHubPolicy":
        return ["MANAGE_POLICIES"]
    return ["DELETE_ENTITY" if deletes else "EDIT_ENTITY"]


async def check_caller(gms: Gms) -> str:
    """Says whom DataHub takes us for."""
    actor = await _caller(gms)
    if actor == _GUEST and gms.settings.token:
        raise Misconfigured(
            "DataHub did not accept `datahub.token`, and takes us for its guest; make a new token"
        )
    return f"DataHub takes us for {actor}"


async def require_privilege(gms: Gms, urn: str, *, deletes: bool = False) -> str:
    """Says why the token may write to the entity, or delete an aspect of it, or else raises `Refused`."""
    if gms.settings.write == "kafka" and not deletes:
        return "DataHub checks no privilege for what comes through Kafka"
    actor = await _caller(gms)
    if actor == _SYSTEM:
        return "DataHub's system user may do anything"
    entity_type = Urn.lenient(urn).type
    resource = {"resourceType": graphql_type(entity_type), "resourceUrn": urn}
    granted = await graphql(
        gms, "check of privileges", _GRANTED, {"actorUrn": actor, "resourceSpec": resource}
    )
    enough = _any_of(entity_type, deletes)
    if not set(granted["privileges"]).isdisjoint(enough):
        return f"granted on {urn}"
    title = _TITLES[enough[0]]
    remedy = "grant it in a policy"
    if entity_type in _OUTSIDE_POLICIES:
        remedy = f"the Editor role is not enough: it takes Admin, or a policy with {title} on all resources"
    raise Refused(
        f"{actor} lacks the privilege {title} ({enough[0]}) on {urn}, "
        f"so DataHub will refuse such a write unless its REST authorization is off; {remedy}"
    )


async def _caller(gms: Gms) -> str:
    return str((await graphql(gms, "check of the token", _ME))["corpUser"]["urn"])
