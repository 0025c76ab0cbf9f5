"""How text is compared: without regard to case or to how its letters are encoded, and word by word."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import regex

MOST_WORDS_IN_A_PHRASE = 8

_WORD = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?[\p{Ll}\p{M}]+|\p{N}+|[\p{L}\p{M}]+")


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def folded(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def words(text: str) -> list[str]:
    """`workEmail2`, `work_email_2` and `WORK-EMAIL 2` are each work, email and 2."""
    return [folded(word) for word in _WORD.findall(unicodedata.normalize("NFKC", text))]


def phrases(text: str) -> frozenset[str]:
    """Each run of neighbouring words, joined, so that `date of birth` is found in `DATEOFBIRTH` too."""
    return _remembered_phrases(text) if len(text) < 200 else frozenset(_runs(words(text)))


@lru_cache(maxsize=4096)
def _remembered_phrases(text: str) -> frozenset[str]:
    return frozenset(_runs(words(text)))


def _runs(parts: list[str]) -> Iterator[str]:
    for start in range(len(parts)):
        run = ""
        for part in parts[start : start + MOST_WORDS_IN_A_PHRASE]:
            run += part
            yield run
