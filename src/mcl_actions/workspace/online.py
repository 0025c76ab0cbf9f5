"""What only DataHub and the destinations can tell: tokens, privileges, channels and names. It only reads."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

from mcl_actions.actions.connection import Client
from mcl_actions.actions.writes.incident import RaiseIncident
from mcl_actions.actions.writes.step import WriteStep
from mcl_actions.actions.writes.write_action import WritesToDataHub
from mcl_actions.changes.kinds import KINDS
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.hierarchy import NESTED_TYPES, assets, children
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.metadata_model import AnyText, lacks
from mcl_actions.datahub.names import display_name, resolve, types_of, urn_for
from mcl_actions.datahub.privileges import require_privilege
from mcl_actions.datahub.search import scroll
from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Mistake, Place
from mcl_actions.documents.problems import Problem
from mcl_actions.errors import DeliveryError, Refused
from mcl_actions.filters.conditions import OnChange, OnField
from mcl_actions.filters.predicates import Glob, Under
from mcl_actions.filters.vocabulary import FIELDS
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.tracking import urn_of_test
from mcl_actions.secrets import redact
from mcl_actions.workspace.lint_writes import chosen_types, matched_types
from mcl_actions.workspace.workspace import Workspace

_SEARCHABLE = frozenset({"tag", "glossaryTerm", "domain", "container", "corpGroup", "corpuser"})

_Check = tuple[Document, Mistake, Callable[[], Awaitable[object]]]
"""Where to report a failure, with the start of its message, and what to try."""


async def check_online(workspace: Workspace) -> list[Problem]:
    gms, settings = Gms(workspace.settings.datahub), workspace.settings_file.document
    clients: dict[str, Client] = {}
    try:
        clients.update((name, each.open(name)) for name, each in workspace.settings.connection.items())
        services: dict[str | None, _Check] = {
            None: (settings, Mistake(("datahub",), "", on_key=True), gms.check)
        }
        for name, client in clients.items():
            services[name] = (settings, Mistake(("connections", name), "", on_key=True), client.check)
        failures = dict(zip(services, await asyncio.gather(*map(_run, services.values())), strict=True))
        working = {name: client for name, client in clients.items() if not failures[name]}
        checks: list[_Check] = []
        catalogue = LiveCatalogue(gms).since(0)
        for pipeline in workspace.pipelines:
            if pipeline.mode != "disabled":
                checks += _channels(pipeline, working)
                if not failures[None]:
                    checks += [*_names(pipeline, catalogue), *_privileges(pipeline, gms, catalogue)]
        found = [*failures.values(), *[await _run(check) for check in checks]]
        return sorted({problem for problems in found for problem in problems})
    finally:
        for each in (gms, *clients.values()):
            await each.close()


async def _run(check: _Check) -> list[Problem]:
    document, at, attempt = check
    try:
        await attempt()
    except DeliveryError as error:
        message = redact(f"{at.message}{error}")
        return document.locate([Mistake(at.place, message, at.word, at.on_key, at.is_warning)])
    return []


def _channels(pipeline: NativePipeline, clients: dict[str, Any]) -> Iterator[_Check]:
    for written in pipeline.steps:
        for step in filter(None, (written, written.approval.request if written.approval else None)):
            within = written.place if step is written else (*written.place[:-1], "approve")
            for channel in getattr(step.action, "channels", ()) if step.connection in clients else ():
                check = partial(clients[step.connection or ""].check_channel, channel)
                yield pipeline.document, Mistake(_place_of(channel, pipeline.document, within), ""), check


def _names(pipeline: NativePipeline, catalogue: Catalogue) -> Iterator[_Check]:
    for step in pipeline.steps:
        for entity_type, name in getattr(step.action, "references", list)():
            at = Mistake(_place_of(name, pipeline.document, step.place), "")
            yield pipeline.document, at, partial(resolve, catalogue, entity_type, name)
    more = pipeline.tracking.clauses if pipeline.tracking else ()
    for clause, leaf in (
        *pipeline.criteria.leaves(),
        *((it, leaf) for it in more for leaf in it.condition.leaves()),
    ):
        if isinstance(leaf, OnField) and (types := _types_behind(leaf, pipeline)) and types <= _SEARCHABLE:
            yield from _names_in(leaf, sorted(types), clause.document, catalogue)


def _names_in(leaf: OnField, types: list[str], document: Document, catalogue: Catalogue) -> Iterator[_Check]:
    under = [part for each in leaf.test.parts() if isinstance(each, Under) for part in each.parts()]
    for part in leaf.test.parts():
        if not isinstance(part, Glob) or re.search(r"[*?]|^__", part.written):
            continue
        name, place = part.written, _place_of(part.written, document, leaf.place)
        groups = ["glossaryNode"] if part in under and "glossaryTerm" in types else []
        if not name.startswith("urn:"):
            at = Mistake(place, "this matches nothing today: ", is_warning=True)
            yield document, at, partial(_require, catalogue, types + groups, name)
        if part not in under and NESTED_TYPES.issuperset(types):
            yield document, Mistake(place, "", is_warning=True), partial(_childless, catalogue, types, name)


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


def _privileges(pipeline: NativePipeline, gms: Gms, catalogue: Catalogue) -> Iterator[_Check]:
    """Policies may differ from one entity to the next, so a sample proves nothing and can only warn."""

    async def on_a_sample(entity_type: str, deletes: bool) -> None:
        for urn in (await scroll(gms, [entity_type], count=1)).urns:
            await require_privilege(gms, urn, deletes=deletes)

    async def to_create(tag: str) -> None:
        if not await catalogue.named("tag", tag):
            await require_privilege(gms, await resolve(catalogue, "tag", tag))

    def checks_of(action: object) -> Iterator[Callable[[], Awaitable[None]]]:
        if isinstance(action, RaiseIncident):
            yield partial(require_privilege, gms, "urn:li:incident:any")
        elif isinstance(action, WriteStep):
            writes = action.sketch("dataset")
            deletes = any(it.facet == "aspect" and it.value is None and "/" not in it.key for it in writes)
            for entity_type in chosen_types(pipeline, action) or ["dataset"]:
                yield partial(on_a_sample, entity_type, deletes)
            for tag in (it.key for it in writes if it.facet == "tag" and it.value):
                if not tag.startswith("urn:li:"):
                    yield partial(to_create, "any" if isinstance(tag, AnyText) else tag)
        elif isinstance(action, WritesToDataHub):
            yield partial(on_a_sample, "dataset", False)

    for step in pipeline.steps:
        for check in checks_of(step.action):
            yield pipeline.document, Mistake(step.place, "", is_warning=True), check
    if pipeline.tracking and pipeline.tracking.publish:
        at, types = Mistake(("publish",), "", on_key=True, is_warning=True), matched_types(pipeline)
        yield pipeline.document, at, partial(require_privilege, gms, urn_of_test(pipeline.name))
        for entity_type in ["dataset"] if "dataset" in types else types:
            if not lacks(entity_type, "testResults"):
                yield pipeline.document, at, partial(on_a_sample, entity_type, False)


def _types_behind(leaf: OnField, pipeline: NativePipeline) -> set[str]:
    if not isinstance(leaf, OnChange):
        return set(FIELDS[leaf.name].refers_to)
    fields = [KINDS[kind].fields.get(leaf.name) for kind in pipeline.criteria.kinds]
    return {each for field in fields if field for each in types_of(field.refers_to or "text")}


async def _require(catalogue: Catalogue, types: list[str], name: str) -> None:
    """A tag, term or owner can be in use without an entity of its own, and search does not find those."""
    if any([await catalogue.named(entity_type, name) for entity_type in types]):
        return
    for entity_type, spelling in product(types, {name, name.lower(), name.upper(), name.title()}):
        if (await assets(catalogue, urn_for(entity_type, spelling), most=1)).urns:
            return
    raise Refused(f"DataHub has no {' or '.join(types)} called '{name}'")


def _place_of(text: str, document: Document, within: Place) -> Place:
    return next(
        (place for place, value in document.texts(within) if value.lstrip("#") == text.lstrip("#")), within
    )
