"""Runs a workspace in this process for `demo` and `sandbox`, with a stand-in for each of its connections."""

import asyncio
import math
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import yaml

from mcl_actions.actions.connection_kinds import kind_of
from mcl_actions.actions.registry import built_in
from mcl_actions.actions.tickets.tracker import TRACKER
from mcl_actions.cli.launch import Launch, workspace_fleet
from mcl_actions.documents.yaml_reader import read_file
from mcl_actions.errors import Unavailable
from mcl_actions.runtime.worker import Worker
from mcl_actions.sandbox.sandbox import USUAL, NamedConnection, Sandbox
from mcl_actions.sandbox.server import HOST
from mcl_actions.store import history
from mcl_actions.store.database import Database
from mcl_actions.store.findings import entities, schedule
from mcl_actions.store.ids import LIVE
from mcl_actions.store.sql import Transaction
from mcl_actions.workspace.settings_file import read_settings
from mcl_actions.workspace.workspace import FOLDERS, yaml_files

_GROUP = "sandbox-worker"
_PATIENCE = 60.0


class Trial:
    def __init__(self, sandbox: Sandbox, worker: Worker, running: asyncio.Task[None]) -> None:
        self.worker = worker
        self.running = running
        self._sandbox = sandbox
        self._logged_before = self._logged()

    def _logged(self) -> int:
        topics = {"versioned"}.union(*(each.program.router.topics for each in self.worker.engines))
        return sum(len(each) for topic, each in self._sandbox.datahub.log.records.items() if topic in topics)

    async def until_ready(self) -> None:
        async def ready() -> bool:
            monitors = [engine.monitor for engine in self.worker.engines]
            rules = [rule for each in monitors for rule in each.registry.rules]
            if not self.worker.url or any(rule.scanned != rule.version for rule in rules):
                return False
            # A rule that cannot judge some entity is for its author to see in the console.
            problems = set(await self.worker.health.problems())
            return not problems.difference(*(each.problems() for each in monitors))

        await self._until(ready)

    async def until_quiet(self) -> None:
        """Until every event is read and nothing is due, write-backs and what they cause included."""

        def is_due(tx: Transaction) -> bool:
            # An entity that is being judged is due again at the end of its lease.
            soon = tx.now + self.worker.settings.delivery.lease
            is_judging = (entities.next_due(tx, LIVE) or math.inf) <= soon
            return is_judging or schedule.is_busy(tx, LIVE) or any(row.oldest for row in history.backlog(tx))

        async def quiet() -> bool:
            read = self.worker.metrics.registry.get_sample_value(
                "mcl_actions_events_total", {"source": _GROUP}
            )
            is_idle = not await self.worker.database.read(is_due)
            return is_idle and read == self._logged() - self._logged_before

        await self._until(quiet)

    async def _until(self, condition: Callable[[], Awaitable[bool]]) -> None:
        deadline = asyncio.get_running_loop().time() + _PATIENCE
        while not await condition():
            if (await asyncio.wait([self.running], timeout=0.05))[0]:
                self.running.result()
                return
            if asyncio.get_running_loop().time() > deadline:
                raise Unavailable(f"the worker is stuck: {'; '.join(await self.worker.health.problems())}")


@asynccontextmanager
async def trial(
    sandbox: Sandbox,
    pipelines: Path,
    stop: asyncio.Event,
    *,
    port: int = 0,
    console: dict[str, Any] | None = None,
) -> AsyncIterator[Trial]:
    """Runs the real worker on the workspace in a folder."""
    os.environ["DATAHUB_ACTIONS_KAFKA_ENV_PROPERTIES_ENABLED"] = "false"
    # A proxy named in the environment would otherwise be sent all that is meant for the stand-ins.
    if not proxy_bypass(HOST):
        os.environ["no_proxy"] = f"{HOST},{getproxies().get('no', '')}"
    settings = sandbox.settings_for(connections_of(pipelines))
    settings["source"]["kafka"]["group"] = _GROUP
    settings["console"] = console or {}
    with tempfile.TemporaryDirectory(prefix="mcl-actions-") as folder:
        root = Path(folder)
        (root / "mcl-actions.yaml").write_text(yaml.safe_dump({**settings, "listen": f"127.0.0.1:{port}"}))
        for part in FOLDERS:
            if (pipelines / part).is_dir():
                (root / part).symlink_to((pipelines / part).resolve(), target_is_directory=True)
        fleet = workspace_fleet(root)
        # Files in the official framework's form bring addresses of their own, which are not the sandbox's.
        fleet = replace(fleet, assignments=[each for each in fleet.assignments if each.scope == LIVE])
        with closing(Database.open(fleet.settings.state, root)) as database:
            worker = Launch().worker(fleet, database)
            started = Trial(sandbox, worker, asyncio.create_task(worker.run(stop)))
            try:
                await started.until_ready()
                yield started
            finally:
                stop.set()
                await started.running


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
