"""`tail`: the changes in DataHub, as they happen."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import JsonOption, SinceOption, WorkspaceOption
from mcl_actions.errors import InputError

if TYPE_CHECKING:
    import asyncio

    from mcl_actions.changes.change import Change
    from mcl_actions.events.event import Event
    from mcl_actions.workspace.settings import Settings


def tail(
    workspace: WorkspaceOption = Path(),
    record: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add the events to this file, for `explain` and tests."),
    ] = None,
    since: SinceOption = None,
    every_kind: Annotated[
        bool, typer.Option("--all", help="Also aspect.changed, column.path_changed and proposal.failed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show changes as they happen, until Ctrl-C. It joins no consumer group, so no worker misses anything."""
    import sys

    from mcl_actions.changes.kinds import KINDS, expand
    from mcl_actions.cli.diff_report import JsonReport, TextReport
    from mcl_actions.runtime.process import run_stoppable
    from mcl_actions.workspace.workspace import load_settings

    settings = load_settings(workspace, "source")
    kinds = frozenset(KINDS if every_kind else expand("*"))
    report = JsonReport(settings.datahub.ui_url) if as_json else TextReport()
    if record:
        _append(record, b"")

    def show(event: "Event", changes: list["Change"]) -> None:
        if record and changes and not event.holds_secrets:
            _append(record, event.dump() + b"\n")
        report.add(event, changes)
        sys.stdout.flush()

    run_stoppable(lambda stop: _until(stop, settings, kinds, since, show))
    report.finish()


def _append(path: Path, line: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(line)
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from error


async def _until(
    stop: "asyncio.Event",
    settings: "Settings",
    kinds: frozenset[str],
    since: float | None,
    show: Callable[["Event", list["Change"]], None],
) -> None:
    import asyncio
    from contextlib import aclosing, suppress

    from mcl_actions.changes.diff import diff
    from mcl_actions.cli.terminal import say
    from mcl_actions.events.event import Undecodable
    from mcl_actions.operations.log_reader import read_log
    from mcl_actions.pipelines.router import Router

    def announce(events_read: int) -> None:
        if not events_read and not announced.is_set():
            announced.set()
            say(("Waiting for changes. Ctrl-C stops.", "dim"), stderr=True)

    async def follow() -> None:
        router = Router((), kinds)
        log = read_log(settings, router.topics, router.wants, since=since, follow=True, on_progress=announce)
        async with aclosing(log) as events:
            async for event in events:
                try:
                    if isinstance(event, Undecodable):
                        raise event
                    show(event, diff(event, kinds))
                except Undecodable as error:
                    say(f"skipped a message: {error}", stderr=True)

    announced = asyncio.Event()
    following, stopping = asyncio.create_task(follow()), asyncio.create_task(stop.wait())
    await asyncio.wait((following, stopping), return_when=asyncio.FIRST_COMPLETED)
    stopping.cancel()
    following.cancel()
    with suppress(asyncio.CancelledError):
        await following
