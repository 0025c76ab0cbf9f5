"""The commands that a newcomer starts with: `demo`, `init`, `schema` and `migrate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mcl_actions.cli.options import WorkspaceOption

_IGNORED = ".mcl-actions/\n"


def demo() -> None:
    """Watch the example pipelines handle five changes, on a stand-in DataHub and Slack. Takes seconds."""
    from mcl_actions.cli.demo_story import tell
    from mcl_actions.runtime.process import configure_logging, run_stoppable
    from mcl_actions.sandbox.sandbox import Sandbox
    from mcl_actions.workspace.cookbook import live_cookbook

    configure_logging(quiet=True)
    with Sandbox() as sandbox, live_cookbook() as cookbook:
        sandbox.seed()
        run_stoppable(lambda stop: tell(sandbox, cookbook, stop))


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make it.")]) -> None:
    """Make a workspace, with a cookbook of pipelines to keep, change or delete."""
    import shlex

    from mcl_actions.cli.terminal import plain
    from mcl_actions.workspace.cookbook import copy_cookbook

    files = copy_cookbook(folder)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(_IGNORED)
    print(f"Made a workspace in {plain(folder)}:", *(f"  {file.as_posix()}" for file in files), sep="\n")
    print(
        f"""
Next:
  cd {plain(shlex.quote(str(folder)))}
  mcl-actions test                # needs no DataHub and no secrets
  mcl-actions doctor              # once mcl-actions.yaml names your hosts
  mcl-actions scan --dry-run      # a scorecard of your catalogue
  mcl-actions run                 # recipes that write to DataHub are in dry run until you choose"""
    )


def schema(
    kind: Annotated[
        Literal["pipeline", "filter", "settings"],
        typer.Argument(
            metavar="[pipeline|filter|settings]", help="Which kind of file.", case_sensitive=False
        ),
    ] = "pipeline",
    workspace: WorkspaceOption = Path(),
) -> None:
    """Print JSON Schema for your editor, with the workspace's own actions and matchers in it."""
    import json

    from mcl_actions.actions.registry import load_registry
    from mcl_actions.workspace.json_schema import json_schema

    print(json.dumps(json_schema(kind, load_registry(workspace / "actions")), indent=2))


def migrate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A pipeline file of acryl-datahub-actions.")],
) -> None:
    """Print the equivalent pipeline and settings, and what has no equivalent. It writes nothing."""
    from mcl_actions.compat.migration.pipelines import migrated

    typer.echo(migrated(file).encode(), nl=False)  # YAML is UTF-8, whatever the terminal is.
