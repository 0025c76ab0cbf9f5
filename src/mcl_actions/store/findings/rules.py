"""The pipelines that keep findings. All workers judge by the revisions that are registered here."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import bindparam, update

from mcl_actions.filters.entity import Severity
from mcl_actions.store import audit, ids
from mcl_actions.store.sql import Transaction, select_fields
from mcl_actions.store.tables import findings, rules

RuleState = Literal["active", "paused", "missing", "removed"]
"""A disabled rule is paused, and one whose file is gone is missing. Only a removed one's findings close."""
SCORED_STATES = ("active", "missing")
RETIRED_AFTER = 86400.0
"""How long a rule is missing before it is removed."""


class KnownStep(msgspec.Struct, frozen=True):
    """A step that a rule has, or once had. Stored as JSON."""

    key: str
    """Such as `slack 2`. It stays with the step through edits, and follow-ups are kept under it."""
    action: str
    is_on_close: bool
    written: str
    """Its keys and values, by which it is recognised after an edit."""
    number: int | None
    """Its place in the current revision, if it has one."""
    result_name: str | None = None


class Rule(NamedTuple):
    scope: str
    number: int
    pipeline: str
    dry_run: bool
    revision: str
    state: RuleState
    since: float
    """When it took this state."""
    steps: tuple[KnownStep, ...] = ()
    scanned: str | None = None
    scanned_at: float | None = None
    severity: Severity = "major"
    original_name: str = ""

    @property
    def version(self) -> str:
        """What a verdict or a scan must have gone by, to count."""
        return f"{self.revision} {self.state}"

    @property
    def stream(self) -> str:
        return ids.stream(self.scope, self.original_name, self.dry_run)


_OF_SCOPE = select_fields(Rule, rules).where(rules.c.scope == bindparam("of")).order_by(rules.c.number)
_STEPS = msgspec.json.Decoder(tuple[KnownStep, ...])


def load(tx: Transaction, scope: str) -> list[Rule]:
    rows = tx.execute(_OF_SCOPE, {"of": scope})
    return [Rule(*row)._replace(steps=_STEPS.decode(row.steps)) for row in rows]


def load_to_change(tx: Transaction, scope: str) -> list[Rule]:
    tx.lock([ids.number_of("rules", scope)])
    return load(tx, scope)


def save(tx: Transaction, changed: Sequence[Rule]) -> None:
    """Their findings are reconciled again, since other steps may now be due, or none."""
    tx.upsert(rules, [rule._asdict() | {"steps": msgspec.json.encode(rule.steps)} for rule in changed])
    for rule in changed:
        own = update(findings).where(findings.c.scope == rule.scope, findings.c.rule == rule.number)
        tx.execute(own.where(~findings.c.is_settled).values(due_at=tx.now))


def retire(tx: Transaction, name: str, who: str) -> bool:
    """Remove a missing rule now. False if none of this name is missing."""
    missing = [
        rule for rule in load_to_change(tx, ids.LIVE) if (rule.pipeline, rule.state) == (name, "missing")
    ]
    save(tx, [rule._replace(state="removed", since=tx.now) for rule in missing])
    if missing:
        audit.record_each(tx, who, "retire", [audit.Act(name, pipeline=name)])
    return bool(missing)


def note_scan(tx: Transaction, scanned: Collection[Rule]) -> None:
    for rule in scanned:
        tx.execute(_update(rule).values(scanned=rule.version, scanned_at=tx.now))


def _update(rule: Rule) -> Any:
    return update(rules).where(rules.c.scope == rule.scope, rules.c.number == rule.number)
