"""The filters that DataHub's searches and time series take."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from mcl_actions.sandbox.gms.model import Json, Rejection

CONDITIONS: dict[str, Callable[[str, str], bool]] = {
    "EQUAL": lambda held, wanted: held == wanted,
    "IEQUAL": lambda held, wanted: held.lower() == wanted.lower(),
    "CONTAIN": lambda held, wanted: wanted.lower() in held.lower(),
    "START_WITH": lambda held, wanted: held.lower().startswith(wanted.lower()),
    "GREATER_THAN": lambda held, wanted: float(held) > float(wanted),
    "EXISTS": lambda held, wanted: True,
}

Indexed = Callable[[str], Iterable[Any]]
"""Gives the values of a field."""


def meets_one(choices: Iterable[Json], indexed: Indexed) -> bool:
    """Whether all the criteria of any choice hold. With no choice, everything does."""
    return not choices or any(all(_holds(rule, indexed) for rule in choice["and"]) for choice in choices)


def _holds(rule: Json, indexed: Indexed) -> bool:
    condition = rule.get("condition") or "EQUAL"
    if condition not in CONDITIONS:
        raise Rejection(f"The sandbox has no search condition {condition}")
    values = indexed(rule["field"].removesuffix(".keyword"))
    held = [value if isinstance(value, str) else json.dumps(value) for value in values]
    wanted = rule.get("values") or [rule.get("value", "")]
    holds = any(CONDITIONS[condition](have, want) for have in held for want in wanted)
    return holds != bool(rule.get("negated"))
