"""Counts and lists in a few plain words, of bounded length."""

import re
from collections.abc import Sequence

LONGEST_NAME = 150
_BREAKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def clip(text: str, length: int) -> str:
    """On one line, and no longer than this."""
    text = _BREAKS.sub(" ", text).strip()
    return text if len(text) <= length else text[: length - 1] + "…"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def and_more(number: int) -> str:
    return f"and {number:,} more"


def some_of(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(clip(name, LONGEST_NAME) for name in names[:most])
    return f"{shown} {and_more(len(names) - most)}" if len(names) > most else shown
