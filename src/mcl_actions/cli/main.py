"""The command's entry point. Each subcommand imports what it needs when it runs, to keep `--help` quick."""

import atexit
import gc
import sys
import traceback
from typing import Annotated, Any

import typer

from mcl_actions.cli import (
    approvals,
    audit,
    backfill,
    backtest,
    diff,
    doctor,
    executions,
    explain,
    findings,
    getting_started,
    impact,
    mute,
    run,
    sandbox,
    scan,
    score,
    store,
    tail,
    test,
    undo,
    validate,
)
from mcl_actions.errors import Error

_TRY, _WRITE, _OPERATE, _SWITCH = "Try it", "Write pipelines", "Run them", "Come from acryl-datahub-actions"
_RULES = "Follow what is wrong"

app = typer.Typer(
    help="Turn DataHub's change log into messages, webhooks and write-backs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

app.command(rich_help_panel=_TRY)(getting_started.demo)
app.command(rich_help_panel=_TRY)(sandbox.sandbox)
app.command(rich_help_panel=_WRITE)(getting_started.init)
app.command(rich_help_panel=_WRITE)(validate.validate)
app.command(rich_help_panel=_WRITE)(test.test)
app.command(rich_help_panel=_WRITE)(explain.explain)
app.command(rich_help_panel=_WRITE)(diff.diff)
app.command(rich_help_panel=_WRITE)(impact.impact)
app.command(rich_help_panel=_WRITE)(tail.tail)
app.command(rich_help_panel=_WRITE)(backtest.backtest)
app.command(rich_help_panel=_WRITE)(getting_started.schema)
app.command(rich_help_panel=_OPERATE)(doctor.doctor)
app.command(rich_help_panel=_OPERATE)(run.run)
app.add_typer(executions.app, name="executions", rich_help_panel=_OPERATE)
app.add_typer(approvals.app, name="approvals", rich_help_panel=_OPERATE)
app.command(rich_help_panel=_OPERATE)(mute.mute)
app.command(rich_help_panel=_OPERATE)(backfill.backfill)
app.command(rich_help_panel=_OPERATE)(undo.undo)
app.add_typer(store.app, name="store", rich_help_panel=_OPERATE)
app.command(rich_help_panel=_OPERATE)(audit.audit)
app.command(rich_help_panel=_RULES)(scan.scan)
app.add_typer(findings.app, name="findings", rich_help_panel=_RULES)
app.command(rich_help_panel=_RULES)(score.score)
app.command(rich_help_panel=_SWITCH)(run.actions)
app.command(rich_help_panel=_SWITCH)(getting_started.migrate)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"mcl-actions {version('mcl-actions')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    # The official command's own flags, which go before `actions`.
    debug: Annotated[bool, typer.Option("--debug/--no-debug", hidden=True)] = False,
    monitoring: Annotated[bool, typer.Option("--enable-monitoring", hidden=True)] = False,
    monitoring_port: Annotated[int | None, typer.Option(min=0, max=65535, hidden=True)] = None,
    _leaks: Annotated[bool, typer.Option("--detect-memory-leaks", "-dl", hidden=True)] = False,
) -> None:
    context.obj = run.GlobalFlags(debug, monitoring, monitoring_port)
    if context.obj != run.GlobalFlags() and context.invoked_subcommand != "actions":
        raise typer.BadParameter("only `actions` takes flags before its name; put them after the command")


def _without_flag_types(command: Any) -> Any:
    """Typer would print `<bool>` after each flag, as if it took a value."""
    for parameter in command.get_params(typer.Context(command)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _without_flag_types(subcommand)
    return command


def main() -> None:
    # A command builds much that it keeps, and the collector would search all of it again and again.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)  # Nor need it search as the process ends.
    try:
        _without_flag_types(typer.main.get_command(app))()
    except Exception as error:
        from mcl_actions.secrets import redact

        print(
            redact(f"error: {error}" if isinstance(error, Error) else traceback.format_exc()), file=sys.stderr
        )
        sys.exit(1)
