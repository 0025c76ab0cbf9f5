"""`schema`: JSON Schema for editors."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mcl_actions.cli.options import WorkspaceOption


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
    from mcl_actions.pipelines.json_schema import json_schema

    print(json.dumps(json_schema(kind, load_registry(workspace / "actions")), indent=2))
