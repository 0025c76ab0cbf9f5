"""The one way in which entities are read for conditions: each aspect once, and many to a request."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.field_path import aspect_of_fields, field_paths
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.metadata_model import lacks
from mcl_actions.datahub.series import series_named, start_of_usage_question
from mcl_actions.datahub.timeseries import latest_points, reports_usage
from mcl_actions.datahub.urn import Urn, schema_field_urn
from mcl_actions.errors import DeliveryError

AspectNames = Mapping[str, Collection[str]]
"""By URN, the names of aspects."""
_Held = dict[str, dict[str, Any] | Exception | None]
"""By name: an aspect, why it could not be read, or None if the entity lacks it."""


def is_stored(name: str) -> bool:
    """False for a time series, and for the names under which a catalogue serves what it works out."""
    return ":" not in name and series_named(name) is None


class Readout:
    """What has been read so far. An aspect that was not asked for, or not served, is never called absent."""

    def __init__(self, gms: Gms) -> None:
        self._gms = gms
        self._reader = EntityReader(gms)
        self._held: dict[str, _Held | Exception | None] = {}
        """For an entity that does not exist, None; and for one that could not be read at all, why."""

    def holds(self, urn: str, names: Collection[str]) -> bool:
        if urn not in self._held:
            return False
        held = self._held[urn]
        return not isinstance(held, dict) or all(map(held.__contains__, names))

    def answer(self, urn: str, names: Collection[str]) -> Aspects | Exception | None:
        """What a catalogue gives or raises for aspects that have been fetched."""
        held = self._held[urn]
        if not isinstance(held, dict):
            return held
        found = {}
        for name in names:
            if isinstance(aspect := held[name], Exception):
                return aspect
            if aspect is not None:
                found[name] = aspect
        return found

    async def fetch(self, wanted: AspectNames) -> None:
        """A failure is kept, as the answer for those who ask for the aspects that it concerns."""
        await self._fetch_stored(wanted)
        rest = [
            (urn, name)
            for urn, names in wanted.items()
            if isinstance(held := self._held[urn], dict)
            for name in names
            if name not in held
        ]
        if rest:
            await asyncio.gather(self._fetch_series(rest), self._fetch_fields(rest), self._fetch_usage(rest))

    async def _fetch_stored(self, wanted: AspectNames) -> None:
        stored_among = {names: _stored_behind(names) for names in set(map(frozenset, wanted.values()))}
        unread: dict[str, frozenset[str]] = {}
        for urn, names in wanted.items():
            stored = stored_among[frozenset(names)]
            if urn not in self._held and not stored and any(map(start_of_usage_question, names)):
                self._held[urn] = {}  # Many a platform is no entity.
            elif urn not in self._held:
                unread[urn] = stored
            elif isinstance(held := self._held[urn], dict) and (missing := stored.difference(held)):
                unread[urn] = missing
        for urn, answer in (await self._reader.read_many(unread, existing=self._held)).items():
            earlier = self._held.get(urn)
            if isinstance(answer, Mapping):
                held = earlier if isinstance(earlier, dict) else {}
                self._held[urn] = {**held, **dict.fromkeys(unread[urn]), **answer}
            elif isinstance(earlier, dict):
                earlier.update(dict.fromkeys(unread[urn], answer))
            else:
                self._held[urn] = answer

    async def _fetch_series(self, wanted: Collection[tuple[str, str]]) -> None:
        questions = []
        for urn, name in wanted:
            if series := series_named(name):
                self._keep(urn, name, None)
                if not lacks(Urn.lenient(urn).type, series.aspect):
                    questions.append((urn, series))
        for (urn, series), answer in (await latest_points(self._gms, questions)).items():
            self._keep(urn, series.name, answer)

    async def _fetch_fields(self, wanted: Collection[tuple[str, str]]) -> None:
        """The aspects of the schemaField entities that stand for a dataset's columns."""
        asked = [(urn, name, aspect) for urn, name in wanted if (aspect := aspect_of_fields(name))]
        fields_of = {urn: self._fields_of(urn) for urn, _, _ in asked}
        aspects = frozenset(aspect for _, _, aspect in asked)
        unread = {field: aspects for fields in fields_of.values() for field in fields.values()}
        answers = await self._reader.read_many(unread, existing=unread)
        for urn, name, aspect in asked:
            by_path = {path: answers[field] for path, field in fields_of[urn].items()}
            failures = [
                each for each in (self._schema_of(urn), *by_path.values()) if isinstance(each, Exception)
            ]
            found = {
                path: each[aspect]
                for path, each in by_path.items()
                if isinstance(each, dict) and aspect in each
            }
            self._keep(urn, name, failures[0] if failures else found or None)

    def _schema_of(self, urn: str) -> dict[str, Any] | Exception | None:
        held = self._held[urn]
        return held["schemaMetadata"] if isinstance(held, dict) else held

    def _fields_of(self, urn: str) -> dict[str, str]:
        """By field path, the URN of its entity."""
        schema = self._schema_of(urn)
        paths = field_paths({"schemaMetadata": schema}) if isinstance(schema, dict) else []
        return {path: schema_field_urn(urn, path) for path in paths if path}

    async def _fetch_usage(self, wanted: Collection[tuple[str, str]]) -> None:
        for platform, name in wanted:
            if (since_ms := start_of_usage_question(name)) is not None:
                try:
                    is_reported = await reports_usage(self._gms, platform, since_ms)
                    self._keep(platform, name, {"reported": True} if is_reported else None)
                except DeliveryError as error:
                    self._keep(platform, name, error)

    def _keep(self, urn: str, name: str, answer: dict[str, Any] | Exception | None) -> None:
        if isinstance(held := self._held[urn], dict):
            held[name] = answer


def _stored_behind(names: frozenset[str]) -> frozenset[str]:
    stored = frozenset(filter(is_stored, names))
    return stored | {"schemaMetadata"} if any(map(aspect_of_fields, names)) else stored
