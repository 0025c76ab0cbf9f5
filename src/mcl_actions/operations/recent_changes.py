"""Why nothing fired: one entity's latest changes, read again from the log, as each pipeline judges them."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from mcl_actions.changes.change import Change
from mcl_actions.changes.diff import diff
from mcl_actions.changes.kinds import expand
from mcl_actions.changes.subject import resolve_subject, subject_of
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.urn import Urn
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.operations.log_reader import read_log
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.router import Router
from mcl_actions.previews.explain import Explanation, explain
from mcl_actions.workspace.settings import Settings

MOST_EVENTS = 20
READING_SECONDS = 15.0
_EXPLAINING_SECONDS = 10.0


@dataclass(slots=True)
class ExplainedEvent:
    event: Event
    changes: Sequence[Change]
    explanations: list[Explanation] = field(default_factory=list)
    """One for each pipeline, unless time ran out."""


@dataclass(slots=True)
class RecentChanges:
    events: list[ExplainedEvent] = field(default_factory=list)
    """Newest first."""
    found: int = 0
    unchanged: int = 0
    """The entity's events that changed nothing, as most of an ingestion run's do."""
    messages_read: int = 0
    reached_end: bool = False


async def recent_changes(
    settings: Settings, pipelines: Sequence[NativePipeline], urn: str, since: float, catalogue: Catalogue
) -> RecentChanges:
    """Bounded in time, and stores nothing. Look-ups read DataHub as it is now."""
    recent = RecentChanges()
    with suppress(TimeoutError):
        async with asyncio.timeout(READING_SECONDS):
            await _read(recent, settings, pipelines, urn, since, catalogue)
    with suppress(TimeoutError):
        async with asyncio.timeout(_EXPLAINING_SECONDS):
            for each in recent.events:
                for pipeline in pipelines:
                    each.explanations.append(await explain(pipeline, each.event, catalogue))
                    await asyncio.sleep(0)  # The worker shares this loop.
    return recent


async def _read(
    recent: RecentChanges,
    settings: Settings,
    pipelines: Sequence[NativePipeline],
    urn: str,
    since: float,
    catalogue: Catalogue,
) -> None:
    kinds = {*expand("*")}.union(*(pipeline.criteria.kinds for pipeline in pipelines))
    router = Router((), kinds)
    has_runs = Urn.lenient(urn).type in ("dataJob", "dataFlow")
    about_others = {"assertion", "incident", *(["dataProcessInstance"] if has_runs else [])}

    def wants(entity_type: str, named: str, change_type: str, aspect: str) -> bool:
        is_related = urn in named or entity_type in about_others  # A column's URN holds its table's.
        return is_related and router.wants(entity_type, named, change_type, aspect)

    def count(messages: int) -> None:
        recent.messages_read += messages

    async with aclosing(read_log(settings, router.topics, wants, since=since, on_progress=count)) as log:
        async for event in log:
            if isinstance(event, Undecodable) or event.holds_secrets:
                continue
            with suppress(Undecodable):  # History has it, as a failure.
                subject = subject_of(event) or (await resolve_subject(event, (), catalogue, wait=False))[0]
                if urn not in (subject, event.urn):
                    continue
                if changes := diff(event, kinds):
                    recent.found += 1
                    newest = sorted([ExplainedEvent(event, changes), *recent.events], key=_newest_first)
                    recent.events = newest[:MOST_EVENTS]
                else:
                    recent.unchanged += 1
    recent.reached_end = True


def _newest_first(each: ExplainedEvent) -> int:
    """Topics and partitions are read side by side, so the log's order is not time's."""
    return -each.event.time_ms
