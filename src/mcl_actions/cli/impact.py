"""`impact`: what a pull request's changes would break, whose that is, and which pipelines would fire."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import JsonOption, WorkspaceOption
from mcl_actions.cli.progress import Progress, showing, size_of

if TYPE_CHECKING:
    from mcl_actions.events.files.ingestion import IngestionFile
    from mcl_actions.operations.impact import Impact
    from mcl_actions.workspace.workspace import Workspace

_MOST_SHOWN = 10


class FailOn(StrEnum):
    BREAKING = "breaking"


def impact(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="Ingestion output from the base branch.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="Ingestion output from the pull request.")],
    workspace: WorkspaceOption = Path(),
    markdown: Annotated[bool, typer.Option("--markdown", help="Print one pull-request comment.")] = False,
    fail_on: Annotated[
        FailOn | None, typer.Option(case_sensitive=False, help="Exit with 1 if a change has this verdict.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what the changes between two ingestion outputs would affect. Nothing is sent or written."""
    import asyncio

    from mcl_actions.cli.impact_report import as_markdown, print_text
    from mcl_actions.cli.terminal import print_json, say
    from mcl_actions.events.files.ingestion import IngestionFile, unrelated_urns
    from mcl_actions.workspace.workspace import load_workspace

    if markdown and as_json:
        raise typer.BadParameter("choose either --markdown or --json")
    loaded = load_workspace(workspace, need_secrets=False)
    with showing("Reading", size_of([old, new])) as progress:
        before = IngestionFile(old, progress.advance)
        after = IngestionFile(new, progress.advance)
    with showing("Following lineage") as progress:
        found = asyncio.run(_assess(before, after, loaded, progress))
    files = [(old, before), (new, after)]
    faults = [f"{path}, line {line}: {fault}" for path, file in files for line, fault in file.faults]
    faults += found.faults
    warnings = _warnings(files, faults, found, loaded)
    if hint := unrelated_urns(before, after):
        warnings.insert(0, hint)
    if found.untyped and not (as_json and found.changes):
        warnings.append(_untyped(found.untyped))
    if markdown:
        typer.echo(as_markdown(found, warnings).encode(), nl=False)
    elif as_json:
        for change in found.changes:
            print_json(change.to_json())
        for text, detail in warnings:
            say(f"warning: {text} {detail}".strip(), stderr=True)
    else:
        print_text(found, warnings)
    if faults or any(change.verdict == fail_on for change in found.changes):
        raise typer.Exit(1)


async def _assess(
    old: "IngestionFile", new: "IngestionFile", workspace: "Workspace", progress: Progress
) -> "Impact":
    from contextlib import AsyncExitStack

    from mcl_actions.datahub.catalogue import Catalogue
    from mcl_actions.datahub.gms import Gms
    from mcl_actions.datahub.live_catalogue import LiveCatalogue
    from mcl_actions.documents.problems import WorkspaceError
    from mcl_actions.errors import Misconfigured
    from mcl_actions.operations.impact import assess
    from mcl_actions.workspace.workspace import load_settings

    datahub: Catalogue | Misconfigured
    async with AsyncExitStack() as stack:
        try:
            gms = Gms(load_settings(workspace.root, "datahub").datahub)
        except WorkspaceError as error:
            # A pull request from a fork gets no secrets, and a default address is not the one that was meant.
            datahub = Misconfigured("; ".join(problem.message for problem in error.problems))
        else:
            stack.push_async_callback(gms.close)
            datahub = LiveCatalogue(gms).since(0)
        ui_url = workspace.settings.datahub.ui_url
        return await assess(old, new, workspace.pipelines, datahub, ui_url, progress.set)


def _untyped(aspects: list[tuple[str, str]]) -> tuple[str, str]:
    from mcl_actions.changes.wording import short_name
    from mcl_actions.documents.phrases import counted

    named = [f"{aspect} of {short_name(urn)}" for urn, aspect in aspects[:_MOST_SHOWN]]
    text = f"{counted(len(aspects), 'aspect')} changed in other ways, which `diff --all` shows, such as"
    return text, ", ".join(named)


def _warnings(
    files: "list[tuple[Path, IngestionFile]]", faults: list[str], found: "Impact", workspace: "Workspace"
) -> list[tuple[str, str]]:
    """Each is our own words, and then any that come from a file or a service."""
    from mcl_actions.documents.phrases import counted

    warnings = [
        ("This file holds no records:", str(path))
        for path, file in files
        if not (file.entities or file.faults)
    ]
    if faults:
        unread = f"{counted(len(faults), 'record')} could not be read, so changes may be missing or wrong."
        warnings += [(unread, ""), *(("Not read:", fault) for fault in faults[:_MOST_SHOWN])]
    if found.outage:
        missing = "dependents, their owners and the conditions that need a look-up are missing"
        warnings.append((f"DataHub could not be read, so {missing}:", found.outage))
    if workspace.foreign:
        files_left = counted(len(workspace.foreign), "file")
        warnings.append((f"Pipelines in the official framework's form are not judged ({files_left}).", ""))
    elif not workspace.pipelines:
        warnings.append(
            ("No pipelines were judged, since there are none in", str(workspace.root / "pipelines"))
        )
    return warnings
