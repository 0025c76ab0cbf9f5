"""`doctor`: tries what we assume against the real set-up, and prints a line for each."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import JsonOption, WorkspaceOption
from mcl_actions.cli.terminal import print_json, say

if TYPE_CHECKING:
    from mcl_actions.workspace.checks import Result

_STYLES = {"ok": "green", "failed": "bold red", "skipped": "dim"}


def doctor(
    write: Annotated[
        bool,
        typer.Option("--write", help="Also make a scratch dataset, try each write and read, and delete it."),
    ] = False,
    send: Annotated[
        bool,
        typer.Option(
            "--send", help="Also post a test through each connection, and open and resolve a ticket."
        ),
    ] = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = Path(),
) -> None:
    """Check that your DataHub and connections behave as we assume. By itself, it only reads."""
    from mcl_actions.doctor.examination import examine
    from mcl_actions.runtime.process import configure_logging, run_stoppable

    counts: Counter[str] = Counter()

    def report(result: "Result") -> None:
        counts[result.status] += 1
        if as_json:
            print_json(asdict(result))
        else:
            detail = f": {result.detail}" if result.detail else ""
            say((f"{result.status:<8}", _STYLES[result.status]), (result.check, "bold"), detail)

    configure_logging(quiet=True)
    run_stoppable(lambda stop: examine(workspace, report, stop, write=write, send=send))
    if not as_json:
        say()
        say(", ".join(f"{counts[status]} {status}" for status in _STYLES))
    if counts["failed"]:
        raise typer.Exit(1)
