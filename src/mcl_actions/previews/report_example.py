"""A report's test: the workspace's rules judge the test's entity, and the report says what they found."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import msgspec

from mcl_actions.actions.action import Execution
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import NO_LEDGER
from mcl_actions.events.event import Event
from mcl_actions.filters.lookups import look_up
from mcl_actions.findings import reports
from mcl_actions.findings.judging import tracking_of
from mcl_actions.findings.verdicts import Verdict
from mcl_actions.pipelines.examples import Example
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.report import ScoreReport
from mcl_actions.previews.finding_story import FindingStory
from mcl_actions.previews.rehearsal import Intent, intents_of
from mcl_actions.store import ids
from mcl_actions.store.database import Database
from mcl_actions.store.findings import findings, scores
from mcl_actions.store.findings.scores import Counts
from mcl_actions.store.timetable import Counted

_COUNTS = {"passing": Counts(passing=1), "failing": Counts(failing=1)}


async def rehearse_report(
    pipeline: NativePipeline,
    rules: Sequence[NativePipeline],
    example: Example,
    events: Sequence[Event],
    catalogue: Catalogue,
    now: float,
) -> list[Intent]:
    """It is sent once the rules' `wait` has passed."""
    assert pipeline.report is not None
    subject = example.given.entity
    stories = {
        rule: FindingStory(rule, catalogue, now) for rule in rules if rule.tracking and rule.mode == "live"
    }
    for rule, story in stories.items():
        await story.begin(events, subject)
        await story.wait(tracking_of(rule).wait)
    empty = Execution("rehearsal", pipeline.name, (), catalogue, NO_LEDGER)
    if keys := pipeline.report.score:
        counted = await _counted(keys, stories, subject, catalogue)
        execution = await reports.with_score(empty, keys, counted, [], now)
    else:
        assert pipeline.report.findings is not None
        search = await reports.search_for(pipeline.report.findings, catalogue, now)
        entity = await look_up(subject, {"owners", "domain"}, catalogue)
        records = [
            msgspec.structs.replace(
                each, scope=ids.LIVE, owners=entity.values_of("owners"), domain=entity.values_of("domain")
            )
            for story in stories.values()
            for each in story.records[subject]
        ]
        with closing(Database.in_memory(lambda: now)) as store:
            store.write_now(lambda tx: findings.save(tx, records, now))
            listed = store.read_now(lambda tx: findings.page(tx, search))
        execution = await reports.with_findings(empty, pipeline, listed, now)
    return (
        await intents_of(pipeline, execution, example.given.replies, range(len(pipeline.steps)))
        if execution
        else []
    )


async def _counted(
    keys: ScoreReport, stories: Mapping[NativePipeline, FindingStory], subject: str, catalogue: Catalogue
) -> Counted:
    field = keys.by and scores.grouping_called(keys.by)
    groups: Sequence[str | None] = [None]
    if field and field != "severity":
        groups = (await look_up(subject, {field}, catalogue)).values_of(field) or [None]
    return [
        (
            rule.name,
            rule.severity or "major" if field == "severity" else group,
            _COUNTS[story.verdict.outcome],
        )
        for rule, story in stories.items()
        if isinstance(story.verdict, Verdict)
        and story.verdict.outcome in _COUNTS
        and tracking_of(rule).must
        and keys.pipeline in (None, rule.name)
        for group in groups
    ]
