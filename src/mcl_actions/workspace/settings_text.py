"""The text of `mcl-actions.yaml`, with its `${VARIABLES}`. No message repeats a value from it."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import expandvars

from mcl_actions.documents.document import Document, YamlSource
from mcl_actions.documents.mistakes import Mistake, Place
from mcl_actions.documents.problems import Problem
from mcl_actions.documents.yaml_reader import read_file
from mcl_actions.errors import InputError
from mcl_actions.secrets import MASK, redact

SETTINGS_FILES = ("mcl-actions.yaml", "mcl-actions.yml")


_VARIABLE = re.compile(r"\$\{(\w+)\}")


_SHORTEST_HIDDEN = 12


def require_folder(root: Path) -> None:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; `mcl-actions init {root}` makes a workspace")


def find_settings(root: Path) -> str | None:
    return next((name for name in SETTINGS_FILES if (root / name).exists()), None)


def read_document(root: Path, problems: list[Problem]) -> Document:
    """An empty one where there is no file, or it cannot be read."""
    name = find_settings(root)
    documents = read_file(root / name, name, problems, holds_secrets=True) if name else []
    for extra in documents[1:]:
        problems += extra.locate([Mistake((), "the settings are one YAML document; remove the ---")])
    return documents[0] if documents else Document(YamlSource(name or SETTINGS_FILES[0], ""), {})


class Variables:
    def __init__(self, need_secrets: bool, needed: Collection[str]) -> None:
        self.mistakes: list[Mistake] = []
        self.unset: set[Place] = set()
        self._need_secrets = need_secrets
        self._needed = needed
        self._hidden: dict[str, str] = {}

    def expand(self, value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            # A slip of punctuation, as in {token:abc}, turns a secret into a key without a value.
            self._hidden.update((key, MASK) for key, item in value.items() if item is None)
            return {key: self.expand(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item, (*place, number)) for number, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        if "${" not in value:
            if len(value) >= _SHORTEST_HIDDEN:
                self._hidden[value] = MASK
            return value
        try:
            expanded = expandvars.expand(
                value, nounset=True, environ=dict(os.environ), surrounded_vars_only=True, escape_char=None
            )
        except expandvars.ExpandvarsException as error:
            self.unset.add(place)
            self.mistakes.append(self._failure(error, value, place))
            return ""
        if expanded:
            self._hidden[expanded] = value if _VARIABLE.fullmatch(value) else MASK
        return str(expanded)

    def _failure(self, error: Exception, value: str, place: Place) -> Mistake:
        if not isinstance(error, KeyError):
            return Mistake(place, "write a variable as ${NAME} or ${NAME:-default}")
        names = [name for name in re.findall(r"\$\{(\w+)(?:\}|:?\?)", value) if not os.environ.get(name)]
        message = f"the variable {' and '.join(names) or 'here'} is not set"
        if self._need_secrets or (place and place[0] in self._needed):
            return Mistake(place, message)
        return Mistake(place, f"{message}; `run` will need it", is_warning=True)

    def excuse(self, mistake: Mistake) -> bool:
        """Whether a mistake only follows from a missing value that is already reported."""
        if not mistake.place or (mistake.on_key and mistake.word is None):
            return False
        return any(place[: len(mistake.place)] == mistake.place for place in self.unset)

    def problems_in(self, document: Document) -> list[Problem]:
        return list(
            document.locate(replace(each, message=self._hide(each.message)) for each in self.mistakes)
        )

    def _hide(self, message: str) -> str:
        for value, stand_in in self._hidden.items():
            for spelling in (f"'{value}'", f"'{value[:80]}…'"):
                message = message.replace(spelling, stand_in)
        return redact(message)
