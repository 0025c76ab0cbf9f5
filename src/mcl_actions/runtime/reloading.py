"""Takes up edits to a running workspace, file by file: one with a mistake keeps its last good version."""

import asyncio
import hashlib
import logging
import re
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from functools import cache
from pathlib import Path

from mcl_actions.documents.problems import Problem, WorkspaceError
from mcl_actions.documents.text_files import read_text
from mcl_actions.documents.yaml_reader import LONGEST_FILE
from mcl_actions.errors import DeliveryError, InputError
from mcl_actions.runtime.intake import Intake
from mcl_actions.runtime.program import Program
from mcl_actions.workspace.workspace import Kept, Workspace, inspect_workspace, name_within

_WATCHED = (
    "mcl-actions.y*ml",
    "pipelines/**/*",
    "filters/**/*",
    "tables/**/*",
    "templates/**/*",
    "actions/*.py",
)

_CHECKS_OF_A_DELETION = 6
"""`git checkout` and a sync take files away for a moment, in which their events must not be dropped."""

log = logging.getLogger(__name__)

Signature = dict[Path, tuple[int, int]]
Refusals = dict[str, list[Problem]]
"""The files whose edits were not taken up, each with the errors that its edit would cause."""


def signature(root: Path) -> Signature:
    found = {}
    for path in (path for pattern in _WATCHED for path in root.glob(pattern)):
        try:
            if path.is_file():
                status = path.stat()
                found[path] = (status.st_mtime_ns, status.st_size)
        except OSError:
            continue
    return found


class Reloader:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.mistake: str | None = None
        """For `/readyz`, which needs no token: it names places, and quotes nothing from the files."""
        self.errors: Sequence[Problem] = ()
        """The same in full, for those who have signed in."""
        self._loaded = signature(workspace.root)
        self._seen = self._loaded
        self._agreeing_checks = 0
        self._in_force = _versions(workspace)

    async def check(self, intake: Intake) -> None:
        """An edit counts once checks in a row agree, so that a half-saved file is never read."""
        current = await asyncio.to_thread(signature, self.workspace.root)
        self._agreeing_checks = self._agreeing_checks + 1 if current == self._seen else 0
        self._seen = current
        has_lost_a_file = any(self.workspace.root / name not in current for name in self._in_force)
        if current == self._loaded or self._agreeing_checks < (
            _CHECKS_OF_A_DELETION if has_lost_a_file else 1
        ):
            return
        try:
            versions = await asyncio.to_thread(_versions, self.workspace)
            edited = {name for name, _ in versions.items() ^ self._in_force.items()}
            workspace, refused = await asyncio.to_thread(take_up, self.workspace, edited)
            if await asyncio.to_thread(signature, self.workspace.root) != current:
                return  # It was edited again meanwhile, so `versions` may not be what was read.
            if not (workspace.pipelines or workspace.foreign):
                raise InputError(
                    "pipelines/ has no pipeline; to stop them all, disable them or stop the worker"
                )
            await intake.engine.load(Program.of(workspace))
        except InputError as error:
            log.error("no edit was taken up, and the pipelines run as before:\n%s", error)
            self.mistake = "the workspace has a mistake, so the old pipelines run; see `validate`"
            self.errors = (
                error.problems
                if isinstance(error, WorkspaceError)
                else [Problem("the workspace", 0, 0, str(error))]
            )
        except DeliveryError:
            return
        else:
            intake.follow_pipelines()
            taken_up = {name: each for name, each in versions.items() if name not in refused}
            kept = {name: each for name, each in self._in_force.items() if name in refused}
            self._in_force = taken_up | kept
            self.workspace = workspace
            self._report(refused)
        self._loaded = current

    def _report(self, refused: Refusals) -> None:
        notices = []
        for name, errors in refused.items():
            outcome = "keeps its last good version" if name in self._in_force else "is not loaded"
            log.error("%s %s:\n%s", name, outcome, "\n".join(map(str, errors)))
            notices.append(f"{name} {outcome}, because of a mistake at {errors[0].position}")
        self.errors = sorted({error for errors in refused.values() for error in errors})
        self.mistake = "; ".join([*notices, "see `validate`"]) if notices else None
        log.info(
            "reloaded the pipelines (%d) and the connections; other settings need a restart",
            len(self.workspace.pipelines),
        )


def _versions(workspace: Workspace) -> dict[str, bytes]:
    """A hash of each file. Times would not do: Kubernetes and git-sync touch every file when one changes."""
    versions = {}
    for path in workspace.files:
        name = name_within(workspace.root, path)
        try:
            with path.open("rb") as file:
                versions[name] = hashlib.file_digest(file, "sha256").digest()
        except OSError:
            versions[name] = b""
    return versions


def take_up(running: Workspace, edited: Set[str]) -> tuple[Workspace, Refusals]:
    """The workspace with as many of the edited, new and deleted files as leave it free of mistakes."""

    trials = _Trials(running)
    suspects = sorted(edited, key=_shared_files_first)
    kept: frozenset[str] = frozenset()
    while errors := trials.errors_keeping(kept):
        if kept == edited:
            raise WorkspaceError(errors)
        kept |= _to_keep_next(trials, errors, kept, suspects)

    # A mistake may only have followed from another file's, so each gets a second try.
    refused = {}
    for name in suspects:
        if name in kept:
            errors = trials.errors_keeping(kept - {name})
            if errors:
                refused[name] = errors
            else:
                kept -= {name}
    return trials.sound[kept], refused


class _Trials:
    """Loads the workspace with some of its files kept as they are running."""

    def __init__(self, running: Workspace) -> None:
        self.sound: dict[frozenset[str], Workspace] = {}
        self.errors_keeping = cache(self._errors_keeping)
        self._running = running

    def _errors_keeping(self, names: frozenset[str]) -> list[Problem]:
        try:
            workspace = inspect_workspace(
                self._running.root, need_secrets=True, kept=Kept(self._running, names)
            )
        except WorkspaceError as error:
            return list(error.problems)
        errors = [each for each in workspace.problems if not each.is_warning]
        errors = errors or list(_moved_into(names, self._running, workspace))
        if not errors:
            self.sound[names] = workspace
        return errors


def _shared_files_first(name: str) -> tuple[bool, bool, str]:
    return name.startswith("pipelines/"), name.startswith("filters/"), name


def _to_keep_next(
    trials: _Trials, errors: list[Problem], kept: frozenset[str], suspects: list[str]
) -> set[str]:
    with_errors = {error.file for error in errors}.intersection(suspects) - kept
    if with_errors:
        return with_errors
    # An edit can be sound in itself and break another file, as deleting a filter that is in use does.
    for name in suspects:
        if not trials.errors_keeping(kept | {name}):
            return {name}
    return set(suspects)


def _moved_into(kept: Set[str], running: Workspace, edited: Workspace) -> Iterator[Problem]:
    """A pipeline that was moved to a file which cannot be loaded must go on running from its old one."""
    remaining = {each.name.casefold() for each in edited.pipelines}
    for pipeline in (each for each in running.pipelines if each.name.casefold() not in remaining):
        named = re.compile(rf"\bname\W+{re.escape(pipeline.name)}(?![\w.-])", re.IGNORECASE)
        for name in (name for name in sorted(kept) if name.startswith("pipelines/")):
            with suppress(InputError):
                if named.search(read_text(running.root / name, limit=LONGEST_FILE)):
                    message = f"'{pipeline.name}' has moved to {name}, which cannot be loaded"
                    source = pipeline.document.source
                    yield Problem(source.file, pipeline.document.line_number(("name",)), 0, message)
