"""Recognises a rule's steps after an edit, so that none is repeated or skipped because it has moved."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import count

from msgspec.structs import replace

from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.store.findings.rules import KnownStep


def keyed(pipeline: NativePipeline, known: Sequence[KnownStep] = ()) -> tuple[KnownStep, ...]:
    """The pipeline's steps, each under the key that it had, and then the known ones that it no longer has.

    A step is the known one that is written the same. Failing that, it is the most similar one with its action
    that the last revision had and that is not spoken for. Otherwise it is new.
    """
    steps = [
        KnownStep(
            "", step.name, step.is_on_close, step.written_in(pipeline.document), number, step.result_name
        )
        for number, step in enumerate(pipeline.steps)
    ]
    pairs = [(step, old) for step in steps for old in known if _may_be(step, old)]
    key_of: dict[KnownStep, str] = {}
    for step, old in sorted(pairs, key=lambda pair: _distance(*pair)):
        if step not in key_of and old.key not in key_of.values():
            key_of[step] = old.key

    taken = {old.key for old in known}
    for step in steps:
        if step not in key_of:
            key_of[step] = _free_key(step.action, taken)
            taken.add(key_of[step])
    dropped = [replace(old, number=None) for old in known if old.key not in key_of.values()]
    return (*(replace(step, key=key_of[step]) for step in steps), *dropped)


def _may_be(step: KnownStep, old: KnownStep) -> bool:
    is_alike = (step.action, step.is_on_close) == (old.action, old.is_on_close)
    return is_alike and (step.written == old.written or old.number is not None)


def _distance(step: KnownStep, old: KnownStep) -> tuple[float, bool]:
    return 1 - SequenceMatcher(None, step.written, old.written, autojunk=False).ratio(), old.number is None


def _free_key(action: str, taken: set[str]) -> str:
    return next(key for number in count(1) if (key := f"{action} {number}") not in taken)
