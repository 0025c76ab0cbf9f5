"""Three-valued logic. None means not yet known."""

from collections.abc import Iterable

Verdict = bool | None


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    result: Verdict = False
    for verdict in verdicts:
        if verdict:
            return True
        if verdict is None:
            result = None
    return result


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    result: Verdict = True
    for verdict in verdicts:
        if verdict is False:
            return False
        if verdict is None:
            result = None
    return result


def negated(verdict: Verdict) -> Verdict:
    return None if verdict is None else not verdict
