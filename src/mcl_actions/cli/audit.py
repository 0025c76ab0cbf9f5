"""`audit`: what people did, and what came of it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mcl_actions.cli.opening import open_datahub, open_store, pages_of
from mcl_actions.cli.options import (
    CsvOption,
    EntityOption,
    JsonOption,
    PipelineOption,
    SinceOption,
    UntilOption,
    WorkspaceOption,
)

_USUAL_LIMIT = 50


def audit(
    workspace: WorkspaceOption = Path(),
    who: Annotated[
        str | None, typer.Option(metavar="NAME", help="A person, or any part of their id.")
    ] = None,
    entity: EntityOption = None,
    pipeline: PipelineOption = None,
    action: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as approve, waive or undo.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="The most to show: 50, or as JSON or CSV all.")
    ] = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Search what people did, newest first: approvals, waivers, retries, mutes and undos."""
    from functools import partial

    from mcl_actions.cli.terminal import print_json, say
    from mcl_actions.documents.spreadsheet import BYTE_ORDER_MARK, csv_lines
    from mcl_actions.operations import audit_rows
    from mcl_actions.store import audit as audit_log

    if as_json and as_csv:
        raise typer.BadParameter("choose --json or --csv")
    with open_store(workspace) as database, open_datahub(workspace) as datahub:
        search = datahub.search(
            partial(
                audit_rows.search_for,
                who=who,
                entity=entity,
                pipeline=pipeline,
                action=action,
                since=since,
                until=until,
            )
        )
        page = partial(audit_log.page, search=search)
        datahub.doubt_if_none(next(pages_of(database, page, 1), []))
        if as_json:
            for entries in pages_of(database, page, limit):
                for entry in entries:
                    print_json(entry.to_json())
        elif as_csv:
            sys.stdout.buffer.write(BYTE_ORDER_MARK + csv_lines([audit_rows.COLUMNS]))
            for entries in pages_of(database, page, limit):
                sys.stdout.buffer.write(csv_lines(datahub.rows(entries, audit_rows.as_row)))
        else:
            most = limit or _USUAL_LIMIT
            found = [entry for entries in pages_of(database, page, most + 1) for entry in entries]
            for row in datahub.rows(found[:most], audit_rows.as_row):
                _print(dict(zip(audit_rows.COLUMNS, row, strict=True)))
            if not found or len(found) > most:
                say("There are more: narrow the search, or raise --limit." if found else "Nothing matches.")


def _print(row: dict[str, str]) -> None:
    from mcl_actions.cli.terminal import say

    about = "  ".join(filter(None, (row["pipeline"], row["entity_name"])))
    say(
        f"{row['at']}  ",
        (row["who_name"], "bold"),
        f"  {row['operation']}  {about}  ",
        (row["request"] or row["subject"], "dim"),
    )
    for effect in row["effects"].splitlines():
        say(f"    {effect}")
    for label in ("note", "outcome"):
        if row[label]:
            say((f"    {label}: {row[label]}", "dim"))
