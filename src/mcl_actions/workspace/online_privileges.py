"""The privileges that a pipeline's writes need, each as a check on one entity of the type."""

from collections.abc import Iterator
from functools import partial

from mcl_actions.actions.action import Action
from mcl_actions.actions.writes.incident import RaiseIncident
from mcl_actions.actions.writes.step import WriteStep
from mcl_actions.actions.writes.write_action import WritesToDataHub
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.metadata_model import AnyText, lacks
from mcl_actions.datahub.names import resolve
from mcl_actions.datahub.privileges import require_privilege
from mcl_actions.datahub.search import scroll
from mcl_actions.datahub.urn import schema_field_urn
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.tracking import urn_of_test
from mcl_actions.workspace.checks import Check, Skipped
from mcl_actions.workspace.lint_writes import chosen_types, matched_types


def privilege_checks(
    pipeline: NativePipeline, action: Action, gms: Gms, catalogue: Catalogue
) -> Iterator[Check]:
    if isinstance(action, RaiseIncident):
        yield Check("privilege to raise an incident", partial(require_privilege, gms, "urn:li:incident:any"))
    elif isinstance(action, WriteStep):
        yield from _of_a_write(pipeline, action, gms, catalogue)
    elif isinstance(action, WritesToDataHub):
        yield _on_a_sample(gms, "dataset")


def publishing_checks(pipeline: NativePipeline, gms: Gms) -> Iterator[Check]:
    yield Check(
        f"privilege to publish {pipeline.name}", partial(require_privilege, gms, urn_of_test(pipeline.name))
    )
    types = matched_types(pipeline)
    for entity_type in ["dataset"] if "dataset" in types else types:
        if not lacks(entity_type, "testResults"):
            yield _on_a_sample(gms, entity_type)


def _of_a_write(
    pipeline: NativePipeline, action: WriteStep, gms: Gms, catalogue: Catalogue
) -> Iterator[Check]:
    writes = action.sketch("dataset")
    if action.facet == "property" and action.writes_columns():
        # A column's properties are on an entity of its own, where its tags and terms are on the table.
        yield Check("privilege to edit a column's properties", partial(_to_edit_a_column, gms))
    if not (action.facet == "property" and str(action.target) == "column"):
        deletes = any(it.facet == "aspect" and it.value is None and "/" not in it.key for it in writes)
        for entity_type in chosen_types(pipeline, action) or ["dataset"]:
            yield _on_a_sample(gms, entity_type, deletes=deletes)
    for tag in (it.key for it in writes if it.facet == "tag" and it.value):
        if not tag.startswith("urn:li:"):
            name = "any" if isinstance(tag, AnyText) else tag
            yield Check(f"privilege to create the tag {name}", partial(_to_create, gms, catalogue, name))


def _on_a_sample(gms: Gms, entity_type: str, *, deletes: bool = False) -> Check:
    async def attempt() -> str:
        return await require_privilege(gms, await _sample(gms, entity_type), deletes=deletes)

    return Check(f"privilege to {'delete from' if deletes else 'edit'} a {entity_type}", attempt)


async def _to_edit_a_column(gms: Gms) -> str:
    return await require_privilege(gms, schema_field_urn(await _sample(gms, "dataset"), "any"))


async def _to_create(gms: Gms, catalogue: Catalogue, tag: str) -> str:
    if await catalogue.named("tag", tag):
        return "it exists already"
    return await require_privilege(gms, await resolve(catalogue, "tag", tag))


async def _sample(gms: Gms, entity_type: str) -> str:
    found = (await scroll(gms, [entity_type], count=10)).urns
    if not found:
        raise Skipped(f"DataHub has no {entity_type} to ask about")
    return found[0]
