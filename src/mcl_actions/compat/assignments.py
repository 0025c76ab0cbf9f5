"""Turns official files into assignments for a worker: each with its own settings, scope and source."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mcl_actions.actions.writes.watching import watched_kinds
from mcl_actions.compat import reading
from mcl_actions.compat.cloud_source import CloudSource, cloud_source_name
from mcl_actions.compat.connecting import client_settings, kafka_settings, topics_of
from mcl_actions.compat.envelopes import stored_form
from mcl_actions.compat.form import CloudSourceForm
from mcl_actions.compat.messages import Chat
from mcl_actions.compat.official_action import EnvelopeAction
from mcl_actions.compat.pipeline import OfficialPipeline, OfficialRouter, definition_of
from mcl_actions.compat.plugins import STEP, CallPlugins, Plugins
from mcl_actions.compat.reading import ACTION_CONFIG, OfficialFile, Unreadable
from mcl_actions.compat.runner import SerialRunner, WithoutPluginAction
from mcl_actions.documents.mistakes import Mistake, Mistakes, Place
from mcl_actions.documents.problems import Problem, WorkspaceError
from mcl_actions.documents.validation import validated
from mcl_actions.events.kafka.source import KafkaSource, group_of
from mcl_actions.events.source import Source
from mcl_actions.pipelines.pipeline import Step
from mcl_actions.pipelines.timing import Limit
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.intake import StoredPositions
from mcl_actions.runtime.program import Program
from mcl_actions.runtime.worker import Assignment
from mcl_actions.workspace.settings import Settings

log = logging.getLogger(__name__)


def load_official(files: Mapping[Path, str], shared: Settings, *, skip_unreadable: bool) -> list[Assignment]:
    """`files` has the name to show for each. Raises an InputError that shows every mistake."""
    assignments, problems = inspect_official(
        files, shared, need_secrets=True, skip_unreadable=skip_unreadable
    )
    if not all(problem.is_warning for problem in problems):
        raise WorkspaceError(problems)
    for problem in problems:
        log.warning("%s", problem)
    return assignments


def inspect_official(
    files: Mapping[Path, str], shared: Settings, *, need_secrets: bool, skip_unreadable: bool = False
) -> tuple[list[Assignment], list[Problem]]:
    """The enabled files that load, and the problems of all. `shared` gives the store and `delivery`."""
    assignments, problems, names = [], [], dict[str, str]()
    for path, name in files.items():
        try:
            document = reading.parse(path, name)
            if not reading.is_enabled(document):
                disabled = Mistake(
                    ("enabled",), "the file is disabled, so the rest is not read", is_warning=True
                )
                problems += document.locate([disabled])
                continue
            file = reading.read(document, need_secrets=need_secrets)
        except WorkspaceError as error:
            is_skipped = skip_unreadable and isinstance(error, Unreadable)
            problems += [
                replace(each, message=f"{each.message}, so the file is skipped", is_warning=True)
                if is_skipped
                else each
                for each in error.problems
            ]
            continue
        mistakes = file.warnings()
        if (first := names.setdefault(file.form.name, name)) != name:
            mistakes.append(Mistake(("name",), f"the name '{file.form.name}' is taken by {first}"))
        try:
            assignments.append(_assignment(file, shared))
        except Mistakes as error:
            excused = [each.place for each in file.unset]
            mistakes += [
                m for m in error.mistakes if not any(at[: len(m.place)] == m.place for at in excused)
            ]
        mistakes += [
            Mistake(each.place, f"{each.message}; `run` will need it", is_warning=True) for each in file.unset
        ]
        problems += sorted(document.locate(mistakes))
    return assignments, problems


def _assignment(file: OfficialFile, shared: Settings) -> Assignment:
    name, settings = file.form.name, _settings(file, shared)
    open_source = _source(file)
    plugins = Plugins(file, shared.delivery) if file.plugins else None
    if file.ending:
        with _within(ACTION_CONFIG):
            step = file.ending.step()
    else:
        step = Step(STEP, CallPlugins(), None)
    pipeline = OfficialPipeline(
        name=name,
        definition=definition_of(name, step),
        steps=[step],
        description=f"{file.form.action.type}, from the official file {file.document.source.file}",
        limit=Limit(entities=10**9),  # The official framework has none, and its files cannot raise ours.
        file=file,
        plugins=plugins,
        ui_url=file.ending.base_url.rstrip("/") if isinstance(file.ending, Chat) else settings.datahub.ui_url,
    )
    watched = watched_kinds([step.action])
    program = Program(
        settings,
        [pipeline],
        OfficialRouter(pipeline, watched),
        pipeline.restore,
        watched,
        stored_form,
        partial(_lifetime, pipeline),
        plugins.problems if plugins else tuple,
        form_name="envelope",
        scheduler=partial(SerialRunner, plugins, pipeline.revision)
        if plugins and not file.ending
        else WithoutPluginAction,
    )
    return Assignment(f"official {name}", program, open_source)


@contextmanager
def _within(place: Place) -> Iterator[None]:
    try:
        yield
    except Mistakes as error:
        raise Mistakes([each.moved(place + each.place) for each in error.mistakes]) from None


def _settings(file: OfficialFile, shared: Settings) -> Settings:
    ending, client = file.ending, file.form.datahub
    written: dict[str, Any] = {"state": shared.state, "delivery": shared.delivery, "datahub": shared.datahub}
    needs_datahub = isinstance(file.source, CloudSourceForm) or bool(ending and ending.needs_datahub)
    if needs_datahub and client is None:
        raise Mistakes([Mistake((), "this source or action needs a `datahub` section, with its `server`")])
    if client and (needs_datahub or isinstance(ending, Chat)):
        with _within(("datahub",)):
            written["datahub"] = client_settings(client)
    try:
        return validated(Settings, written | {"connections": ending.connections() if ending else {}})
    except Mistakes as error:
        raise Mistakes([each.moved(ACTION_CONFIG) for each in error.mistakes]) from None


def _source(file: OfficialFile) -> Callable[[Engine], Source]:
    """A dry run joins no group and saves no position."""
    name, form = file.form.name, file.source

    def positions(engine: Engine, key: str) -> StoredPositions | None:
        return None if engine.dry_run else StoredPositions(engine, key)

    if isinstance(form, CloudSourceForm):
        return lambda engine: CloudSource(engine.gms, name, form, positions(engine, cloud_source_name(name)))
    kafka = kafka_settings(name, form)
    return lambda engine: KafkaSource(kafka, positions(engine, group_of(kafka)), topics=topics_of(form))


@asynccontextmanager
async def _lifetime(pipeline: OfficialPipeline, dry_run: bool) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if isinstance(action := pipeline.steps[0].action, EnvelopeAction):
            stack.push_async_callback(action.close)
        if pipeline.plugins and not dry_run:
            await stack.enter_async_context(pipeline.plugins.running())
        yield
