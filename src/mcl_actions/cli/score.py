"""`score`: how many entities pass each rule."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from mcl_actions.cli.executions import open_store
from mcl_actions.cli.options import JsonOption, PipelineOption, SinceOption, WorkspaceOption
from mcl_actions.errors import DeliveryError, InputError

if TYPE_CHECKING:
    from mcl_actions.datahub.catalogue import Catalogue
    from mcl_actions.store.database import Database
    from mcl_actions.store.findings.scores import Score

Answer = TypeVar("Answer")

_PATIENCE = 3.0
_USUAL_DAYS = 30
_BARS = "▁▂▃▄▅▆▇█"


def ask_datahub(workspace: Path, question: "Callable[[Catalogue], Awaitable[Answer]]") -> Answer | None:
    """For names, which a report can do without."""
    import asyncio

    from mcl_actions.datahub.gms import Gms
    from mcl_actions.datahub.live_catalogue import LiveCatalogue
    from mcl_actions.pipelines.workspace import load_settings

    async def ask() -> Answer:
        gms = Gms(load_settings(workspace, "datahub").datahub)
        try:
            return await asyncio.wait_for(question(LiveCatalogue(gms).since(0.0)), _PATIENCE)
        finally:
            await gms.close()

    try:
        return asyncio.run(ask())
    except (DeliveryError, InputError, TimeoutError) as error:
        typer.echo(
            f"DataHub could not be asked for names, so ids are used: {str(error) or 'no answer'}", err=True
        )
        return None


def check_pipeline(database: "Database", name: str | None) -> None:
    """A misspelt name must not pass for a rule with nothing wrong."""
    from mcl_actions.filters.mistakes import unknown
    from mcl_actions.store import ids
    from mcl_actions.store.findings import rules

    known = [each.pipeline for each in database.read_now(lambda tx: rules.load(tx, ids.LIVE))]
    if name is not None and name not in known:
        raise InputError(unknown(name, "a pipeline that has kept findings here", known))


def score(
    workspace: WorkspaceOption = Path(),
    by: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD", help="A row for each type, platform, env, domain, container, owner or tag."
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
    from mcl_actions.store.findings import entities, rules, scores

    field = next(
        (each for each in entities.GROUPED_BY if by and by.lower() in (each, each.removesuffix("s"))), None
    )
    if by and not field:
        raise typer.BadParameter(
            f"the score is not kept by '{by}'; choose from {', '.join(entities.GROUPED_BY)}"
        )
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
    elif rows:
        print_table(rows, _names(workspace, rows) if field in ("domain", "container") else {}, field)
    else:
        say("No rule has judged an entity yet; `scan` or `run` does that.")
    if fail_under is not None:
        is_low = any(row.counts.percent is not None and row.counts.percent < fail_under for row in rows)
        raise typer.Exit(1 if is_low or unscanned or not rows else 0)


def _names(workspace: Path, rows: "Sequence[Score]") -> dict[str, str]:
    import asyncio

    from mcl_actions.datahub.names import display_name

    urns = list({row.group for row in rows if row.group})
    names = ask_datahub(workspace, lambda it: asyncio.gather(*(display_name(it, urn) for urn in urns)))
    return dict(zip(urns, names or (), strict=False))


def print_table(rows: "Sequence[Score]", names: dict[str, str], field: str | None) -> None:
    from mcl_actions.changes.wording import short_name
    from mcl_actions.cli.terminal import plain, say

    def group_of(row: "Score") -> str:
        if row.group is None:
            return "(none)" if field else ""
        return names.get(row.group) or (
            short_name(row.group) if row.group.startswith("urn:li:") else row.group
        )

    has_trend = any(len(row.trend) > 1 for row in rows)
    lines = [("rule", field or "", "score", "passing", "failing", "waived", "trend" * has_trend)]
    for row in rows:
        # Rounded down, so that 100% means that nothing fails.
        percent = "-" if row.counts.percent is None else f"{row.counts.percent * 10 // 1 / 10:.1f}%"
        days = [each.percent or 0 for each in row.trend.values()]
        trend = "".join(_BARS[int(each * (len(_BARS) - 1) / 100)] for each in days) if len(days) > 1 else ""
        passing, failing, waived = (f"{count:,}" for count in row.counts)
        lines.append((row.pipeline, plain(group_of(row)), percent, passing, failing, waived, trend))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, "<<>>>><", widths, strict=True)
        text = "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells if width).rstrip()
        say((text, "bold") if line is lines[0] else text)
