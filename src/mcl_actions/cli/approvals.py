"""`approvals`: what waits for a person's yes, and giving or refusing it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.opening import open_store, operator
from mcl_actions.cli.options import EntityOption, JsonOption, PipelineOption, WorkspaceOption
from mcl_actions.cli.terminal import print_json, say
from mcl_actions.errors import InputError

if TYPE_CHECKING:
    from mcl_actions.store.approvals import Approval
    from mcl_actions.store.deciding import Answer

app = typer.Typer(help="What waits for a person's yes.", no_args_is_help=True)

_EFFECTS_SHOWN = 50


@app.command("list")
def list_approvals(
    workspace: WorkspaceOption = Path(),
    pipeline: PipelineOption = None,
    entity: EntityOption = None,
    decided: Annotated[bool, typer.Option("--decided", help="List those that wait no longer.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the requests that wait, oldest first, each with its exact effects."""

    from mcl_actions.store import approvals

    search = approvals.Search(is_waiting=not decided, pipeline=pipeline, entity=entity)
    with open_store(workspace) as database:
        found = database.read_now(lambda tx: approvals.find(tx, search))
    for each in found:
        (_print_json if as_json else _print)(each)
    if not found and not as_json:
        print("no request has been decided" if decided else "no request is waiting")


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def _print_json(approval: "Approval") -> None:
    request = approval.request
    print_json(
        {
            "id": request.id,
            "pipeline": approval.pipeline,
            "entity": request.entity,
            "effects": [
                effect | {"left_out": approval.left_out.get(place)}
                for place, effect in enumerate(request.effects)
            ],
            "status": approval.status,
            "execution": approval.execution_id,
            "approvers": request.asked,
            "asked_at": _time(request.asked_at),
            "expires_at": _time(request.expires_at),
            "decided_by": approval.decided_by,
            "decided_at": approval.decided_at and _time(approval.decided_at),
            "reason": approval.note or None,
        }
    )


def _print(approval: "Approval") -> None:
    request, entity = approval.request, approval.request.entity or {"name": "a digest"}
    until = f"{_time(request.expires_at):%Y-%m-%d %H:%M} UTC"
    asked = f"asked of {', '.join(request.asked) or 'operators'}, until {until}"
    state = asked if approval.status == "waiting" else approval.outcome
    say((request.id, "dim"), f"  {approval.pipeline}  ", (entity["name"], "bold"), f"  {state}")
    left_out = {place: f" ({why})" for place, why in approval.left_out.items()}
    places = approval.included if approval.status == "waiting" else range(len(request.effects))
    for place in places[:_EFFECTS_SHOWN]:
        effect = request.effects[place]
        elsewhere = effect.get("entity") not in (None, entity.get("urn"))
        say(f"    {effect['text']}", f" on {effect['entity']}" if elsewhere else "", left_out.get(place, ""))
    if (more := len(places) - _EFFECTS_SHOWN) > 0:
        say(f"    and {more:,} more, which --json shows")


Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Requests, by id.")]
AllOption = Annotated[bool, typer.Option("--all", help="Every request that waits.")]
ReasonOption = Annotated[str, typer.Option(help="Why. The audit log keeps it.")]


@app.command()
def approve(
    approval_ids: Ids = None,
    workspace: WorkspaceOption = Path(),
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only for this column, and reject the rest; may be repeated."),
    ] = None,
    pipeline: PipelineOption = None,
    entity: EntityOption = None,
    everything: AllOption = False,
    reason: ReasonOption = "",
) -> None:
    """Say yes. A worker then carries it out, unless the entity has changed."""
    from mcl_actions.store.approvals import ApprovalStatus
    from mcl_actions.store.deciding import Answer

    if column and len(approval_ids or ()) != 1:
        raise typer.BadParameter("--column needs the id of one request")
    only = _places_of(workspace, approval_ids[0], column) if column and approval_ids else None
    _decide(
        workspace, approval_ids, pipeline, entity, everything, Answer(ApprovalStatus.APPROVED, reason, only)
    )


@app.command()
def reject(
    approval_ids: Ids = None,
    workspace: WorkspaceOption = Path(),
    pipeline: PipelineOption = None,
    entity: EntityOption = None,
    everything: AllOption = False,
    reason: ReasonOption = "",
) -> None:
    """Say no. A rejected write is not proposed again, unless its request is reopened."""
    from mcl_actions.store.approvals import ApprovalStatus
    from mcl_actions.store.deciding import Answer

    _decide(workspace, approval_ids, pipeline, entity, everything, Answer(ApprovalStatus.REJECTED, reason))


@app.command()
def reopen(
    approval_id: Annotated[
        str, typer.Argument(metavar="ID", help="A request that was rejected, or a part of it.")
    ],
    workspace: WorkspaceOption = Path(),
    reason: ReasonOption = "",
) -> None:
    """Take a rejection back: the request waits again, and its writes may be proposed again."""
    from mcl_actions.store import deciding

    decider = deciding.Decider(operator(), is_operator=True)
    with open_store(workspace) as database:
        say(database.write_now(lambda tx: deciding.reopen(tx, approval_id.strip(), decider, reason)))


def _places_of(workspace: Path, approval_id: str, columns: list[str]) -> list[int]:
    """Of the request's effects on these columns. A slip must not reject what was meant."""
    from mcl_actions.documents.mistakes import unknown
    from mcl_actions.store import approvals

    with open_store(workspace) as database:
        found = database.read_now(lambda tx: approvals.find(tx, approvals.Search(ids=[approval_id])))
    if not found:
        raise InputError(f"there is no request {approval_id}; `approvals list` shows their ids")
    effects = found[0].request.effects
    column_at = {place: effects[place]["summary"].get("column", "") for place in found[0].included}
    known = sorted(set(column_at.values()) - {""})
    if not known:
        raise InputError("that request is about no column; the console has a tick for each of its effects")
    chosen = set()
    for name in columns:
        alike = [name] if name in known else [each for each in known if each.casefold() == name.casefold()]
        if not alike:
            raise InputError(unknown(name, "a column of that request", known))
        chosen.update(alike)
    return [place for place, column in column_at.items() if column in chosen]


def _decide(
    workspace: Path,
    approval_ids: list[str] | None,
    pipeline: str | None,
    entity: str | None,
    everything: bool,
    answer: "Answer",
) -> None:
    from mcl_actions.store import approvals, deciding

    if bool(approval_ids) == bool(pipeline or entity or everything):
        raise typer.BadParameter("name requests either by id, or with --pipeline, --entity or --all")
    search = approvals.Search(is_waiting=True, pipeline=pipeline, entity=entity)
    decider = deciding.Decider(operator(), is_operator=True)
    with open_store(workspace) as database:
        chosen = approval_ids or [
            it.request.id for it in database.read_now(lambda tx: approvals.find(tx, search))
        ]
        decided = database.write_now(lambda tx: deciding.decide(tx, dict.fromkeys(chosen, answer), decider))
    if approval_ids and len(decided.counted) < len(set(approval_ids)):
        raise InputError(decided.sentence)
    say(decided.sentence)
