"""Who is using the console, and in which role. Names and groups come from DataHub: we keep no accounts."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from cachetools import LRUCache

from mcl_actions.actions.messages.approvers import STANDING_ASPECTS, standing_in
from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.names import NAME_ASPECTS, name_in
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError
from mcl_actions.store import approvals
from mcl_actions.store.database import Clock
from mcl_actions.store.deciding import Decider
from mcl_actions.workspace.settings import EVERYONE, ConsoleSettings

_ASPECTS = frozenset({*STANDING_ASPECTS, *NAME_ASPECTS["corpuser"]})
_FRESH_FOR = 60.0
_STANDS_FOR = 3600.0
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
    is_confirmed: bool = True
    """False while DataHub is away, and all this is what it said some time ago."""

    @property
    def addresses(self) -> frozenset[str]:
        """All by which a request for approval may name them."""
        return self.urns | {self.email.lower()} if self.email else self.urns

    @property
    def is_operator(self) -> bool:
        return self.role is Role.OPERATOR

    @property
    def decider(self) -> Decider:
        return Decider(self.who, self.addresses, self.is_operator)

    @property
    def waiting_for_them(self) -> approvals.Search:
        approver = None if self.is_operator else self.addresses
        return approvals.Search(is_waiting=True, approver=approver, not_by=self.addresses)

    @property
    def doubt(self) -> str | None:
        """Why a list of what is theirs may be incomplete."""
        return None if self.is_confirmed else "DataHub did not answer, so your groups may be out of date"

    def may_act_for(self, people: Collection[str]) -> bool:
        """Whether they are one of these users, in one of these groups, or an operator."""
        return self.is_operator or not self.urns.isdisjoint(people)


WITH_TOKEN = Visitor("someone with the console token", "", Role.OPERATOR)
AT_LOOPBACK = Visitor("someone at the console", "", Role.OPERATOR)


class _Answer(NamedTuple):
    aspects: Aspects
    read_at: float
    asked_at: float
    """Later than `read_at` if DataHub has failed to answer since."""


class Directory:
    """Operators need the console most while DataHub is away, so its last answer stands for an hour."""

    def __init__(self, settings: ConsoleSettings, gms: Gms, clock: Clock) -> None:
        self._settings = settings
        self._reader = EntityReader(gms)
        self._clock = clock
        self._known: LRUCache[str, _Answer] = LRUCache(10_000)

    async def visitor(self, user: str, *, insist: bool = False) -> Visitor | None:
        """None if DataHub cannot say. One that has just failed to is asked again only with `insist`."""
        now = self._clock()
        answer = self._known.get(user)
        if answer and now - answer.read_at > _STANDS_FOR:
            answer = None
        if answer is None or now - (answer.read_at if insist else answer.asked_at) > _FRESH_FOR:
            answer = await self._ask(user, answer)
        if answer is None:
            return None
        self._known[user] = answer
        urns = standing_in(user, answer.aspects)
        return Visitor(
            who=user,
            name=name_in(user, answer.aspects),
            role=self._role(urns) if urns else Role.NONE,
            urns=urns,
            email=answer.aspects.get("corpUserInfo", {}).get("email") or "",
            is_confirmed=answer.read_at == answer.asked_at,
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

    async def _ask(self, user: str, last: _Answer | None) -> _Answer | None:
        now = self._clock()
        try:
            found = await asyncio.wait_for(self._reader.read(user, _ASPECTS), _PATIENCE)
        except (DeliveryError, TimeoutError) as error:
            log.warning("the groups of %s cannot be read: %s", user, str(error) or "DataHub is slow")
            return last and last._replace(asked_at=now)
        return _Answer(found.aspects if found else {}, now, now)
