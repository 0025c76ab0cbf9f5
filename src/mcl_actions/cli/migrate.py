"""`migrate`: an official pipeline file, rewritten in our form."""

from pathlib import Path
from typing import Annotated

import typer


def migrate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A pipeline file of acryl-datahub-actions.")],
) -> None:
    """Print the equivalent pipeline and settings, and what has no equivalent. It writes nothing."""
    from mcl_actions.compat.migration.printing import migrated

    typer.echo(migrated(file).encode(), nl=False)  # YAML is UTF-8, whatever the terminal is.
