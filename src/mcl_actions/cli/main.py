"""The command's entry point. Each subcommand imports what it needs when it runs, to keep `--help` quick."""

import sys
from typing import Annotated

import typer

from mcl_actions.cli import (
    backfill,
    backtest,
    demo,
    diff,
    executions,
    explain,
    init,
    mute,
    run,
    sandbox,
    schema,
    tail,
    test,
    undo,
    validate,
)
from mcl_actions.errors import Error

_TRY, _WRITE, _OPERATE, _SWITCH = "Try it", "Write pipelines", "Run them", "Come from acryl-datahub-actions"

app = typer.Typer(
    help="Turn DataHub's change log into messages, webhooks and write-backs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

app.command(rich_help_panel=_TRY)(demo.demo)
app.command(rich_help_panel=_TRY)(sandbox.sandbox)
app.command(rich_help_panel=_WRITE)(init.init)
app.command(rich_help_panel=_WRITE)(validate.validate)
app.command(rich_help_panel=_WRITE)(test.test)
app.command(rich_help_panel=_WRITE)(explain.explain)
app.command(rich_help_panel=_WRITE)(diff.diff)
app.command(rich_help_panel=_WRITE)(tail.tail)
app.command(rich_help_panel=_WRITE)(backtest.backtest)
app.command(rich_help_panel=_WRITE)(schema.schema)
app.command(rich_help_panel=_OPERATE)(run.run)
app.add_typer(executions.app, name="executions", rich_help_panel=_OPERATE)
app.command(rich_help_panel=_OPERATE)(mute.mute)
app.command(rich_help_panel=_OPERATE)(backfill.backfill)
app.command(rich_help_panel=_OPERATE)(undo.undo)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"mcl-actions {version('mcl-actions')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except Error as error:
        from mcl_actions.secrets import redact

        print(f"error: {redact(str(error))}", file=sys.stderr)
        sys.exit(1)
