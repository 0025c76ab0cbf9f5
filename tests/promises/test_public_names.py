"""What the user docs show keeps its name. To add to the list: python -m tests.promises.test_public_names"""

import asyncio
import dataclasses
import inspect
import json
import tempfile
from pathlib import Path

import typer

import mcl_actions
from mcl_actions.actions.registry import built_in
from mcl_actions.changes.kinds import KINDS
from mcl_actions.cli.main import app
from mcl_actions.delivery.metrics import Metrics
from mcl_actions.store.states import Status
from tests.rig.console import serving
from tests.rig.worker import command

PINNED = Path(__file__).with_name("public_names.txt")
LISTED_ONCE = ("when", "until", "unless", "where", "must", "before", "after", "expect", "do", "on_close")
ROUTES = ("/healthz", "/readyz", "/metrics")
"""The console's pages and forms are for people, and may change."""
MEMBERS = {
    "Action": "shorthand looks_up plan perform",
    "Attempt": "id payload pipeline execution_id",
    "Catalogue": "aspects related named",
    "Change": "kind initial to_json",
    "Effect": "payload summary",
    "Event": "urn entity_type aspect change_type before after",
    "Execution": "pipeline entity event changes matches catalogue",
    "Matcher": "shorthand matches",
    "Template": "render",
    "Write": "entity facet key value column role force",
    "WriteAction": "writes",
}
"""The documented members. The classes have others, which are the engine's own."""


def python_names():
    sample = mcl_actions.event_from_json(
        {"entityUrn": "urn:li:tag:a", "aspectName": "status", "aspect": {"value": {}}, "changeType": "UPSERT"}
    )
    for name in mcl_actions.__all__:
        exported = getattr(mcl_actions, name)
        yield f"python {name}"
        if inspect.isfunction(exported):
            yield from (
                f"python {name}({parameter}=)" for parameter in inspect.signature(exported).parameters
            )
        fields = (
            [field.name for field in dataclasses.fields(exported)]
            if dataclasses.is_dataclass(exported)
            else []
        )
        present = {*fields, *dir(sample if name == "Event" else exported)}
        yield from (
            f"python {name}.{member}" for member in MEMBERS.get(name, "").split() if member in present
        )


def command_names(group, path="command"):
    for parameter in group.params:
        yield from (
            f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts) if flag[0] == "-"
        )
    for name, subcommand in getattr(group, "commands", {}).items():
        yield f"{path} {name}"
        yield from command_names(subcommand, f"{path} {name}")


def keys_in(schema, root, path, seen=()):
    """Every key's path, but for those inside conditions and steps, which are listed once on their own."""
    if isinstance(schema, list):
        for each in schema:
            yield from keys_in(each, root, path, seen)
    elif isinstance(schema, dict) and path.count(".") < 4:
        if (reference := schema.get("$ref")) and reference not in seen:
            yield from keys_in(root["$defs"][reference.rpartition("/")[2]], root, path, (*seen, reference))
        for key, inner in schema.get("properties", {}).items():
            yield f"{path}.{key}"
            if key not in LISTED_ONCE:
                yield from keys_in(inner, root, f"{path}.{key}", seen)
        for keyword in ("anyOf", "oneOf", "allOf", "items", "additionalProperties"):
            yield from keys_in(schema.get(keyword), root, path, seen)


def yaml_names():
    with tempfile.TemporaryDirectory() as empty:
        for file in ("pipeline", "filter", "settings"):
            schema = json.loads(command("schema", file, "-w", empty).stdout)
            yield from keys_in(schema, schema, f"yaml {file}")
            if file == "filter":
                yield from keys_in(schema["properties"]["where"], schema, "yaml where...", ())
    for name, action in built_in().actions.items():
        yield f"action {name}"
        yield from (f"action {name}.{field.alias or key}" for key, field in action.model_fields.items())
    for name, kind in KINDS.items():
        yield f"kind {name}"
        yield from (f"kind {name}: {field}" for field in kind.fields)


async def route_names():
    with tempfile.TemporaryDirectory() as folder:
        async with serving(Path(folder), "{name: any, when: tag.added, do: [log]}") as console:
            routes = [(each.method, each.resource.canonical) for each in console.worker.site.router.routes()]
    return {f"route {method} {path}" for method, path in routes if method == "GET" and path in ROUTES}


def public_names():
    metrics = (
        family.name for family in Metrics().registry.collect() if family.name.startswith("mcl_actions_")
    )
    return {
        *python_names(),
        *asyncio.run(route_names()),
        *command_names(typer.main.get_command(app)),
        *(name.replace("....", ".") for name in yaml_names()),
        *(f"status {status}" for status in Status),
        *(f"metric {name}" for name in metrics),
    }


def test_no_public_name_is_gone_and_each_new_one_is_pinned():
    pinned, present = set(PINNED.read_text().splitlines()), public_names()
    assert sorted(pinned - present) == [], (
        "keep these, or give the upgrade step in CHANGELOG.md and unpin them"
    )
    assert sorted(present - pinned) == [], __doc__


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{name}\n" for name in sorted({*kept, *public_names()})))
