"""The rules in force, as the store has them, with their pipelines."""

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

from mcl_actions.delivery.revisions import Revisions
from mcl_actions.errors import Refused
from mcl_actions.findings import publishing, step_keys
from mcl_actions.findings.judging import Judge, tracking_of
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.store import admission
from mcl_actions.store.findings import rules
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.sql import Transaction


class RuleSet:
    """The rules that are judged together. A removed one whose revision no longer loads has no pipeline."""

    def __init__(self, pipelines: dict[Rule, NativePipeline | None], *, is_partial: bool = False) -> None:
        self.pipelines = pipelines
        self.is_partial = is_partial
        """Whether there are other rules, whose timers and dependencies must be kept."""
        self.active = {rule: each for rule, each in pipelines.items() if each and rule.state == "active"}
        self.judge = Judge(list(self.active.values()))
        self.on_state = [each for each in self.active.values() if tracking_of(each).must]
        """Those with `must`, which judge every entity. One with `until` judges only its own findings'."""
        self.width = max((rule.number + 1 for rule in pipelines), default=0)

    def is_current(self, stored: Sequence[Rule]) -> bool:
        versions = {rule.number: rule.version for rule in stored}
        return all(versions.get(rule.number) == rule.version for rule in self.pipelines)


class RuleRegistry:
    def __init__(self, revisions: Revisions, scope: str, lease: float) -> None:
        self.rules: list[Rule] = []
        """As of the last look at the store."""
        self.unloadable: dict[str, str] = {}
        """By pipeline, why this worker cannot load the revision that another has registered."""
        self._database = revisions.database
        self._revisions = revisions
        self._scope = scope
        # While workers are being replaced, an old one may start again, and for a moment lack a new rule.
        self._grace = 0.0 if self._database.file else 2 * lease
        self._rule_set = RuleSet({})

    async def register(
        self, pipelines: Sequence[NativePipeline], delivering: str, *, dry_run: bool, remove_others: bool
    ) -> None:
        """`pipelines` are those with `must` or `until`, in any mode. `delivering` is the engine's scope."""

        def register(tx: Transaction) -> list[Rule]:
            before = rules.load_to_change(tx, self._scope)
            admission.remember(tx, {each.revision: each.definition for each in pipelines})
            changed = _put_in_force(before, pipelines, self._scope, tx.now, dry_run=dry_run)
            if remove_others:
                changed += _take_out_of_force(before, pipelines, tx.now, dry_run=dry_run)
            rules.save(tx, changed)
            in_force = {rule.revision for rule in before if rule.state == "active"}
            for each in pipelines:
                if tracking_of(each).publish and each.mode == "live" and each.revision not in in_force:
                    publishing.define_test(tx, delivering, each)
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
        times = [self._judged_from(rule) for rule in self.rules if rule.scanned != rule.version]
        times += [
            rule.scanned_at + every for rule in self.rules if rule.state == "active" and rule.scanned_at
        ]
        return min(times, default=math.inf)

    def scan_ages(self) -> dict[str, float]:
        """By rule, the seconds since its last finished scan, or else since it was first loaded."""
        now = self._database.now()
        active = (rule for rule in self.rules if rule.state == "active")
        return {rule.pipeline: now - (rule.scanned_at or rule.since) for rule in active}

    def _judged_from(self, rule: Rule) -> float:
        return {"active": 0.0, "removed": rule.since + self._grace, "paused": math.inf}[rule.state]

    async def _pipeline_of(self, rule: Rule) -> NativePipeline | None:
        try:
            return cast(NativePipeline, await self._revisions.get(rule.revision))
        except Refused as error:
            if rule.state == "active":
                self.unloadable[rule.pipeline] = str(error)
            return None


def _identity(pipeline: NativePipeline, dry_run: bool) -> tuple[str, bool]:
    """A pipeline in dry run is another rule than the same one live."""
    return pipeline.name, dry_run or pipeline.mode == "dry_run"


def _put_in_force(
    stored: Sequence[Rule], pipelines: Sequence[NativePipeline], scope: str, now: float, *, dry_run: bool
) -> list[Rule]:
    """The rules that are new or have changed."""
    known = {(rule.pipeline, rule.dry_run): rule for rule in stored}
    changed = []
    for pipeline in pipelines:
        if pipeline.mode == "disabled":
            continue
        identity = _identity(pipeline, dry_run)
        old = known.get(identity)
        steps = step_keys.keyed(pipeline, old.steps if old else ())
        if old and old.state == "active":
            rule = old._replace(revision=pipeline.revision, steps=steps)
        else:
            rule = Rule(
                scope, old.number if old else len(known), *identity, pipeline.revision, "active", now, steps
            )
        rule = rule._replace(severity=pipeline.severity or "major")
        known[identity] = rule
        if rule != old:
            changed.append(rule)
    return changed


def _take_out_of_force(
    stored: Sequence[Rule], pipelines: Sequence[NativePipeline], now: float, *, dry_run: bool
) -> list[Rule]:
    """The rules that have just been disabled or removed."""
    running = {_identity(each, dry_run) for each in pipelines if each.mode != "disabled"}
    names = {each.name for each in pipelines}
    changed = []
    for rule in stored:
        state: rules.RuleState = "paused" if rule.pipeline in names and not rule.dry_run else "removed"
        if (rule.pipeline, rule.dry_run) not in running and rule.state not in (state, "removed"):
            changed.append(rule._replace(state=state, since=now))
    return changed
