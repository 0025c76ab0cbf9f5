"""The connections that a workspace names, for the sandbox to stand in for."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcl_actions.actions.connection_kinds import kind_of
from mcl_actions.actions.registry import built_in
from mcl_actions.actions.tickets.tracker import TRACKER
from mcl_actions.config.settings_file import read_settings
from mcl_actions.config.yaml_reader import read_file
from mcl_actions.pipelines.workspace import yaml_files
from mcl_actions.sandbox.sandbox import USUAL, NamedConnection


def connections_of(root: Path) -> list[NamedConnection]:
    """Those in the settings and in any step's `via`, and one of each other kind that is usual or is used.

    Mistakes are passed over here: the worker reports them when it loads the same files.
    """
    steps = list(_steps(root))
    named = {via: NamedConnection(via, kind) for kind, via in steps if via}
    named |= {each.name: each for each in _in_settings(root)}
    for spare in (*USUAL, *(NamedConnection(kind, kind) for kind, _ in steps)):
        if all(kind_of(each.kind) != kind_of(spare.kind) for each in named.values()):
            named.setdefault(spare.name, spare)
    return list(named.values())


def _in_settings(root: Path) -> Iterator[NamedConnection]:
    file = read_settings(root, [], need_secrets=False)
    for name, kind in (file.connections.kinds or {}).items():
        written = file.document.data["connections"][name].get(kind)
        yield NamedConnection(name, kind, written if isinstance(written, dict) else {})


def _steps(root: Path) -> Iterator[tuple[str, str | None]]:
    """The kind of connection that each step needs, and its `via`."""
    actions = built_in().actions
    for path in yaml_files(root / "pipelines"):
        for document in read_file(path, path.name, []):
            is_disabled = (
                isinstance(document.data, dict) and str(document.data.get("mode")).lower() == "disabled"
            )
            for name, keys in _actions_in(document.data):
                if name in actions and (kind := actions[name].connection_kind):
                    via = keys.get("via") if isinstance(keys, dict) else None
                    if kind == TRACKER:
                        project = keys.get("project") if isinstance(keys, dict) else keys
                        kind = "github" if via == "github" or "/" in str(project) else "jira"
                    yield kind, None if via is None or is_disabled else str(via)


def _actions_in(pipeline: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(pipeline, dict):
        for written in filter(None, map(pipeline.get, ("do", "on_close"))):
            for step in written if isinstance(written, list) else [written]:
                yield from step.items() if isinstance(step, dict) else [(str(step), None)]
