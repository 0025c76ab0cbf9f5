"""Reads `mcl-actions.yaml`, with its `${VARIABLES}`, and never repeats a value from it."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import expandvars

from mcl_actions.actions.connection import Connection
from mcl_actions.documents.document import Document, YamlSource
from mcl_actions.documents.mistakes import Mistake, Mistakes, Place
from mcl_actions.documents.problems import Problem, WorkspaceError
from mcl_actions.documents.validation import validated
from mcl_actions.documents.yaml_reader import read_file
from mcl_actions.secrets import MASK, redact
from mcl_actions.workspace.settings import Settings

SETTINGS_FILES = ("mcl-actions.yaml", "mcl-actions.yml")

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SHORTEST_HIDDEN = 12


@dataclass(frozen=True, slots=True)
class Declared:
    """The connections that steps may name. `kinds` is None if that is not known, and any name will do."""

    kinds: dict[str, str] | None = None
    settings: dict[str, Connection] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SettingsFile:
    settings: Settings
    """With defaults in place of what is wrong."""
    connections: Declared
    document: Document
    unset: Collection[Place] = ()
    """The values that are missing, as where a variable is not set."""


def read_settings(
    root: Path, problems: list[Problem], *, need_secrets: bool, needed: Collection[str] = ()
) -> SettingsFile:
    """Without `need_secrets`, an unset variable outside the `needed` sections is only a warning."""
    name = next((name for name in SETTINGS_FILES if (root / name).exists()), None)
    known_before = len(problems)
    documents = read_file(root / name, name, problems, holds_secrets=True) if name else []
    is_known = (name is not None or need_secrets) and (bool(documents) or len(problems) == known_before)
    document = documents[0] if documents else Document(YamlSource(name or SETTINGS_FILES[0], ""), {})
    for extra in documents[1:]:
        problems += extra.locate([Mistake((), "the settings are one YAML document; remove the ---")])

    variables = _Variables(need_secrets, needed)
    data = variables.expand(document.data, ())
    settings = _usable_part(data, root, variables)
    problems += document.locate(
        replace(each, message=variables.hide(each.message)) for each in variables.mistakes
    )
    if settings is None:
        raise WorkspaceError(sorted(problems))
    kinds = _connection_kinds(document.data) if is_known else None
    return SettingsFile(settings, Declared(kinds, settings.connection), document, variables.unset)


def _usable_part(data: Any, root: Path, variables: "_Variables") -> Settings | None:
    """The settings without their wrong values, so that pipelines can still be checked against the rest."""
    while True:
        try:
            return validated(Settings, data, {"root": root})
        except Mistakes as error:
            variables.mistakes += [each for each in error.mistakes if not variables.excuse(each)]
            if not any([_leave_out(data, each.place, variables.unset) for each in error.mistakes]):  # noqa: C419
                return None


def _connection_kinds(data: Any) -> dict[str, str] | None:
    connections = (data.get("connections") or {}) if isinstance(data, dict) else None
    if not isinstance(connections, dict) or not all(isinstance(each, dict) for each in connections.values()):
        return None
    return {name: next(iter(entry), "") for name, entry in connections.items()}


def _leave_out(data: Any, place: Place, excused: set[Place]) -> bool:
    """Remove the value at a place, or the list that holds it. What then fails for lack of it is excused."""
    keys = place[: next((n for n, key in enumerate(place) if isinstance(key, int)), len(place))]
    for key in keys[:-1]:
        data = data.get(key, {})
    if not keys or keys[-1] not in data:
        return False
    del data[keys[-1]]
    excused.add(keys)
    return True


class _Variables:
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

    def hide(self, message: str) -> str:
        for value, stand_in in self._hidden.items():
            for spelling in (f"'{value}'", f"'{value[:80]}…'"):
                message = message.replace(spelling, stand_in)
        return redact(message)
