"""An official file's filters, as `when` and `where`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any

from mcl_actions.compat.entity_changes import FAMILIES, LIFECYCLE, VERBS
from mcl_actions.compat.envelopes import CHANGE_LOG, ENTITY_CHANGE
from mcl_actions.compat.patterns import Choice, EventPattern
from mcl_actions.errors import InputError

_MOST_COMBINATIONS = 1000
_ANY_OPERATION = ("ADD", "MODIFY", "REMOVE")
_MODIFIED = {
    "owner": ["owner.changed"],
    "column": ["column.type_changed", "column.nullability_changed", "column.key_changed"],
}
_KINDS: dict[tuple[str, str], list[str]] = {
    **{
        (name, operation): [f"{family}.{verb}"]
        for name, family in FAMILIES.items()
        for operation, verb in VERBS.items()
    },
    **{(name, "MODIFY"): _MODIFIED[family] for name, family in FAMILIES.items() if family in _MODIFIED},
    **{("DOMAIN", operation): ["domain.changed"] for operation in VERBS},
    **{("DOCUMENTATION", operation): ["description.changed"] for operation in _ANY_OPERATION},
    **{("STRUCTURED_PROPERTY", operation): ["property.changed"] for operation in _ANY_OPERATION},
    **{("LIFECYCLE", operation): [kind] for operation, kind in LIFECYCLE.items()},
    ("DEPRECATION", "MODIFY"): ["entity.deprecated", "entity.undeprecated"],
    ("RUN", "COMPLETED"): ["assertion.failed", "assertion.passed", "run.failed", "run.succeeded"],
}
"""By an entity change event's category and operation."""
_MODIFIERS = (
    "modifier",
    *(f"parameters.{name}Urn" for name in ("tag", "term", "owner", "domain", "property")),
)
_MODIFIER_URNS = {
    "tag": "urn:li:tag:",
    "term": "urn:li:glossaryTerm:",
    "owner": "urn:li:corp",
    "domain": "urn:li:domain:",
    "property": "urn:li:structuredProperty:",
    "column": "urn:li:schemaField:",
}
_OUTCOMES = {
    "parameters.status": {"DEPRECATED": "entity.deprecated", "ACTIVE": "entity.undeprecated"},
    "parameters.assertionResult": {
        "SUCCESS": "assertion.passed",
        "FAILURE": "assertion.failed",
        "ERROR": "assertion.failed",
    },
    "parameters.runResult": {"SUCCESS": "run.succeeded", "FAILURE": "run.failed"},
}
_WHERE = {
    "entityType": "type",
    "entityUrn": "urn",
    "sourceUrn": "urn",
    "auditStamp.actor": "actor",
    "created.actor": "actor",
}
_ON_COLUMNS = ("tag", "term", "description", "property")
_ABOUT_ANOTHER = ("schemaField", "assertion", "dataProcessInstance")
"""Our changes to these are about their dataset or job."""
_NO_SUCH_TYPE = "The test on `entityType` has no equivalent: a column or a run counts as its dataset or job."

Tests = dict[str, list[Any]]
"""By a field's dotted name, the values of which it must have one."""


@dataclass(slots=True)
class Trigger:
    """The kinds of change that share one `where`."""

    where: dict[str, Any]
    when: list[dict[str, Any]] = field(default_factory=list)


def triggers_of(rules: Sequence[EventPattern], event_types: Sequence[str], lost: list[str]) -> list[Trigger]:
    """What has no equivalent is added to `lost`."""
    triggers: list[Trigger] = []
    for event_type in event_types:
        ways = list(islice(product(*(rule.of_type(event_type) for rule in rules)), _MOST_COMBINATIONS + 1))
        if len(ways) > _MOST_COMBINATIONS:
            raise InputError(f"the filters combine in more than {_MOST_COMBINATIONS:,} ways")
        for tests in filter(lambda each: all(each.values()), map(_all_of, ways)):
            when = _when(event_type, tests, lost)
            where = {_WHERE[key]: one_or_all(tests.pop(key)) for key in list(tests) if key in _WHERE}
            lost += [f"The test on `{key}` has no equivalent." for key in tests]
            if when:
                if not (trigger := next((each for each in triggers if each.where == where), None)):
                    triggers.append(trigger := Trigger(where))
                trigger.when += [
                    each for number, each in enumerate(when) if each not in trigger.when + when[:number]
                ]
    return triggers


def one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else list(values)


def _all_of(choices: Sequence[Choice]) -> Tests:
    tests: Tests = {}
    for choice in choices:
        for key, values in _flattened(choice.pattern):
            tests[key] = [value for value in values if value in tests.get(key, values)]
    return tests


def _flattened(pattern: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, value in pattern.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, list) else [value]


def _when(event_type: str, tests: Tests, lost: list[str]) -> list[dict[str, Any]]:
    """Takes from `tests` those that it has translated."""
    if event_type == ENTITY_CHANGE:
        return _of_entity_changes(tests, lost)
    if event_type == CHANGE_LOG:
        aspects = tests.pop("aspectName", None)
        if "UPSERT" in tests.get("changeType", ()):
            del tests["changeType"]
        if any(each in _ABOUT_ANOTHER for each in tests.get("entityType", ())):
            del tests["entityType"]
            lost.append(_NO_SUCH_TYPE)
        return [{"change": "aspect.changed", **({"aspect": one_or_all(aspects)} if aspects else {})}]
    if tests.pop("relationshipType", None) != ["DownstreamOf"]:
        lost.append("Of relationship changes, only those of DownstreamOf have an equivalent.")
        return []
    return [
        {"change": f"upstream.{VERBS[each]}"} for each in tests.pop("operation", list(VERBS)) if each in VERBS
    ]


def _of_entity_changes(tests: Tests, lost: list[str]) -> list[dict[str, Any]]:
    categories, operations = tests.pop("category", None), tests.pop("operation", None)
    lost += [
        f"The category {each} has no equivalent."
        for each in categories or ()
        if not any(each == name for name, _ in _KINDS)
    ]
    by_kind: dict[str, set[str]] = {}
    for (category, operation), kinds in _KINDS.items():
        if category in (categories or [category]) and operation in (operations or [operation]):
            for kind in kinds:
                by_kind.setdefault(kind, set()).add(operation)
    for key, outcomes in _OUTCOMES.items():
        if key in tests and all(value in list(outcomes) for value in tests[key]):
            wanted = {outcomes[value] for value in tests.pop(key)}
            by_kind = {kind: each for kind, each in by_kind.items() if kind in wanted}
    modifier = next((tests.pop(key) for key in _MODIFIERS if key in tests), None)
    types = tests.get("entityType", [])
    if any(each in _ABOUT_ANOTHER for each in types):
        del tests["entityType"]
        if len(types) > 1:
            lost.append(_NO_SUCH_TYPE)
    entries = [entry for kind, each in by_kind.items() for entry in _entries(kind, each, modifier, lost)]
    if types == ["schemaField"]:
        return [
            each | {"column": {"exists": True}} for each in entries if each["change"].startswith(_ON_COLUMNS)
        ]
    if types and "schemaField" not in types:
        return [
            each | {"column": {"exists": False}} if each["change"].startswith(_ON_COLUMNS) else each
            for each in entries
        ]
    return entries


def _entries(
    kind: str, operations: set[str], modifier: list[Any] | None, lost: list[str]
) -> list[dict[str, Any]]:
    entry: dict[str, Any] = {"change": kind}
    family = kind.partition(".")[0]
    if modifier and not any(str(each).startswith(_MODIFIER_URNS.get(family, ())) for each in modifier):
        return []
    if kind == "domain.changed" and (modifier or len(operations) == 1):
        test = one_or_all(modifier) if modifier else {"exists": True}
        return [entry | {"after" if each == "ADD" else "before": test} for each in sorted(operations)]
    if modifier and family == "column":
        lost.append("The test on `modifier` has no equivalent for columns; test `column` instead.")
    elif modifier:
        entry[family] = one_or_all(modifier)
    if not kind.startswith(("description.", "property.")) or len(operations) == len(_ANY_OPERATION):
        return [entry]
    return [
        entry | {"before": {"exists": each != "ADD"}, "after": {"exists": each != "REMOVE"}}
        for each in sorted(operations)
    ]
