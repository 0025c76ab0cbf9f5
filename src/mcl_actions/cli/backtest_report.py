"""Runs a backtest over the change log, and prints what it finds."""

from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from rich.table import Column, Table

from mcl_actions.changes.wording import describe, short_name
from mcl_actions.cli.explain_report import in_words
from mcl_actions.cli.progress import showing
from mcl_actions.cli.terminal import console, plain, print_json, say
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.documents.phrases import counted
from mcl_actions.errors import InputError
from mcl_actions.events.event import Undecodable
from mcl_actions.operations.log_reader import read_log
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.previews.backtest import Backtest, Firing
from mcl_actions.workspace.settings import Settings

_SHOWN_OF_EACH = 10
_MOST_EFFECTS = 3


@dataclass(slots=True)
class _Tally:
    fired: int = 0
    failed: int = 0
    entities: set[str] = field(default_factory=set)
    effects: Counter[str] = field(default_factory=Counter)


async def run_backtest(
    settings: Settings, pipelines: Sequence[Pipeline], since: float | None, *, as_json: bool
) -> bool:
    """Whether nothing would have failed."""
    if not pipelines:
        raise InputError("there is no pipeline to test")
    gms = Gms(settings.datahub)
    backtest = Backtest(pipelines, LiveCatalogue(gms).since(0))
    tallies = {pipeline.name: _Tally() for pipeline in pipelines}
    unreadable = 0
    router = backtest.router
    try:
        with showing("Reading events") as progress:
            log = read_log(settings, router.topics, router.wants, since=since, on_progress=progress.advance)
            async with aclosing(log) as events:
                async for event in events:
                    try:
                        if isinstance(event, Undecodable):
                            raise event
                        async for firing in backtest.take(event):
                            _report(firing, tallies[firing.pipeline], as_json=as_json)
                    except Undecodable:
                        unreadable += 1
            async for firing in backtest.finish():
                _report(firing, tallies[firing.pipeline], as_json=as_json)
    finally:
        backtest.close()
        await gms.close()
    if not as_json:
        _print_totals(tallies, backtest.repeats, progress.done)
    if unreadable:
        say(f"{counted(unreadable, 'message')} could not be decoded.", stderr=True)
    return not any(tally.failed for tally in tallies.values())


def _report(firing: Firing, tally: _Tally, *, as_json: bool) -> None:
    tally.failed += firing.failure is not None
    tally.fired += firing.failure is None
    tally.entities.update(match.entity.urn for match in firing.matches)
    tally.effects.update(effect.action for effect in firing.effects)
    if as_json:
        print_json(firing.to_json())
    elif (tally.failed if firing.failure else tally.fired) <= _SHOWN_OF_EACH:
        about = f"a digest of {counted(len(firing.matches), 'event')}"
        if firing.entity:
            first = [describe(change) for match in firing.matches for change in match.changes[:2]]
            about = f"{short_name(firing.entity)}  {'; '.join(first)}"
        say((f"{firing.time:%Y-%m-%d %H:%M}  ", "dim"), (firing.pipeline, "bold"), f"  {about}")
        if firing.failure:
            say(("    fails  ", "red"), firing.failure)
        for intent in firing.effects[:_MOST_EFFECTS]:
            say(("    would  ", "green"), in_words(intent))
        if more := len(firing.effects[_MOST_EFFECTS:]):
            say((f"    and {more:,} more", "dim"))


def _print_totals(tallies: dict[str, _Tally], repeats: Counter[str], events: int) -> None:
    figures = [Column(title, justify="right") for title in ("Fired", "Failed", "Repeats", "Entities")]
    table = Table(Column("Pipeline", overflow="fold"), *figures, "Effects", box=None, pad_edge=False)
    for name, tally in tallies.items():
        counts = (tally.fired, tally.failed, repeats[name], len(tally.entities))
        effects = ", ".join(f"{count:,} {action}" for action, count in tally.effects.items())
        table.add_row(plain(name), *(f"{count:,}" for count in counts), effects)
    say()
    console().print(table)
    say()
    say(f"Read {counted(events, 'event')}.")
    say(("Look-ups saw DataHub as it is now, and `limit` and mutes were not applied.", "dim"))
    if any(tally.fired > _SHOWN_OF_EACH for tally in tallies.values()):
        say((f"The first {_SHOWN_OF_EACH} of each pipeline are above; --json lists them all.", "dim"))
