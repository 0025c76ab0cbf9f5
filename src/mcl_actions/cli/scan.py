"""`scan`: judges the whole catalogue now."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import JsonOption, WorkspaceOption
from mcl_actions.store.states import Status

if TYPE_CHECKING:
    from mcl_actions.operations.scan import ScanReport
    from mcl_actions.store.findings.rules import Rule

_MOST_LISTED = 50
_WOULD = {
    "open": "would open",
    "closed": "would close",
    "pending": "would be pending",
    "waived": "would be waived",
}
_DID = {"open": "opened", "closed": "closed", "pending": "pending", "waived": "waived"}


def scan(
    name: Annotated[
        str | None, typer.Argument(metavar="[PIPELINE]", help="One rule. By default all.")
    ] = None,
    workspace: WorkspaceOption = Path(),
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Store and send nothing; show a scorecard.")
    ] = False,
    by: Annotated[
        str, typer.Option(metavar="FIELD", help="What the scorecard is broken down by, such as domain.")
    ] = "platform",
    as_json: JsonOption = False,
) -> None:
    """Judge every entity in DataHub by the rules now, and open and close findings."""
    from mcl_actions.cli.progress import showing
    from mcl_actions.cli.terminal import print_json, say
    from mcl_actions.findings import views
    from mcl_actions.operations.scan import scan_now
    from mcl_actions.runtime.process import configure_logging, run_stoppable
    from mcl_actions.store.findings import scores
    from mcl_actions.store.findings.entities import GROUPED_BY
    from mcl_actions.workspace.workspace import load_settings, load_workspace

    try:
        field = scores.grouping_called(by, GROUPED_BY)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    configure_logging(json=False, debug=False)
    if dry_run:  # It sends nothing, so it needs no connection's secrets.
        load_settings(workspace, "state", "datahub")
    loaded = load_workspace(workspace, need_secrets=not dry_run)
    with showing("Scanning", logged_as="entities") as progress:
        report = run_stoppable(
            lambda stop: scan_now(loaded, name, stop, progress.set, dry_run=dry_run, by=field)
        )
    if as_json:
        for record in report.moved:
            print_json(views.as_json(record, loaded.settings.datahub.ui_url))
    else:
        if dry_run and report.scorecard.rules:
            _print_scorecard(workspace, report)
        _print_changes(report, dry_run)
    faults = [f"{name}: {problem}" for name, problem in report.scan.problems().items()]
    faults += [
        f"{name}: a running worker has other files, and the scan went by those" for name in report.differing
    ]
    faults += [] if report.is_complete else ["the scan was stopped before its end"]
    faults += [
        f"some steps are {status}: mcl-actions executions list --status {status}"
        for status in (Status.FAILED, Status.HELD, Status.RETRYING)
        if status in (report.statuses or ())
    ]
    for fault in faults:
        say(fault, stderr=True)
    raise typer.Exit(1 if faults else 0)


def _print_scorecard(workspace: Path, report: "ScanReport") -> None:
    from mcl_actions.cli.opening import display_names
    from mcl_actions.cli.scorecard_report import print_scorecard

    urns = [group for group in report.scorecard.groups if group and group.startswith("urn:li:")]
    urns += [each.entity for tally in report.scorecard.rules.values() for each in tally.examples]
    print_scorecard(report, display_names(workspace, urns))


def _print_changes(report: "ScanReport", dry_run: bool) -> None:
    from mcl_actions.changes.wording import short_name, with_platform
    from mcl_actions.cli.terminal import describe_counts, say

    closing = [record for record in report.moved if record.status == "closed"] if dry_run else []
    for record in closing[:_MOST_LISTED]:
        say(
            f"would close  {record.pipeline}  ",
            (with_platform(short_name(record.entity), record.entity), "bold"),
            (f"  {record.reason}", "dim"),
        )
    if len(closing) > _MOST_LISTED:
        say(f"and {len(closing) - _MOST_LISTED:,} more; --json lists them all")
    words = _WOULD if dry_run else _DID
    counts = Counter[tuple[str, str]]((record.pipeline, record.status) for record in report.moved)
    for rule in report.scan.rule_set.pipelines:
        moves = [
            f"{counts[rule.pipeline, status]:,} {word}"
            for status, word in words.items()
            if counts[rule.pipeline, status]
        ]
        if moves or not dry_run:
            say((rule.pipeline, "bold"), f": {', '.join(moves) or _why_nothing_moved(report, rule)}")
    if dry_run:
        say("dry run: nothing was stored, sent or written")
    elif report.statuses is None:
        say("the workers run the steps" if report.moved else f"{report.scan.progress.seen:,} entities read")
    else:
        say(f"{report.scan.progress.seen:,} entities read; executions: {describe_counts(report.statuses)}")


def _why_nothing_moved(report: "ScanReport", rule: "Rule") -> str:
    tally = report.scorecard.rules.get(rule)
    if tally is None or any(tally.counts):
        return "nothing new"
    return "could not tell" if report.scan.unjudged[rule.pipeline] else "covers nothing"
