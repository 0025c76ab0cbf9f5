"""Why an entity fails a rule: every condition that fails, with what was found, as data and in words."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction
from typing import Any

from mcl_actions.changes.wording import short_name, with_platform
from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.phrases import LONGEST_NAME, and_more, clip, counted
from mcl_actions.errors import Refused
from mcl_actions.filters.conditions import AnyOf, Facts, OnField
from mcl_actions.filters.context import Context
from mcl_actions.filters.entity import FailingCondition, Match, no_event
from mcl_actions.filters.exactly import Exactly
from mcl_actions.filters.lists import Each, Further, ItemFacts, Tally
from mcl_actions.filters.predicates import (
    AllPredicates,
    AtKey,
    Exists,
    Glob,
    Not,
    Predicate,
    as_time,
    as_values,
)
from mcl_actions.filters.times import Age, By, Templated
from mcl_actions.filters.vocabulary import COLUMN_FIELDS, FIELDS, field_in_words
from mcl_actions.pipelines.condition_results import shown
from mcl_actions.pipelines.criteria import If
from mcl_actions.pipelines.tracking import Requirement
from mcl_actions.templates.in_words import claims_of
from mcl_actions.templates.template import match_variables

_MOST_ITEMS_KEPT = 500
_MOST_VALUES_KEPT = 20
_MOST_NAMED = 10
_ITEM_NOUNS = {
    "upstream": "upstream asset",
    "downstream": "downstream asset",
    "columns": "column",
    "owners": "owner",
    "assets": "asset",
    "tags": "tag",
    "terms": "term",
}


@dataclass(frozen=True, slots=True)
class _Test:
    """A test that fails, on a field or on what lies under some of its keys."""

    field: str
    keys: tuple[str, ...]
    test: Predicate
    written: Any
    values: Sequence[Any]
    condition: str

    @property
    def path(self) -> str:
        return ".".join((self.field, *self.keys))


def failures(requirement: Requirement, facts: Facts) -> Iterator[FailingCondition]:
    """Like judging, it notes in the context the names that it lacks, and makes do without them."""
    context = facts.context
    for leaf in requirement.tests.parts:
        if isinstance(leaf, OnField) and leaf.judge(facts) is False:
            for part in _failing_parts(_whole(leaf, facts), context):
                yield _of_list(part, context) if isinstance(part.test, Each) else _of_value(part, context)
    if requirement.expression and context.has(requirement.expression.look_ups):
        yield from _of_expression(requirement.expression, context)


def _whole(leaf: OnField, facts: Facts) -> _Test:
    values = leaf.actual(facts)
    if values is None and facts.entity:  # The last query that is known was enough to tell.
        values = facts.entity.values_of(leaf.name)
    return _Test(leaf.name, (), leaf.test, leaf.written, values or [], f"{leaf.name}: {shown(leaf.written)}")


def _failing_parts(whole: _Test, context: Context) -> Iterator[_Test]:
    """Each key of a map, and each test of a list, is a condition of its own."""
    match test := whole.test:
        case AllPredicates() if any(isinstance(each, AtKey | Each) for each in test.parts()):
            for part, written in zip(test.tests, test.written, strict=True):
                if part.judge(whole.values, context) is False:
                    condition = f"{whole.path}: {shown(written)}"
                    yield from _failing_parts(
                        replace(whole, test=part, written=written, condition=condition), context
                    )
        case AtKey():
            values = test.values_in(whole.values, context) or []
            keys = (*whole.keys, test.key.written)
            inner = replace(whole, keys=keys, test=test.test, written=test.written, values=values)
            yield from _failing_parts(inner, context)
        case Further():
            values = context.values_of(test.look_up) or []
            yield from _failing_parts(replace(whole, test=test.test, values=values), context)
        case Templated():
            yield replace(whole, test=test.for_entity(context) or test)
        case _:
            yield whole


def _of_value(failed: _Test, context: Context) -> FailingCondition:
    values = [value for value in failed.values if value != {}]
    if isinstance(failed.test, Not):
        values = [value for value in values if failed.test.test.judge([value], context)] or values
    kept = [_as_json(value) for value in values[:_MOST_VALUES_KEPT]]
    actual: Any = kept if FIELDS[failed.field].shape == "list" or len(kept) > 1 else next(iter(kept), None)
    if failed.keys and kept:
        actual = {".".join(failed.keys): actual}
    return FailingCondition(failed.condition, actual, message=_sentence(failed, values, context))


def _sentence(failed: _Test, values: Sequence[Any], context: Context) -> str:
    subject = field_in_words(failed.field, failed.keys)
    match test := failed.test:
        case Exists(expected=True):
            return f"It has no {subject}."
        case Exactly():
            found = _listed(values, context) or "none"
            return f"Its {subject} should be {', '.join(test.names)}, and it has {found}."
        case Age() | By():
            found = _listed([as_time(value) or value for value in values], context) or "not recorded"
            return f"{subject[0].upper()}{subject[1:]} is {found}, and should be {_when(test, context)}."
    return f"Expected {failed.condition}, but found {_listed(values, context) or 'nothing'}."


def _when(test: Age | By, context: Context) -> str:
    if isinstance(test, Age):
        return test.words
    assert context.now is not None
    return f"after {_as_json(test.must_follow(context.now))} to meet the deadline of {test.deadlines.text}"


def _of_list(failed: _Test, context: Context) -> FailingCondition:
    each = failed.test
    assert isinstance(each, Each)
    tally = each.tally(failed.values, context) or Tally()
    noun = _ITEM_NOUNS.get(failed.field) or field_in_words(failed.field, failed.keys)
    by_fault: dict[tuple[str, str], list[str]] = {}
    for item in tally.failing:
        for fault in _faults(each.must, item, context):
            by_fault.setdefault(fault, []).append(item)
    sentences = [
        f"{len(items):,} of {counted(tally.total, noun)} {of_one if len(items) == 1 else of_many}: "
        f"{_listed(items, context)}."
        for (of_one, of_many), items in by_fault.items()
    ]
    if not tally.total:
        sentences.append(f"It has no {noun}s{' of the kind that it needs' if each.where else ''}.")
    elif not isinstance(each.at_least, Fraction):
        sentences.append(f"It needs at least {each.at_least:,} that will do, and has {tally.passing:,}.")
    elif each.at_least < 1:
        share = 100 * tally.passing // tally.total
        sentences.append(f"At least {float(100 * each.at_least):g}% must pass, and {share}% do.")
    actual = f"{tally.passing:,} of {tally.total:,} pass" if tally.total else []
    items = tuple(map(str, tally.failing[:_MOST_ITEMS_KEPT]))
    return FailingCondition(failed.condition, actual, items, " ".join(sentences))


def _faults(must: AnyOf | None, item: str, context: Context) -> list[tuple[str, str]]:
    """What is wrong with an item, each as it is said of one and of many."""
    if must is None or not ItemFacts.can_be(item):
        return [("is no reference", "are no references")]
    facts = ItemFacts(item, context)
    failed = [leaf for leaf in must.leaves() if isinstance(leaf, OnField) and leaf.judge(facts) is False]
    faults = list(map(_fault, failed))
    if len(must.maps) > 1:  # Meeting one alternative would do, so they are not listed as separate faults.
        return [(" and ".join(one for one, _ in faults), " and ".join(many for _, many in faults))]
    return faults


def _fault(leaf: OnField) -> tuple[str, str]:
    field = field_in_words(leaf.name)
    shape = (FIELDS.get(leaf.name) or COLUMN_FIELDS[leaf.name]).shape
    match leaf.test:
        case Exists(expected=True):
            return f"has no {field}", f"have no {field}"
        case Glob(written=wanted) if shape == "flag" and leaf.name != "key":
            state = f"not {field}" if wanted == "true" else field
            return f"is {state}", f"are {state}"
        case Glob(written=wanted) if leaf.name in ("tags", "terms"):
            label = f"the {_ITEM_NOUNS[leaf.name]} {wanted}"
            return f"lacks {label}", f"lack {label}"
    condition = f"{leaf.name}: {shown(leaf.written)}"
    return f"does not meet {condition}", f"do not meet {condition}"


def _of_expression(condition: If, context: Context) -> Iterator[FailingCondition]:
    """An `if` may rely on the tests beside it, and a claim on those before it, so either may raise."""
    assert context.entity is not None and context.now is not None
    variables = match_variables(Match(context.entity, no_event(context.now.timestamp()), ()))
    sentences = []
    actual: dict[str, Any] = {}
    for claim in claims_of(condition.expression):
        with suppress(Refused):
            if not claim.holds(variables):
                found = claim.found(variables)
                sentences.append(_claim_in_words(claim.words, found, context))
                actual |= {name: _as_json(value) for name, value in found.items() if as_values(value)}
    if sentences:
        source = " ".join(condition.expression.source.split())
        yield FailingCondition(source, actual or None, message=" ".join(sentences))


def _claim_in_words(words: str | None, found: dict[str, Any], context: Context) -> str:
    values = {name: _listed(as_values(value), context) or "nothing" for name, value in found.items()}
    each = "; ".join(f"{name}: {value}" for name, value in values.items())
    if words is None:
        return f"It fails the rule's own test{f' ({each})' if each else ''}."
    if len(values) == 1:
        [each] = values.values()
    return f"Expected that {words}{f', but found {each}' if each else ''}."


def _listed(values: Sequence[Any], context: Context) -> str:
    names = ", ".join(clip(_name(value, context), LONGEST_NAME) for value in values[:_MOST_NAMED])
    return f"{names} {and_more(len(values) - _MOST_NAMED)}" if len(values) > _MOST_NAMED else names


def _name(value: Any, context: Context) -> str:
    if not (isinstance(value, str) and value.startswith("urn:li:")):
        return shown(_as_json(value))
    urn = Urn.lenient(value)
    name = context.name_of(value)
    # A table's display name is only the last part of its id, which then says more.
    if name is None or urn.type == "schemaField" or (urn.env and name.casefold() in urn.name.casefold()):
        name = short_name(value)
    return with_platform(name, value)


def _as_json(value: Any) -> Any:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    if isinstance(value, str) and value.startswith("urn:li:"):
        return str(value)
    return value if isinstance(value, int | float) else str(shown(value))
