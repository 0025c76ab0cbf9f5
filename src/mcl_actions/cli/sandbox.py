"""`sandbox`: stand-ins for Kafka, DataHub, Slack, Teams and a webhook receiver."""

import json
import textwrap
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.terminal import plain

if TYPE_CHECKING:
    from mcl_actions.sandbox.inbox import Delivery
    from mcl_actions.sandbox.sandbox import NamedConnection, Sandbox
    from mcl_actions.sandbox.tracker import Ticket


def sandbox(
    workspace: Annotated[
        Path | None,
        typer.Option(
            "--workspace", "-w", metavar="DIR", help="Run this folder's pipelines instead of the examples."
        ),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The stand-in DataHub's port. 0 takes a free one.")
    ] = 0,
    console_port: Annotated[
        int, typer.Option(min=0, max=65535, help="The console's port. 0 takes a free one.")
    ] = 0,
    empty: Annotated[bool, typer.Option("--empty", help="Start without the sample catalogue.")] = False,
    worker: Annotated[
        bool, typer.Option(help="Run a worker and its console. Turn it off to run your own.")
    ] = True,
) -> None:
    """Stay up with a worker on stand-ins for Kafka, DataHub and Slack. Never for production."""
    import asyncio

    from mcl_actions.cli.trial import connections_of, trial
    from mcl_actions.cli.trial_sign_in import stand_in_for_sign_in
    from mcl_actions.runtime.process import configure_logging, run_stoppable
    from mcl_actions.sandbox.sandbox import Sandbox
    from mcl_actions.sandbox.shop import SCENES
    from mcl_actions.workspace.cookbook import live_cookbook

    async def stay_up(stop: asyncio.Event) -> None:
        if not worker:
            print(_welcome(running, connections, None), flush=True)
            await stop.wait()
            return
        sign_in = stand_in_for_sign_in(root, running.datahub)
        console = sign_in.settings if sign_in else None
        async with trial(running, root, stop, port=console_port, console=console) as started:
            print(_welcome(running, connections, started.worker.url), flush=True)
            if sign_in:
                print(plain(sign_in.advice), end="\n\n", flush=True)
            for scene in () if empty else SCENES:
                await asyncio.to_thread(scene.play, running.datahub)
            await started.running

    configure_logging()
    with nullcontext(workspace) if workspace else live_cookbook() as root, Sandbox(port=port) as running:
        connections = connections_of(root)
        if not empty:
            running.seed()
        running.inbox.on_delivery = partial(_show, running)
        running.jira.on_change = running.github.on_change = _show_ticket
        run_stoppable(stay_up)


def _show(running: "Sandbox", delivery: "Delivery") -> None:
    request = delivery.request
    to = f"{request.method} {request.target}" if delivery.service == "webhook" else delivery.to
    shown = running.as_read(delivery) if delivery.service == "slack" else (to, delivery.text)
    _print(delivery.service, *shown)


def _show_ticket(ticket: "Ticket", text: str) -> None:
    _print("ticket", ticket.key, text)


def _print(service: str, to: str, text: str) -> None:
    lines = "".join(f"  {plain(line)}\n" for line in text.splitlines())
    print(f"{service} -> {plain(to)}\n{lines}", flush=True)


def _welcome(running: "Sandbox", connections: "list[NamedConnection]", console: str | None) -> str:
    import yaml

    from mcl_actions.sandbox import shop

    url = running.datahub.url
    edit = json.dumps([{"urn": shop.ORDERS, "ownership": {"value": shop.ownership("dana")}}])
    settings = running.settings_for(connections)
    names = ", ".join(f"{name} ({next(iter(entry))})" for name, entry in settings["connections"].items())
    written = textwrap.indent(yaml.safe_dump(settings, sort_keys=False), "  ")
    worker = (
        f"  Console  {console}\n\nIt stands in for the connections {plain(names)}.\n"
        if console
        else f"\nTo point a worker at it, put this in mcl-actions.yaml:\n\n{written}"
    )
    return f"""\
The sandbox is up. It is a stand-in, and forgets everything when it stops.

  DataHub  {url}
  Kafka    {running.broker.bootstrap}
  Inbox    {running.inbox.origin}
{worker}
To ingest into it, with a recipe that has no sink:

  DATAHUB_GMS_URL={url} datahub ingest -c recipe.yaml

To change a table's owners:

  curl {url}/openapi/v3/entity/dataset -H 'Content-Type: application/json' -d '{edit}'

What the inbox gets appears below. Ctrl-C stops.
"""
