"""The rules in force, as the store has them, with their pipelines."""

import math
from collections.abc import Sequence
from functools import partial

from mcl_actions.delivery.planning import Revisions
from mcl_actions.errors import Refused
from mcl_actions.findings import publishing
from mcl_actions.findings.judging import tracking_of
from mcl_actions.findings.reviewing import RuleSet
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.store import admission
from mcl_actions.store.database import Database
from mcl_actions.store.findings import finding_runs, rules
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.sql import Transaction


class RuleRegistry:
    def __init__(self, database: Database, revisions: Revisions, scope: str, lease: float) -> None:
        self.rules: list[Rule] = []
        """As of the last look at the store."""
        self.unloadable: dict[str, str] = {}
        """By pipeline, why this worker cannot load the revision that another has registered."""
        self._database, self._revisions, self._scope = database, revisions, scope
        # While workers are being replaced, an old one may start again, and for a moment lack a new rule.
        self._grace = 0.0 if database.file else 2 * lease
        self._rule_set = RuleSet({})

    async def register(
        self, pipelines: Sequence[Pipeline], delivering: str, *, dry_run: bool, remove_others: bool
    ) -> None:
        keeping = [each for each in pipelines if isinstance(each, NativePipeline) and each.tracking]

        def register(tx: Transaction) -> list[Rule]:
            before = rules.load(tx, self._scope)
            if not (keeping or before):
                return []
            admission.remember(tx, [*keeping, publishing.PUBLISHER])
            rules.register(tx, self._scope, keeping, dry_run=dry_run, remove_others=remove_others)
            in_force = {each.revision for each in before if each.state == "active"}
            new = [each for each in keeping if each.mode == "live" and each.revision not in in_force]
            published = [each for each in new if tracking_of(each).publish]
            finding_runs.add(tx, [publishing.definition_row(delivering, each, tx.now) for each in published])
            return rules.load(tx, self._scope)

        self.rules = await self._database.write(register)

    async def refresh(self) -> None:
        self.rules = await self._database.read(partial(rules.load, scope=self._scope))

    async def rule_set(self) -> RuleSet:
        """The same object for as long as the same rules are judged."""
        now = self._database.now()
        judged = [rule for rule in self.rules if self._judged_from(rule) <= now]
        wanted = [rule._replace(scanned=None, scanned_at=None, digest_at=None) for rule in judged]
        if wanted != list(self._rule_set.pipelines):
            self.unloadable = {}
            self._rule_set = RuleSet({rule: await self._pipeline_of(rule) for rule in wanted})
        return self._rule_set

    def next_scan_at(self, every: float) -> float:
        """A rule that is new, edited or removed calls for one as soon as it is judged."""
        changed = (self._judged_from(each) for each in self.rules if each.scanned != each.version)
        regular = (
            each.scanned_at + every for each in self.rules if each.state == "active" and each.scanned_at
        )
        return min((*changed, *regular), default=math.inf)

    def scan_ages(self) -> dict[str, float]:
        """By rule, the seconds since its last finished scan, or else since it was first loaded."""
        now, active = self._database.now(), (each for each in self.rules if each.state == "active")
        return {each.pipeline: now - (each.scanned_at or each.since) for each in active}

    def _judged_from(self, rule: Rule) -> float:
        return {"active": 0.0, "removed": rule.since + self._grace, "paused": math.inf}[rule.state]

    async def _pipeline_of(self, rule: Rule) -> NativePipeline | None:
        try:
            pipeline = await self._revisions.get(rule.revision)
        except Refused as error:
            if rule.state == "active":
                self.unloadable[rule.pipeline] = str(error)
            return None
        assert isinstance(pipeline, NativePipeline)
        return pipeline
