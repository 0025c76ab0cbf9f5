"""What `scan --dry-run` prints: each rule's share with a few examples, and a breakdown."""

from collections.abc import Mapping

from mcl_actions.changes.wording import with_platform
from mcl_actions.cli.terminal import say
from mcl_actions.documents.phrases import clip, counted
from mcl_actions.findings.views import problems_of
from mcl_actions.operations.scan import ScanReport
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.scores import Counts, total

_MOST_GROUPS = 15
_BAR = 20
_LONGEST_PROBLEM = 150


def print_scorecard(report: ScanReport, names: Mapping[str, str]) -> None:
    """`names` are those of the groups and the examples."""
    scan = report.scan
    card = report.scorecard
    groups = sorted(card.groups.items(), key=lambda group: (group[0] is None, -sum(group[1]), group[0]))
    labels = {group: names.get(group, group) if group else f"(no {card.by})" for group, _ in groups}
    width = max(map(len, [*(rule.pipeline for rule in card.rules), *labels.values(), "all rules"]))

    say((f"Scorecard of {counted(scan.progress.seen, 'entity', 'entities')}", "bold"))
    for rule, tally in card.rules.items():
        say("")
        unknown = scan.unjudged[rule.pipeline]
        if any(tally.counts):
            _print_share(rule.pipeline, tally.counts, width)
        else:
            say((f"{rule.pipeline:<{width}}", "bold"), "  could not tell" if unknown else "  covers nothing")
        if description := scan.rule_set.active[rule].description:
            say((f"  {description}", "dim"))
        for finding in tally.examples:
            _print_example(finding, names)
        if others := tally.counts.failing - len(tally.examples):
            say((f"  and {others:,} more", "dim"))
        if unknown:
            why = scan.unknowable.get(rule.pipeline, "see below")
            say((f"  Could not tell for {counted(unknown, 'entity', 'entities')}: {why}", "dim"))

    if groups:
        say("")
        say((f"By {card.by}", "bold"))
        for group, counts in groups[:_MOST_GROUPS]:
            _print_share(labels[group], counts, width)
        if len(groups) > _MOST_GROUPS:
            say((f"and {len(groups) - _MOST_GROUPS:,} smaller ones", "dim"))
        say("")
        _print_share("all rules", total(tally.counts for tally in card.rules.values()), width)
    say("")


def _print_share(label: str, counts: Counts, width: int) -> None:
    filled = int((counts.percent or 0) * _BAR / 100)
    waived = f", {counts.waived:,} waived" if counts.waived else ""
    figures = f"  {counts.passing:,} pass, {counts.failing:,} fail{waived}"
    say(
        (f"{label:<{width}}", "bold"),
        f"  {counts.share:>6}  ",
        ("█" * filled, "green"),
        ("░" * (_BAR - filled), "dim"),
        figures,
    )


def _print_example(finding: FindingRecord, names: Mapping[str, str]) -> None:
    problems = clip(" ".join(problems_of(finding)), _LONGEST_PROBLEM)
    say(f"  • {with_platform(names[finding.entity], finding.entity)}: {problems}")
