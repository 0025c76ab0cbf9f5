"""`validate`: finds every mistake in a workspace in one pass, and prints each with its place."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import JsonOption
from mcl_actions.cli.terminal import console, print_json, say
from mcl_actions.config.problems import Problem, counted
from mcl_actions.errors import InputError

if TYPE_CHECKING:
    from mcl_actions.pipelines.workspace import Workspace

TargetArgument = Annotated[
    Path, typer.Argument(metavar="[DIR or FILE]", help="A workspace, or one of its files.")
]


def validate(
    target: TargetArgument = Path(),
    online: Annotated[
        bool,
        typer.Option("--online", help="Also check tokens, privileges, channels and names. Nothing is sent."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Find every mistake in a workspace, with its file, line and column."""
    workspace = open_target(target, need_secrets=online)
    problems = [*workspace.problems, *check_official_files(workspace)]
    if online and all(problem.is_warning for problem in problems):
        import asyncio

        from mcl_actions.pipelines.online import check_online

        with console(stderr=True).status("Asking DataHub and each connection"):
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
    from mcl_actions.pipelines.workspace import name_within

    files = {path: name_within(workspace.root, path) for path in workspace.foreign}
    return inspect_official(files, workspace.settings, need_secrets=False)[1]


def open_target(target: Path, *, need_secrets: bool) -> "Workspace":
    """A whole workspace, or a part of one with the settings and filters that it depends on."""
    from mcl_actions.config.settings_file import SETTINGS_FILES
    from mcl_actions.pipelines.workspace import FOLDERS, inspect_workspace, name_within, yaml_files

    if not target.exists():
        raise InputError(f"there is no file or folder {target}")
    path = target.absolute()
    root = _root_of(path)
    if root == path:
        workspace = inspect_workspace(target, need_secrets=need_secrets)
        if not workspace.files:
            raise InputError(
                f"{path} holds no {SETTINGS_FILES[0]} and no pipelines/; `mcl-actions init` makes them"
            )
        return workspace
    files = yaml_files(path) if path.is_dir() else [path]
    is_shared = path.name in SETTINGS_FILES or name_within(root, path).split("/")[0] in set(FOLDERS) - {
        "pipelines"
    }
    workspace = inspect_workspace(root, need_secrets=need_secrets, only=[] if is_shared else files)
    asked_about = {name_within(root, file) for file in files}
    workspace.problems[:] = [
        each for each in workspace.problems if each.file in asked_about or not each.is_warning
    ]
    return workspace


def _root_of(path: Path) -> Path:
    from mcl_actions.config.settings_file import SETTINGS_FILES
    from mcl_actions.pipelines.workspace import FOLDERS

    folder = path if path.is_dir() else path.parent
    if any((folder / name).exists() for name in (*SETTINGS_FILES, "pipelines")):
        return folder
    parts = (each for each in (folder, *folder.parents[:3]) if each.name in FOLDERS)
    return next((each.parent for each in parts), folder)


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
