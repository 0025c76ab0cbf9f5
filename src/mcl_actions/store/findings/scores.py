"""How many entities pass each rule: now, from their verdicts, and on past days, from a daily copy."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
import orjson
from sqlalchemy import func, literal_column, select

from mcl_actions.store import ids
from mcl_actions.store.findings import rules
from mcl_actions.store.findings.entities import GROUPED_BY, Mark
from mcl_actions.store.sql import Transaction, lists
from mcl_actions.store.tables import entities, findings, scores

GROUPINGS = (*GROUPED_BY, "severity")
TRENDED = (None, "domain", "owners", "platform")
"""The groupings of which a daily copy is kept."""
DAY = 86400


def grouping_called(name: str, choices: Sequence[str] = GROUPINGS) -> str:
    """`owner` is as good as `owners`. Raises ValueError."""
    for each in choices:
        if name.lower() in (each, each.removesuffix("s")):
            return each
    raise ValueError(f"the score is not kept by '{name}'; choose from {', '.join(choices)}")


class Counts(NamedTuple):
    passing: int = 0
    failing: int = 0
    waived: int = 0

    @property
    def percent(self) -> float | None:
        """A waiver counts neither for nor against."""
        judged = self.passing + self.failing
        return 100 * self.passing / judged if judged else None

    @property
    def rounded_percent(self) -> float | None:
        """Down to a tenth, so that 100% means that nothing fails."""
        judged = self.passing + self.failing
        return 1000 * self.passing // judged / 10 if judged else None

    @property
    def share(self) -> str:
        return "-" if self.rounded_percent is None else f"{self.rounded_percent:.1f}%"


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


@dataclass(slots=True)
class Score:
    pipeline: str
    group: str | None
    """A value of the field. None without one, and for the entities that have no value."""
    counts: Counts
    trend: dict[int, Counts] = field(default_factory=dict)
    """By the start of each day in UTC, oldest first, as of that day's last copy. Today's is of now."""

    def to_json(self) -> dict[str, Any]:
        trend = [
            {"day": datetime.fromtimestamp(day, UTC).date(), **n._asdict()} for day, n in self.trend.items()
        ]
        return {"pipeline": self.pipeline, "group": self.group, **self.counts._asdict(), "trend": trend}


def score(
    tx: Transaction,
    by: str | None = None,
    *,
    since: float | None = None,
    scope: str = ids.LIVE,
    group: str | None = None,
) -> list[Score]:
    """An entity with several values of the field counts in each of their groups.

    `group` picks one, and as the empty text the entities without a value. With `since`, a rule that no
    longer counts is there with its past, so that past totals stay as they were.
    """
    if by == "severity":
        return _by_severity(tx, since, scope, group)
    found = {(each.pipeline, each.group): each for each in _now(tx, scope, by, group)}
    if since is not None:
        groups = [group] if group is not None else {"", *(each.group or "" for each in found.values())}
        for day, then in past(tx, by, since, groups, scope):
            row = found.setdefault((then.pipeline, then.group), replace(then, counts=Counts()))
            row.trend[day] = then.counts
        today = int(tx.now // DAY) * DAY
        for each in found.values():
            each.trend[today] = each.counts
    counted = [each for each in found.values() if any(each.counts) or len(each.trend) > 1]
    return sorted(counted, key=lambda each: (each.pipeline, each.group is None, each.group))


def past(
    tx: Transaction, by: str | None, since: float, groups: Collection[str] | None, scope: str = ids.LIVE
) -> Iterator[tuple[int, Score]]:
    """The daily copies, oldest first, with the start of each one's day. They include rules that are gone."""
    if by == "severity":
        severity_of = {rule.pipeline: rule.severity for rule in rules.load(tx, scope)}
        for day, then in past(tx, None, since, None, scope):
            severity = severity_of.get(then.pipeline)
            if groups is None or severity in groups:
                yield day, replace(then, group=severity)
        return
    copies = select(scores.c.day, scores.c.rows).where(scores.c.scope == scope, scores.c.field == (by or ""))
    for day, copy in tx.execute(copies.where(scores.c.day >= since // DAY).order_by(scores.c.day)):
        for then in _read_copy(copy, groups):
            yield day * DAY, then


def _by_severity(tx: Transaction, since: float | None, scope: str, only: str | None) -> list[Score]:
    """It belongs to the rule, not to the entity."""
    severity_of = {rule.pipeline: rule.severity for rule in rules.load(tx, scope)}
    rows = [replace(row, group=severity_of.get(row.pipeline)) for row in score(tx, since=since, scope=scope)]
    return sorted((row for row in rows if only in (None, row.group)), key=lambda row: row.group or "")


# A day's copy is compressed JSON: by group and pipeline, the counts. No group is spelt as the empty text.
_GROUPS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_COUNTS = msgspec.json.Decoder(dict[str, Counts])


def _read_copy(copy: bytes, only: Collection[str] | None) -> Iterator[Score]:
    """It may have thousands of groups, so only those that are asked for are decoded."""
    for group, raw in _GROUPS.decode(zlib.decompress(copy)).items():
        if only is None or group in only:
            for pipeline, counts in _COUNTS.decode(raw).items():
                yield Score(pipeline, group or None, counts)


def _write_copy(rows: Iterable[Score]) -> bytes:
    groups: defaultdict[str, dict[str, Counts]] = defaultdict(dict)
    for row in rows:
        groups[row.group or ""][row.pipeline] = row.counts
    return zlib.compress(msgspec.json.encode(groups))


def _now(tx: Transaction, scope: str, by: str | None, only: str | None = None) -> Iterator[Score]:
    active = [each for each in rules.load(tx, scope) if each.state in rules.SCORED_STATES]
    width = max((each.number + 1 for each in active), default=0)
    waived = _waived(tx, scope, by)
    for group, marks in _marks_by_group(tx, scope, by, only, width).items():
        for rule in active:
            own = marks[rule.number :: width]
            passing = own.count(Mark.PASSING)
            failing = own.count(Mark.FAILING)
            excused = waived[rule.number, group]
            if passing or failing:
                yield Score(rule.pipeline, group, Counts(passing, failing - excused, excused))


def _marks_by_group(
    tx: Transaction, scope: str, by: str | None, only: str | None, width: int
) -> dict[str | None, str]:
    """The marks of a group's entities, end to end, so that every `width`th is one rule's."""
    padded = func.substr(entities.c.verdicts + Mark.UNCOVERED * width, 1, width)
    query = select(_values_of(by), func.aggregate_strings(padded, "")).where(entities.c.scope == scope)
    if by:
        query = query.group_by(entities.c[by])
    if only is not None:
        query = query.where(lists(_values_of(by), only))
    pieces = defaultdict(list)
    for values, marks in tx.execute(query).all():
        for group in _groups(values):
            pieces[group].append(marks or "")
    return {group: "".join(own) for group, own in pieces.items() if only in (None, group or "")}


def _waived(tx: Transaction, scope: str, by: str | None) -> Counter[tuple[int, str | None]]:
    """By rule and group."""
    query = (
        select(findings.c.rule, _values_of(by), func.count())
        .join(entities, entities.c.key == findings.c.entity_key)
        .where(findings.c.scope == scope, findings.c.status == "waived")
        .group_by(findings.c.rule)
    )
    if by:
        query = query.group_by(entities.c[by])
    waived = Counter[tuple[int, str | None]]()
    for number, values, count in tx.execute(query):
        for group in _groups(values):
            waived[number, group] += count
    return waived


def _values_of(by: str | None) -> Any:
    return entities.c[by] if by else literal_column("'[]'")


def _groups(values: str) -> list[str | None]:
    return orjson.loads(values) or [None]


def todays_copy(tx: Transaction, scope: str) -> list[dict[str, Any]]:
    """For `keep_copy`. Counting takes a moment, so it is done outside the transaction that writes."""
    day = int(tx.now // DAY)
    return [
        {"scope": scope, "field": by or "", "day": day, "rows": _write_copy(_now(tx, scope, by))}
        for by in TRENDED
    ]


def keep_copy(tx: Transaction, copy: list[dict[str, Any]]) -> None:
    tx.upsert(scores, copy)


def rename(tx: Transaction, scope: str, old: str, new: str) -> None:
    """In the copies of past days."""
    for copy in tx.execute(select(scores).where(scores.c.scope == scope)).mappings().all():
        rows = (
            replace(row, pipeline=new) if row.pipeline == old else row
            for row in _read_copy(copy["rows"], None)
        )
        tx.upsert(scores, [{**copy, "rows": _write_copy(rows)}])
