"""What an entity's verdicts rest on, so that a scan need not judge it again while all of that is the same.

A basis lists what the judgement asked of DataHub, with a hash of the answers. A scan asks the same again, in
bulk, so a change to a related entity or a time series gets past the skip like one to the entity itself.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
import orjson

from mcl_actions.datahub.catalogue import Direction
from mcl_actions.datahub.graph import Edges
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError, Unknowable
from mcl_actions.filters.conditions import OnField
from mcl_actions.filters.lists import leaves_on_items
from mcl_actions.filters.lookups import look_up_ancestors, look_up_names
from mcl_actions.filters.predicates import Custom
from mcl_actions.findings.judging import Judgement, Known, leaves_of, reads_the_clock, tracking_of
from mcl_actions.findings.reading import BatchCatalogue
from mcl_actions.findings.rules import RuleSet
from mcl_actions.pipelines.native import NativePipeline

_MOST_QUESTIONS = 200
"""An entity with more neighbours than this is judged each time, to keep its row small."""


class Basis(msgspec.Struct, array_like=True, gc=False):
    aspects: list[tuple[str, tuple[str, ...]]]
    """By URN, beside those of the entity's own that are always read. Its own URN is left empty."""
    edges: list[tuple[str, Direction, tuple[str, ...]]]
    named: list[str]
    nested: list[str]
    unknowable: dict[str, str]
    """By pipeline, why it could not tell."""
    digest: str | None = None


_DECODER = msgspec.msgpack.Decoder(Basis)


class Bases:
    """For one batch of entities."""

    def __init__(self, rule_set: RuleSet, catalogue: BatchCatalogue, known: Known) -> None:
        self._aspects_of = rule_set.judge.aspects_of
        self._catalogue = catalogue
        self._known = known
        self._is_repeatable = not rule_set.is_partial and all(map(_is_repeatable, rule_set.on_state))
        self._rules = _hashed([_release(), *((rule.number, rule.version) for rule in rule_set.pipelines)])
        self._answer_on = cache(lambda urn, names: _hashed(catalogue.answer(urn, names)))

    def of(self, judgement: Judgement) -> bytes | None:
        """None if the same answers need not give the same verdicts."""
        entity, questions = judgement.entity, judgement.questions
        is_sound = all(isinstance(error, Unknowable) for error in judgement.errors.values())
        is_of_state = all(tracking_of(each).must for each in (*judgement.verdicts, *judgement.errors))
        is_small = len(questions.of_aspects) + len(entity.named) <= _MOST_QUESTIONS
        if not (self._is_repeatable and entity.exists and is_sound and is_of_state and is_small):
            return None
        asked = dict(questions.of_aspects)
        asked[""] = asked.pop(entity.urn) - self._aspects_of(entity.type)
        basis = Basis(
            sorted((urn, tuple(sorted(names))) for urn, names in asked.items() if names),
            sorted((each.urn, each.direction, tuple(sorted(each.types))) for each in questions.of_edges),
            sorted(entity.named),
            sorted(entity.nested),
            {pipeline.name: str(error) for pipeline, error in judgement.errors.items()},
        )
        basis.digest = self._digest(entity.urn, basis)
        return msgspec.msgpack.encode(basis) if basis.digest else None

    async def that_hold(self, stored: Mapping[str, bytes]) -> dict[str, Basis]:
        """By URN, those of these bases to whose questions DataHub still gives the same answers."""
        if not (self._is_repeatable and stored):
            return {}
        bases = {urn: basis for urn, each in stored.items() if (basis := _decoded(each))}
        await self._ask_again(bases)
        return {urn: basis for urn, basis in bases.items() if self._digest(urn, basis) == basis.digest}

    async def _ask_again(self, bases: Mapping[str, Basis]) -> None:
        wanted: defaultdict[str, set[str]] = defaultdict(set)
        for urn, basis in bases.items():
            for other, names in basis.aspects:
                wanted[other or urn].update(names)
        edges = {_edges(each) for basis in bases.values() for each in basis.edges}
        await self._catalogue.fetch(wanted, edges)

        named = (urn for basis in bases.values() for urn in basis.named)
        nested = (urn for basis in bases.values() for urn in basis.nested)
        known, catalogue = self._known, self._catalogue

        async def look_up() -> None:
            with suppress(DeliveryError):  # Those whom it concerns are then judged, and that reports it.
                await look_up_names(named, known.names, catalogue)
                await look_up_ancestors(nested, known.ancestors, catalogue)

        await catalogue.for_each([look_up()])

    def _digest(self, urn: str, basis: Basis) -> str | None:
        """None if something could not be read."""
        catalogue, known = self._catalogue, self._known
        answers: list[Any] = [self._rules, catalogue.answer(urn, self._aspects_of(Urn.lenient(urn).type))]
        try:
            answers += [self._answer_on(other or urn, names) for other, names in basis.aspects]
            answers += [_in_order(catalogue.answer_on(_edges(each))) for each in basis.edges]
            answers += [known.names.get(each) for each in basis.named]
            answers += [known.ancestors.get(each) for each in basis.nested]
            return _hashed(answers)
        except orjson.JSONEncodeError:  # Among the answers is an exception.
            return None


def _is_repeatable(rule: NativePipeline) -> bool:
    """Its timers say when the clock matters, but not for an `if`, or for a matcher in Python."""
    leaves = [each for leaf in leaves_of(rule) for each in (leaf, *leaves_on_items(leaf))]
    tests = (part for leaf in leaves if isinstance(leaf, OnField) for part in leaf.test.parts())
    return not (reads_the_clock(rule) or any(isinstance(test, Custom) for test in tests))


def _decoded(stored: bytes) -> Basis | None:
    try:
        return _DECODER.decode(stored)
    except msgspec.DecodeError:  # Another release's.
        return None


def _edges(stored: tuple[str, Direction, tuple[str, ...]]) -> Edges:
    urn, direction, types = stored
    return Edges(urn, direction, frozenset(types))


def _in_order(related: list[str] | DeliveryError) -> list[str] | DeliveryError:
    return sorted(related) if isinstance(related, list) else related


def _hashed(value: object) -> str:
    return hashlib.blake2b(orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=16).hexdigest()


@cache
def _release() -> str:
    """Another may judge otherwise."""
    return version("mcl-actions")
