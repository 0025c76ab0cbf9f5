"""`sandbox`: stand-ins for Kafka, DataHub, Slack, Teams and a webhook receiver."""

import json
import signal
import textwrap
import threading
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from mcl_actions.sandbox.inbox import Delivery
    from mcl_actions.sandbox.sandbox import Sandbox


def sandbox(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The stand-in DataHub's port. 0 takes a free one.")
    ] = 0,
    empty: Annotated[bool, typer.Option("--empty", help="Start without the sample catalogue.")] = False,
) -> None:
    """Stay up with a Kafka broker, a stand-in DataHub and an inbox for messages. Never for production."""
    from mcl_actions.sandbox.sandbox import Sandbox

    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    with Sandbox(port=port) as running:
        if not empty:
            running.seed()
        running.inbox.on_delivery = show_delivery
        print(_welcome(running), flush=True)
        stopped.wait()


def show_delivery(delivery: "Delivery") -> None:
    from mcl_actions.cli.terminal import plain

    lines = "".join(f"  {plain(line)}\n" for line in delivery.text.splitlines())
    print(f"{delivery.service} -> {plain(delivery.to)}\n{lines}", flush=True)


def _welcome(running: "Sandbox") -> str:
    import yaml

    from mcl_actions.sandbox import shop

    url = running.datahub.url
    edit = json.dumps([{"urn": shop.CUSTOMERS, "ownership": {"value": shop.ownership("ana")}}])
    settings = textwrap.indent(yaml.safe_dump(running.settings, sort_keys=False), "  ")
    return f"""\
The sandbox is up. It is a stand-in, and forgets everything when it stops.

  DataHub  {url}
  Kafka    {running.broker.bootstrap}
  Inbox    {running.inbox.origin}

To point a worker at it, put this in mcl-actions.yaml:

{settings}
To ingest into it, with a recipe that has no sink:

  DATAHUB_GMS_URL={url} datahub ingest -c recipe.yaml

To change a table's owners:

  curl {url}/openapi/v3/entity/dataset -H 'Content-Type: application/json' -d '{edit}'

What the inbox gets appears below. Ctrl-C stops.
"""
