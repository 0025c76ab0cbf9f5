"""How many entities pass each rule: now, from their verdicts, and on past days, from a daily copy."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

import orjson
from sqlalchemy import func, literal_column, select

from mcl_actions.store import ids
from mcl_actions.store.findings import rules
from mcl_actions.store.findings.entities import FAILING, PASSING, UNCOVERED
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import entities, findings, scores

TRENDED = (None, "domain", "owners", "platform")
"""The groupings of which a daily copy is kept."""
DAY = 86400

_n = entities.c


class Counts(NamedTuple):
    passing: int = 0
    failing: int = 0
    waived: int = 0

    @property
    def percent(self) -> float | None:
        """A waiver counts neither for nor against."""
        judged = self.passing + self.failing
        return 100 * self.passing / judged if judged else None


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
    """An entity with several values of the field counts in each of their groups. `group` picks one."""
    found = {(name, value): Score(name, value, counts) for name, value, counts in _now(tx, scope, by, group)}
    if since is not None:
        past = select(scores.c.day, scores.c.rows).where(
            scores.c.scope == scope, scores.c.field == (by or "")
        )
        for day, stored in tx.execute(past.where(scores.c.day >= since // DAY).order_by(scores.c.day)):
            for name, value, *counts in _rows_in(zlib.decompress(stored), group):
                if each := found.get((name, value)):
                    each.trend[day * DAY] = Counts(*counts)
        for each in found.values():
            each.trend[int(tx.now // DAY) * DAY] = each.counts
    return sorted(found.values(), key=lambda each: (each.pipeline, each.group is None, each.group))


def _rows_in(copy: bytes, group: str | None) -> list[Any]:
    """One group's rows are cut out before they are parsed, since a copy may have thousands of groups."""
    if group is None:
        return list(orjson.loads(copy))
    around = copy.split(b"," + orjson.dumps(group) + b",")
    return [
        [
            orjson.loads(before[before.rindex(b'["') + 1 :]),
            group,
            *map(int, after[: after.index(b"]")].split(b",")),
        ]
        for before, after in pairwise(around)
    ]


def _now(
    tx: Transaction, scope: str, by: str | None, only: str | None = None
) -> Iterator[tuple[str, str | None, Counts]]:
    active = [each for each in rules.load(tx, scope) if each.state == "active"]
    width = max((each.number + 1 for each in active), default=0)
    column: Any = _n[by] if by else literal_column("'[]'")
    # With a group's verdicts end to end, every `width`th letter is one rule's.
    end_to_end = func.aggregate_strings(func.substr(_n.verdicts + UNCOVERED * width, 1, width), "")
    judged = select(column, end_to_end).where(_n.scope == scope).group_by(*([column] if by else []))
    if only is not None:
        judged = judged.where(column.contains(orjson.dumps(only).decode(), autoescape=True))
    letters: defaultdict[str | None, list[str]] = defaultdict(list)
    for values, verdicts in tx.execute(judged).all():
        for group in _groups(values):
            letters[group].append(verdicts or "")
    waived = Counter[tuple[int, str | None]]()
    excused = select(findings.c.rule, column, func.count()).join(entities, _n.key == findings.c.entity_key)
    excused = excused.where(findings.c.scope == scope, findings.c.status == "waived")
    for number, values, count in tx.execute(excused.group_by(findings.c.rule, *([column] if by else []))):
        for group in _groups(values):
            waived[number, group] += count
    for group, verdicts in letters.items():
        joined = "".join(verdicts).lower()
        for rule in active:
            own, excuses = joined[rule.number :: width], waived[rule.number, group]
            passing, failing = own.count(PASSING), own.count(FAILING)
            if (passing or failing) and only in (None, group):
                yield rule.pipeline, group, Counts(passing, failing - excuses, excuses)


def _groups(values: str) -> list[str | None]:
    return orjson.loads(values) or [None]


def todays_copy(tx: Transaction, scope: str) -> list[dict[str, Any]]:
    """For `keep_copy`. Counting takes a moment, so it is done outside the transaction that writes."""
    return [
        {
            "scope": scope,
            "field": by or "",
            "day": int(tx.now // DAY),
            "rows": zlib.compress(
                orjson.dumps([(name, group, *n) for name, group, n in _now(tx, scope, by)])
            ),
        }
        for by in TRENDED
    ]


def keep_copy(tx: Transaction, copy: list[dict[str, Any]]) -> None:
    tx.upsert(scores, copy)
