"""The pipelines that keep findings. All workers judge by the revisions that are registered here."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import bindparam, select, update

from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.store import ids
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import rules

_r = rules.c


class Rule(NamedTuple):
    scope: str
    number: int
    pipeline: str
    dry_run: bool
    revision: str
    state: Literal["active", "paused", "removed"]
    """A disabled pipeline is paused, and its findings stay as they are. Those of a removed one close."""
    since: float
    """When it took this state."""
    scanned: str | None = None
    scanned_at: float | None = None
    digest_at: float | None = None

    @property
    def version(self) -> str:
        """What a verdict or a scan must have gone by, to count."""
        return f"{self.revision} {self.state}"

    @property
    def stream(self) -> str:
        return ids.stream(self.scope, self.pipeline, self.dry_run)


_OF_SCOPE = select(rules).where(_r.scope == bindparam("of")).order_by(_r.number)


def load(tx: Transaction, scope: str) -> list[Rule]:
    return [Rule(*row) for row in tx.execute(_OF_SCOPE, {"of": scope})]


def register(
    tx: Transaction,
    scope: str,
    keeping: Sequence[Pipeline],
    *,
    dry_run: bool,
    remove_others: bool,
) -> None:
    """`keeping` are the pipelines with `must` or `until`, in any mode."""
    tx.lock([ids.number_of("rules", scope)])
    known = {(each.pipeline, each.dry_run): each for each in load(tx, scope)}
    wanted = {
        (each.name, dry_run or each.mode == "dry_run"): each for each in keeping if each.mode != "disabled"
    }
    names, changed = {each.name for each in keeping}, []
    for key, pipeline in wanted.items():
        new = Rule(scope, len(known), *key, pipeline.revision, "active", tx.now)
        rule = known.setdefault(key, new)
        if rule is new or rule.state != "active":
            changed.append(new._replace(number=rule.number))
        elif rule.revision != pipeline.revision:
            changed.append(rule._replace(revision=pipeline.revision))
    for key, rule in known.items():
        is_paused = rule.pipeline in names and not rule.dry_run
        state: Any = "paused" if is_paused else "removed"
        if key not in wanted and rule.state not in (state, "removed") and remove_others:
            changed.append(rule._replace(state=state, since=tx.now))
    tx.upsert(rules, [each._asdict() for each in changed])


def note_scan(tx: Transaction, scanned: Collection[Rule]) -> None:
    for rule in scanned:
        tx.execute(_change(rule).values(scanned=rule.version, scanned_at=tx.now))


def move_digest(tx: Transaction, rule: Rule, to: float | None) -> bool:
    """False if another worker was first."""
    unmoved = _r.digest_at.is_(None) if rule.digest_at is None else _r.digest_at == rule.digest_at
    return tx.execute(_change(rule).where(unmoved).values(digest_at=to)).rowcount > 0


def _change(rule: Rule) -> Any:
    return update(rules).where(_r.scope == rule.scope, _r.number == rule.number)
