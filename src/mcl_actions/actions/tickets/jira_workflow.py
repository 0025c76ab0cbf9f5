"""Finds the way through a Jira workflow to the status that means "fixed".

Jira counts Cancelled and Won't Do as done too, and marks no difference, so only names can tell. It also
shows no more of a workflow than the transitions from where an issue stands.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

_FIXED = ("done", "resolved", "fixed", "complete", "completed")
_CLOSED = "closed"
"""Where there is a Done as well, Closed may be for what was declined."""
_DECLINED = re.compile(
    r"won['\u2019]?t|\bnot\b|\bno\b|cannot|can['\u2019]t|cancel|declin|reject|denied|duplicate|invalid|obsolete"
    r"|abandon|discard|dismiss|drop|withdraw|defer|incomplete|unresolved|out of scope|as designed"
    r"|abgebrochen|abgelehnt|\bnicht\b|annul|rejet|rechaz",
    re.IGNORECASE,
)
_WAITING = re.compile(r"block|hold|wait|pending|pause|backlog|escalat", re.IGNORECASE)


def is_declined(name: str) -> bool:
    return bool(_DECLINED.search(name))


def meaning_fixed(names: Iterable[str]) -> str | None:
    """Which of all a workflow's ends, or of all its resolutions, means "fixed". None if that is unclear."""
    possible = {name.casefold(): name for name in names if not is_declined(name)}
    for usual in (*_FIXED, _CLOSED):
        if usual in possible:
            return possible[usual]
    return next(iter(possible.values())) if len(possible) == 1 else None


@dataclass(frozen=True, slots=True)
class Transition:
    id: str
    name: str
    status: str
    """Where it leads."""
    category: str
    """That status's: `new`, `indeterminate` or `done`."""
    resolutions: dict[str, str]
    """By name, the ids of those that its form offers."""
    required: frozenset[str]
    """The fields of its form that must be filled in."""

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        fields = given.get("fields") or {}
        choices = fields.get("resolution", {}).get("allowedValues", ())
        return cls(
            id=given["id"],
            name=given.get("name", ""),
            status=given["to"]["name"],
            category=category_of(given["to"]),
            resolutions={choice["name"]: choice["id"] for choice in choices},
            required=frozenset(name for name, field in fields.items() if must_be_given(field)),
        )

    @property
    def request(self) -> dict[str, Any]:
        request: dict[str, Any] = {"transition": {"id": self.id}}
        if self._resolution:
            request["fields"] = {"resolution": {"id": self.resolutions[self._resolution]}}
        return request

    @property
    def can_be_taken(self) -> bool:
        return self.required <= ({"resolution"} if self._resolution else set())

    @property
    def declines(self) -> bool:
        """A transition called Cancel can lead to Closed, and set the resolution on its way."""
        return is_declined(self.name) and not is_declined(self.status)

    @property
    def _resolution(self) -> str | None:
        return meaning_fixed(self.resolutions) if self.category == "done" else None


def category_of(status: dict[str, Any]) -> str:
    return str(status.get("statusCategory", {}).get("key"))


def must_be_given(field: dict[str, Any]) -> bool:
    return bool(field.get("required")) and not field.get("hasDefaultValue")


def plainly_fixed(offered: Sequence[Transition]) -> str | None:
    """An end on offer that needs no comparing with the workflow's others."""
    return meaning_fixed(
        it.status for it in offered if it.category == "done" and it.status.casefold() in _FIXED
    )


def leading_to(goal: str, offered: Sequence[Transition]) -> Transition | None:
    fitting = (it for it in offered if it.status.casefold() == goal.casefold())
    return next((it for it in fitting if it.can_be_taken and not it.declines), None)


def fields_in_the_way(goal: str, offered: Sequence[Transition]) -> list[str]:
    fitting = (it for it in offered if it.status.casefold() == goal.casefold() and not it.declines)
    return sorted({name for it in fitting for name in it.required})


class Walk:
    """Chooses open statuses to pass through: new ones first, and back only to where a new one was left."""

    def __init__(self) -> None:
        self.passed: list[str] = []
        self._ways_from: dict[str, set[str]] = {}

    def onward(self, offered: Sequence[Transition]) -> Transition | None:
        ways = [it for it in offered if _is_a_way(it)]
        if self.passed:
            self._ways_from[self.passed[-1]] = {it.status for it in ways}
        new = sorted((it for it in ways if it.status not in self._ways_from), key=_unlikeliness)
        back = [it for it in ways if self._ways_from.get(it.status, set()).difference(self._ways_from)]
        chosen = next(iter(new + back), None)
        if chosen:
            self.passed.append(chosen.status)
        return chosen


def _is_a_way(transition: Transition) -> bool:
    is_open = transition.category != "done"
    return is_open and transition.can_be_taken and not is_declined(f"{transition.name} {transition.status}")


def _unlikeliness(transition: Transition) -> tuple[bool, bool]:
    return bool(_WAITING.search(transition.status)), transition.category == "new"
