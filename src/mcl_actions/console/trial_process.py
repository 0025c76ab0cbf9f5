"""The process that compiles and explains a pasted pipeline. `trial.py` starts it and answers its look-ups."""

import asyncio
import contextlib
import itertools
import os
import pickle
import sys
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import orjson
from pydantic import ConfigDict

from mcl_actions.actions.action import Action, Attempt, Effect, Execution
from mcl_actions.actions.registry import Registry, built_in
from mcl_actions.changes.wording import describe
from mcl_actions.datahub.catalogue import Aspects, Direction
from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.documents.document import Document, YamlSource
from mcl_actions.documents.problems import Problem, WorkspaceError
from mcl_actions.errors import InputError, Refused, Unavailable
from mcl_actions.events.event import Event
from mcl_actions.filters.predicates import Matcher
from mcl_actions.previews.explain import explain, with_writes_checked
from mcl_actions.workspace.settings import Settings
from mcl_actions.workspace.settings_file import Declared, SettingsFile
from mcl_actions.workspace.workspace import Workspace

_MOST_MEMORY = 512 << 20
_MOST_CPU_SECONDS = 30
"""Ends a trial whose worker was killed while it was too busy to notice."""
_MOST_PROBLEMS = 50


@dataclass(frozen=True, slots=True)
class Brief:
    text: str
    event: bytes | None
    filters: list[Document]
    shared: dict[str, str | None]
    connections: Declared
    actions: dict[str, str | None]
    """The Python actions, each with its kind of connection. None of their code comes here."""
    matchers: list[str]
    ui_url: str


_NOT_RUN = "is written in Python, which the playground does not run"


def _with_stand_ins(brief: Brief) -> Registry:
    """Each takes whatever is written under its name."""

    class AnyAction(Action):
        model_config = ConfigDict(extra="allow")
        shorthand = "written"
        written: Any = None

        def plan(self, execution: Execution) -> list[Effect]:
            return [Effect({}, {**self.model_dump(exclude_unset=True), "note": f"This action {_NOT_RUN}."})]

        def perform(self, attempt: Attempt) -> None:
            raise Refused(f"this action {_NOT_RUN}")

    class AnyMatcher(Matcher):
        model_config = ConfigDict(extra="allow")
        shorthand = "written"
        written: Any = None

        def matches(self, value: Any) -> bool:
            raise Refused(f"it {_NOT_RUN}")

    registry = built_in()
    for name, kind in brief.actions.items():
        registry.actions[name] = type(name, (AnyAction,), {"__module__": __name__, "connection_kind": kind})
    registry.matchers.update(dict.fromkeys(brief.matchers, AnyMatcher))
    return registry


def _say(line: dict[str, Any]) -> None:
    sys.stdout.buffer.write(orjson.dumps(line, default=str) + b"\n")
    sys.stdout.buffer.flush()


class _WorkersCatalogue:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[dict[str, Any]]] = {}
        threading.Thread(target=self._listen, daemon=True).start()

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        return cast(Aspects | None, await self._ask("aspects", urn, list(names)))

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        return list(await self._ask("related", urn, direction, list(types)))

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return list(await self._ask("named", entity_type, name))

    async def check_write(self, payload: dict[str, Any]) -> str | None:
        return cast(str | None, await self._ask("write", payload))

    async def _ask(self, *question: object) -> Any:
        number = next(self._ids)
        self._waiting[number] = self._loop.create_future()
        _say({"id": number, "question": question})
        reply = await asyncio.shield(self._waiting[number])
        if "error" in reply:
            raise (Refused if reply["is_refusal"] else Unavailable)(reply["error"])
        return reply["answer"]

    def _listen(self) -> None:
        for reply in map(orjson.loads, sys.stdin.buffer):
            self._loop.call_soon_threadsafe(self._waiting[reply["id"]].set_result, reply)
        os._exit(1)  # The worker is gone, so nobody else would stop this.


async def _answer(brief: Brief) -> None:
    catalogue = _WorkersCatalogue()
    settings = Settings(datahub=DataHubSettings(ui_url=brief.ui_url))
    settings_file = SettingsFile(settings, brief.connections, Document(YamlSource("", "")))
    workspace = Workspace(Path(), settings_file, built_in(), filters=brief.filters, shared=brief.shared)
    pipeline, told = None, None
    problems: Sequence[Problem]
    try:
        pipeline, problems = workspace.draft(brief.text, _with_stand_ins(brief))
    except WorkspaceError as error:
        problems = error.problems
    except InputError as error:
        problems = [Problem("draft.yaml", 0, 0, str(error))]
    if pipeline and brief.event:
        explanation = await explain(pipeline, Event.load(brief.event), catalogue)
        explanation = await with_writes_checked(explanation, catalogue.check_write)
        told = explanation.to_json() | {"effects": [each.with_its_fate() for each in explanation.effects]}
        if explanation.outcome == "fails" and explanation.reason.endswith(_NOT_RUN):
            told |= {"outcome": "unknown", "reason": f"it depends on a matcher that {_NOT_RUN}"}
        for shown, explained in zip(told["changes"], explanation.changes, strict=True):
            shown["words"] = describe(explained.change)
    listed = [
        {**each.to_json(), "position": each.position, "excerpt": "\n".join(each.excerpt())}
        for each in problems[:_MOST_PROBLEMS]
    ]
    _say({"is_valid": pipeline is not None, "problems": listed, "explanation": told})


def main() -> None:
    brief = pickle.load(sys.stdin.buffer)
    # Windows has no such limits, and macOS may refuse the last. The worker's time limit holds everywhere.
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        os.nice(10)
        resource.setrlimit(resource.RLIMIT_CPU, (_MOST_CPU_SECONDS, _MOST_CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    asyncio.run(_answer(brief))
    os._exit(0)  # An orderly exit would abort, since the listener still has standard input locked.
