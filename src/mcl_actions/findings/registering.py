"""Which rules a workspace's files call for, compared with those that are in force. It does no I/O."""

from collections.abc import Collection, Sequence

from mcl_actions.findings import step_keys
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.store.findings.rules import RETIRED_AFTER, Rule, RuleState
from mcl_actions.store.renaming import PipelineNames


def called_for(
    stored: Sequence[Rule],
    pipelines: Sequence[NativePipeline],
    names: PipelineNames,
    scope: str,
    now: float,
    *,
    dry_run: bool,
) -> dict[Rule, NativePipeline]:
    """Each rule that these pipelines bear on, as they would have it. With `dry_run`, all are in dry run.

    A pipeline in dry run is another rule than the same one live.
    """
    known = {(rule.pipeline, rule.dry_run): rule for rule in stored}
    wanted = {}
    for pipeline in pipelines:
        for is_dry_run in (False, True):
            old = known.get((pipeline.name, is_dry_run))
            if pipeline.mode != "disabled" and is_dry_run == (dry_run or pipeline.mode == "dry_run"):
                original_name = names.original_of(pipeline.name)
                new = Rule(
                    scope,
                    len(known),
                    pipeline.name,
                    is_dry_run,
                    "",
                    "active",
                    now,
                    original_name=original_name,
                )
                known[pipeline.name, is_dry_run] = _active(old or new, pipeline, now)
                wanted[known[pipeline.name, is_dry_run]] = pipeline
            elif old and old.state != "removed":
                wanted[_in_state(old, "removed" if is_dry_run else "paused", now)] = pipeline
    return wanted


def without_files(
    stored: Sequence[Rule], keeping: Collection[str], names: Collection[str], now: float
) -> list[Rule]:
    """The rules that are not among the pipelines `keeping` findings. `names` are those of all pipelines."""
    gone = []
    for rule in stored:
        if rule.pipeline not in keeping and rule.state != "removed":
            is_overdue = rule.state == "missing" and now >= rule.since + RETIRED_AFTER
            gone.append(
                _in_state(rule, "removed" if is_overdue or rule.pipeline in names else "missing", now)
            )
    return gone


def _active(rule: Rule, pipeline: NativePipeline, now: float) -> Rule:
    if rule.state != "active":
        rule = rule._replace(state="active", since=now, scanned=None, scanned_at=None)
    is_recognisable = all(step.written for step in rule.steps if step.number is not None)
    if rule.revision == pipeline.revision and is_recognisable:
        return rule
    steps = step_keys.keyed(pipeline, rule.steps)
    return rule._replace(revision=pipeline.revision, steps=steps, severity=pipeline.severity or "major")


def _in_state(rule: Rule, state: RuleState, now: float) -> Rule:
    return rule if rule.state == state else rule._replace(state=state, since=now)
