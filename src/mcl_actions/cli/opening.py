"""How a command reaches what it works on: the workspace, its store and its DataHub."""

import getpass
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from mcl_actions.errors import InputError, Unavailable

if TYPE_CHECKING:
    import asyncio

    from mcl_actions.actions.messages.display_names import DisplayNames
    from mcl_actions.datahub.gms import Gms
    from mcl_actions.operations.name_search import NameSearch
    from mcl_actions.store.database import Database
    from mcl_actions.workspace.workspace import Workspace


Answer = TypeVar("Answer")
Item = TypeVar("Item")

_PATIENCE = 3.0
_PAGE = 500


def open_target(target: Path, *, need_secrets: bool) -> "Workspace":
    """A whole workspace, or a part of one with the settings and filters that it depends on."""
    from mcl_actions.workspace.settings_text import SETTINGS_FILES
    from mcl_actions.workspace.workspace import FOLDERS, inspect_workspace, name_within, yaml_files

    if not target.exists():
        raise InputError(f"there is no file or folder {target}")
    path = target.absolute()
    root = _root_of(path)
    if root == path:
        workspace = inspect_workspace(target, need_secrets=need_secrets)
        if not workspace.files:
            raise InputError(
                f"{path} holds no {SETTINGS_FILES[0]} and no pipelines/; `mcl-actions init` makes them"
            )
        return workspace
    files = yaml_files(path) if path.is_dir() else [path]
    is_shared = path.name in SETTINGS_FILES or name_within(root, path).split("/")[0] in set(FOLDERS) - {
        "pipelines"
    }
    workspace = inspect_workspace(root, need_secrets=need_secrets, only=[] if is_shared else files)
    asked_about = {name_within(root, file) for file in files}
    workspace.problems[:] = [
        each for each in workspace.problems if each.file in asked_about or not each.is_warning
    ]
    return workspace


def _root_of(path: Path) -> Path:
    from mcl_actions.workspace.settings_text import SETTINGS_FILES
    from mcl_actions.workspace.workspace import FOLDERS

    folder = path if path.is_dir() else path.parent
    if any((folder / name).exists() for name in (*SETTINGS_FILES, "pipelines")):
        return folder
    parts = (each for each in (folder, *folder.parents[:3]) if each.name in FOLDERS)
    return next((each.parent for each in parts), folder)


@contextmanager
def open_store(workspace: Path, *, create: bool = False, may_migrate: bool = False) -> Iterator["Database"]:
    from mcl_actions.store.database import Database
    from mcl_actions.workspace.state_setting import load_state

    database = Database.open(load_state(workspace), workspace, create=create, may_migrate=may_migrate)
    try:
        yield database
    finally:
        database.close()


def pages_of(database: "Database", page: Callable[..., list[Any]], limit: int | None) -> Iterator[list[Any]]:
    """Newest first, each in a transaction of its own. `page` takes `most`, and the `seq` to stay `before`."""
    before = None
    left = limit or sys.maxsize
    while left and (found := database.read_now(partial(page, most=min(left, _PAGE), before=before))):
        yield found
        before = found[-1].seq
        left -= len(found)


def operator() -> str:
    """Who the audit log names for what is done from the command line."""
    try:
        return f"{getpass.getuser()} at the terminal"
    except (KeyError, OSError):  # A container's user may have no name.
        return "someone at the terminal"


class DataHubNames:
    """For a command, which waits for each answer in turn."""

    def __init__(self, gms: "Gms", loop: "asyncio.Runner") -> None:
        from mcl_actions.actions.messages.display_names import DisplayNames
        from mcl_actions.datahub.live_catalogue import LiveCatalogue
        from mcl_actions.operations.name_search import NameSearch

        catalogue = LiveCatalogue(gms).since(0.0)
        self.by_name = NameSearch(gms, catalogue, _PATIENCE)
        self.names = DisplayNames(catalogue, _PATIENCE)
        self.ui_url = gms.settings.ui_url
        self._loop = loop

    def search(self, question: "Callable[[NameSearch], Coroutine[Any, Any, Answer]]") -> Answer:
        return self._loop.run(question(self.by_name))

    def doubt_if_none(self, found: Sized) -> None:
        """A search that DataHub left unanswered must not pass for an all-clear."""
        if self.by_name.gap and not found:
            raise Unavailable(f"it cannot be told what matches: {self.by_name.gap}")
        if self.by_name.unmatched and not found:
            typer.echo(f"warning: {self.by_name.unmatched}", err=True)

    def rows(self, items: Sequence[Item], as_row: "Callable[[Item, DisplayNames], Answer]") -> list[Answer]:
        return self._loop.run(self.names.fill(lambda names: [as_row(item, names) for item in items]))


@contextmanager
def open_datahub(workspace: Path) -> Iterator[DataHubNames]:
    """For names. Afterwards it warns of whatever DataHub left unanswered."""
    import asyncio

    from mcl_actions.datahub.gms import Gms
    from mcl_actions.workspace.workspace import load_settings

    gms = Gms(load_settings(workspace, "datahub").datahub)
    with asyncio.Runner() as loop:
        datahub = DataHubNames(gms, loop)
        try:
            yield datahub
        finally:
            loop.run(gms.close())
    if datahub.by_name.gap:
        typer.echo(f"warning: {datahub.by_name.gap}", err=True)
    elif datahub.names.is_away:
        typer.echo("DataHub could not be asked for names, so ids are used", err=True)


def display_names(workspace: Path, urns: Sequence[str]) -> dict[str, str]:
    if not urns:
        return {}
    with open_datahub(workspace) as datahub:
        return dict(datahub.rows(list(dict.fromkeys(urns)), lambda urn, names: (urn, names(urn))))


def check_pipeline(database: "Database", name: str | None) -> None:
    """A misspelt name must not pass for a rule with nothing wrong."""
    from mcl_actions.documents.mistakes import unknown
    from mcl_actions.store import ids
    from mcl_actions.store.findings import rules

    known = [each.pipeline for each in database.read_now(lambda tx: rules.load(tx, ids.LIVE))]
    if name is not None and name not in known:
        raise InputError(unknown(name, "a pipeline that has kept findings here", known))
