"""Runs a pipeline's tests, and says how what happened differs from what was expected."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from mcl_actions.changes.subject import subject_of
from mcl_actions.changes.wording import short_name
from mcl_actions.datahub.names import name_in
from mcl_actions.documents.text import as_text, folded
from mcl_actions.events.event import Event
from mcl_actions.filters.entity import Match
from mcl_actions.filters.predicates import Glob
from mcl_actions.findings.judging import tracking_of
from mcl_actions.pipelines.condition_results import shown
from mcl_actions.pipelines.examples import Example, Expected, Later
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.router import Router
from mcl_actions.previews.example_world import TIME_MS, MemoryCatalogue, happen, world_of
from mcl_actions.previews.explain import explain, verdict_in_words
from mcl_actions.previews.finding_story import FindingStory
from mcl_actions.previews.rehearsal import Intent, failure_of, rehearse
from mcl_actions.previews.report_example import rehearse_report

_NEEDS_NO_QUOTES = re.compile(r"(?!(?:null|true|false|yes|no|on|off)$)[a-z][\w.-]*", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Result:
    pipeline: str
    name: str
    file: str
    line: int
    passed: bool = False
    difference: list[str] = field(default_factory=list)
    """Lines that start with `-` for an effect that was expected and missing, and `+` for the reverse."""
    reasons: list[str] = field(default_factory=list)
    """Why the pipeline did not fire, or how it failed."""


async def run_example(
    pipeline: NativePipeline, example: Example, root: Path, rules: Sequence[NativePipeline] = ()
) -> Result:
    """A report is of `rules`."""
    document = pipeline.document
    result = Result(pipeline.name, example.name, document.source.file, document.line_number(example.place))
    try:
        events, catalogue = world_of(example, root)
        if pipeline.tracking:
            return await _follow_finding(pipeline, example, events, catalogue, result)
        if pipeline.report:
            time = example.given.now.timestamp() if example.given.now else TIME_MS / 1000
            reported = await rehearse_report(pipeline, rules, example, events, catalogue, time)
            lines = _Comparison(catalogue).difference(example.expected or [], reported)
            is_as_expected = all(line.startswith(" ") for line in lines)
            return replace(result, passed=True) if is_as_expected else replace(result, difference=lines)
        if not events:
            return replace(result, reasons=["`before` and `after` are the same, so nothing happens to test"])
        now = example.given.now or events[-1].provenance.time
        pipeline = replace(pipeline, mode="live", clock=now.timestamp)
        router = Router([pipeline])
        matches = [
            await pipeline.confirm(event.dump(), candidate.changes, catalogue)
            for event in events
            if event.error or router.wants(event.entity_type, event.urn, event.change_type, event.aspect)
            for candidate in router.route(event)[1]
        ]
        confirmed = [each for each in matches if isinstance(each, Match)]
        planned = await rehearse(pipeline, confirmed, catalogue, example.given.replies)
    except Exception as error:
        return replace(result, reasons=[failure_of(error)])
    actual = [each for each in planned if not each.lacks_input]
    difference = _Comparison(catalogue).difference(example.expected or [], actual)
    if all(line.startswith(" ") for line in difference):
        return replace(result, passed=True)
    reasons = [] if planned else [(await explain(pipeline, event, catalogue)).reason for event in events]
    reasons += [
        f"{each.action} was skipped: {each.effect.withheld}; a test gives results in `given.replies`"
        for each in planned
        if each.lacks_input
    ]
    return replace(result, difference=difference, reasons=list(dict.fromkeys(reasons)))


async def _follow_finding(
    pipeline: NativePipeline,
    example: Example,
    events: list[Event],
    catalogue: MemoryCatalogue,
    result: Result,
) -> Result:
    """It stops at the first stage that differs, and points at that."""
    given = example.given
    subject = (subject_of(events[0]) or events[0].urn) if given.event else given.entity
    now = given.now.timestamp() if given.now else (events[-1].time_ms if events else TIME_MS) / 1000
    story = FindingStory(pipeline, catalogue, now, given.replies)
    stages: list[Example | Later] = [example, *example.later]
    for stage in stages:
        if isinstance(stage, Example):
            planned, wanted = await story.begin(events, subject), stage.finding
        else:
            planned, wanted = await story.wait(stage.keys.wait or 0.0), stage.keys.finding
            planned += await story.take(happen(given, subject, stage.keys, story.now, catalogue))
        records = [record for each in story.records.values() for record in each]
        status = records[-1].status if records else "none"
        actual = [each for each in planned if not each.lacks_input]
        difference = (
            [] if stage.expected is None else _Comparison(catalogue).difference(stage.expected, actual)
        )
        if wanted not in (None, status):
            difference = [f"- finding: {wanted}", f"+ finding: {status}", *difference]
        if not all(line.startswith(" ") for line in difference):
            reasons = (
                [verdict_in_words(story.verdict)] if story.verdict and tracking_of(pipeline).must else []
            )
            return replace(
                result,
                line=pipeline.document.line_number(stage.place),
                difference=difference,
                reasons=reasons,
            )
    return replace(result, passed=True)


@dataclass(frozen=True, slots=True)
class _Comparison:
    catalogue: MemoryCatalogue

    def difference(self, expected: list[Expected], actual: list[Intent]) -> list[str]:
        if len(expected) == len(actual) and all(map(self._meets, actual, expected)):
            return []
        # Each effect goes by the first expectation that it meets, so that the two lists can be aligned.
        met = [next((n for n, each in enumerate(expected) if self._meets(it, each)), -1) for it in actual]
        wanted = [expected.index(each) for each in expected]
        lines = []
        for tag, start, end, other_start, other_end in SequenceMatcher(
            None, wanted, met, False
        ).get_opcodes():
            marker = " " if tag == "equal" else "-"
            lines += [f"{marker} {_line(each.action, each.keys)}" for each in expected[start:end]]
            if tag != "equal":
                asked = {key for each in expected[start:end] for key in each.keys}
                lines += [f"+ {_actual_line(intent, asked)}" for intent in actual[other_start:other_end]]
        return lines

    def _meets(self, intent: Intent, expected: Expected) -> bool:
        keys = {"via": intent.connection, **(intent.effect.summary or intent.effect.payload)}
        return intent.action == expected.action and self._same(expected.keys, keys)

    def _same(self, expected: Any, actual: Any) -> bool:
        if isinstance(expected, dict):
            return isinstance(actual, dict) and all(
                self._same(it, actual.get(key)) for key, it in expected.items()
            )
        if isinstance(expected, list) or isinstance(actual, list):
            ours, theirs = (
                it if isinstance(it, list) else [] if it is None else [it] for it in (expected, actual)
            )
            return len(ours) == len(theirs) and all(map(self._same, ours, theirs))
        if expected is None or actual is None:
            return not expected and not actual
        pattern, text = as_text(expected).strip(), as_text(actual)
        if pattern.startswith("urn:li:") and not text.startswith("urn:li:"):
            return folded(text) in map(folded, self._spellings(pattern))
        return any(map(Glob(pattern).accepts, self._spellings(text)))

    def _spellings(self, text: str) -> list[str]:
        if text.startswith("urn:li:"):
            return [text, short_name(text), name_in(text, self.catalogue.held.get(text, {}))]
        return [text, text.removeprefix("#")]


def _line(action: str, keys: dict[str, Any]) -> str:
    return f"{action}: {_as_yaml(keys)}" if keys else action


def _as_yaml(value: Any) -> str:
    """On one line, and fit to paste under `expect`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_yaml(key)}: {_as_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if value is None or isinstance(value, int | float):
        return shown(value)
    text = str(value)
    return text if _NEEDS_NO_QUOTES.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _actual_line(intent: Intent, asked: set[str]) -> str:
    """A message's text is long, so it is shown only where the test asks about it."""
    summary = intent.effect.summary or {key: it for key, it in intent.effect.payload.items() if key in asked}
    keys = {key: it for key, it in summary.items() if key != "text" or key in asked or "to" not in summary}
    return _line(intent.action, {"via": intent.connection, **keys} if "via" in asked else keys)
