"""Loads `mcl-actions.yaml`: as much of it as is right, and the problems of the rest."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcl_actions.actions.connection import Connection
from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Mistakes, Place
from mcl_actions.documents.problems import Problem, WorkspaceError
from mcl_actions.documents.validation import validated
from mcl_actions.workspace.settings import Settings
from mcl_actions.workspace.settings_text import Variables, find_settings, read_document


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
    known_before = len(problems)
    document = read_document(root, problems)
    is_readable = bool(document.data) or len(problems) == known_before
    is_known = is_readable and (need_secrets or find_settings(root) is not None)
    variables = Variables(need_secrets, needed)
    data = variables.expand(document.data, ())
    settings = _usable_part(data, root, variables)
    problems += variables.problems_in(document)
    if settings is None:
        raise WorkspaceError(sorted(problems))
    kinds = _connection_kinds(document.data) if is_known else None
    return SettingsFile(settings, Declared(kinds, settings.connection), document, variables.unset)


def _usable_part(data: Any, root: Path, variables: Variables) -> Settings | None:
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
