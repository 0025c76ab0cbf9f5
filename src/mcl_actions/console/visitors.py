"""Who is using the console, and in which role. Names and groups come from DataHub: we keep no accounts."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

from cachetools import LRUCache

from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.names import NAME_ASPECTS, name_in
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError
from mcl_actions.filters.fields import ACTIVITY_ASPECTS, is_active, items_in
from mcl_actions.store.database import Clock
from mcl_actions.workspace.settings import EVERYONE, ConsoleSettings

_MEMBERSHIPS = {"groupMembership": "groups", "nativeGroupMembership": "nativeGroups"}
_ASPECTS = frozenset({*_MEMBERSHIPS, *ACTIVITY_ASPECTS, *NAME_ASPECTS["corpuser"]})
_FRESH_FOR = 60.0
_PATIENCE = 3.0

log = logging.getLogger(__name__)


class Role(IntEnum):
    NONE = 0
    VIEWER = 1
    OPERATOR = 2


@dataclass(frozen=True, slots=True)
class Visitor:
    who: str
    """For the audit log: a user's URN, or else how they got in."""
    name: str
    role: Role
    urns: frozenset[str] = frozenset()
    """The user and their groups. Empty for whoever has the shared token, or needs none."""
    email: str = ""
    """As ingestion gave it, and not the one that people can edit."""

    @property
    def addresses(self) -> frozenset[str]:
        """All by which a request for approval may name them."""
        return self.urns | {self.email.lower()} if self.email else self.urns

    @property
    def is_operator(self) -> bool:
        return self.role is Role.OPERATOR

    def may_act_for(self, people: Collection[str]) -> bool:
        """Whether they are one of these users, in one of these groups, or an operator."""
        return self.is_operator or not self.urns.isdisjoint(people)


WITH_TOKEN = Visitor("someone with the console token", "", Role.OPERATOR)
AT_LOOPBACK = Visitor("someone at the console", "", Role.OPERATOR)


class Directory:
    """While DataHub is away, which is when operators need the console most, its last answer stands."""

    def __init__(self, settings: ConsoleSettings, gms: Gms, clock: Clock) -> None:
        self._settings = settings
        self._reader = EntityReader(gms)
        self._clock = clock
        self._known: LRUCache[str, tuple[float, Aspects]] = LRUCache(10_000)

    async def visitor(self, user: str) -> Visitor:
        aspects = await self._aspects(user)
        groups = (group for each in _MEMBERSHIPS.items() for group in items_in(aspects, *each))
        urns = frozenset({user, *groups})
        role = self._role(urns) if is_active(aspects) else Role.NONE
        return Visitor(
            user, name_in(user, aspects), role, urns, aspects.get("corpUserInfo", {}).get("email") or ""
        )

    def _role(self, urns: frozenset[str]) -> Role:
        """Display names do not count, because people can change their own."""
        names = {EVERYONE, *urns, *(Urn.lenient(urn).name for urn in urns)}
        for role, listed in (
            (Role.OPERATOR, self._settings.operators),
            (Role.VIEWER, self._settings.viewers),
        ):
            if any(each.removeprefix("@") in names for each in listed):
                return role
        return Role.NONE

    async def _aspects(self, user: str) -> Aspects:
        read_at, aspects = self._known.get(user, (float("-inf"), {}))
        if self._clock() - read_at > _FRESH_FOR:
            try:
                found = await asyncio.wait_for(self._reader.read(user, _ASPECTS), _PATIENCE)
                aspects = found.aspects if found else {}
            except (DeliveryError, TimeoutError) as error:
                log.warning("the groups of %s cannot be read: %s", user, str(error) or "DataHub is slow")
            self._known[user] = self._clock(), aspects
        return aspects
