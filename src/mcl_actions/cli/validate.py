"""`validate`: finds every mistake in a workspace in one pass, and prints each with its place."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.opening import open_target
from mcl_actions.cli.options import JsonOption, TargetArgument
from mcl_actions.cli.progress import showing
from mcl_actions.cli.terminal import print_json, say
from mcl_actions.documents.phrases import counted
from mcl_actions.documents.problems import Problem

if TYPE_CHECKING:
    from mcl_actions.workspace.workspace import Workspace


def validate(
    target: TargetArgument = Path(),
    online: Annotated[
        bool,
        typer.Option("--online", help="Also check tokens, privileges, channels and names. Nothing is sent."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Find every mistake in a workspace, with its file, line and column."""
    with showing("Checking the files"):
        workspace = open_target(target, need_secrets=online)
        problems = [*workspace.problems, *check_official_files(workspace)]
    if online and all(problem.is_warning for problem in problems):
        import asyncio

        from mcl_actions.workspace.online import check_online

        with showing("Asking DataHub and each connection"):
            problems += asyncio.run(check_online(workspace))
    if as_json:
        for problem in problems:
            print_json(problem.to_json())
    else:
        _print_problems(problems)
        _print_verdict(workspace, problems, online=online)
    if not all(problem.is_warning for problem in problems):
        raise typer.Exit(1)


def check_official_files(workspace: "Workspace") -> list[Problem]:
    if not workspace.foreign:
        return []

    from mcl_actions.compat.assignments import inspect_official
    from mcl_actions.workspace.workspace import name_within

    files = {path: name_within(workspace.root, path) for path in workspace.foreign}
    return inspect_official(files, workspace.settings, need_secrets=False)[1]


def _print_problems(problems: Sequence[Problem]) -> None:
    for problem in problems:
        colour = "yellow" if problem.is_warning else "red"
        say((f"{problem.position}: ", "bold"), (f"{problem.severity}: ", f"bold {colour}"), problem.message)
        if problem.text:
            line, caret = problem.excerpt()
            say((f"{problem.line:>5} | ", "dim"), line)
            say(("      | ", "dim"), (caret, f"bold {colour}"))
    if problems:
        say()


def _print_verdict(workspace: "Workspace", problems: Sequence[Problem], *, online: bool) -> None:
    warnings = sum(problem.is_warning for problem in problems)
    and_warnings = f" and {counted(warnings, 'warning')}" if warnings else ""
    if mistakes := len(problems) - warnings:
        say((f"{counted(mistakes, 'mistake')}{and_warnings}.", "bold red"))
        return
    pipelines = len(workspace.pipelines) + len(workspace.foreign)
    checked = f"{counted(pipelines, 'pipeline')} and {counted(len(workspace.filters), 'filter')}"
    services = f", DataHub and {counted(len(workspace.settings.connections), 'connection')}" if online else ""
    say((f"No mistakes{and_warnings}", "bold green"), f" in {checked}{services}.")
