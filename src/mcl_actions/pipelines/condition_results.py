"""How each condition came out, as plain data for people to read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Place
from mcl_actions.documents.text import as_text
from mcl_actions.errors import Refused
from mcl_actions.filters.conditions import Facts, Leaf, OfKind
from mcl_actions.filters.context import Truth
from mcl_actions.filters.entity import Match
from mcl_actions.filters.predicates import as_values
from mcl_actions.pipelines.criteria import Clause, Criteria, If

_LONGEST_SHOWN = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class ConditionResult:
    """One test. Under `unless`, a true `verdict` counts against the change."""

    clause: str
    """`when`, `where`, `unless` or `if`."""
    field: str
    expected: str
    actual: str
    verdict: Truth
    """None if it could not be known."""
    decisive: bool
    """Whether it is a reason that the change was left out."""
    file: str
    line: int
    text: str
    """The line of YAML."""

    @property
    def sentence(self) -> str:
        relation = "matches" if self.verdict else "does not match"
        told = f"{self.field} is {self.actual}"
        if self.verdict is not None:
            told += f", which {relation} {self.expected}"
        return (
            f"{self.clause}: {told if self.field else f'{self.expected} is false'} ({self.file}:{self.line})"
        )


def shown(value: Any) -> str:
    """A value on one line, much as YAML would have it."""
    if isinstance(value, list):
        text = shown(value[0]) if len(value) == 1 else f"[{', '.join(map(shown, value[:50]))}]"
    elif isinstance(value, dict):
        text = "{" + ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) + "}"
    elif isinstance(value, datetime):
        text = value.isoformat(timespec="seconds")
    else:
        text = "null" if value is None else as_text(value)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "…"


def condition_results(criteria: Criteria, facts: Facts) -> Iterator[ConditionResult]:
    """For the one change in `facts`."""
    kind = facts.change.kind if facts.change else None
    if facts.entity and _safely(criteria.covers, facts) is False:
        yield _uncovered(criteria, facts.entity.type)
    for clause in (criteria.when, *criteria.clauses):
        passes = _safely(clause.passes, facts)
        maps = [each for each in clause.condition.maps if each.kinds is None or kind in each.kinds]
        if clause.key == "when" and not maps:
            yield _other_kind(criteria, kind)
        for each in maps:
            counts = passes is False and (clause.key != "unless" or _safely(each.judge, facts) is True)
            yield from (_result(clause, leaf, facts, counts) for leaf in each.parts)


def result_of_if(condition: If, verdict: Truth, actual: str) -> ConditionResult:
    return ConditionResult(
        clause="if",
        field="",
        expected=" ".join(condition.expression.source.split()),
        actual=actual,
        verdict=verdict,
        decisive=verdict is False,
        **_position(condition.document, condition.place),
    )


def why_not(criteria: Criteria, match: Match) -> str:
    facts = Facts(match.entity, match.event, next(iter(match.changes), None))
    return next(
        (each.sentence for each in condition_results(criteria, facts) if each.decisive), "no change matches"
    )


def _safely(judge: Callable[[Facts], Truth], facts: Facts) -> Truth:
    """A test that raises fails the execution, and that failure is reported apart."""
    try:
        return judge(facts)
    except Refused:
        return None


def _result(clause: Clause, leaf: Leaf, facts: Facts, counts: bool) -> ConditionResult:
    facts.context.doubts.clear()
    verdict, values = _safely(leaf.judge, facts), leaf.actual(facts)
    names = facts.context.names
    doubt = facts.context.doubts[-1] if verdict is None and facts.context.doubts else None
    if doubt:
        actual = f"not known: {doubt}"
    elif values is None:
        actual = "not known: the entity is gone" if facts.entity and facts.entity.gone else "not looked up"
    else:
        named = [_with_name(value, names.get(value)) if isinstance(value, str) else value for value in values]
        actual = shown(named) if values and values != [{}] else "absent"
    return ConditionResult(
        clause=clause.key,
        field=leaf.name,
        expected=shown(leaf.written),
        actual=actual,
        verdict=verdict,
        decisive=bool(doubt) or (counts and verdict is (clause.key == "unless")),
        **_position(clause.document, leaf.place),
    )


def _with_name(urn: str, name: str | None) -> str:
    return f"{urn} ({name})" if name and name not in urn else urn


def _other_kind(criteria: Criteria, kind: str | None) -> ConditionResult:
    leaves = [leaf for leaf in criteria.when.condition.leaves() if isinstance(leaf, OfKind)]
    return ConditionResult(
        clause="when",
        field="change",
        expected=shown(list(dict.fromkeys(as_values([leaf.written for leaf in leaves])))),
        actual=str(kind),
        verdict=False,
        decisive=True,
        **_position(criteria.when.document, ("when",)),
    )


def _uncovered(criteria: Criteria, entity_type: str) -> ConditionResult:
    document = criteria.when.document
    return ConditionResult(
        clause="where",
        field="type",
        expected="a data asset, unless `type` names another",
        actual=entity_type,
        verdict=False,
        decisive=True,
        **_position(document, ("where",) if "where" in document.data else ("when",)),
    )


def _position(document: Document, place: Place) -> dict[str, Any]:
    source, line = document.source, document.spot(place, on_key=True).line
    return {"file": source.file, "line": source.first_line + line, "text": source.line(line).strip()}
