"""When each report, or rule with a `digest`, is next sent, and the scores that it was last sent with.

Times that pass while no worker runs, or while the last one is still unsent, count as one.
"""

from dataclasses import dataclass

import msgspec
import orjson
from sqlalchemy import select

from mcl_actions.store import admission, ids, positions
from mcl_actions.store.findings.scores import Counts
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import ExecutionKind
from mcl_actions.store.tables import executions

_LANE = "list of findings"
_SIZE = 1 << 30
"""A list is read when it is planned, so its size is unknown. It takes as much memory as one execution may."""

Counted = list[tuple[str, str | None, Counts]]
"""Each row of a score: its rule, its group and its counts."""


@dataclass(frozen=True, slots=True)
class Timetable:
    """One pipeline's. Only one worker at a time may change it."""

    scope: str
    original_name: str
    dry_run: bool

    @property
    def _source(self) -> str:
        name = f"timetable {'dry run ' * self.dry_run}{self.original_name}"
        return name if self.scope == ids.LIVE else f"{self.scope} {name}"

    def advance(self, tx: Transaction, schedule: str, next_at: float) -> tuple[bool, float]:
        """Whether its time has come, and when it next will. An edit to `schedule` takes effect at once."""
        stored = positions.load(tx, self._source)
        due_at = float(stored.get("due_at", "inf"))
        is_due = due_at <= tx.now
        if is_due or due_at > next_at or stored.get("schedule", schedule) != schedule:
            positions.save(tx, self._source, {"due_at": repr(next_at), "schedule": schedule})
            due_at = next_at
        return is_due, due_at

    def start(self, tx: Transaction, pipeline: str, revision: str, steps: int) -> bool:
        """False if the last one has not gone yet."""
        row = admission.execution_row(
            ExecutionKind.REPORT,
            scope=self.scope,
            pipeline=pipeline,
            original_name=self.original_name,
            revision=revision,
            dry_run=self.dry_run,
            key=ids.event_key(int(tx.now * 1000), _LANE),
            lane=_LANE,
            steps=steps,
            changes=orjson.dumps({"by": None, "value": None}),
        )
        unfinished = select(executions.c.seq).where(
            executions.c.lane == row["lane"], executions.c.finished_at.is_(None)
        )
        if tx.any(unfinished):
            return False
        admission.start(tx, [row | {"size": _SIZE}])
        return True

    def keep_score(self, tx: Transaction, counted: Counted) -> None:
        """The one that was kept before it becomes the previous."""
        previous = positions.load(tx, self._source).get("score", "[]")
        positions.save(
            tx, self._source, {"score": msgspec.json.encode(counted).decode(), "previous score": previous}
        )

    def scores(self, tx: Transaction) -> tuple[Counted, Counted]:
        """The latest and the previous."""
        stored = positions.load(tx, self._source)
        latest, previous = (
            msgspec.json.decode(stored.get(key, "[]"), type=Counted) for key in ("score", "previous score")
        )
        return latest, previous
