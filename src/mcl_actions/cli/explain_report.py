"""How explanations and planned effects are printed."""

from collections.abc import Sequence

from mcl_actions.changes.wording import describe, short_name
from mcl_actions.cli.terminal import say
from mcl_actions.events.event import Event
from mcl_actions.pipelines.condition_results import ConditionResult, shown
from mcl_actions.previews.explain import Explanation
from mcl_actions.previews.rehearsal import Intent

_OUTCOMES = {
    "fires": ("fires", "bold green"),
    "no_match": ("does not fire", "bold yellow"),
    "fails": ("fails", "bold red"),
    "unknown": ("cannot be judged", "bold red"),
}
_MOST_CHANGES = 5
_MOST_EFFECTS = 20


def print_event(place: str, event: Event, explanations: Sequence[Explanation]) -> None:
    """Of several pipelines, those that watch for other kinds of change are only named."""
    by = f" by {short_name(actor)}" if (actor := event.provenance.actor) else ""
    subject = short_name(explanations[0].entity if explanations else event.urn)
    say((subject, "bold"), f"  {event.aspect}{by}", (f"  {place}", "dim"))
    detailed = [each for each in explanations if each.is_watched or len(explanations) == 1]
    for explanation in detailed:
        _print_explanation(explanation)
    others = [each for each in explanations if not each.is_watched and len(explanations) > 1]
    changes = next((each.changes for each in others if each.changes), ())  # A rule names none.
    if others and not changes and not detailed:
        say(f"  No pipeline fires: {'; '.join(dict.fromkeys(each.reason for each in others))}")
    elif others:
        kinds = ", ".join(dict.fromkeys(each.change.kind for each in changes)) or "this"
        say((f"  Not watching for {kinds}: {', '.join(each.pipeline for each in others)}", "dim"))
    say()


def _print_explanation(explanation: Explanation) -> None:
    say(f"  {explanation.pipeline} ", _OUTCOMES[explanation.outcome], f": {explanation.reason}")
    changes = [each for each in explanation.changes if each.is_watched or not explanation.is_watched]
    for each in changes[:_MOST_CHANGES]:
        say((f"    {each.change.kind}", "cyan" if each.matched else "dim"), f"  {describe(each.change)}")
        for result in each.conditions:
            _print_result(result)
    if more := explanation.more_changes + len(changes[_MOST_CHANGES:]):
        say((f"    and {more:,} more", "dim"))
    for intent in explanation.effects[:_MOST_EFFECTS]:
        say(("    would  ", "green"), in_words(intent))
    if more := len(explanation.effects[_MOST_EFFECTS:]):
        say((f"    and {more:,} more", "dim"))
    for note in explanation.notes if explanation.outcome == "fires" else ():
        say((f"    {note}", "dim"))


def _print_result(result: ConditionResult) -> None:
    is_in_favour = result.verdict is (result.clause != "unless")
    mark = ("pass", "green") if is_in_favour else ("?   " if result.verdict is None else "-   ", "dim")
    test = f"{result.field}: {result.expected}" if result.field else result.expected
    say(
        "      ",
        ("STOP", "bold red") if result.decisive else mark,
        f"  {result.clause:<6} {test}",
        ("  actual: ", "dim"),
        result.actual,
        (f"  {result.file}:{result.line}", "dim"),
    )


def in_words(intent: Intent) -> str:
    summary = {
        key: " ".join(it.split()) if isinstance(it, str) else it for key, it in intent.effect.summary.items()
    }
    return f"{intent.action} {shown(summary)}" if summary else intent.action
