"""`explain`: why a pipeline fired or did not."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import JsonOption, PipelineOption, WorkspaceOption
from mcl_actions.errors import InputError

if TYPE_CHECKING:
    from mcl_actions.events.event import Event, Undecodable
    from mcl_actions.pipelines.native import NativePipeline
    from mcl_actions.workspace.workspace import Workspace

    Case = tuple[str, Event | Undecodable, Sequence[NativePipeline]]
    """Where an event comes from, the event, and the pipelines to explain."""


def explain(
    source: Annotated[
        str, typer.Argument(metavar="FILE or ID", help="Events from `tail --record`, or an execution's id.")
    ],
    workspace: WorkspaceOption = Path(),
    pipeline: PipelineOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say why a pipeline fires on an event or does not, condition by condition. Nothing is sent."""
    import asyncio
    import os

    from mcl_actions.events.files.json_events import read_events
    from mcl_actions.workspace.workspace import load_workspace

    loaded = load_workspace(workspace, need_secrets=False)
    cases: Iterable[Case]
    if os.path.exists(source) or not source.replace("-", "").replace("_", "").isalnum():  # noqa: PTH110
        pipelines = loaded.chosen(pipeline)
        cases = ((f"{source}:{line}", event, pipelines) for line, event in read_events(Path(source)))
    else:
        cases = list(_stored(source, loaded, pipeline))
    if not asyncio.run(_explain_all(cases, loaded, as_json=as_json)):
        raise typer.Exit(1)


def _stored(execution_id: str, workspace: "Workspace", other: str | None) -> Iterator["Case"]:
    """Explain a stored execution, with the revision that matched it or with the current pipeline `other`."""
    from contextlib import closing

    from mcl_actions.events.event import Event
    from mcl_actions.runtime.undecodable import UNDECODABLE
    from mcl_actions.store import history
    from mcl_actions.store.database import Database

    neither = f"{execution_id} is neither a file nor the id of an execution"
    try:
        with closing(Database.open(workspace.settings.state, workspace.root, create=False)) as database:
            detail = database.read_now(lambda tx: history.detail(tx, execution_id))
    except InputError as error:
        raise InputError(f"{neither}: {error}") from error
    if detail is None:
        raise InputError(f"{neither}; `executions list` shows their ids")
    entry = detail.entry
    if entry.finding:
        see = f"findings show {entry.finding}"
        raise InputError(f"{entry.id} runs a finding's steps, and has no event; see `{see}`")
    if entry.kind == "report":
        raise InputError(f"{entry.id} is a report, which has no conditions; see `executions show`")
    if entry.digest is not None:
        raise InputError(
            f"{entry.id} is a digest, which has no conditions; explain one of its events' executions"
        )
    if detail.event is None or entry.pipeline == UNDECODABLE:
        raise InputError(f"the event of {entry.id} holds secrets or was not decoded; see `executions show`")
    pipelines = workspace.chosen(other) if other else [workspace.restore(detail.definition)]
    outcome = f"{entry.status}: {entry.reason}" if entry.reason else entry.status
    yield f"execution {entry.id} ({outcome})", Event.load(detail.event), pipelines


async def _explain_all(cases: Iterable["Case"], workspace: "Workspace", *, as_json: bool) -> bool:
    """Whether every event could be read."""
    from mcl_actions.cli.explain_report import print_event
    from mcl_actions.cli.terminal import print_json, say
    from mcl_actions.datahub.gms import Gms
    from mcl_actions.datahub.live_catalogue import LiveCatalogue
    from mcl_actions.events.event import Undecodable
    from mcl_actions.previews.explain import explain

    gms = Gms(workspace.settings.datahub)
    catalogue, all_read = LiveCatalogue(gms).since(0), True
    try:
        for place, event, pipelines in cases:
            if isinstance(event, Undecodable):
                say(f"{place}: {event}", stderr=True)
                all_read = False
                continue
            explanations = [await explain(pipeline, event, catalogue) for pipeline in pipelines]
            if as_json:
                for explanation in explanations:
                    print_json({"source": place, **explanation.to_json()})
            else:
                print_event(place, event, explanations)
    finally:
        await gms.close()
    return all_read
