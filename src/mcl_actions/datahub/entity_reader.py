"""Current aspects, straight from DataHub. Reads made at the same moment share a request."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mcl_actions.batching import Batcher
from mcl_actions.datahub.gms import Gms, each_on_its_own_merits, escape, restli_list
from mcl_actions.datahub.urn import Urn

_LONGEST_ID_LIST = 6000  # Proxies commonly refuse a request line of more than 8 KiB.
_KEY_ASPECTS = {"corpuser": "corpUserKey"}


@dataclass(frozen=True, slots=True)
class Stored:
    aspects: dict[str, dict[str, Any]]
    system: dict[str, dict[str, Any]]
    """Each aspect's system metadata. Servers before 0.14 keep no `version` there."""


@dataclass(frozen=True, slots=True)
class _Read:
    urn: str
    entity_type: str
    names: frozenset[str] | None
    assume_exists: bool


class EntityReader:
    def __init__(self, gms: Gms) -> None:
        self._gms = gms
        self._batcher: Batcher[_Read, Stored | None] = Batcher(self._read_all, most=500)

    async def read(
        self, urn: str, names: Collection[str] | None, *, assume_exists: bool = False
    ) -> Stored | None:
        """The named aspects, or with None all of them. Proving that an entity is missing takes a request."""
        wanted = None if names is None else frozenset(names)
        return await self._batcher.submit(_Read(urn, Urn.lenient(urn).type, wanted, assume_exists))

    async def _read_all(self, reads: list[_Read]) -> list[Stored | Exception | None]:
        requests = list(_requests(reads))
        answers = await asyncio.gather(*(each_on_its_own_merits(self._get, each) for each in requests))
        found: dict[_Read, Stored | Exception | None] = {}
        for request, answer in zip(requests, answers, strict=True):
            found.update(zip(request, answer, strict=True))
        return [found[read] for read in reads]

    async def _get(self, reads: Sequence[_Read]) -> list[Stored | None]:
        entity_type, names = reads[0].entity_type, reads[0].names
        key = _KEY_ASPECTS.get(entity_type, f"{entity_type}Key")
        query = f"ids={restli_list(read.urn for read in reads)}"
        if names is not None:
            query += f"&aspects={restli_list(sorted({*names, key}))}"
        answer = await self._gms.request("GET", f"/entitiesV2?{query}", expect="results")
        envelopes = {entity["urn"]: entity.get("aspects") or {} for entity in answer["results"].values()}
        return await asyncio.gather(*(self._stored(read, envelopes.get(read.urn, {})) for read in reads))

    async def _stored(self, read: _Read, envelopes: dict[str, Any]) -> Stored | None:
        if not (read.assume_exists or await self._exists(read.urn, envelopes)):
            return None
        wanted = {
            name: envelope for name, envelope in envelopes.items() if read.names is None or name in read.names
        }
        return Stored(
            {name: envelope["value"] for name, envelope in wanted.items()},
            {name: envelope.get("systemMetadata") or {} for name, envelope in wanted.items()},
        )

    async def _exists(self, urn: str, envelopes: dict[str, Any]) -> bool:
        """DataHub makes up a key aspect for any URN. A real one has system metadata or reads alone."""
        if len(envelopes) != 1:
            return bool(envelopes)
        [(name, envelope)] = envelopes.items()
        if envelope.get("systemMetadata") or not name.endswith("Key"):
            return True
        path = f"/aspects/{escape(urn)}?aspect={escape(name)}&version=0"
        return await self._gms.request("GET", path, expect="aspect", missing_ok=True) is not None


def _requests(reads: list[_Read]) -> Iterator[list[_Read]]:
    alike: defaultdict[tuple[str, frozenset[str] | None], list[_Read]] = defaultdict(list)
    for read in dict.fromkeys(reads):
        alike[read.entity_type, read.names].append(read)
    for group in alike.values():
        request: list[_Read] = []
        length = 0
        for read in group:
            size = len(escape(read.urn)) + 1
            if request and length + size > _LONGEST_ID_LIST:
                yield request
                request, length = [], 0
            request.append(read)
            length += size
        yield request
