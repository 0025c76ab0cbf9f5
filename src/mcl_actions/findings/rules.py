"""The rules in force, as the store has them, with their pipelines."""

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

from mcl_actions.delivery.revisions import Revisions
from mcl_actions.errors import Refused
from mcl_actions.findings.judging import Judge, tracking_of
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.store.findings import rules
from mcl_actions.store.findings.rules import Rule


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
    def __init__(self, revisions: Revisions, scope: str) -> None:
        self.rules: list[Rule] = []
        """As of the last look at the store."""
        self.unloadable: dict[str, str] = {}
        """By pipeline, why this worker cannot load the revision that another has registered."""
        self._database = revisions.database
        self._revisions = revisions
        self._scope = scope
        self._rule_set = RuleSet({})

    async def refresh(self) -> None:
        self.rules = await self._database.read(partial(rules.load, scope=self._scope))

    async def rule_set(self) -> RuleSet:
        """The same object for as long as the same rules are judged."""
        judged = [rule for rule in self.rules if _is_judged(rule)]
        wanted = [rule._replace(scanned=None, scanned_at=None) for rule in judged]
        if wanted != list(self._rule_set.pipelines):
            self.unloadable = {}
            self._rule_set = RuleSet({rule: await self._pipeline_of(rule) for rule in wanted})
        return self._rule_set

    def next_scan_at(self, every: float) -> float:
        """A rule that is new, edited or removed calls for one at once."""
        times = [0.0 for rule in self.rules if _is_judged(rule) and rule.scanned != rule.version]
        times += [
            rule.scanned_at + every for rule in self.rules if rule.state == "active" and rule.scanned_at
        ]
        return min(times, default=math.inf)

    def scan_ages(self) -> dict[str, float]:
        """By rule, the seconds since its last finished scan, or else since it was first loaded."""
        now = self._database.now()
        active = (rule for rule in self.rules if rule.state == "active")
        return {rule.pipeline: now - (rule.scanned_at or rule.since) for rule in active}

    async def _pipeline_of(self, rule: Rule) -> NativePipeline | None:
        try:
            return cast(NativePipeline, await self._revisions.get(rule.revision))
        except Refused as error:
            if rule.state == "active":
                self.unloadable[rule.pipeline] = str(error)
            return None


def _is_judged(rule: Rule) -> bool:
    return rule.state in ("active", "removed")
