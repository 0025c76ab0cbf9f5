"""What is well formed in a pipeline, yet cannot be what its author meant."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from mcl_actions.changes.kinds import KINDS
from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Mistake, Place, unknown
from mcl_actions.filters.conditions import AllOf, OnChange, OnField
from mcl_actions.filters.context import Context
from mcl_actions.filters.grouping import fault_in_by
from mcl_actions.filters.parser import fields_of
from mcl_actions.filters.predicates import AllPredicates, Compare, Exists, Glob, Not, Predicate
from mcl_actions.filters.vocabulary import FIELDS, REPLACED
from mcl_actions.pipelines.criteria import If
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.steps import NativeStep
from mcl_actions.templates.usage import DIGEST_VARIABLES
from mcl_actions.templates.warnings import warnings_of
from mcl_actions.workspace.tracking_reader import NEEDS_FINDINGS, keeps_findings

_NEVER = "this can never hold"
_WITHOUT_COLUMNS = (
    "chart",
    "dashboard",
    "container",
    "domain",
    "dataProduct",
    "glossaryTerm",
    "glossaryNode",
    "tag",
)
_SEEN_IN_THE_EVENT = {"owners": "owner", "domain": "domain"}
_MEANT_AS_EXISTS = ("true", "yes", "exists", "required", "present", "set")


def lint(pipeline: NativePipeline) -> Iterator[Mistake]:
    for place, message in (*_conditions(pipeline), *_variables(pipeline.document)):
        yield Mistake(place, message, is_warning=True)


def misnamed_fields(
    document: Document, kinds: Collection[str], ifs: Iterable[If], steps: Sequence[NativeStep]
) -> Iterator[Mistake]:
    """Fields that are wrong for this pipeline. It needs only as much of the pipeline as could be compiled."""
    digest = document.data.get("digest")
    by = digest.get("by") if isinstance(digest, dict) else None
    if isinstance(by, str) and (fault := fault_in_by(by)):
        yield Mistake(("digest", "by"), fault)

    used = [(each.place, each.expression.usage) for each in ifs]
    used += [each for step in steps for each in step.usages(document)]
    fields = ["kind", *fields_of(kinds)]
    whose = " or ".join(sorted(kinds)) if len(kinds) <= 3 else "the changes in `when`"
    for place, usage in used:
        yield from warnings_of(usage, kinds, place)
        for name in sorted(usage.change_fields.difference(fields)):
            yield Mistake(place, unknown(name, f"a field of {whose}", fields), name)
        for name in () if digest else usage.variables.intersection(DIGEST_VARIABLES):
            meaning = "for the number of changes, write `changes | length`" if name == "count" else "add one"
            yield Mistake(place, f"`{name}` is meant for a digest; {meaning}", name, is_warning=True)
    for step in steps:
        if REPLACED in step.action.looks_up and ("replaces" not in fields or "must" in document.data):
            yield Mistake(
                step.place, f"{step.name} does nothing without column.added in `when`", is_warning=True
            )
    for place, usage in (each for step in steps for each in step.usages(document)):
        for name in usage.variables & {"change", "changes"} if "must" in document.data else ():
            message = f"a rule has no `{name}`; what fails is in `finding.failing`"
            yield Mistake(place, message, name, is_warning=True)
        for name in usage.variables & {"score", "findings"}:
            if name not in str(document.data.get("report")):
                yield Mistake(place, f"`{name}` is known only to the steps of `report: {name}`", name)
        if "finding" in usage.variables and not (keeps_findings(document.data) or "report" in document.data):
            yield Mistake(place, f"`finding` {NEEDS_FINDINGS}", "finding", is_warning=True)


def _variables(document: Document) -> Iterator[tuple[Place, str]]:
    for place, text in document.texts():
        if place[0] in ("tests", "description"):
            continue
        if re.search(r"\$\{[A-Z_]\w*[}:]", text):
            yield place, "${...} is filled in only in mcl-actions.yaml; here it stays as it is written"
        elif re.match(r"lookup\(['\"]", text) and "if" not in place:
            yield place, "outside `if`, a look-up stands between {{ and }}; this stays as it is written"
        elif field := re.search(r"(?<!\{)\{ *((?:entity|event|change)\.[\w.]+) *\}", text):
            yield place, f"a field takes two braces, as in {{{{ {field[1]} }}}}; this stays as it is written"


def _conditions(pipeline: NativePipeline) -> Iterator[tuple[Place, str]]:
    criteria = pipeline.criteria
    own = [clause for clause in (criteria.when, *criteria.clauses) if clause.document is pipeline.document]
    exceptions = [
        each for clause in criteria.clauses if clause.key == "unless" for each in clause.condition.maps
    ]
    for requirement in pipeline.tracking.must if pipeline.tracking else ():
        yield from _within(requirement.tests, frozenset(KINDS))
        for leaf in requirement.tests.parts:
            # Taken at its word, this would open a finding for every entity.
            if str(leaf.written).lower() in _MEANT_AS_EXISTS and FIELDS[leaf.name].shape not in (
                "flag",
                "map",
            ):
                yield (
                    leaf.place,
                    f"this asks for the very text '{leaf.written}'; did you mean {{exists: true}}?",
                )
    for clause in own:
        for each in clause.condition.maps:
            yield from _within(each, each.kinds or criteria.kinds or frozenset(KINDS))
            if clause.key == "where":
                yield from _about_the_entity(each, pipeline)
            if clause.key != "unless" and each.parts and any(_implies(each, other) for other in exceptions):
                yield each.parts[0].place, f"{_NEVER}, because `unless` takes out all that it matches"


def _within(conditions: AllOf, kinds: frozenset[str]) -> Iterator[tuple[Place, str]]:
    names = {leaf.name for leaf in conditions.parts if isinstance(leaf, OnChange) and not leaf.or_else_shared}
    if not any(names <= set(fields_of([kind])) for kind in kinds):
        place = next(leaf.place for leaf in conditions.parts if leaf.name in names)
        yield place, f"{_NEVER}: none of the changes in `when` has {' and '.join(sorted(names))}"
    for leaf in conditions.parts:
        if isinstance(leaf, OnField) and (reason := _contradiction(leaf.test)):
            yield leaf.place, f"{_NEVER}: {reason}"


def _contradiction(test: Predicate) -> str | None:
    if not isinstance(test, AllPredicates):
        return None
    parts = test.tests
    if Exists(False) in parts and any(not isinstance(part, Exists | Not) for part in parts):
        return "what does not exist matches nothing"
    bounds = {part.above: part.bound for part in parts if isinstance(part, Compare)}
    return (
        "nothing lies between `gt` and `lt`" if len(bounds) == 2 and bounds[True] >= bounds[False] else None
    )


def _about_the_entity(where: AllOf, pipeline: NativePipeline) -> Iterator[tuple[Place, str]]:
    tests = {leaf.name: leaf for leaf in where.parts if isinstance(leaf, OnField)}
    kinds = pipeline.criteria.kinds or frozenset(KINDS)
    written = tests["type"].written if "type" in tests else []
    types = [str(each).lower() for each in (written if isinstance(written, list) else [written])]
    if types and set(types) <= {each.lower() for each in _WITHOUT_COLUMNS}:
        if "container" not in types and "env" in tests and tests["env"].test.judge([], Context()) is False:
            yield tests["env"].place, f"{_NEVER}: a {types[0]} has no env"
        if "glossaryterm" not in types and all(kind.startswith("column.") for kind in kinds):
            yield tests["type"].place, f"{_NEVER}: a {types[0]} has no columns"
    by_name = tests.get("name")
    if types == ["container"] and by_name and _is_no_hash(by_name.test):
        yield by_name.place, "ingestion gives a container a hash as its `name`; did you mean `display_name`?"
    for name, prefix in _SEEN_IN_THE_EVENT.items():
        is_own_change = all(kind.startswith(f"{prefix}.") for kind in kinds)
        if name in tests and tests[name].test == Exists(False) and is_own_change and not pipeline.wait:
            instead = "`owners_left: 0`" if name == "owners" else "`after: {exists: false}`"
            reason = f"`{name}` holds the value from before the change too"
            yield tests[name].place, f"{_NEVER}: {reason}; write {instead} under `when`, or add a `wait`"
    if "aspect" in tests and all(KINDS[kind].aspects for kind in kinds):
        carriers = sorted({aspect for kind in kinds for aspect in KINDS[kind].aspects or ()})
        if not any(tests["aspect"].test.judge([aspect], Context()) for aspect in carriers):
            yield tests["aspect"].place, f"{_NEVER}: these changes come from {', '.join(carriers[:4])}"


def _is_no_hash(test: Predicate) -> bool:
    return isinstance(test, Glob) and not re.fullmatch(r"[\da-f*?-]+", test.written, re.IGNORECASE)


def _implies(required: AllOf, exception: AllOf) -> bool:
    """Whether every test of the exception is sure to match what `required` lets in."""

    def is_sure(name: str, written: Any, test: Predicate | None) -> bool:
        leaf = next((leaf for leaf in required.parts if leaf.name == name), None)
        if leaf is None or leaf.written == written:
            return leaf is not None
        own = leaf.test if isinstance(leaf, OnField) else None
        is_literal = isinstance(own, Glob) and not re.search(r"[*?]", own.written)
        is_single = name not in FIELDS or FIELDS[name].shape == "text"
        return bool(is_literal and is_single and test and test.judge([leaf.written], Context()))

    return bool(exception.parts) and all(
        is_sure(leaf.name, leaf.written, leaf.test if isinstance(leaf, OnField) else None)
        for leaf in exception.parts
    )
