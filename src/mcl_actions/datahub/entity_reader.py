"""Current aspects, straight from DataHub. Reads made at the same moment share a request."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcl_actions.batching import Batcher, chunks
from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.gms import Gms, each_on_its_own_merits, escape, restli_list
from mcl_actions.datahub.metadata_model import lacks
from mcl_actions.datahub.urn import Urn, type_of
from mcl_actions.errors import DeliveryError

_LONGEST_ID_LIST = 6000  # Proxies commonly refuse a request line of more than 8 KiB.
_FEW = 50
_MOST_POSTED = 250
_MOST_FIELDS = 10_000
"""A column's entity is small, and most columns have none."""
_LATEST: dict[str, Any] = {}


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
    is_left_out: bool = False
    """Whether OpenAPI has said already that it has no key aspect."""


class EntityReader:
    def __init__(self, gms: Gms) -> None:
        self._gms = gms
        self._batcher: Batcher[_Read, Stored | None] = Batcher(self._read_all, most=2000)

    async def read(
        self, urn: str, names: Collection[str] | None, *, assume_exists: bool = False
    ) -> Stored | None:
        """The named aspects, or with None all of them. Proving that an entity is missing takes a request."""
        wanted = None if names is None else frozenset(names)
        return await self._batcher.submit(_Read(urn, Urn.lenient(urn).type, wanted, assume_exists))

    async def read_many(
        self, wanted: Mapping[str, frozenset[str]], *, existing: Container[str] = ()
    ) -> dict[str, Aspects | Exception | None]:
        """By URN, the aspects of these names, or None where an entity that is not `existing` is missing.

        A URL holds some 50 URNs, so many are read through OpenAPI. Rest.li settles what that leaves out.
        """
        by_type: defaultdict[str, dict[str, frozenset[str]]] = defaultdict(dict)
        for urn, names in wanted.items():
            by_type[type_of(urn)][urn] = names
        in_bulk = (
            self._post(entity_type, dict(some), existing)
            for entity_type, own in by_type.items()
            if len(own) > _FEW
            for some in chunks(own.items(), _MOST_FIELDS if entity_type == "schemaField" else _MOST_POSTED)
        )
        found: dict[str, Aspects | Exception | None] = {}
        left_out: set[str] = set()
        for answer in await asyncio.gather(*in_bulk):
            found.update((urn, aspects) for urn, aspects in answer.items() if aspects is not None)
            left_out.update(urn for urn, aspects in answer.items() if aspects is None)
        rest = [
            _Read(urn, entity_type, names, urn in existing, urn in left_out)
            for entity_type, own in by_type.items()
            for urn, names in own.items()
            if urn not in found
        ]
        for read, stored in zip(rest, await self._read_all(rest), strict=True):
            found[read.urn] = stored.aspects if isinstance(stored, Stored) else stored
        return found

    async def _post(
        self, entity_type: str, wanted: Mapping[str, frozenset[str]], existing: Container[str]
    ) -> dict[str, Aspects | None]:
        """None for an entity that it leaves out, and no entry for one of which it proves nothing."""
        key = _key_aspect(entity_type)
        possible = {
            names: [it for it in names if not lacks(entity_type, it)] for names in set(wanted.values())
        }
        # To ask for no aspect would be to ask for all.
        asked = {
            urn: possible[names] if urn in existing and possible[names] else [key, *possible[names]]
            for urn, names in wanted.items()
        }
        entities = await batch_get(self._gms, entity_type, asked)
        if entities is None:
            return {}
        found: dict[str, Aspects | None] = {}
        for urn, names in wanted.items():
            aspects = entities.get(urn, {})
            has_key = key in aspects
            if has_key and key not in names:
                del aspects[key]
            if urn in existing or aspects.keys() - {key}:
                found[urn] = aspects
            elif not has_key:
                found[urn] = None
        return found

    async def _read_all(self, reads: list[_Read]) -> list[Stored | Exception | None]:
        requests = list(_requests(reads))
        answers = await asyncio.gather(*(each_on_its_own_merits(self._get, each) for each in requests))
        found: dict[_Read, Stored | Exception | None] = {}
        for request, answer in zip(requests, answers, strict=True):
            found.update(zip(request, answer, strict=True))
        return [found[read] for read in reads]

    async def _get(self, reads: Sequence[_Read]) -> list[Stored | None]:
        entity_type, names = reads[0].entity_type, reads[0].names
        key = _key_aspect(entity_type)
        query = f"ids={restli_list(read.urn for read in reads)}"
        if names is not None:
            query += f"&aspects={restli_list(sorted({*names, key}))}"
        answer = await self._gms.request("GET", f"/entitiesV2?{query}", expect="results")
        envelopes = {entity["urn"]: entity.get("aspects") or {} for entity in answer["results"].values()}
        doubtful = [read for read in reads if not read.assume_exists and len(envelopes.get(read.urn, ())) < 2]
        proofs = await asyncio.gather(*(self._exists(it, envelopes.get(it.urn, {})) for it in doubtful))
        missing = {read for read, exists in zip(doubtful, proofs, strict=True) if not exists}
        return [None if read in missing else _stored(envelopes.get(read.urn, {}), names) for read in reads]

    async def _exists(self, read: _Read, envelopes: dict[str, Any]) -> bool:
        """DataHub makes up a key aspect for any URN. A real one has system metadata or reads alone."""
        if len(envelopes) != 1:
            return bool(envelopes)
        [(name, envelope)] = envelopes.items()
        if envelope.get("systemMetadata") or not name.endswith("Key"):
            return True
        if read.is_left_out:
            return False
        path = f"/aspects/{escape(read.urn)}?aspect={escape(name)}&version=0"
        return await self._gms.request("GET", path, expect="aspect", missing_ok=True) is not None


async def batch_get(
    gms: Gms, entity_type: str, wanted: Mapping[str, Collection[str]]
) -> dict[str, dict[str, dict[str, Any]]] | None:
    """By URN, the aspects that OpenAPI gives. None if it fails, as on an older server or for one bad URN."""
    path = f"/openapi/v3/entity/{escape(entity_type.lower())}/batchGet"
    asked = [{"urn": urn, **dict.fromkeys(names, _LATEST)} for urn, names in wanted.items()]
    try:
        entities = await gms.request("POST", path, json=asked)
    except DeliveryError:
        return None
    return {
        entity["urn"]: {
            name: entity[name]["value"] for name in wanted.get(entity["urn"], ()) if name in entity
        }
        for entity in entities or ()
    }


def _key_aspect(entity_type: str) -> str:
    return "corpUserKey" if entity_type == "corpuser" else f"{entity_type}Key"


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
