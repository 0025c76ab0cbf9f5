"""What a template compares that can never be equal, and what else is likely a slip."""

from collections.abc import Collection, Iterator

from mcl_actions.changes.kinds import KINDS
from mcl_actions.documents.mistakes import Mistake, Place, quoted, unknown
from mcl_actions.filters.vocabulary import CHOICES, FIELDS
from mcl_actions.templates.usage import Comparison, Usage


def warnings_of(usage: Usage, kinds: Collection[str], place: Place) -> Iterator[Mistake]:
    yield from (warning.moved(place) for warning in dict.fromkeys(usage.warnings))
    for comparison in dict.fromkeys(usage.comparisons):
        if comparison.text and (warning := _not_a_urn(comparison, kinds) or _not_a_choice(comparison, kinds)):
            yield Mistake(place, warning, comparison.text, is_warning=True)


def _not_a_urn(comparison: Comparison, kinds: Collection[str]) -> str | None:
    name, text = comparison.name, comparison.text
    if comparison.record == "change":
        fields = [KINDS[kind].fields[name] for kind in kinds if name in KINDS[kind].fields]
        holds_urns = bool(fields) and all(field.refers_to and field.type == "text" for field in fields)
        is_whole = not comparison.is_within
    else:
        holds_urns = name in FIELDS and bool(FIELDS[name].refers_to)
        is_whole = holds_urns and (FIELDS[name].shape == "list" or not comparison.is_within)
    if not (holds_urns and is_whole) or text.startswith("urn:li:"):
        return None
    field = f"{comparison.record}.{name}"
    return f"{quoted(text)} can never match, since `{field}` holds URNs; write the URN, or `{field} | name`"


def _not_a_choice(comparison: Comparison, kinds: Collection[str]) -> str | None:
    name, text = comparison.name, comparison.text
    choices = sorted(kinds) if name == "kind" else CHOICES.get(name, ())
    if comparison.is_within or text in choices:
        return None
    if name == "kind":
        return f"this can never match: {unknown(text, 'a kind of change here', choices)}"
    # A job's or flow's env is its cluster, which Airflow spells `prod`.
    if name == "env" and any(kind.startswith("run.") for kind in kinds):
        return None
    meant = next((choice for choice in choices if choice.lower() == text.lower()), None)
    return meant and f"Jinja minds letter case, so {quoted(text)} is not '{meant}'"
