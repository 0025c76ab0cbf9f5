"""The searches that a scan makes: for the types, platforms and environments that rules name, and no more."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from mcl_actions.changes.subject import is_data_asset
from mcl_actions.datahub.search import Abilities, Filters
from mcl_actions.filters.conditions import AllOf, OnField
from mcl_actions.filters.context import Context
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.workspace.lint_writes import matched_types


@dataclass(frozen=True, slots=True)
class Scroll:
    types: Sequence[str]
    filters: Filters = ()


def searches_for(rules: Sequence[NativePipeline], abilities: Abilities) -> list[Scroll]:
    """They may find more than the rules cover, but never less.

    Only datasets are filtered. They are most of a catalogue, and other types may be indexed under another
    platform or environment than their URN has.
    """
    types = {each for rule in rules for each in covered_types(rule)} & abilities.types
    of_datasets = [_conditions(rule, abilities) for rule in rules if "dataset" in covered_types(rule)]
    if "dataset" not in types or not all(of_datasets):
        return [Scroll(sorted(types))] if types else []
    distinct = [each for number, each in enumerate(of_datasets) if each not in of_datasets[:number]]
    others = sorted(types - {"dataset"})
    return [Scroll(["dataset"], distinct), *([Scroll(others)] if others else [])]


def covered_types(rule: NativePipeline) -> list[str]:
    """DataHub's own records count only where `type` or `urn` asks for them."""
    by_type, by_urn = _tests_on(rule, "type"), _tests_on(rule, "urn")
    return [
        each
        for each in matched_types(rule)
        if is_data_asset(each)
        or any(leaf.test.judge([each], Context()) for leaf in by_type)
        or any(_may_start_with(leaf, f"urn:li:{each.lower()}:") for leaf in by_urn)
    ]


def types_out_of_reach(rule: NativePipeline, abilities: Abilities) -> list[str]:
    """Those that the rule names, and that this server cannot search for."""
    named = {text for leaf in _tests_on(rule, "type") for text in _literals(leaf) or ()}
    return [each for each in covered_types(rule) if each.lower() in named and each not in abilities.types]


def _tests_on(rule: NativePipeline, field: str) -> list[OnField]:
    in_where = (leaf for clause, leaf in rule.criteria.leaves() if clause.key == "where")
    return [leaf for leaf in in_where if leaf.name == field and isinstance(leaf, OnField)]


def _may_start_with(leaf: OnField, prefix: str) -> bool:
    anchors = leaf.test.anchors()
    return not anchors or any(
        where not in ("whole", "start") or text.startswith(prefix) or prefix.startswith(text)
        for where, text in anchors
    )


def _conditions(rule: NativePipeline, abilities: Abilities) -> list[dict[str, Any]]:
    """What every dataset that the rule covers meets."""
    conditions: list[dict[str, Any]] = []
    # A rule matches in any letter case, and a platform's URN may have capitals.
    if abilities.ignores_case and (platforms := _required(rule, "platform")):
        urns = [f"urn:li:dataPlatform:{each}" for each in sorted(platforms)]
        conditions.append({"field": "platform", "values": urns, "condition": "IEQUAL"})
    if envs := _required(rule, "env"):
        conditions.append({"field": "origin", "values": [each.upper() for each in sorted(envs)]})
    return conditions


def _required(rule: NativePipeline, field: str) -> set[str]:
    """The values of which the field must have one. Empty if the rule does not list them."""
    of_clauses = []
    for clause in rule.criteria.clauses:
        of_maps = [_listed(each, field) for each in clause.condition.maps]
        if clause.key == "where" and all(of_maps):
            of_clauses.append(set[str]().union(*of_maps))
    return reduce(set.intersection, of_clauses) if of_clauses else set()


def _listed(tests: AllOf, field: str) -> set[str]:
    leaves = (leaf for leaf in tests.parts if leaf.name == field and isinstance(leaf, OnField))
    return next(filter(None, map(_literals, leaves)), set())


def _literals(leaf: OnField) -> set[str] | None:
    """In lower case, the only values that can match, or None if a pattern could match others."""
    anchors = leaf.test.anchors()
    if not anchors or any(where != "whole" or not text.isascii() for where, text in anchors):
        return None
    return {text for _, text in anchors}
