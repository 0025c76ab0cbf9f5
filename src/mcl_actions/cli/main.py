"""The command's entry point. Each subcommand imports what it needs when it runs, to keep `--help` quick."""

import sys

import typer

from mcl_actions.errors import Error

app = typer.Typer(
    help="Turn DataHub's change log into messages, webhooks and write-backs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _group() -> None:
    pass


def main() -> None:
    try:
        app()
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
