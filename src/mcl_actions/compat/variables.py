"""`${VARIABLES}` in an official file, expanded by the official framework's rules."""

import os
import re
from collections.abc import MutableMapping
from typing import Any

import expandvars

from mcl_actions.documents.mistakes import Mistake, Mistakes, Place
from mcl_actions.secrets import conceal, conceal_password

SECRET_KEY = re.compile(
    r"password|secret|token|authorization|webhook_url|jaas|user\.info|api.?key|private.?key|key\.pem", re.I
)

_DEEPEST = 40
_MOST_VALUES = 100_000


class Expansion:
    """A value with a variable that is not set stays as it was written, and is listed in `unset`."""

    def __init__(self, environment: MutableMapping[str, str] = os.environ) -> None:
        self.unset: list[Mistake] = []
        self._environment = environment
        self._values = 0

    def expand(self, value: Any, place: Place = ()) -> Any:
        self._values += 1
        if len(place) > _DEEPEST or self._values > _MOST_VALUES:
            limits = f"{_MOST_VALUES:,} values or {_DEEPEST} levels"
            raise Mistakes([Mistake((), f"the file has more than {limits}, with its aliases expanded")])
        if isinstance(value, dict):
            return {key: self.expand(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item, (*place, number)) for number, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        expanded = self._text(value, place)
        if place and SECRET_KEY.search(str(place[-1])) and "${" not in expanded:
            conceal(expanded)
        elif "://" in expanded:
            conceal_password(expanded)
        return expanded

    def _text(self, text: str, place: Place) -> str:
        is_braced = "${" in text
        if not (is_braced or text.startswith("$")):
            return text
        try:
            return str(expandvars.expand(text, nounset=True, environ=self._environment))
        except KeyError:
            if is_braced:
                names = re.findall(r"\$(?:\{(\w+)(?:\}|:?\?)|(\w+))", text)
                missing = [name for name in map("".join, names) if not self._environment.get(name)]
                self.unset.append(Mistake(place, f"the variable {' and '.join(missing)} is not set"))
            return text
        except expandvars.ExpandvarsException:
            raise Mistakes([Mistake(place, "write a variable as ${NAME} or ${NAME:-default}")]) from None
