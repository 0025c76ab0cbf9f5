"""Reconciles due findings, in one transaction: starts what is missing, and withdraws the stale."""

from collections.abc import Sequence

from mcl_actions.findings.reconciling import ignores_mutes, reconcile, steps_of
from mcl_actions.findings.rules import RuleSet
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.store import admission, follow_ups, mutes, operations
from mcl_actions.store.findings import rules, runs, schedule
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.mutes import mute_on
from mcl_actions.store.sql import Transaction

_BATCH = 500


def follow_up(tx: Transaction, rule_set: RuleSet, scope: str, delivering: str) -> int:
    """The findings belong to `scope`, and their executions to `delivering`. Says how many it looked at."""
    # Locked, or a mute that is lifted meanwhile could not wake the findings that are put off for it here.
    active_mutes = mutes.active(tx, locking=True)
    by_number = _reconcilable(rule_set, rules.load(tx, scope))
    findings = schedule.take_due(tx, scope, by_number, _BATCH)
    finding_ids = [finding.id for finding in findings]
    told = follow_ups.load(tx, finding_ids)
    unfinished = runs.unfinished(tx, finding_ids)

    rows = []
    withdrawn = {}
    looks = []
    for finding in findings:
        rule, pipeline = by_number[finding.rule]
        mute = mute_on(active_mutes, finding.pipeline, finding.entity)
        muted_until = mute.until if mute else None
        due = reconcile(
            finding, rule, pipeline, told[finding.id], unfinished[finding.id], tx.now, muted_until
        )
        for run in due.start:
            is_news_of_closing = ignores_mutes(run, steps_of(rule, pipeline))
            rows.append(
                runs.row_for(finding, run, rule, delivering, tx.now, ignores_mutes=is_news_of_closing)
            )
        withdrawn.update(due.withdraw)
        looks.append(schedule.NextLook(finding.id, due.review_at, due.is_settled))

    schedule.save(tx, looks)
    operations.withdraw(tx, withdrawn)  # An execution's end makes its finding due again.
    admission.start(tx, rows)
    return len(findings)


def _reconcilable(rule_set: RuleSet, stored: Sequence[Rule]) -> dict[int, tuple[Rule, NativePipeline | None]]:
    """By number. A rule that this worker cannot load, or has in an older version, is left to another."""
    judged = {rule.number: (rule, pipeline) for rule, pipeline in rule_set.pipelines.items()}
    found: dict[int, tuple[Rule, NativePipeline | None]] = {}
    for rule in stored:
        if rule.state in ("paused", "missing"):
            found[rule.number] = (rule, None)
        elif rule.number in judged:
            ours, pipeline = judged[rule.number]
            if ours.version == rule.version and (pipeline or rule.state == "removed"):
                found[rule.number] = (rule, pipeline)
    return found
