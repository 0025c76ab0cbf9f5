"""What an engine runs: pipelines, and the way that events reach them."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol

from mcl_actions.actions.registry import Registry
from mcl_actions.actions.writes.column_moves import FollowColumns
from mcl_actions.actions.writes.watching import watched_kinds, writes_columns
from mcl_actions.changes.change import Change
from mcl_actions.delivery.planning import Planner
from mcl_actions.delivery.scheduler import Scheduler
from mcl_actions.delivery.sending import Sender
from mcl_actions.documents.document import YamlSource
from mcl_actions.documents.yaml_reader import read_documents
from mcl_actions.events.decoder import Clues
from mcl_actions.events.event import Event
from mcl_actions.findings.watching import Watcher
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Candidate, Pipeline
from mcl_actions.pipelines.router import Router
from mcl_actions.store.scopes import Running
from mcl_actions.workspace.compiler import Compiler
from mcl_actions.workspace.settings import Settings
from mcl_actions.workspace.settings_file import Declared
from mcl_actions.workspace.workspace import Workspace

NAME = "(follow columns)"
"""No user's pipeline can be called this."""

# Stored executions find this pipeline again by its text, so it must stay as it is.
_SOURCE = """\
name: follow-columns
description: Built in. Moves what pipelines wrote on a column when DataHub stores it under another path.
when: column.path_changed
do: [follow_columns]
"""


def follow_columns(ui_url: str) -> NativePipeline:
    [document] = read_documents(YamlSource(NAME, _SOURCE), [])
    pipeline = Compiler(Registry({"follow_columns": FollowColumns}), Declared(), ui_url, []).pipeline(
        document
    )
    assert pipeline is not None
    return replace(pipeline, name=NAME)


class Routing(Protocol):
    @property
    def topics(self) -> Collection[str]: ...

    def wants(self, entity_type: str, urn: str, change_type: str, aspect: str, /) -> bool: ...

    def clues_for(self, aspect: str, /) -> Clues: ...

    def route(self, event: Event, /) -> tuple[Sequence[Change], Sequence[Candidate]]: ...


def _whole_event(event: Event, place: dict[str, Any]) -> bytes:
    return event.dump()


@dataclass(frozen=True, slots=True)
class Program:
    settings: Settings
    pipelines: Sequence[Pipeline]
    router: Routing
    restore: Callable[[str], Pipeline]
    """Builds a pipeline from its stored definition."""
    watched: Collection[str] = ()
    """The kinds of change from which the ledger learns what people took away."""
    stored_form: Callable[[Event, dict[str, Any]], bytes] = _whole_event
    """The bytes that the store keeps of an event read at a place, and that pipelines get back."""
    lifetime: Callable[[bool], AbstractAsyncContextManager[object]] = nullcontext
    """Told whether this is a dry run. Entered before any work, and left before the last is recorded."""
    problems: Callable[[], Sequence[str]] = tuple
    """What `/readyz` should name, beyond what the engine sees."""
    form_name: str = ""
    """Goes into event keys: an event is stored once, so each `stored_form` needs keys of its own."""
    scheduler: Callable[[str, Planner, Sender], Scheduler] = Scheduler
    rules: Sequence[NativePipeline] | None = None
    """Its pipelines with `must` or `until`, in any mode. None unless it stands for a workspace."""

    @property
    def running(self) -> Running:
        return Running(
            live=[each.name for each in self.pipelines if each.mode == "live"],
            dry_run=[each.name for each in self.pipelines if each.mode == "dry_run"],
        )

    @classmethod
    def of(cls, workspace: Workspace, pipelines: Sequence[NativePipeline] | None = None) -> "Program":
        """The workspace's own pipelines, unless others are given."""
        pipelines = workspace.pipelines if pipelines is None else pipelines
        running = [pipeline for pipeline in pipelines if pipeline.mode != "disabled"]
        watched = watched_kinds([step.action for pipeline in running for step in pipeline.steps])
        following = follow_columns(workspace.settings.datahub.ui_url)
        if writes_columns(step.action for each in running if each.mode == "live" for step in each.steps):
            pipelines = [*pipelines, following]
            running.append(following)

        def restore(definition: str) -> Pipeline:
            return following if definition == following.definition else workspace.restore(definition)

        router = Router(running, watched)
        keeping = [each for each in running if each.tracking]
        routing = Watcher(router, keeping) if keeping else router
        rules = [each for each in pipelines if each.tracking]
        return cls(workspace.settings, pipelines, routing, restore, watched, rules=rules)
