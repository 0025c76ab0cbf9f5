"""`scan`: judges the whole catalogue now."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import JsonOption, WorkspaceOption
from mcl_actions.cli.progress import showing
from mcl_actions.store.states import Status

if TYPE_CHECKING:
    from mcl_actions.findings.scanner import Progress
    from mcl_actions.operations.scan import ScanReport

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
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would open and close.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Judge every entity in DataHub by the rules now, and open and close findings."""
    from mcl_actions.cli.terminal import print_json, say
    from mcl_actions.findings import views
    from mcl_actions.operations.scan import scan_now
    from mcl_actions.runtime.process import configure_logging, run_stoppable
    from mcl_actions.workspace.workspace import load_workspace

    configure_logging(json=False, debug=False)
    loaded = load_workspace(workspace)
    with showing("Scanning", logged_as="entities") as progress:

        def on_page(scanned: "Progress") -> None:
            progress.set(scanned.seen, scanned.total)

        report = run_stoppable(lambda stop: scan_now(loaded, name, stop, on_page, dry_run=dry_run))
    if as_json:
        for record in report.moved:
            print_json(views.as_json(record, loaded.settings.datahub.ui_url))
    else:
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


def _print_changes(report: "ScanReport", dry_run: bool) -> None:
    from mcl_actions.cli.terminal import describe_counts, say
    from mcl_actions.datahub.urn import Urn
    from mcl_actions.findings.views import problems_of

    words = _WOULD if dry_run else _DID
    for record in report.moved[:_MOST_LISTED] if dry_run else ():
        why = record.reason if record.status == "closed" else "; ".join(problems_of(record))
        say(
            f"{words[record.status]}  {record.pipeline}  ",
            (Urn.lenient(record.entity).name, "bold"),
            (f"  {why}", "dim"),
        )
    if dry_run and len(report.moved) > _MOST_LISTED:
        say(f"and {len(report.moved) - _MOST_LISTED:,} more; --json lists them all")
    counts = Counter[tuple[str, str]]((record.pipeline, record.status) for record in report.moved)
    for rule in report.scan.rule_set.pipelines:
        moves = [
            f"{counts[rule.pipeline, status]:,} {word}"
            for status, word in words.items()
            if counts[rule.pipeline, status]
        ]
        say((rule.pipeline, "bold"), f": {', '.join(moves) or 'nothing new'}")
    if dry_run:
        say("dry run: nothing was stored, sent or written")
    elif report.statuses is None:
        say("the workers run the steps" if report.moved else f"{report.scan.progress.seen:,} entities read")
    else:
        say(f"{report.scan.progress.seen:,} entities read; executions: {describe_counts(report.statuses)}")
