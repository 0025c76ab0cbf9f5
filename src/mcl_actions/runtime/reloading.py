"""Takes up edits to a running workspace, keeping the old pipelines if the new ones have a mistake."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from mcl_actions.errors import DeliveryError, InputError
from mcl_actions.pipelines.workspace import Workspace
from mcl_actions.runtime.intake import Intake
from mcl_actions.runtime.program import Program

_WATCHED = ("mcl-actions.y*ml", "pipelines/**/*", "filters/**/*", "actions/*.py")

log = logging.getLogger(__name__)

Signature = dict[Path, tuple[int, int]]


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
    def __init__(self, workspace: Workspace, load: Callable[[], Workspace]) -> None:
        self.workspace = workspace
        self.mistake: str | None = None
        self._load = load
        self._loaded = self._seen = signature(workspace.root)

    async def check(self, intake: Intake) -> None:
        """An edit counts once two checks in a row agree, so that a half-saved file is never read."""
        current = await asyncio.to_thread(signature, self.workspace.root)
        settled, self._seen = current == self._seen, current
        if current == self._loaded or not settled:
            return
        try:
            workspace = await asyncio.to_thread(self._load)
            await intake.engine.load(Program.of(workspace))
        except InputError as error:
            log.error("the edit was not taken up, and the pipelines run as before:\n%s", error)
            self.mistake = (
                "the workspace was edited and has a mistake, so the old pipelines run; see `validate`"
            )
        except DeliveryError:
            return
        else:
            intake.follow_pipelines()
            self.workspace, self.mistake = workspace, None
            log.info(
                "reloaded the pipelines (%d) and the connections; other settings need a restart",
                len(workspace.pipelines),
            )
        self._loaded = current
