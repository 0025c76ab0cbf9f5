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
            "effects": request.effects,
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
    for effect in request.effects[:_EFFECTS_SHOWN]:
        elsewhere = effect.get("entity") not in (None, entity.get("urn"))
        say(f"    {effect['text']}", f" on {effect['entity']}" if elsewhere else "")
    if (more := len(request.effects) - _EFFECTS_SHOWN) > 0:
        say(f"    and {more:,} more, which --json shows")


def _add_decision(name: str, verdict: str, summary: str) -> None:
    @app.command(name, help=summary)
    def decide(
        approval_ids: Annotated[
            list[str] | None, typer.Argument(metavar="[ID]...", help="Requests, by id.")
        ] = None,
        workspace: WorkspaceOption = Path(),
        pipeline: PipelineOption = None,
        entity: EntityOption = None,
        everything: Annotated[bool, typer.Option("--all", help="Every request that waits.")] = False,
        reason: Annotated[str, typer.Option(help="Why. The audit log keeps it.")] = "",
    ) -> None:
        from mcl_actions.store import approvals

        if bool(approval_ids) == bool(pipeline or entity or everything):
            raise typer.BadParameter("name requests either by id, or with --pipeline, --entity or --all")
        search = approvals.Search(is_waiting=True, pipeline=pipeline, entity=entity)
        with open_store(workspace) as database:
            chosen = approval_ids or [
                it.request.id for it in database.read_now(lambda tx: approvals.find(tx, search))
            ]
            status = approvals.ApprovalStatus(verdict)
            decided = database.write_now(
                lambda tx: approvals.decide(tx, chosen, status, operator(), addresses=None, note=reason)
            )
        if approval_ids and len(decided.counted) < len(set(approval_ids)):
            raise InputError(decided.sentence)
        say(decided.sentence)


_add_decision("approve", "approved", "Say yes. A worker then carries it out, unless the entity has changed.")
_add_decision("reject", "rejected", "Say no. A rejected write is never proposed again.")
