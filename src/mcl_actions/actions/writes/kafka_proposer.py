"""`datahub.write: kafka`: proposals go on DataHub's topic, which gives no reply.

So each waits until DataHub shows it, or until it comes back on the failed-proposal topic.
"""

import asyncio
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from cachetools import TTLCache

from mcl_actions.changes.diff import diff
from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.proposals import ABSENT, UNNUMBERED, Proposal, Proposer, as_record
from mcl_actions.errors import Misconfigured, Refused, Unavailable
from mcl_actions.events.event import OWN_APP_SOURCE, SYSTEM_ACTOR, Event
from mcl_actions.events.source_settings import KafkaSettings

_ID_PROPERTY = "proposalId"
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_WAIT_FOR_REFUSAL = 2.0
_TAKEN_AS_LOST_AFTER = 600.0
_MOST_UNANSWERED = 10_000


@dataclass(frozen=True, slots=True)
class _Sent:
    proposal: Proposal
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    observed_at: int = field(default_factory=lambda: round(time.time() * 1000))
    """DataHub stores this with any write, where it keeps `properties` only from an aspect's first."""
    refusal: asyncio.Future[str] = field(default_factory=asyncio.Future)


class KafkaProposer(Proposer):
    def __init__(self, gms: Gms, kafka: KafkaSettings) -> None:
        from mcl_actions.actions.writes.proposal_topics import ProposalTopics

        super().__init__(gms, OWN_APP_SOURCE)
        self._reader = EntityReader(gms)
        self._topics = ProposalTopics(kafka, gms.settings.timeout, self._hear)
        self._unanswered: TTLCache[tuple[str, str, str], _Sent] = TTLCache(
            _MOST_UNANSWERED, _TAKEN_AS_LOST_AFTER
        )
        """By the version of an aspect that it rests on. Of several on one version, only one can pass."""

    async def propose(self, proposal: Proposal) -> None:
        if proposal.value is None:
            await super().propose(proposal)
            return
        basis = _basis_of(proposal)
        # While DataHub is behind, each further attempt would only lengthen its queue.
        if (earlier := self._unanswered.get(basis)) and await self._has_moved_on(earlier):
            return
        sent = self._unanswered[basis] = _Sent(proposal)
        try:
            await self._topics.produce(self._record(sent))
        except BaseException:
            self._unanswered.pop(basis, None)
            raise
        await self._wait_for(sent)

    async def check(self) -> str:
        return await self._topics.check()

    async def close(self) -> None:
        await self._topics.close()
        await super().close()

    def _record(self, sent: _Sent) -> dict[str, Any]:
        properties = {"appSource": OWN_APP_SOURCE, _ID_PROPERTY: sent.id}
        return as_record(sent.proposal) | {
            "systemMetadata": {"lastObserved": sent.observed_at, "properties": properties},
            "headers": {"If-Version-Match": sent.proposal.if_version},
        }

    def _hear(self, failed: Event) -> None:
        properties = (failed.record.get("systemMetadata") or {}).get("properties") or {}
        version = (failed.record.get("headers") or {}).get("If-Version-Match", "")
        sent = self._unanswered.get((failed.urn, failed.aspect, version))
        if sent and sent.id == properties.get(_ID_PROPERTY) and not sent.refusal.done():
            [change] = diff(failed, "proposal.failed")
            sent.refusal.set_result(str(change.fields["error"]))

    async def _has_moved_on(self, earlier: _Sent) -> bool:
        """Whether it changed the aspect, once DataHub has dealt with it."""
        try:
            return await self._wait_for(earlier) != earlier.proposal.if_version
        except Refused:
            return False

    async def _wait_for(self, sent: _Sent) -> str:
        """The aspect's version afterwards. If time runs out, the proposal stays unanswered."""
        timeout = self._gms.settings.timeout
        try:
            async with asyncio.timeout(timeout):
                version, is_ours = await self._watch(sent)
        except TimeoutError:
            raise Unavailable(
                f"DataHub has neither shown nor refused a proposal within {timeout:g} s; "
                "its consumer of proposals may be behind, or not running"
            ) from None
        if not is_ours:
            await asyncio.wait([sent.refusal], timeout=_WAIT_FOR_REFUSAL)
        self._unanswered.pop(_basis_of(sent.proposal), None)
        if sent.refusal.done():
            raise Refused(f"DataHub refused the proposal: {sent.refusal.result()}")
        return version

    async def _watch(self, sent: _Sent) -> tuple[str, bool]:
        """Until the aspect changes or the refusal comes. Gives the version, and if it is plainly ours."""
        before = sent.proposal.if_version
        pause = _FIRST_PAUSE
        while True:
            # Those that wake at the same instant share a request.
            await asyncio.wait([sent.refusal], timeout=pause - time.monotonic() % _FIRST_PAUSE)
            if sent.refusal.done():
                return before, False
            system = await self._system_metadata(sent.proposal)
            version = system.get("version", UNNUMBERED)
            if system.get("lastObserved") == sent.observed_at:
                return version, True
            if version != before:
                _refuse_if_a_person_came_first(sent, system)
                return version, False
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _system_metadata(self, proposal: Proposal) -> dict[str, Any]:
        try:
            stored = await self._reader.read(proposal.urn, [proposal.aspect], assume_exists=True)
        except (Refused, Misconfigured) as error:  # These would pass for a refusal of the write itself.
            raise Unavailable(f"the write could not be read back: {error}", ambiguous=True) from error
        return (stored.system if stored else {}).get(proposal.aspect, {"version": ABSENT})


def proposer_for(gms: Gms, kafka: KafkaSettings | None) -> Proposer:
    """The one that `datahub.write` names."""
    if gms.settings.write != "kafka":
        return Proposer(gms, OWN_APP_SOURCE)
    assert kafka is not None
    return KafkaProposer(gms, kafka)


def _basis_of(proposal: Proposal) -> tuple[str, str, str]:
    return proposal.urn, proposal.aspect, proposal.if_version


def _refuse_if_a_person_came_first(sent: _Sent, system: dict[str, Any]) -> None:
    """Ours will fail its condition, however long that takes, and their value must not pass for ours."""
    next_version = str(max(int(sent.proposal.if_version), 0) + 1)
    actor = (system.get("aspectModified") or {}).get("actor", SYSTEM_ACTOR)
    if system.get("version") == next_version and actor != SYSTEM_ACTOR and not sent.refusal.done():
        sent.refusal.set_result(f"{actor} changed the aspect first")
