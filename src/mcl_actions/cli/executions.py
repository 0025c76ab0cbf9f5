"""`executions`: history, and retrying, releasing and discarding."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.opening import open_store, operator, pages_of
from mcl_actions.cli.options import (
    EntityOption,
    JsonOption,
    PipelineOption,
    SinceOption,
    UntilOption,
    WorkspaceOption,
)
from mcl_actions.errors import InputError
from mcl_actions.store.states import Status

if TYPE_CHECKING:
    pass

app = typer.Typer(help="History, and what can be done about it.", no_args_is_help=True)

_PAGE = 500

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Executions, by id.")]
Statuses = Annotated[
    list[Status] | None,
    typer.Option("--status", case_sensitive=False, help="Only this status; may be repeated."),
]
AllOption = Annotated[bool, typer.Option("--all", help="Every execution that it applies to.")]


@app.command("list")
def list_executions(
    workspace: WorkspaceOption = Path(),
    status: Statuses = None,
    pipeline: PipelineOption = None,
    entity: EntityOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="The most to show: 50, or with --json all.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List executions, newest first."""
    from functools import partial

    from mcl_actions.cli import execution_views
    from mcl_actions.store import history

    search = history.Search(statuses=status or (), pipeline=pipeline, entity=entity, since=since, until=until)
    with open_store(workspace) as database:
        if not as_json:
            most = limit or 50
            entries = database.read_now(partial(history.page, search=search, most=most + 1))
            execution_views.print_list(entries[:most], more=len(entries) > most)
            return
        for entries in pages_of(database, partial(history.page, search=search), limit):
            effects = database.read_now(partial(history.effects_of, entries=entries))
            for entry in entries:
                execution_views.print_json(entry, effects[entry.seq])


@app.command()
def show(
    execution_id: Annotated[
        str, typer.Argument(metavar="ID", help="An execution's id, or one of its effects'.")
    ],
    workspace: WorkspaceOption = Path(),
    as_json: JsonOption = False,
) -> None:
    """Show one execution: its changes, what was sent or written, and each reply."""
    from mcl_actions.cli import execution_views
    from mcl_actions.store import history

    with open_store(workspace) as database:
        detail = database.read_now(lambda tx: history.detail(tx, execution_id))
    if detail is None:
        raise InputError(f"there is no execution {execution_id}; `executions list` shows their ids")
    execution_views.print_detail(detail, as_json=as_json)


def _add_operation(name: str, done: str, usual: tuple[Status, ...], summary: str) -> None:
    @app.command(name, help=summary)
    def operate(
        execution_ids: Ids = None,
        workspace: WorkspaceOption = Path(),
        status: Statuses = None,
        pipeline: PipelineOption = None,
        entity: EntityOption = None,
        since: SinceOption = None,
        until: UntilOption = None,
        everything: AllOption = False,
    ) -> None:
        from functools import partial

        from mcl_actions.batching import chunks
        from mcl_actions.store import history, operations

        if not (execution_ids or status or pipeline or entity or since or until or everything):
            raise typer.BadParameter(
                "name executions by id, --status, --pipeline, --entity or time, or pass --all"
            )
        operation, applies_to = operations.OPERATIONS[name]
        if name == "retry":
            from mcl_actions.operations.retrying import retry_with_files
            from mcl_actions.workspace.workspace import shared_texts

            operation = partial(retry_with_files, files=shared_texts(workspace))
        search = history.Search(
            ids=execution_ids or (),
            statuses=status or (applies_to if execution_ids else usual),
            pipeline=pipeline,
            entity=entity,
            since=since,
            until=until,
        )
        with open_store(workspace) as database:
            seqs = database.read_now(partial(history.sequences, search=search))
            count = sum(
                database.write_now(partial(operation, seqs=chunk, who=operator()))
                for chunk in chunks(seqs, _PAGE)
            )
        print(f"{count} {done}")
        if execution_ids and count < len(set(execution_ids)):
            kinds = ", ".join(applies_to)
            raise InputError(
                f"{len(set(execution_ids)) - count} of the ids name no execution that is {kinds}"
            )


_add_operation("retry", "will be tried again", (Status.FAILED,), "Try again: by default those that failed.")
_add_operation("release", "released", (Status.HELD,), "Let held executions go on.")
_add_operation(
    "discard",
    "discarded",
    (Status.FAILED, Status.HELD),
    "Give up on executions: by default those that failed or are held.",
)
