"""The form of a pipeline that a backfill runs."""

from dataclasses import replace
from itertools import compress

import orjson

from mcl_actions.actions.log import Log
from mcl_actions.actions.writes.write_action import WritesToDataHub
from mcl_actions.errors import InputError
from mcl_actions.filters.mistakes import unknown
from mcl_actions.pipelines.definition import read_definition, write_definition
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.router import Router
from mcl_actions.pipelines.workspace import Workspace
from mcl_actions.pipelines.yaml_reader import read_documents
from mcl_actions.runtime.program import Program

_OF_FIRST_WRITES = (".added", ".changed", ".created", "entity.deprecated", ".raised", ".resolved")


def backfill_pipeline(workspace: Workspace, name: str, *, notify: bool) -> NativePipeline:
    pipeline = next((each for each in workspace.pipelines if each.name == name), None)
    if pipeline is None:
        raise InputError(
            unknown(name, "a pipeline of this workspace", [each.name for each in workspace.pipelines])
        )
    if pipeline.mode == "disabled":
        raise InputError(f"{name} is disabled; set its `mode` to live or dry_run")
    if not any(kind.endswith(_OF_FIRST_WRITES) and kind != "owner.changed" for kind in pipeline.rules.kinds):
        raise InputError(
            f"a backfill treats what it finds as new, so it gives none of the changes that {name} waits for"
        )
    return _narrowed(workspace, pipeline, notify)


def backfill_program(workspace: Workspace, pipeline: NativePipeline) -> Program:
    """It watches nothing and follows no columns: nothing that it reads has a previous value."""
    return Program(workspace.settings, [pipeline], Router([pipeline]), workspace.restore)


def _narrowed(workspace: Workspace, pipeline: NativePipeline, notify: bool) -> NativePipeline:
    """A revision of its own, so that work which is finished later, by anyone, still notifies nobody."""
    kept = [notify or isinstance(step.action, WritesToDataHub | Log) for step in pipeline.steps]
    if not any(kept):
        raise InputError(f"{pipeline.name} writes nothing to DataHub; add --notify to run its other steps")
    stored, written = read_definition(pipeline.definition), pipeline.document.data
    steps = written["do"] if isinstance(written["do"], list) else [written["do"]]
    narrowed = {key: value for key, value in written.items() if key not in ("tests", "wait")}
    narrowed["do"] = list(compress(steps, kept))
    text = orjson.dumps(narrowed, option=orjson.OPT_INDENT_2 | orjson.OPT_NON_STR_KEYS).decode()
    [document] = read_documents(replace(stored.pipeline, text=text), [])
    filters = [each for source in stored.filters for each in read_documents(source, [])]
    return workspace.restore(write_definition(document, filters, list(compress(stored.connections, kept))))
