"""An aspect before and after, as two outlines side by side, with long runs of equal lines left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import orjson

_CONTEXT = 3
_LONGEST_WHOLE_ITEM = 20
_MOST_ROWS = 400
_MOST_ALIGNED = 20_000
"""Items of a longer list are compared by position, since aligning can take quadratic time."""
_ABSENT: Any = object()


class Pair(NamedTuple):
    before: str | None
    after: str | None
    differs: bool
    locates: bool = False
    """Whether it says where a difference is, as a changed column's name does."""


@dataclass(frozen=True, slots=True)
class Comparison:
    hunks: list[list[Pair]]
    is_cut: bool


def compare(before: dict[str, Any] | None, after: dict[str, Any] | None) -> Comparison:
    pairs = list(_members(before or {}, after or {}, ""))
    kept = {number for number, pair in enumerate(pairs) if pair.locates}
    for number in (number for number, pair in enumerate(pairs) if pair.differs):
        kept.update(range(max(0, number - _CONTEXT), min(len(pairs), number + _CONTEXT + 1)))
    runs = groupby(enumerate(sorted(kept)[:_MOST_ROWS]), key=lambda each: each[1] - each[0])
    return Comparison([[pairs[number] for _, number in run] for _, run in runs], len(kept) > _MOST_ROWS)


def _members(old: dict[str, Any], new: dict[str, Any], indent: str) -> Iterator[Pair]:
    for key in old | new:
        left, right = old.get(key, _ABSENT), new.get(key, _ABSENT)
        if inner := _inside(left, right, indent + "  "):
            heads = [None if side is _ABSENT else f"{indent}{key}:" for side in (left, right)]
            yield Pair(heads[0], heads[1], None in heads, locates=left != right)
            yield from inner
        else:
            yield _leaf(f"{indent}{key}: ", left, right)


def _items(old: list[Any], new: list[Any], indent: str) -> Iterator[Pair]:
    for left, right in _aligned(old, new):
        pairs = _inside(left, right, indent + "  ") or [_leaf(indent + "  ", left, right)]
        for side in ("before", "after"):
            first = next((number for number, pair in enumerate(pairs) if getattr(pair, side)), None)
            if first is not None:
                dashed: Any = f"{indent}-{getattr(pairs[first], side)[len(indent) + 1 :]}"
                pairs[first] = pairs[first]._replace(**{side: dashed})
        is_whole = left != right and len(pairs) <= _LONGEST_WHOLE_ITEM
        yield from ([pair._replace(locates=True) for pair in pairs] if is_whole else pairs)


def _aligned(old: list[Any], new: list[Any]) -> Iterator[tuple[Any, Any]]:
    if old == new or max(len(old), len(new)) > _MOST_ALIGNED:
        yield from zip_longest(old, new, fillvalue=_ABSENT)
        return
    matcher = SequenceMatcher(None, list(map(_as_json, old)), list(map(_as_json, new)))
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        yield from zip_longest(old[old_start:old_end], new[new_start:new_end], fillvalue=_ABSENT)


def _inside(left: Any, right: Any, indent: str) -> list[Pair]:
    """Empty unless both are maps or both are lists, where what is absent counts as either."""
    kinds = {type(side) for side in (left, right) if side is not _ABSENT}
    if kinds not in ({dict}, {list}):
        return []
    kind = kinds.pop()
    old, new = (kind() if side is _ABSENT else side for side in (left, right))
    return list(_members(old, new, indent) if kind is dict else _items(old, new, indent))


def _leaf(label: str, left: Any, right: Any) -> Pair:
    before, after = (None if side is _ABSENT else label + _as_json(side) for side in (left, right))
    return Pair(before, after, before != after)


def _as_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
