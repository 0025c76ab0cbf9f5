"""Compiles `must`, `until`, `waive` and `publish`, and checks that they go with the other keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import orjson

from mcl_actions.actions.connection import DATAHUB
from mcl_actions.changes.kinds import KINDS
from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Mistake, Place
from mcl_actions.filters.conditions import AllOf, AnyOf, OnChange, OnField
from mcl_actions.filters.parse_predicates import Extensions
from mcl_actions.filters.parser import ConditionParser
from mcl_actions.filters.vocabulary import EVENT_FIELDS
from mcl_actions.pipelines.criteria import Clause, Criteria, If
from mcl_actions.pipelines.examples import Example
from mcl_actions.pipelines.pipeline import revision_of
from mcl_actions.pipelines.steps import NativeStep
from mcl_actions.pipelines.tracking import FileWaiver, Requirement, Tracking
from mcl_actions.workspace.forms import PipelineForm
from mcl_actions.workspace.step_reader import read_if

_OF_THE_URN = ("type", "urn", "name", "platform", "env")


_OF_AN_EVENT = frozenset({"change", "changes", "event", "events", "count", "group"})


_CONDITION_KEYS = ("when", "until", "must", "where", "unless", "if")
NEEDS_FINDINGS = "needs findings; give the pipeline `must`, or `until` beside its `when`"


def keeps_findings(written: Mapping[str, Any]) -> bool:
    return "must" in written or "until" in written


def misplaced_keys(
    written: Mapping[str, Any], steps: Sequence[NativeStep], tests: Sequence[Example]
) -> Iterator[Mistake]:
    """Keys that do not go together."""
    if "report" in written:
        yield from _beside_a_report(written, steps)
    elif "must" not in written and "when" not in written:
        yield Mistake((), "the key 'when' is missing; a rule has `must` in its place, and a report `report`")
    for key in ("when", "until") if "must" in written else ():
        if key in written:
            why = "a rule judges the entity as it is, whatever changed"
            yield Mistake((key,), f"`{key}` cannot stand beside `must`: {why}", on_key=True)
    if "publish" in written and "must" not in written:
        yield Mistake(("publish",), "`publish` mirrors a rule's verdicts, so it needs `must`", on_key=True)
    if "must" not in written and "do" not in written:
        yield Mistake((), "the key 'do' is missing")
    if keeps_findings(written):
        if "once_per" in written:
            why = "a finding is told once already; to repeat a step, give it `every`"
            yield Mistake(("once_per",), why, on_key=True)
    else:
        for key in written.keys() & {"on_close", "waive"}:
            yield Mistake((key,), f"`{key}` {NEEDS_FINDINGS}", on_key=True)
        for test in (each for each in tests if each.finding or each.later):
            key = "finding" if test.finding else "then"
            yield Mistake((*test.place, key), f"`{key}` {NEEDS_FINDINGS}", on_key=True)
    for step in steps:
        for key in (key for key in ("after", "every") if getattr(step, key)):
            if step.is_on_close:
                yield Mistake((*step.place[:-1], key), "`on_close` runs once, at once", on_key=True)
            elif not keeps_findings(written):
                yield Mistake((*step.place[:-1], key), f"`{key}` {NEEDS_FINDINGS}", on_key=True)


def _beside_a_report(written: Mapping[str, Any], steps: Sequence[NativeStep]) -> Iterator[Mistake]:
    if "digest" not in written:
        yield Mistake(
            ("report",),
            'a report needs its times, as in digest: {every: 1w, at: "Monday 09:00"}',
            on_key=True,
        )
    for key in written.keys() & {"when", "must", "until", "where", "unless", "if", "use", "wait", "once_per"}:
        yield Mistake(
            (key,), f"`{key}` cannot stand beside `report`, whose own keys choose what it holds", on_key=True
        )
    report = written["report"]
    is_of_the_score = report == "score" or (isinstance(report, dict) and "score" in report)
    if is_of_the_score and isinstance(written.get("digest"), dict) and "by" in written["digest"]:
        yield Mistake(("digest", "by"), "write `by` under `score`", on_key=True)
    for step in steps:
        if step.connection == DATAHUB:
            yield Mistake(step.place, "a report only tells, and writes nothing to DataHub", on_key=True)
        elif is_of_the_score and step.look_ups:
            yield Mistake(
                step.place, "the score is about no one entity, so name a channel or a person", on_key=True
            )


def read_tracking(
    document: Document,
    form: PipelineForm | None,
    criteria: Criteria,
    extensions: Extensions,
    mistakes: list[Mistake],
) -> Tracking:
    written, parser = document.data, ConditionParser(extensions, mistakes)
    tracking = Tracking(document=document)
    if form:
        waivers = []
        for number, each in enumerate(form.waive):
            place = ("waive", number, "where") if isinstance(written["waive"], list) else ("waive", "where")
            where = Clause("where", parser.read("where", each.where, place), document)
            waivers.append(FileWaiver(where, each.until, each.reason))
        wait = form.wait or 0.0
        tracking = replace(tracking, waivers=waivers, publish=form.publish, wait=wait)
    if "must" in written:
        tracking = replace(tracking, must=list(_requirements(document, parser, mistakes)))
    else:
        tracking = _with_until(
            tracking, criteria, parser.read("when", written["until"], ("until",)), mistakes
        )
    of_state = [*tracking.clauses, *(criteria.clauses if tracking.must else ())]
    mistakes += _reading_events(document, of_state, [*tracking.ifs, *(criteria.ifs if tracking.must else ())])
    return tracking


def hash_of_conditions(documents: Sequence[Document], tables: Mapping[str, str]) -> str:
    """`documents` are a pipeline and its filters, and `tables` the texts of those that their `if` reads."""
    conditions = [[each.data.get(key) for key in _CONDITION_KEYS] for each in documents]
    written = orjson.dumps(
        [conditions, tables], default=str, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS
    )
    return revision_of(written.decode())


def _requirements(
    document: Document, parser: ConditionParser, mistakes: list[Mistake]
) -> Iterator[Requirement]:
    written = document.data["must"]
    is_list = isinstance(written, list) and written
    for number, keys in enumerate(written if is_list else [written]):
        place: Place = ("must", number) if is_list else ("must",)
        if not isinstance(keys, dict) or not keys:
            mistakes.append(Mistake(place, "`must` needs a map such as {owners: {exists: true}}"))
            continue
        tests = {key: value for key, value in keys.items() if key != "if"}
        expression = read_if(keys["if"], document, (*place, "if"), mistakes) if "if" in keys else None
        yield Requirement(parser.read("where", tests, place).maps[0] if tests else AllOf(()), expression)


def _with_until(tracking: Tracking, criteria: Criteria, until: AnyOf, mistakes: list[Mistake]) -> Tracking:
    def of_the_urn(tests: AllOf) -> AllOf:
        return AllOf([leaf for leaf in tests.parts if leaf.name in _OF_THE_URN])

    wheres = [
        replace(clause, condition=AnyOf([of_the_urn(each) for each in clause.condition.maps]))
        for clause in criteria.clauses
        if clause.key == "where"
    ]
    if until.kinds and tracking.document.data["until"] == tracking.document.data.get("when"):
        mistakes.append(
            Mistake(("until",), "this is the same as `when`, so each finding would close at once")
        )
    # `domain.changed` is told apart by its new value, which is what the closing change would differ in.
    identities = [set(KINDS[kind].identity) - {"after"} for kind in criteria.kinds | until.kinds]
    paired_on = tuple(sorted(set.intersection(*identities))) if identities else ()
    closing = Criteria(Clause("until", until, tracking.document), wheres, [])
    return replace(tracking, until=closing, paired_on=paired_on)


def _reading_events(document: Document, clauses: Sequence[Clause], ifs: Sequence[If]) -> Iterator[Mistake]:
    found = [
        (clause.document, leaf.place, leaf.name)
        for clause in clauses
        for leaf in clause.condition.leaves()
        if leaf.name in EVENT_FIELDS or isinstance(leaf, OnChange) or not isinstance(leaf, OnField)
    ]
    for each in ifs:
        found += [
            (each.document, each.place, name) for name in each.expression.usage.variables & _OF_AN_EVENT
        ]
    for source, place, name in found:
        message = f"this is judged on the entity as it is, with no event, so it cannot read `{name}`"
        if source is document:
            yield Mistake(place, message)
        else:
            yield Mistake(("use",), f"{message} ({source.source.file}:{source.line_number(place)})")
