"""`backfill`: applies a pipeline to what the catalogue already holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import WorkspaceOption
from mcl_actions.store.states import Status

if TYPE_CHECKING:
    import asyncio

    from mcl_actions.operations.backfill import Report


def backfill(
    name: Annotated[str, typer.Argument(metavar="PIPELINE", help="The pipeline's name.")],
    workspace: WorkspaceOption = Path(),
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Write nothing; show what would be tried.")
    ] = False,
    notify: Annotated[bool, typer.Option("--notify", help="Also run the steps that send messages.")] = False,
    restart: Annotated[bool, typer.Option("--restart", help="Begin anew, though one is unfinished.")] = False,
) -> None:
    """Run a pipeline on every entity in DataHub as if it were new. Run it again to resume."""
    from mcl_actions.cli.progress import showing
    from mcl_actions.cli.terminal import describe_counts
    from mcl_actions.operations.backfill import Backfill, backfill_pipeline, backfill_program
    from mcl_actions.runtime.engine import Engine
    from mcl_actions.runtime.process import configure_logging, run_stoppable
    from mcl_actions.store import ids
    from mcl_actions.workspace.workspace import load_workspace

    configure_logging(json=False, debug=False)
    loaded = load_workspace(workspace)
    pipeline = backfill_pipeline(loaded, name, notify=notify)
    program = backfill_program(loaded, pipeline)
    dry_run = dry_run or pipeline.mode == "dry_run"
    scope = ids.new_dry_run() if dry_run else f"{ids.BACKFILL} {name}"

    async def run(stop: "asyncio.Event") -> "Report":
        async with Engine.open(loaded, scope, program=program, dry_run=dry_run) as engine:
            with showing("Backfilling", logged_as="entities") as progress:
                walking = Backfill(engine, pipeline, lambda walk: progress.set(walk.seen, walk.total))
                return await walking.run(stop, restart=restart)

    report = run_stoppable(run)
    print(f"{report.walk.seen} entities read; executions: {describe_counts(report.statuses)}")
    if report.to_approve:
        print(f"{report.to_approve} wait for approval: mcl-actions approvals list --pipeline {name}")
    advice = _advice(report, name)
    for line in ["dry run: nothing was sent or written"] if dry_run else advice:
        print(line)
    raise typer.Exit(1 if advice else 0)


def _advice(report: "Report", name: str) -> list[str]:
    lines = []
    if report.unreadable:
        lines.append(f"{report.unreadable} entities could not be read")
    if Status.FAILED in report.statuses:
        lines.append(f"see what failed: mcl-actions executions list --pipeline {name} --status failed")
    if Status.HELD in report.statuses:
        lines.append(
            f"`limit` holds the rest; to let them go: mcl-actions executions release --pipeline {name}"
        )
    if not report.is_finished:
        lines.append("this backfill is unfinished; run the same command again to carry on")
    return lines
