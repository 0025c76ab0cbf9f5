"""The default wording: what changed, on what and by whom, with the names that people know things by."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from mcl_actions.actions.action import Execution, ScoreRow
from mcl_actions.actions.messages.finding_wording import facts_of, gist_of, state_of
from mcl_actions.actions.messages.notice import MOST_LINES, Line, Listing, Notice, line, runs_in_words
from mcl_actions.changes.wording import describe, with_platform
from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.phrases import counted, some_of
from mcl_actions.filters.entity import Match

Namer = Callable[[str], str]

_CHANGES_IN_A_DIGEST_LINE = 2
_TYPE_WORDS = {
    "dataJob": "job",
    "dataFlow": "flow",
    "corpuser": "user",
    "corpGroup": "group",
    "glossaryTerm": "term",
    "mlModel": "ML model",
    "mlFeature": "ML feature",
    "mlPrimaryKey": "ML primary key",
    "mlModelGroup": "ML model group",
    "mlModelDeployment": "ML model deployment",
    "mlFeatureTable": "ML feature table",
    "glossaryNode": "term group",
    "schemaField": "column",
    "dataProcessInstance": "run",
    "aiAgent": "AI agent",
    "api": "API",
}


def default_notice(execution: Execution, affected: Mapping[str, str | None], name: Namer) -> Notice:
    """`affected` maps the recipient's downstream entities to their links."""
    matches = execution.matches
    actors = list(dict.fromkeys(match.event.actor for match in matches if match.event.actor))
    by = some_of([name(actor) for actor in actors[:5]] + actors[5:])
    is_backfill = not actors and any(change.backfilled for change in execution.changes)
    by = "found by a backfill" if is_backfill else by and f"by {by}"
    if execution.digest is None:
        entity = execution.entity
        finding = execution.finding
        state = f"{state_of(finding)} ({execution.pipeline})" if finding else ""
        heading = line(state, name(entity.urn), _link(matches[0]))
        facts = facts_of(finding, name) if finding else []
        sentences = chain(_sentences(matches, name), facts)
        changes = _listing(map(line, sentences), len(matches[0].changes) + len(facts))
        # With no changes, the event only led to a fresh verdict, and its actor is not to blame.
        by = by if matches[0].changes else ""
        footer = [_sort_of(entity.urn), by, execution.pipeline]
    elif execution.report == "score":
        heading, changes = _score(execution)
        footer = []
    else:
        heading, changes = _digest(execution, name)
        kinds = Counter(change.kind for change in execution.changes).most_common()
        footer = [some_of([f"{count:,} {kind}" for kind, count in kinds]), by]
    run_ids = _ingestion_runs(matches)
    notice = Notice(
        heading=heading,
        changes=changes,
        custom=None,
        affected=_listing(
            (line(_sort_of(urn), name(urn), url) for urn, url in affected.items()), len(affected)
        ),
        notes=[
            *_deletions(matches),
            *_never_ingested(matches),
            *(execution.digest.gaps if execution.digest else ()),
        ],
        footer=line(" · ".join(filter(None, footer)))["text"],
    )
    if run_ids:
        notice["run_ids"] = run_ids
    if execution.finding:
        notice["notes"] += runs_in_words(run_ids)
    if execution.severity and not (execution.finding and execution.finding.stage == "closed"):
        notice["severity"] = execution.severity
        notice["footer"] = " · ".join(filter(None, (execution.severity, notice["footer"])))
    return notice


def _ingestion_runs(matches: Sequence[Match]) -> list[str]:
    events = (match.event for match in matches if match.event.origin == "ingestion")
    return list(dict.fromkeys(event.run_id for event in events if event.run_id))[:MOST_LINES]


def _digest(execution: Execution, name: Namer) -> tuple[Line, Listing]:
    by_entity: dict[str, list[Match]] = {}
    for match in execution.matches:
        by_entity.setdefault(match.finding.id if match.finding else match.entity.urn, []).append(match)

    def summary(matches: list[Match]) -> Line:
        changes = [change for match in matches for change in match.changes]
        shown = [
            text.removesuffix(".") for text in islice(_sentences(matches, name), _CHANGES_IN_A_DIGEST_LINE)
        ]
        if len(changes) > len(shown):
            shown.append(f"and {len(changes) - len(shown):,} more")
        last = matches[-1]
        shown += [gist_of(last.finding, name)] if last.finding else []
        if execution.report and last.finding:
            shown.append(f"{last.finding.severity}, {last.finding.pipeline}")
        urn = last.entity.urn
        return line(
            "; ".join(shown), with_platform(name(urn), urn) if last.finding else name(urn), _link(last)
        )

    title = execution.pipeline
    if execution.digest and (value := execution.digest.value):
        title += f" ({name(value) if value.startswith('urn:li:') else value})"
    totals = f"{counted(len(execution.changes), 'change')} to {counted(len(by_entity), 'entity', 'entities')}"
    if execution.matches[0].finding:
        totals = f"{counted(len(execution.matches), 'finding')} to attend to"
    return line(totals, title, execution.findings_url), _listing(
        map(summary, by_entity.values()), len(by_entity)
    )


def _score(execution: Execution) -> tuple[Line, Listing]:
    def in_words(row: ScoreRow) -> Line:
        share = "nothing counts" if row["percent"] is None else f"{row['percent']:.1f}%"
        change = "" if row["change"] is None else f" ({row['change']:+.1f})"
        return line(
            f"{share}{change}, {row['failing']:,} failing of {row['passing'] + row['failing']:,}", row["name"]
        )

    heading = line(
        "the score, and its change since the last report", execution.pipeline, execution.findings_url
    )
    return heading, _listing(map(in_words, execution.score), len(execution.score))


def _listing(lines: Iterable[Line], total: int) -> Listing:
    return Listing(lines=list(islice(lines, MOST_LINES)), total=total)


def _sentences(matches: Sequence[Match], name: Namer) -> Iterator[str]:
    return (describe(change, name, match.entity.urn) for match in matches for change in match.changes)


def _link(match: Match) -> str | None:
    return match.entity.url if match.entity.exists and not _is_deleted(match) else None


def _never_ingested(matches: Sequence[Match]) -> list[str]:
    missing = {match.entity.urn for match in matches if not (match.entity.exists or match.entity.gone)}
    if not missing:
        return []
    which = (
        "It is" if len(matches) == 1 else f"{len(missing):,} of these {'is' if len(missing) == 1 else 'are'}"
    )
    return [f"{which} not in DataHub, and may never have been ingested."]


def _is_deleted(match: Match) -> bool:
    return match.entity.gone or any(change.kind == "entity.deleted" for change in match.changes)


def _deletions(matches: Sequence[Match]) -> list[str]:
    deleted = {match.entity.urn for match in matches if _is_deleted(match)}
    if not deleted:
        return []
    if len(matches) == 1:
        return ["It was hard-deleted, so its owners, tags and lineage could not be looked up."]
    return [f"Hard-deleted, so owners, tags and lineage could not be looked up: {len(deleted):,} of these."]


def _sort_of(urn: str) -> str:
    """Such as `hive dataset in PROD`."""
    parsed = Urn.lenient(urn)
    spelt_out = re.sub(r"(?=[A-Z])", " ", parsed.type.removeprefix("dataHub")).strip().lower()
    words = (parsed.platform, _TYPE_WORDS.get(parsed.type, spelt_out), parsed.env and f"in {parsed.env}")
    return " ".join(filter(None, words))
