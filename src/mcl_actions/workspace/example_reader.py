"""Compiles a pipeline's `tests`."""

from collections.abc import Iterable
from typing import Any

from mcl_actions.actions.registry import Registry
from mcl_actions.documents.mistakes import Mistake, Mistakes, Place, unknown
from mcl_actions.documents.validation import validated
from mcl_actions.pipelines.example_state import Keys, Other
from mcl_actions.pipelines.examples import Example, ExampleForm, Expected, Later, Lookups
from mcl_actions.workspace.step_reader import Results, fault_in_result


def read_examples(
    items: Iterable[tuple[Place, Any]], registry: Registry, results: Results, mistakes: list[Mistake]
) -> list[Example]:
    examples = []
    for number, (place, written) in enumerate(items, 1):
        form = _noting(mistakes, place, ExampleForm, written)
        parts = written if isinstance(written, dict) else {}
        expected = (
            _expected(parts["expect"], (*place, "expect"), registry, mistakes) if "expect" in parts else None
        )
        if form is None:
            continue
        for name, reply in form.given.replies.items():
            if fault := fault_in_result(name, reply, results, "a step"):
                at = (*place, "given", "replies", name)
                mistakes.append(Mistake((*at, fault[1]) if name in results else at, fault[0], on_key=True))
        at, known = (*place, "given", "lookups"), form.given.lookups
        others = {
            key: _noting(mistakes, (*at, key), Other, known[key]) for key in known if key.startswith("urn:")
        }
        lookups = _noting(mistakes, at, Lookups, {key: known[key] for key in known if key not in others})
        later = []
        for count, then in enumerate(form.then):
            at = (*place, "then", count) if isinstance(parts["then"], list) else (*place, "then")
            is_compared = "expect" in then.model_fields_set
            wanted = _expected(then.expect, (*at, "expect"), registry, mistakes) if is_compared else None
            later.append(Later(at, then, wanted))
        name = form.name or f"test {number}"
        examples.append(Example(name, place, form.given, lookups, others, expected, form.finding, later))
    return examples


def _noting(mistakes: list[Mistake], place: Place, model: type[Keys], written: Any) -> Any:
    try:
        return validated(model, written)
    except Mistakes as error:
        mistakes += [mistake.moved(place + mistake.place) for mistake in error.mistakes]
        return None


def _expected(written: Any, place: Place, registry: Registry, mistakes: list[Mistake]) -> list[Expected]:
    items = written if isinstance(written, list) else [written]
    if len(items) == 1 and str(items[0]).lower() == "nothing":
        return []
    expected = []
    for number, item in enumerate(items):
        at = (*place, number) if isinstance(written, list) else place
        step = {item: None} if isinstance(item, str) else item
        if not isinstance(step, dict) or len(step) != 1:
            mistakes.append(Mistake(at, "write `nothing`, or effects that are each an action and its keys"))
            continue
        ((name, keys),) = step.items()
        action = registry.actions.get(name)
        if action is None:
            message = unknown(name, "an action", [*registry.actions, "nothing"])
            mistakes.append(Mistake((*at, name), message, on_key=isinstance(item, dict)))
        elif keys is None or isinstance(keys, dict):
            expected.append(Expected(name, keys or {}))
        elif action.shorthand:
            expected.append(Expected(name, {action.shorthand: keys}))
        else:
            mistakes.append(Mistake((*at, name), "write a map of the keys to compare, or {} for none"))
    return expected
