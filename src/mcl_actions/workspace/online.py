"""What only DataHub and the destinations can tell: tokens, privileges, channels and names. It only reads."""

import re
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from mcl_actions.actions.slack.step import Slack
from mcl_actions.actions.tickets.step import Ticket
from mcl_actions.actions.tickets.tracker import Form
from mcl_actions.actions.writes.kafka_proposer import KafkaProposer
from mcl_actions.changes.kinds import KINDS
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.hierarchy import NESTED_TYPES, assets, children
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.names import display_name, resolve, types_of, urn_for
from mcl_actions.datahub.privileges import check_caller
from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Mistake, Place
from mcl_actions.documents.problems import Problem
from mcl_actions.errors import Refused
from mcl_actions.filters.conditions import OnChange, OnField
from mcl_actions.filters.lists import leaves_on_items
from mcl_actions.filters.predicates import Glob, Under
from mcl_actions.filters.vocabulary import COLUMN_FIELDS, FIELDS
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.workspace.checks import Check, Checker, Result, Skipped, Status
from mcl_actions.workspace.online_privileges import privilege_checks, publishing_checks
from mcl_actions.workspace.workspace import Workspace

_SEARCHABLE = frozenset({"tag", "glossaryTerm", "domain", "container", "corpGroup", "corpuser"})


@dataclass(frozen=True, slots=True)
class Placed:
    """A check, and what in the workspace calls for it."""

    check: Check
    document: Document
    at: Mistake
    """Where to report a failure, and how gravely. Its message is empty."""
    is_advice: bool = False
    """Whether the pipeline works even so."""

    def problems(self, result: Result) -> list[Problem]:
        if result.status is not Status.FAILED:
            return []
        return self.document.locate([replace(self.at, message=result.detail)])


class Services:
    """DataHub and each connection of a workspace, with the checks that they can be reached."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.gms = Gms(workspace.settings.datahub)
        self.catalogue = LiveCatalogue(self.gms).since(0)
        self.checker = Checker()
        self.clients: dict[str, Any] = {}
        """Those that have been opened, by name."""
        self.datahub = Check("datahub", self._reach_datahub)
        self.token = Check("token", partial(check_caller, self.gms), self.datahub)
        self.topics = Check("proposal topics", self._reach_topics)
        self.connections = {
            name: Check(f"connection {name}", partial(self._reach, name))
            for name in workspace.settings_file.connections.kinds or ()
        }

    async def aclose(self) -> None:
        await self.checker.stop()
        for each in (self.gms, *self.clients.values()):
            await each.close()

    async def _reach_datahub(self) -> str:
        await self.gms.check()
        return self.gms.settings.url

    async def _reach_topics(self) -> str:
        settings = self.workspace.settings
        proposer = KafkaProposer(Gms(settings.datahub), settings.source.kafka)
        try:
            return await proposer.check()
        finally:
            await proposer.close()

    async def _reach(self, name: str) -> str:
        if any(place[:2] == ("connections", name) for place in self.workspace.settings_file.unset):
            raise Skipped("a variable in its settings is not set")
        self.clients[name] = self.workspace.settings.connection[name].open(name)
        await self.clients[name].check()
        return "as far as can be told without sending"


async def check_online(workspace: Workspace) -> list[Problem]:
    async with aclosing(Services(workspace)) as services:
        started = [(each, services.checker.start(each.check)) for each in online_checks(services)]
        return sorted({problem for each, result in started for problem in each.problems(await result)})


def online_checks(services: Services) -> Iterator[Placed]:
    settings = services.workspace.settings_file.document
    for check in (services.datahub, services.token):
        yield Placed(check, settings, Mistake(("datahub",), "", on_key=True))
    if services.gms.settings.write == "kafka":
        yield Placed(services.topics, settings, Mistake(("datahub", "write"), ""))
    for name, check in services.connections.items():
        yield Placed(check, settings, Mistake(("connections", name), "", on_key=True))
    for pipeline in services.workspace.pipelines:
        if pipeline.mode != "disabled":
            yield from _channels(pipeline, services)
            yield from _projects(pipeline, services)
            yield from _names(pipeline, services)
            yield from _privileges(pipeline, services)


def channels_of(pipeline: NativePipeline) -> Iterator[tuple[str, str, Place]]:
    """Each Slack channel that a step or its approval names outright, with its connection and its place."""
    for written in pipeline.steps:
        for step in filter(None, (written, written.approval.request if written.approval else None)):
            within = written.place if step is written else (*written.place[:-1], "approve")
            if isinstance(step.action, Slack) and step.connection:
                for channel in step.action.channels:
                    yield step.connection, channel, _place_of(channel, pipeline.document, within)


def _channels(pipeline: NativePipeline, services: Services) -> Iterator[Placed]:
    async def attempt(connection: str, channel: str) -> None:
        await services.clients[connection].check_channel(channel)

    for connection, channel, place in channels_of(pipeline):
        name = f"channel {channel} of {connection}"
        check = Check(name, partial(attempt, connection, channel), services.connections[connection])
        yield Placed(check, pipeline.document, Mistake(place, ""))


def _projects(pipeline: NativePipeline, services: Services) -> Iterator[Placed]:
    async def see(connection: str, project: str) -> None:
        await services.clients[connection].check_project(project)

    async def fill_in(connection: str, project: str, form: Form) -> None:
        await services.clients[connection].check_form(project, form)

    for number, step in enumerate(pipeline.steps, 1):
        ticket, connection = step.action, step.connection or ""
        if not (isinstance(ticket, Ticket) and (project := ticket.fixed_project)):
            continue
        seen = Check(
            f"project {project} of {connection}",
            partial(see, connection, project),
            services.connections[connection],
        )
        yield Placed(seen, pipeline.document, Mistake(_place_of(project, pipeline.document, step.place), ""))
        form = ticket.form(is_resolved=bool(pipeline.tracking) and not step.is_on_close)
        filled = Check(
            f"tickets of {pipeline.name}, step {number}", partial(fill_in, connection, project, form), seen
        )
        yield Placed(filled, pipeline.document, Mistake(step.place, ""))


def _names(pipeline: NativePipeline, services: Services) -> Iterator[Placed]:
    for step in pipeline.steps:
        for entity_type, name in getattr(step.action, "references", list)():
            attempt = partial(resolve, services.catalogue, entity_type, name)
            check = Check(f"{entity_type} {name}", attempt, services.datahub)
            yield Placed(
                check, pipeline.document, Mistake(_place_of(name, pipeline.document, step.place), "")
            )
    more = pipeline.tracking.clauses if pipeline.tracking else ()
    for clause, leaf in (
        *pipeline.criteria.leaves(),
        *((it, leaf) for it in more for leaf in it.condition.leaves()),
    ):
        for each in (leaf, *leaves_on_items(leaf)):
            if (
                isinstance(each, OnField)
                and (types := _types_behind(each, pipeline))
                and types <= _SEARCHABLE
            ):
                yield from _names_in(each, sorted(types), clause.document, services)


def _names_in(leaf: OnField, types: list[str], document: Document, services: Services) -> Iterator[Placed]:
    under = [part for each in leaf.test.parts() if isinstance(each, Under) for part in each.parts()]
    for part in leaf.test.parts():
        if not isinstance(part, Glob) or re.search(r"[*?]|^__", part.written):
            continue
        name = part.written
        at = Mistake(_place_of(name, document, leaf.place), "", is_warning=True)
        sought = types + (["glossaryNode"] if part in under and "glossaryTerm" in types else [])
        if not name.startswith("urn:"):
            attempt = partial(_require, services.catalogue, sought, name)
            check = Check(f"matching {' or '.join(sought)} {name}", attempt, services.datahub)
            yield Placed(check, document, at, is_advice=True)
        if part not in under and NESTED_TYPES.issuperset(types):
            attempt = partial(_childless, services.catalogue, types, name)
            check = Check(f"beneath {' or '.join(types)} {name}", attempt, services.datahub)
            yield Placed(check, document, at, is_advice=True)


async def _childless(catalogue: Catalogue, types: list[str], name: str) -> None:
    urns = (
        [name]
        if name.startswith("urn:")
        else [it for each in types for it in await catalogue.named(each, name)]
    )
    if beneath := [child for urn in urns for child in await children(catalogue, urn)]:
        first = await display_name(catalogue, beneath[0])
        raise Refused(
            f"this leaves out what is beneath it, such as {first}; to take that in, write {{under: {name}}}"
        )


def _privileges(pipeline: NativePipeline, services: Services) -> Iterator[Placed]:
    """Policies may differ from one entity to the next, so a sample proves nothing and can only warn."""
    for step in pipeline.steps:
        for check in privilege_checks(pipeline, step.action, services.gms, services.catalogue):
            yield Placed(
                check.after(services.token),
                pipeline.document,
                Mistake(step.place, "", is_warning=True),
            )
    if pipeline.tracking and pipeline.tracking.publish:
        at = Mistake(("publish",), "", on_key=True, is_warning=True)
        for check in publishing_checks(pipeline, services.gms):
            yield Placed(check.after(services.token), pipeline.document, at)


def _types_behind(leaf: OnField, pipeline: NativePipeline) -> set[str]:
    if not isinstance(leaf, OnChange):
        return set((FIELDS.get(leaf.name) or COLUMN_FIELDS[leaf.name]).refers_to)
    fields = [KINDS[kind].fields.get(leaf.name) for kind in pipeline.criteria.kinds]
    return {each for field in fields if field for each in types_of(field.refers_to or "text")}


async def _require(catalogue: Catalogue, types: list[str], name: str) -> None:
    """A tag, term or owner can be in use without an entity of its own, and search does not find those."""
    if any([await catalogue.named(entity_type, name) for entity_type in types]):
        return
    for entity_type, spelling in product(types, {name, name.lower(), name.upper(), name.title()}):
        if (await assets(catalogue, urn_for(entity_type, spelling), most=1)).urns:
            return
    raise Refused(f"this matches nothing today: DataHub has no {' or '.join(types)} called '{name}'")


def _place_of(text: str, document: Document, within: Place) -> Place:
    return next(
        (place for place, value in document.texts(within) if value.lstrip("#") == text.lstrip("#")), within
    )
