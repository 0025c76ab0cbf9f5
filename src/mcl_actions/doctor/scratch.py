"""The one dataset that `doctor --write` makes, and all the ways in which it is written to and deleted."""

import asyncio
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mcl_actions.actions.action import Withheld
from mcl_actions.actions.writes.kafka_proposer import proposer_for
from mcl_actions.actions.writes.write import Write
from mcl_actions.actions.writes.writer import Author, Writer
from mcl_actions.datahub.entity_reader import EntityReader, Stored
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.proposals import ABSENT, UNNUMBERED, Proposal, as_record
from mcl_actions.errors import DeliveryError, Unavailable
from mcl_actions.retry import retry
from mcl_actions.store.database import Database
from mcl_actions.store.ledger import StoredLedger
from mcl_actions.workspace.checks import Failed
from mcl_actions.workspace.settings import Settings

Result = TypeVar("Result")
Json = dict[str, Any]

PIPELINE = "doctor"
PLATFORM = "urn:li:dataPlatform:mcl-actions"
COLUMN = "id"

_TRIES_TO_DELETE = 4
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0


class Scratch:
    def __init__(self, settings: Settings) -> None:
        self.name = f"doctor-{uuid.uuid4().hex[:12]}"
        self.urn = f"urn:li:dataset:({PLATFORM},{self.name},TEST)"
        self.gms = Gms(settings.datahub)
        self.claimed: list[str] = []
        """The entities that may exist because of us."""
        self._proposer = proposer_for(self.gms, settings.source.kafka)
        self._under_way: list[asyncio.Task[Any]] = []
        # A store of its own, so that the workspace's history never hears of these writes.
        self._resources = AsyncExitStack()
        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="mcl-actions-"))
        self.database = Database.open("sqlite:///doctor.db", Path(folder))
        self._resources.callback(self.database.close)
        self.writer = Writer(self.gms, StoredLedger(self.database), settings.source.kafka)

    def made_up(self, entity_type: str, suffix: str = "") -> str:
        """Something for the dataset to refer to. It is never created."""
        return f"urn:li:{entity_type}:mcl-actions-{self.name}{suffix}"

    async def claim(self, urn: str) -> None:
        """Call it before the first write to an entity. It raises unless we could delete it again."""
        await self._delete(urn)
        self.claimed.append(urn)

    async def stored(self, aspect: str) -> Stored:
        found = await EntityReader(self.gms).read(self.urn, [aspect])
        if found is None:
            raise Failed(f"DataHub accepted {self.urn}, but does not show it")
        return found

    async def version_of(self, aspect: str) -> str:
        stored = await EntityReader(self.gms).read(self.urn, [aspect], assume_exists=True)
        if stored is None or aspect not in stored.aspects:
            return ABSENT
        return str(stored.system[aspect].get("version", UNNUMBERED))

    async def propose(
        self, aspect: str, value: Json, *, patch: list[Json] | None = None, if_version: str | None = None
    ) -> None:
        """In the way that `datahub.write` names, and by default on the version that is there."""
        proposal = Proposal(self.urn, aspect, value, if_version or await self.version_of(aspect), patch)
        await self.to_its_end(self._proposer.propose(proposal))

    async def ingest(self, aspect: str, value: Json, **more: object) -> None:
        """As a connector would. With `headers`, it is queued."""
        record = as_record(Proposal(self.urn, aspect, value, ABSENT)) | more
        body = {"proposal": record, "async": "true" if more else "false"}
        await self.to_its_end(self.gms.request("POST", "/aspects?action=ingestProposal", json=body))

    async def write(self, write: Write) -> str:
        """As a step would."""
        author = Author(
            id=uuid.uuid4().hex, pipeline=PIPELINE, execution_id=PIPELINE, received_at=time.time()
        )
        reply = await self.to_its_end(self.writer.write(write, author))
        if isinstance(reply, Withheld):
            raise Failed(f"nothing was written: {reply.reason}")
        return str(reply)

    def to_its_end(self, writing: Coroutine[Any, Any, Result]) -> Awaitable[Result]:
        """A write that was cut short could arrive after the deletion, and make the dataset again."""
        self._under_way.append(asyncio.create_task(writing))
        return asyncio.shield(self._under_way[-1])

    async def until(self, is_so: Callable[[], Awaitable[bool]], complaint: str) -> None:
        """DataHub builds its search, its graph and its time series after the write."""
        patience = self.gms.settings.timeout
        deadline = time.monotonic() + patience
        pause = _FIRST_PAUSE
        while not await is_so():
            if time.monotonic() > deadline:
                raise Failed(
                    f"after {patience:g} s, {complaint}. If DataHub is only behind, raise `datahub.timeout`"
                )
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def delete(self) -> str:
        writes = await asyncio.gather(*self._under_way, return_exceptions=True)
        outcomes = [await self._why_left(urn) for urn in reversed(self.claimed)]
        if self.gms.settings.write == "kafka" and any(isinstance(each, Unavailable) for each in writes):
            outcomes.append(f"a proposal that is still queued may make {self.urn} again")
        if left := list(filter(None, outcomes)):
            raise Failed(f"{'; '.join(left)}. Remove each with `datahub delete --hard --urn URN`")
        return self.urn

    async def aclose(self) -> None:
        await self._proposer.close()
        await self.writer.close()
        await self._resources.aclose()

    async def _why_left(self, urn: str) -> str | None:
        try:
            delete = partial(self._delete, urn)
            await retry(delete, on=Unavailable, attempts=_TRIES_TO_DELETE, longest_delay=_LONGEST_PAUSE)
            is_left = await EntityReader(self.gms).read(urn, ["status"]) is not None
        except DeliveryError as error:
            return f"{urn} may be left: {error}"
        return f"{urn} still reads as if it existed" if is_left else None

    async def _delete(self, urn: str) -> None:
        """Rest.li's deletion takes the time series too."""
        await self.gms.request("POST", "/entities?action=delete", json={"urn": urn})
