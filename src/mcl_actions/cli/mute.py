"""`mute`: silence a pipeline or an entity for a time."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from mcl_actions.cli.opening import open_datahub, open_store, operator
from mcl_actions.cli.options import JsonOption, WorkspaceOption, duration
from mcl_actions.errors import InputError


def mute(
    workspace: WorkspaceOption = Path(),
    pipeline: Annotated[str | None, typer.Option(metavar="GLOB", help="The pipelines to mute.")] = None,
    entity: Annotated[str | None, typer.Option(metavar="GLOB", help="The entities, by URN or name.")] = None,
    period: Annotated[
        float | None, typer.Option("--for", parser=duration, metavar="TIME", help="For how long, such as 2h.")
    ] = None,
    reason: Annotated[str, typer.Option(help="Why. History shows it on each skipped execution.")] = "",
    lift: Annotated[int | None, typer.Option(metavar="ID", min=1, max=2**31, help="End this mute.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Skip a pipeline's or an entity's executions for a time. With no options, list the mutes."""
    import orjson

    from mcl_actions.cli.terminal import plain, say
    from mcl_actions.operations.muting import check_mute, plain_part
    from mcl_actions.store import mutes
    from mcl_actions.workspace.workspace import inspect_workspace

    if bool(pipeline or entity) != (period is not None):
        raise typer.BadParameter("a mute needs --for, and --pipeline or --entity")
    with open_store(workspace, create=period is not None) as database:
        if lift is not None and not database.write_now(lambda tx: mutes.lift(tx, lift, operator())):
            raise InputError(f"there is no mute {lift}")
        if period is not None:
            files = inspect_workspace(workspace, need_secrets=False)
            known = [each.name for each in files.pipelines]
            glob = None if files.foreign else pipeline  # The official framework's files are not read here.
            with open_datahub(workspace) as datahub:
                named = datahub.search(lambda by_name: by_name.entities(plain_part(entity)))
            warning = database.read_now(lambda tx: check_mute(tx, known, glob, entity, named))
            if warning and (warning.is_likely_slip or not as_json):
                say(plain(f"warning: {warning.text}"), stderr=True)
            database.write_now(
                lambda tx: mutes.add(
                    tx, pipeline=pipeline, entity=entity, seconds=period, reason=reason, who=operator()
                )
            )
        active = database.read_now(mutes.active)
    for each in active:
        until = datetime.fromtimestamp(int(each.until), UTC)
        if as_json:
            fields = {"id": each.id, "pipeline": each.pipeline, "entity": each.entity, "until": until}
            print(orjson.dumps({**fields, "reason": each.reason}, option=orjson.OPT_UTC_Z).decode())
        else:
            what = f"{each.pipeline or 'every pipeline'} on {each.entity or 'every entity'}"
            print(plain(f"{each.id}  {what}, until {until:%Y-%m-%d %H:%M} UTC  {each.reason}".rstrip()))
    if not active and not as_json:
        print("nothing is muted")
