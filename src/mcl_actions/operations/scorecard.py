"""What one scan makes of each rule, counted as it goes, since a dry run stores nothing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson

from mcl_actions.findings.reviewing import Review
from mcl_actions.findings.rules import RuleSet
from mcl_actions.store.findings.entities import GROUPED_BY, Mark
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.scores import Counts

_EXAMPLES_OF_ONE_RULE = 50
_EXAMPLES_AMONG_RULES = 3
_OUTCOMES = {Mark.PASSING.value: "passing", Mark.FAILING.value: "failing"}


@dataclass(slots=True)
class RuleTally:
    outcomes: Counter[str] = field(default_factory=Counter)
    examples: list[FindingRecord] = field(default_factory=list)
    """The first of those that fail."""

    @property
    def counts(self) -> Counts:
        return Counts(**self.outcomes)


class Scorecard:
    def __init__(self, rule_set: RuleSet, by: str) -> None:
        """`by` is one of the fields by which the score is kept."""
        self.by = by
        self.most_examples = _EXAMPLES_OF_ONE_RULE if len(rule_set.on_state) == 1 else _EXAMPLES_AMONG_RULES
        self.rules = {
            rule: RuleTally() for rule, each in rule_set.active.items() if each in rule_set.on_state
        }
        self._groups: defaultdict[str | None, Counter[str]] = defaultdict(Counter)

    @property
    def groups(self) -> dict[str | None, Counts]:
        """Over all rules."""
        return {group: Counts(**outcomes) for group, outcomes in self._groups.items()}

    def count(self, reviews: Sequence[Review]) -> None:
        for review in reviews:
            if review.state and review.state.verdicts:
                groups = orjson.loads(review.state.groups[GROUPED_BY.index(self.by)]) or [None]
                for outcome in self._outcomes(review, review.state.verdicts):
                    for group in groups:
                        self._groups[group][outcome] += 1

    def _outcomes(self, review: Review, marks: str) -> list[str]:
        """A rule that could not tell keeps its mark from an earlier scan, which does not count here."""
        outcomes = []
        findings = _findings_in(review)
        for rule, tally in self.rules.items():
            outcome = _OUTCOMES.get(marks[rule.number : rule.number + 1])
            if outcome is None or rule.pipeline in review.errors or rule.pipeline in review.unknowable:
                continue
            finding = findings.get(rule.number)
            if finding and finding.status == "waived":
                outcome = "waived"
            elif finding and len(tally.examples) < self.most_examples:
                tally.examples.append(finding)
            tally.outcomes[outcome] += 1
            outcomes.append(outcome)
        return outcomes


def _findings_in(review: Review) -> dict[int, FindingRecord]:
    """By rule, those that are not closed once the review counts."""
    latest = {
        each.id: each
        for each in (*(FindingRecord.load(it.record) for it in review.stored_findings), *review.records)
    }
    return {
        each.rule: each
        for each in latest.values()
        if each.status != "closed" and each.id not in review.forgotten
    }
