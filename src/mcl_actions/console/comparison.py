"""An aspect before and after, side by side, with long runs of equal lines left out."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice, takewhile, zip_longest
from typing import Any, NamedTuple

import orjson

_CONTEXT = 3
_MOST_ALIGNED = 2000
"""Aligning takes quadratic time."""
_MOST_ROWS = 400


class Pair(NamedTuple):
    before: str | None
    after: str | None
    differs: bool


@dataclass(frozen=True, slots=True)
class Comparison:
    hunks: list[list[Pair]]
    is_cut: bool


def compare(before: dict[str, Any] | None, after: dict[str, Any] | None) -> Comparison:
    old, new = _without_equal_ends(_lines(before), _lines(after))
    is_cut = max(len(old), len(new)) > _MOST_ALIGNED
    old, new = old[:_MOST_ALIGNED], new[:_MOST_ALIGNED]
    # A comma only says that another item follows.
    matcher = SequenceMatcher(None, [line.rstrip(",") for line in old], [line.rstrip(",") for line in new])
    hunks, room = [], _MOST_ROWS
    for group in matcher.get_grouped_opcodes(_CONTEXT):
        pairs = [
            Pair(left, right, verb != "equal")
            for verb, old_start, old_end, new_start, new_end in group
            for left, right in zip_longest(old[old_start:old_end], new[new_start:new_end])
        ]
        hunks.append(pairs[:room])
        if (room := room - len(pairs)) <= 0:
            return Comparison(hunks, is_cut=True)
    return Comparison(hunks, is_cut)


def _lines(aspect: dict[str, Any] | None) -> list[str]:
    if aspect is None:
        return []
    return orjson.dumps(aspect, option=orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS).decode().split("\n")


def _without_equal_ends(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    def spare(pairs: Any) -> int:
        return max(0, sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs)) - _MOST_ROWS // 8)

    head = spare(zip(old, new, strict=False))
    tail = spare(islice(zip(reversed(old), reversed(new), strict=False), min(len(old), len(new)) - head))
    return old[head : len(old) - tail], new[head : len(new) - tail]
