"""The actions and matchers that a workspace can use, by name: built in, installed and dropped in."""

import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import PydanticUserError

from mcl_actions.actions.action import Action
from mcl_actions.actions.connection_kinds import MESSAGE_ACTIONS
from mcl_actions.actions.writes.steps import WRITE_ACTIONS
from mcl_actions.filters.parse_predicates import TESTS, Extensions
from mcl_actions.filters.predicates import Matcher
from mcl_actions.templates.of_entity import TemplateOfEntity

_GROUPS: dict[str, type] = {"mcl_actions.actions": Action, "mcl_actions.matchers": Matcher}
_RESERVED = frozenset({"via", "if", "as", "hours", "approve", "after", "every", "always", *TESTS})
"""The keys of a step, and the built-in tests."""


@dataclass(frozen=True, slots=True)
class BrokenPlugin:
    where: Path | str
    """A drop-in's file, or the name of an entry point."""
    line: int
    message: str


@dataclass(slots=True)
class Registry:
    actions: dict[str, type[Action]]
    matchers: dict[str, type[Matcher]] = field(default_factory=dict)

    @property
    def for_conditions(self) -> Extensions:
        return Extensions(self.matchers, TemplateOfEntity)

    broken: list[BrokenPlugin] = field(default_factory=list)

    def add(self, name: str, plugin: type[Any]) -> str | None:
        """Why it cannot be added, if it cannot."""
        known: dict[str, type] = self.actions if issubclass(plugin, Action) else self.matchers
        if inspect.isabstract(plugin):
            missing = ", ".join(sorted(vars(plugin)["__abstractmethods__"]))
            return f"{plugin.__name__} needs the method `{missing}`"
        try:
            plugin.model_rebuild()
        except (PydanticUserError, NameError) as error:
            return _describe(error)
        if name in _RESERVED or known.setdefault(name, plugin) is not plugin:
            return f"the name '{name}' is taken; give {plugin.__name__} another"
        return None


def name_of(plugin: type) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", plugin.__name__).lower()


def built_in() -> Registry:
    return Registry({name_of(action): action for action in (*MESSAGE_ACTIONS, *WRITE_ACTIONS)})


def drop_in_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.py") if not path.name.startswith((".", "_")))


def load_registry(folder: Path) -> Registry:
    """This runs the plugins' code. `folder` holds the drop-ins."""
    registry = built_in()
    for entry_point in _installed():
        if fault := _add_installed(registry, entry_point):
            registry.broken.append(BrokenPlugin(f"{entry_point.name} = {entry_point.value}", 0, fault))
    for path in drop_in_files(folder):
        try:
            module = _import(path.resolve(), path.read_bytes())
        except (Exception, SystemExit) as error:
            registry.broken.append(BrokenPlugin(path, _line_of(error, path.resolve()), _describe(error)))
            continue
        for plugin in _plugins_of(module):
            if fault := registry.add(name_of(plugin), plugin):
                registry.broken.append(BrokenPlugin(path, inspect.getsourcelines(plugin)[1], fault))
    return registry


@cache
def _installed() -> list[EntryPoint]:
    found = entry_points()
    return [entry_point for group in _GROUPS for entry_point in found.select(group=group)]


def _add_installed(registry: Registry, entry_point: EntryPoint) -> str | None:
    try:
        plugin = entry_point.load()
    except (Exception, SystemExit) as error:
        return _describe(error)
    base = _GROUPS[entry_point.group]
    if not isinstance(plugin, type) or not issubclass(plugin, base):
        return f"an entry point in {entry_point.group} must be a subclass of {base.__name__}"
    return registry.add(entry_point.name, plugin)


@cache
def _import(path: Path, code: bytes) -> ModuleType:
    """Once for each version of a file, so that reloading pipelines leaves a drop-in's state alone."""
    package = f"mcl_actions_drop_ins_{hashlib.blake2b(bytes(path.parent), digest_size=6).hexdigest()}"
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(path.parent)]
    module = ModuleType(f"{package}.{path.stem}")
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module
    exec(compile(code, path, "exec", dont_inherit=True), module.__dict__)
    return module


def _plugins_of(module: ModuleType) -> Iterator[type]:
    """Its own classes, but for the private ones and the unfinished ones that others derive from."""
    for name, value in vars(module).items():
        is_own = isinstance(value, type) and value.__module__ == module.__name__ and not name.startswith("_")
        is_plugin = is_own and issubclass(value, Action | Matcher)
        if is_plugin and not (inspect.isabstract(value) and value.__subclasses__()):
            yield value


def _line_of(error: BaseException, path: Path) -> int:
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return error.lineno or 0
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return (frames[-1].lineno or 0) if frames else 0


def _describe(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"this plugin needs the module '{error.name}', which is not installed"
    detail = error.msg if isinstance(error, SyntaxError) else error
    return f"this plugin cannot be loaded: {type(error).__name__}: {detail}"
