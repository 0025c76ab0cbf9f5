"""Arguments and options that several commands share."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

WorkspaceArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The workspace.")]
WorkspaceOption = Annotated[Path, typer.Option("--workspace", "-w", metavar="DIR", help="The workspace.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")]
PipelineOption = Annotated[str | None, typer.Option("--pipeline", metavar="NAME", help="Only this pipeline.")]


def duration(text: str) -> float:
    from mcl_actions.durations import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _moment(text: str) -> float:
    with suppress(typer.BadParameter):
        return time.time() - duration(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(
            f"'{text}' is neither an age such as 2h nor a time such as 2026-03-01T09:30"
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


SinceOption = Annotated[
    float | None,
    typer.Option(
        "--since", parser=_moment, metavar="WHEN", help="From this age (7d) or time (ISO 8601, UTC)."
    ),
]
UntilOption = Annotated[
    float | None, typer.Option("--until", parser=_moment, metavar="WHEN", help="Up to this age or time.")
]


EntityOption = Annotated[
    str | None, typer.Option("--entity", metavar="TEXT", help="A URN, or any part of one.")
]


TargetArgument = Annotated[
    Path, typer.Argument(metavar="[DIR or FILE]", help="A workspace, or one of its files.")
]
