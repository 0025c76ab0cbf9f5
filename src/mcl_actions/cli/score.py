"""`score`: how many entities pass each rule."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.opening import check_pipeline, display_names, open_store
from mcl_actions.cli.options import JsonOption, PipelineOption, SinceOption, WorkspaceOption

if TYPE_CHECKING:
    pass


_USUAL_DAYS = 30


def score(
    workspace: WorkspaceOption = Path(),
    by: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD",
            help="A row for each type, platform, env, domain, container, owner, tag or severity.",
        ),
    ] = None,
    pipeline: PipelineOption = None,
    since: SinceOption = None,
    fail_under: Annotated[
        float | None, typer.Option(metavar="PERCENT", min=0, max=100, help="Exit 1 if any row is lower.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show how many entities pass each rule now, with the daily trend: by default of 30 days."""
    from mcl_actions.cli.terminal import print_json, say
    from mcl_actions.store.findings import rules, scores

    try:
        field = scores.grouping_called(by) if by else None
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    with open_store(workspace) as database:
        check_pipeline(database, pipeline)
        since = database.now() - _USUAL_DAYS * scores.DAY if since is None else since
        rows, known = database.read_now(
            lambda tx: (scores.score(tx, field, since=since), rules.load(tx, "live"))
        )
    known = [each for each in known if each.state == "active" and pipeline in (None, each.pipeline)]
    rows = [each for each in rows if pipeline in (None, each.pipeline)]
    unscanned = [each.pipeline for each in known if each.scanned != each.version]
    if unscanned:
        say(f"Not yet scanned to the end, so the figures may be partial: {', '.join(unscanned)}", stderr=True)
    if as_json:
        for row in rows:
            print_json(row.to_json())
    elif rows := [row for row in rows if any(row.counts)]:
        from mcl_actions.cli.score_report import print_table

        urns = [row.group for row in rows if row.group] if field in ("domain", "container") else []
        print_table(rows, display_names(workspace, urns), field)
    else:
        say("No rule has judged an entity yet; `scan` or `run` does that.")
    if fail_under is not None:
        low = [row for row in rows if row.counts.percent is not None and row.counts.percent < fail_under]
        if low:
            say(f"Below {fail_under:g}%: {len(low):,} of {len(rows):,} rows", stderr=True)
        raise typer.Exit(1 if low or unscanned or not rows else 0)
