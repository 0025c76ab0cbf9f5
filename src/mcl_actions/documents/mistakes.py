"""What is wrong with a piece of YAML, and where in it."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mcl_actions.documents.text import folded

Place = tuple[str | int, ...]
"""The keys and list indexes that lead to a value."""

_MOST_LISTED = 60
_A_SLIP = 0.8
_LONGEST_QUOTED = 80
_OUR_WORD_FOR = {
    theirs: ours
    for ours, words in {
        "when": "on trigger event events",
        "where": "filter conditions",
        "unless": "except exclude",
        "do": "then action actions steps",
        "env": "environment fabric",
        "to": "channel channels recipients",
        "text": "message",
        "notify": "email mail pagerduty",
        "webhook": "http post",
        "nothing": "none no",
    }.items()
    for theirs in words.split()
}
"""What people write out of habit from other tools, which no likeness of spelling would find."""


@dataclass(frozen=True, slots=True)
class Mistake:
    place: Place
    message: str
    word: str | None = None
    """The word within the value that is wrong."""
    on_key: bool = False
    is_warning: bool = False
    spares_stored: bool = False
    """An earlier release accepted it, so a pipeline that is in the store must still load."""

    def moved(self, place: Place) -> "Mistake":
        return replace(self, place=place)


class Mistakes(ValueError):
    """Several at once, so that a validator can report them all through pydantic."""

    def __init__(self, mistakes: Sequence[Mistake]) -> None:
        super().__init__("; ".join(mistake.message for mistake in mistakes))
        self.mistakes = mistakes


def quoted(value: object) -> str:
    text = str(value)
    return f"'{text[:_LONGEST_QUOTED]}…'" if len(text) > _LONGEST_QUOTED else f"'{text}'"


def nearest(word: str, choices: Iterable[str], likeness: float = 0.65) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(folded(word[:_LONGEST_QUOTED]), by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[close[0]] if close else None


def unknown(word: object, what: str, choices: Iterable[str]) -> str:
    """`what` completes "is not": `a field of entity`. All but a slip of the fingers is told every choice."""
    known = list(choices)
    message = f"{quoted(word)} is not {what}"
    ours = _OUR_WORD_FOR.get(str(word).lower())
    close = ours if ours in known else nearest(str(word), known)
    if close and (close == ours or nearest(str(word), known, _A_SLIP) or len(known) > _MOST_LISTED):
        return f"{message}; did you mean '{close}'?"
    if close:
        return f"{message}; did you mean '{close}'? Choose from {', '.join(known)}"
    more = f" and {len(known) - _MOST_LISTED:,} more" if len(known) > _MOST_LISTED else ""
    return f"{message}; choose from {', '.join(known[:_MOST_LISTED])}{more}" if known else message
