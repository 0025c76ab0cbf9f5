"""`undo`: takes write-backs back."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.opening import operator
from mcl_actions.cli.options import JsonOption, PipelineOption, SinceOption, UntilOption, WorkspaceOption
from mcl_actions.cli.progress import showing
from mcl_actions.errors import InputError

if TYPE_CHECKING:
    from mcl_actions.operations.undo import Reversal, Selection, Undo

_VERBS = {"planned": "undo", "undone": "undone", "left": "leave", "failed": "failed"}


def undo(
    workspace: WorkspaceOption = Path(),
    pipeline: PipelineOption = None,
    execution: Annotated[
        str | None, typer.Option("--execution", metavar="ID", help="Only this execution.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and stop.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Take back writes to DataHub. Shows its plan first, and leaves alone what has changed since."""
    import asyncio
    from contextlib import closing

    from mcl_actions.actions.writes.writer import Writer
    from mcl_actions.datahub.gms import Gms
    from mcl_actions.documents.mistakes import unknown
    from mcl_actions.operations.undo import Selection, Undo
    from mcl_actions.store import past_writes
    from mcl_actions.store.database import Database
    from mcl_actions.store.ledger import StoredLedger
    from mcl_actions.workspace.workspace import load_settings

    selection = Selection(pipeline=pipeline, execution_id=execution, since=since, until=until)
    if selection == Selection():
        raise typer.BadParameter("say which writes, with --pipeline, --execution, --since or --until")
    if as_json and not (yes or dry_run):
        raise typer.BadParameter("--json asks no question, so it needs --yes or --dry-run")
    settings = load_settings(workspace, "state", "datahub")
    if settings.datahub.write == "kafka":
        settings = load_settings(workspace, "state", "datahub", "source")
    with (
        closing(Database.open(settings.state, workspace, create=False)) as database,
        asyncio.Runner() as loop,
    ):
        writers = database.read_now(past_writes.writers)
        if pipeline is not None and pipeline not in writers:
            raise InputError(unknown(pipeline, "a pipeline that has written to DataHub", writers))
        ledger = StoredLedger(database)
        writer = Writer(Gms(settings.datahub), ledger, settings.source.kafka)
        undoing = Undo(writer, database)
        try:
            plan = loop.run(_show_plan(undoing, selection, as_json=as_json, dry_run=dry_run))
            if dry_run or not any(each.status == "planned" for each in plan):
                return
            if not yes:
                typer.confirm("Go ahead?", abort=True)
            raise typer.Exit(loop.run(_apply(undoing, plan, as_json=as_json)))
        finally:
            loop.run(writer.close())


async def _show_plan(
    undoing: "Undo", selection: "Selection", *, as_json: bool, dry_run: bool
) -> list["Reversal"]:
    with showing("Planning"):
        plan = await undoing.plan(selection)
    for reversal in plan:
        if not as_json or dry_run or reversal.status == "left":
            _print(reversal, as_json)
    if not as_json:
        counts = Counter(each.status for each in plan)
        print(
            f"{counts['planned']} to undo, {counts['left']} to leave"
            if plan
            else "no such writes are left to undo"
        )
    return plan


async def _apply(undoing: "Undo", plan: list["Reversal"], *, as_json: bool) -> int:
    counts = Counter(each.status for each in plan)
    with showing("Undoing", counts["planned"]) as progress:
        async for reversal in undoing.apply(plan, operator()):
            progress.advance()
            counts[reversal.status] += 1
            if as_json or reversal.status != "undone":
                _print(reversal, as_json)
    if not as_json:
        again = "; run it again to try those once more" if counts["failed"] else ""
        print(f"{counts['undone']} undone, {counts['left']} left, {counts['failed']} failed{again}")
    return 1 if counts["failed"] else 0


def _print(reversal: "Reversal", as_json: bool) -> None:
    from mcl_actions.actions.writes.write import describe_write
    from mcl_actions.cli.terminal import print_json, say

    write, slot = reversal.write, reversal.write.slot
    if as_json:
        line = {
            "status": reversal.status,
            "reason": reversal.reason,
            "entity": slot.entity,
            "write": describe_write(write),
            "before": write.before,
            "after": write.after,
            "pipeline": write.pipeline,
            "execution": write.execution_id,
        }
        print_json(line)
        return
    reason = f" ({reversal.reason})" if reversal.reason else ""
    text = f"{_VERBS[reversal.status]:<6} {slot.entity}: {write.pipeline} {describe_write(write)}{reason}"
    say(text)
