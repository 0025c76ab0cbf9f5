"""Current aspects, straight from DataHub. Reads made at the same moment share a request."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from mcl_actions.batching import Batcher
from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.gms import Gms, each_on_its_own_merits, escape, restli_list
from mcl_actions.datahub.metadata_model import lacks
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError

_LONGEST_ID_LIST = 6000  # Proxies commonly refuse a request line of more than 8 KiB.
_FEW, _MOST_POSTED = 50, 200
_KEY_ASPECTS = {"corpuser": "corpUserKey"}


@dataclass(frozen=True, slots=True)
class Stored:
    aspects: dict[str, dict[str, Any]]
    system: dict[str, dict[str, Any]]
    """Each aspect's system metadata. Servers before 0.14 keep no `version` there."""


class _Read(NamedTuple):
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

    async def read_many(
        self, urns: Sequence[str], names_of: Callable[[str], frozenset[str]]
    ) -> dict[str, Aspects | Exception | None]:
        """The aspects that `names_of` gives for each entity's type, or None where it does not exist.

        A URL holds some 50 URNs, so many are read through OpenAPI. Rest.li settles what that leaves out.
        """
        by_type: defaultdict[str, list[str]] = defaultdict(list)
        for urn in urns:
            by_type[Urn.lenient(urn).type].append(urn)
        in_bulk = (
            self._post(entity_type, own[start : start + _MOST_POSTED], names_of(entity_type))
            for entity_type, own in by_type.items()
            for start in range(0, len(own) if len(own) > _FEW else 0, _MOST_POSTED)
        )
        found: dict[str, Aspects | Exception | None] = dict(chain(*await asyncio.gather(*in_bulk)))
        rest = [
            _Read(urn, entity_type, names_of(entity_type), False)
            for entity_type, own in by_type.items()
            for urn in own
            if urn not in found
        ]
        for read, answer in zip(rest, await self._read_all(rest), strict=True):
            found[read.urn] = answer.aspects if isinstance(answer, Stored) else answer
        return found

    async def _post(
        self, entity_type: str, urns: Sequence[str], names: Collection[str]
    ) -> list[tuple[str, Aspects]]:
        asked: dict[str, Any] = {name: {} for name in names if not lacks(entity_type, name)}
        path = f"/openapi/v3/entity/{escape(entity_type.lower())}/batchGet"
        try:
            entities = await self._gms.request("POST", path, json=[{"urn": urn, **asked} for urn in urns])
        except DeliveryError:  # An older server, a proxy, or one entity that cannot be read.
            return []
        found = (
            (it["urn"], {name: it[name]["value"] for name in asked if name in it}) for it in entities or ()
        )
        return [(urn, aspects) for urn, aspects in found if aspects]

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
        doubtful = [read for read in reads if not read.assume_exists and len(envelopes.get(read.urn, ())) < 2]
        proofs = await asyncio.gather(*(self._exists(it.urn, envelopes.get(it.urn, {})) for it in doubtful))
        missing = {read for read, exists in zip(doubtful, proofs, strict=True) if not exists}
        return [None if read in missing else _stored(envelopes.get(read.urn, {}), names) for read in reads]

    async def _exists(self, urn: str, envelopes: dict[str, Any]) -> bool:
        """DataHub makes up a key aspect for any URN. A real one has system metadata or reads alone."""
        if len(envelopes) != 1:
            return bool(envelopes)
        [(name, envelope)] = envelopes.items()
        if envelope.get("systemMetadata") or not name.endswith("Key"):
            return True
        path = f"/aspects/{escape(urn)}?aspect={escape(name)}&version=0"
        return await self._gms.request("GET", path, expect="aspect", missing_ok=True) is not None


def _stored(envelopes: dict[str, Any], names: Collection[str] | None) -> Stored:
    wanted = [(name, envelope) for name, envelope in envelopes.items() if names is None or name in names]
    return Stored(
        {name: envelope["value"] for name, envelope in wanted},
        {name: envelope.get("systemMetadata") or {} for name, envelope in wanted},
    )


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
