"""`init`: a starter workspace."""

from pathlib import Path
from typing import Annotated

import typer

_IGNORED = ".mcl-actions/\n"


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make it.")]) -> None:
    """Make a workspace, with a cookbook of pipelines to keep, change or delete."""
    import shlex

    from mcl_actions.cli.terminal import plain
    from mcl_actions.pipelines.cookbook import copy_cookbook

    files = copy_cookbook(folder)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(_IGNORED)
    print(f"Made a workspace in {plain(folder)}:", *(f"  {file.as_posix()}" for file in files), sep="\n")
    print(
        f"""
Next:
  cd {plain(shlex.quote(str(folder)))}
  mcl-actions test                # needs no DataHub and no secrets
  mcl-actions validate --online   # once mcl-actions.yaml names your hosts
  mcl-actions run --dry-run       # some of these pipelines write to DataHub: see what they would do"""
    )
