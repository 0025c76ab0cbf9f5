"""A step's `approve`, and who may then decide."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationInfo

from mcl_actions.actions.action import Execution
from mcl_actions.actions.messages.audience import Audience
from mcl_actions.actions.messages.people import Contact, find, is_channel, is_group
from mcl_actions.actions.messages.targets import Targets
from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.documents.validation import validated
from mcl_actions.durations import Duration
from mcl_actions.filters.fields import ACTIVITY_ASPECTS, is_active, items_in

_MEMBERSHIPS = ("IsMemberOfGroup", "IsMemberOfNativeGroup")
_GROUPS = {"groupMembership": "groups", "nativeGroupMembership": "nativeGroups"}
STANDING_ASPECTS = frozenset({*_GROUPS, *ACTIVITY_ASPECTS})


class Approve(BaseModel):
    """A person says yes before the step is performed. Recipients alone stand for `by`."""

    model_config = YAML_MAP

    by: Targets = Field(min_length=1)
    """Who is asked, written like `to`. The first answer counts."""
    expires: Duration = 7 * 86400.0
    """How long they have. No answer is a no."""
    via: str | None = None
    """The Slack connection to ask through. By default the first."""
    second_person: bool = False
    """Whether the yes of whoever made the change does not count."""


def read_approve(written: Any, info: ValidationInfo) -> Approve:
    """A routing table has a `by` too, and is told apart by its `map`."""
    if isinstance(written, bool):
        raise ValueError('say who approves, such as "@ann", "#stewards" or owners')
    if isinstance(written, dict) and "map" not in written and written.keys() & Approve.model_fields:
        return validated(Approve, written, info.context)
    try:
        return validated(Approve, {"by": written}, info.context)
    except Mistakes as error:
        raise Mistakes([each.moved(each.place[1:]) for each in error.mistakes]) from None


class Approvers(NamedTuple):
    names: list[str]
    by_address: dict[str, str]
    """Who is behind each URN, e-mail address, member id and channel."""
    members: list[str]
    """Those of the addresses that count only through a group."""
    authors: list[str]
    """With `second_person`, the addresses whose yes does not count."""


async def asked_by(approve: Approve, execution: Execution) -> list[Contact]:
    """Whether or not any service can reach them."""
    audience = Audience(execution, lambda contact: [contact["id"]])
    await audience.include(approve.by)
    return [each.contact for each in audience.recipients]


async def approvers_of(approve: Approve, execution: Execution) -> Approvers:
    """A group stands for its members as they are now, and not for whoever else is in its channel."""
    contacts, catalogue = await asked_by(approve, execution), execution.catalogue
    groups = (catalogue.related(each["id"], "INCOMING", _MEMBERSHIPS) for each in contacts if is_group(each))
    members = {member for found in await asyncio.gather(*groups) for member in found}
    everyone = [*await asyncio.gather(*(find(member, catalogue) for member in sorted(members))), *contacts]
    by_address = _by_address(everyone)
    actors = {match.event.actor for match in execution.matches if match.event.actor and approve.second_person}
    authors = await asyncio.gather(*(find(actor, catalogue) for actor in sorted(actors)))
    return Approvers(
        names=[each["name"] for each in contacts],
        by_address=by_address,
        members=sorted(by_address.keys() - _by_address(contacts)),
        authors=list(_by_address(authors)),
    )


def _by_address(contacts: Iterable[Contact]) -> dict[str, str]:
    return {address: each["id"] for each in contacts for address in _addresses(each) if address}


def _addresses(contact: Contact) -> Iterable[str | None]:
    if is_group(contact) or is_channel(contact):
        return [contact["id"]]
    return contact["id"], contact["slack"], (contact["email"] or "").lower()


def standing_in(user: str, aspects: Aspects) -> frozenset[str]:
    """The user and their groups, by their `STANDING_ASPECTS`. Empty for one who is no longer active."""
    groups = [group for aspect, key in _GROUPS.items() for group in items_in(aspects, aspect, key)]
    return frozenset({user, *groups} if is_active(aspects) else ())
