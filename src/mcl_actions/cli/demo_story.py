"""Plays the demo's scenes, and prints what DataHub logged and what the inbox got."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.panel import Panel
from rich.text import Text

from mcl_actions.changes.diff import diff
from mcl_actions.changes.wording import describe
from mcl_actions.cli.score_report import print_table
from mcl_actions.cli.terminal import console
from mcl_actions.cli.trial import trial
from mcl_actions.datahub.urn import Urn
from mcl_actions.events.event import Event
from mcl_actions.sandbox.inbox import Delivery
from mcl_actions.sandbox.sandbox import Sandbox
from mcl_actions.sandbox.shop import RECOVERY, SCENES
from mcl_actions.store.findings import scores

_WIDTH = 88


async def tell(sandbox: Sandbox, cookbook: Path, stop: asyncio.Event) -> None:
    out, datahub, inbox = console(), sandbox.datahub, sandbox.inbox
    out.print(
        "Starting the worker on the example pipelines. Kafka is embedded; DataHub and Slack are stand-ins."
    )
    async with trial(sandbox, cookbook, stop) as running:
        for number, scene in enumerate([*SCENES, RECOVERY], 1):
            logged, delivered = len(datahub.records), len(inbox.deliveries)
            out.print(f"\n{number}. {scene.title}", style="bold")
            await asyncio.to_thread(scene.play, datahub)
            await running.until_quiet()
            written = datahub.records[logged:]
            if scene is RECOVERY:
                out.print(_line("change", "cyan", f"{Urn.lenient(scene.urn).name}: rows were inserted"))
            else:
                out.print(*_changes("change", "cyan", [written.pop(0)]), sep="\n")
            for delivery in inbox.deliveries[delivered:]:
                out.print(_message(delivery, sandbox))
            for line in _changes("write-back", "green", written):
                out.print(line)
        out.print("\nThe score, as `mcl-actions score` shows it", style="bold")
        print_table(await running.worker.database.read(scores.score), {}, None)
    out.print(
        "\nNext: `mcl-actions sandbox` stays up with the console, and `mcl-actions init DIR` starts your own."
    )


def _line(label: str, colour: str, *parts: str | tuple[str, str]) -> Text:
    return Text.assemble((f"   {label:<11}", colour), *parts)


def _changes(label: str, colour: str, records: Sequence[dict[str, Any]]) -> list[Text]:
    return [
        _line(label, colour, f"{Urn.lenient(event.urn).name}: {describe(change)} ", (change.kind, "dim"))
        for event in map(Event, records)
        for change in diff(event)
    ]


def _message(delivery: Delivery, sandbox: Sandbox) -> Panel | Text:
    if delivery.service == "webhook":
        signature = delivery.request.headers["webhook-signature"]
        return _line("webhook", "magenta", f"{delivery.payload['type']}, signed {signature[:16]}…")
    to, text = sandbox.as_read(delivery)
    title = "Slack, in the same thread" if "thread_ts" in delivery.payload else f"Slack, to {to}"
    return Panel(Text(text), title=Text(title), title_align="left", border_style="magenta", width=_WIDTH)
