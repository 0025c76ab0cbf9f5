"""Reports of the score or of findings, and the list that a rule with a `digest` sends of its own."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast
from urllib.parse import urlencode

from mcl_actions.actions.action import Execution, Group, ScoreRow
from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.batching import chunks
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.hierarchy import children
from mcl_actions.datahub.ledger import Ledger
from mcl_actions.delivery.revisions import Revisions
from mcl_actions.delivery.step_planning import StepPlanner
from mcl_actions.documents.mistakes import unknown
from mcl_actions.documents.phrases import counted, some_of
from mcl_actions.errors import DeliveryError, Refused
from mcl_actions.filters.entity import Entity, Match, no_event
from mcl_actions.findings.planning import match_of
from mcl_actions.findings.reconciling import digest_steps
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.report import FindingsReport, ScoreReport
from mcl_actions.store import ids
from mcl_actions.store.findings import findings, rules, scores
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.findings.scores import Counts
from mcl_actions.store.mutes import Mute, mute_on
from mcl_actions.store.plans import Decision
from mcl_actions.store.renaming import PipelineNames
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import ExecutionState
from mcl_actions.store.timetable import Counted, Timetable
from mcl_actions.store.work import ClaimedExecution

_LOOKED_UP_AT_ONCE = 500


def start_due(
    tx: Transaction, pipelines: Sequence[NativePipeline], names: PipelineNames, scope: str, *, dry_run: bool
) -> float:
    """Start those whose time has come. Says when the next one's will."""
    soonest = math.inf
    for pipeline in pipelines:
        steps = _steps_of(pipeline) if pipeline.timetable else ()
        if (
            not (pipeline.timetable and steps)
            or pipeline.mode == "disabled"
            or pipeline.name in names.waiting
        ):
            continue
        timetable = Timetable(scope, names.original_of(pipeline.name), dry_run or pipeline.mode == "dry_run")
        is_due, next_at = timetable.advance(
            tx, repr(pipeline.timetable), pipeline.timetable.closes_after(tx.now)
        )
        soonest = min(soonest, next_at)
        has_started = is_due and timetable.start(tx, pipeline.name, pipeline.revision, max(steps) + 1)
        if has_started and pipeline.report and pipeline.report.score:
            timetable.keep_score(tx, _count(tx, pipeline.report.score, scope))
    return soonest


def _steps_of(pipeline: NativePipeline) -> Sequence[int]:
    return range(len(pipeline.steps)) if pipeline.report else digest_steps(pipeline)


def _count(tx: Transaction, report: ScoreReport, scope: str) -> Counted:
    rows = scores.score(tx, report.by and scores.grouping_called(report.by), scope=scope)
    return [(row.pipeline, row.group, row.counts) for row in rows if report.pipeline in (None, row.pipeline)]


class ReportPlanner:
    def __init__(self, revisions: Revisions, steps: StepPlanner, ledger: Ledger) -> None:
        self._revisions = revisions
        self._database = revisions.database
        self._steps = steps
        self._ledger = ledger

    async def plan(self, claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue) -> Decision:
        pipeline = cast(NativePipeline, await self._revisions.get(claimed.revision))
        if mute := mute_on(mutes, claimed.pipeline, ""):
            return Decision(claimed, ExecutionState.SKIPPED, mute.why)
        report = pipeline.report
        keys = (report.score or report.findings) if report else None
        only = keys.pipeline if keys else claimed.pipeline
        covered = await self._rules_covered(claimed.scope, only)
        page = "score" if report and report.score else "findings"
        query = f"?{urlencode({'pipeline': only})}" if only and page == "findings" else ""
        url = f"{self._revisions.destinations.console_url}/{page}{query}"
        empty = Execution(claimed.id, claimed.pipeline, (), catalogue, self._ledger, findings_url=url)

        if report and report.score:
            timetable = Timetable(claimed.scope, claimed.original_name, claimed.dry_run)
            latest, previous = await self._database.read(timetable.scores)
            execution = await with_score(empty, report.score, latest, previous, claimed.created_at)
        else:
            listed = await self._findings(claimed, pipeline, catalogue)
            listed = [each for each in listed if not _is_muted(mutes, each, claimed.pipeline)]
            execution = await with_findings(empty, pipeline, listed, claimed.claimed_at)
        if execution is None:
            return Decision(
                claimed,
                ExecutionState.SKIPPED,
                "no rule has judged an entity" if page == "score" else "no finding is open",
            )
        assert execution.digest is not None
        gaps = [*execution.digest.gaps, *(_unscanned(covered) if report else ())]
        return await self._steps.plan(
            claimed, pipeline, replace(execution, digest=Group(gaps=gaps)), _steps_of(pipeline)
        )

    async def _rules_covered(self, scope: str, only: str | None) -> list[Rule]:
        known = await self._database.read(lambda tx: rules.load(tx, ids.live_scope(scope) or scope))
        covered = [rule for rule in known if only in (None, rule.pipeline)]
        if only and not covered:
            raise Refused(unknown(only, "a pipeline that keeps findings", [rule.pipeline for rule in known]))
        return covered

    async def _findings(
        self, claimed: ClaimedExecution, pipeline: NativePipeline, catalogue: Catalogue
    ) -> list[FindingRecord]:
        keys = pipeline.report.findings if pipeline.report else None
        search = await search_for(
            keys or FindingsReport(pipeline=claimed.pipeline), catalogue, claimed.claimed_at
        )
        search = replace(search, scope=ids.live_scope(claimed.scope) or claimed.scope)
        found = await self._database.read(lambda tx: findings.page(tx, search))
        # A report that is being tried out shows the live findings. A rule in dry run has its own.
        wants_dry_runs = claimed.dry_run and (not keys or claimed.scope.startswith(ids.DRY_RUN))
        return [each for each in found if each.dry_run == wants_dry_runs]


def _is_muted(mutes: Sequence[Mute], finding: FindingRecord, listed_by: str) -> bool:
    return any(mute_on(mutes, name, finding.entity) for name in (finding.pipeline, listed_by))


def _unscanned(covered: Sequence[Rule]) -> list[str]:
    names = [rule.pipeline for rule in covered if rule.state == "active" and rule.scanned != rule.version]
    return [f"Not yet scanned to the end, so this may be partial: {some_of(names)}."] if names else []


async def search_for(keys: FindingsReport, catalogue: Catalogue, now: float) -> findings.Search:
    owners = await _called(keys.owner, catalogue, "corpuser", "corpGroup")
    domains = await _called(keys.domain, catalogue, "domain")
    for domain in domains:
        if domain.startswith("urn:li:"):
            domains += [each for each in await children(catalogue, domain) if each not in domains]
    return findings.Search(
        statuses=keys.status,
        severities=keys.severity,
        pipeline=keys.pipeline,
        entity=keys.entity,
        owners=owners,
        domains=domains,
        opened_before=None if keys.older_than is None else now - keys.older_than,
    )


async def _called(name: str | None, catalogue: Catalogue, *types: str) -> list[str]:
    """The name itself, which may be an id, and the URNs of those that have it as their display name."""
    if name is None:
        return []
    if name.startswith("urn:li:"):
        return [name]
    return [name, *[urn for each in types for urn in await catalogue.named(each, name)]]


async def with_findings(
    empty: Execution, pipeline: NativePipeline, listed: Sequence[FindingRecord], now: float
) -> Execution | None:
    """A finding whose entity DataHub cannot serve is left out, and counted. None if there are none."""

    async def read(finding: FindingRecord) -> Match | DeliveryError:
        try:
            if pipeline.look_ups:  # An action may read the entity later, when it could not be left out.
                await empty.catalogue.aspects(finding.entity, ["status"])
            return await match_of(finding, "reminded", pipeline, empty.catalogue, now, now)
        except DeliveryError as error:
            if not (isinstance(error, Refused) or error.ambiguous):
                raise
            return error

    answers = []
    for some in chunks(listed, _LOOKED_UP_AT_ONCE):
        answers += await asyncio.gather(*map(read, some))
    matches = tuple(each for each in answers if isinstance(each, Match))
    failures = [each for each in answers if isinstance(each, DeliveryError)]
    if failures and not matches:
        raise failures[0]
    if not matches:
        return None
    gaps = [f"Left out, because DataHub could not be read for them: {counted(len(failures), 'finding')}."]
    group = Group(gaps=gaps if failures else ())
    return replace(empty, matches=matches, digest=group, report="findings" if pipeline.report else None)


async def with_score(
    empty: Execution, keys: ScoreReport, latest: Counted, previous: Counted, now: float
) -> Execution | None:
    """The lowest first. None if no rule has judged anything."""
    before = _totals(keys, previous)

    def as_rows(name: DisplayNames) -> list[ScoreRow]:
        return [
            _row(keys, key, counts, before.get(key), name) for key, counts in _totals(keys, latest).items()
        ]

    rows = await DisplayNames(empty.catalogue).fill(as_rows)
    rows.sort(key=lambda row: (row["percent"] is None, row["percent"], row["name"]))
    about_nothing = Match(Entity(""), no_event(now), ())
    return (
        replace(empty, matches=(about_nothing,), digest=Group(), report="score", score=rows) if rows else None
    )


def _totals(keys: ScoreReport, counted: Counted) -> dict[str | None, Counts]:
    """By group, or else by rule."""
    parts = defaultdict(list)
    for rule, group, counts in counted:
        parts[group if keys.by else rule].append(counts)
    return {key: scores.total(each) for key, each in parts.items()}


def _row(
    keys: ScoreReport, key: str | None, counts: Counts, before: Counts | None, name: DisplayNames
) -> ScoreRow:
    percent = counts.rounded_percent
    earlier = before.rounded_percent if before else None
    return ScoreRow(
        name=f"no {keys.by}" if key is None else name(key) if key.startswith("urn:li:") else key,
        pipeline=keys.pipeline if keys.by else key,
        group=key if keys.by else None,
        passing=counts.passing,
        failing=counts.failing,
        waived=counts.waived,
        percent=percent,
        change=None if percent is None or earlier is None else round(percent - earlier, 1),
    )
