"""What the commands cost, as processes, on a small input and on a large one.

The stand-in DataHub runs here, so CPU and memory are the command's alone.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.store.database import Database
from mcl_actions.workspace.cookbook import copy_cookbook
from tests.rig import mcl
from tests.rig.harness import settings_for, write_workspace
from tests.rig.postgres import Postgres

COLUMNS = [f"column_{number}" for number in range(12)]
MODELS_IN_A_MART = 50
BREAKING = "{name: breaking, when: {change: column.*, breaking: true}, where: {tags: gold}, do: log}"
TAGGER = "{name: tagger, when: owner.added, limit: {entities: 100000}, do: [add_tag: owned]}"
STARTER_RULES = ("pipelines/starter-rules.yaml", "filters/production.yaml")
ON_A_STORE = (
    ["scan", "--dry-run"],
    ["scan"],
    ["score", "--by", "owners"],
    ["findings", "list", "--csv"],
    ["backtest", "--since", "1d", "--pipeline", "tagger"],
    ["backfill", "tagger"],
    ["executions", "list", "--json"],
    ["undo", "--yes", "--pipeline", "tagger"],
    ["audit"],
)
LIBRARIES = "sqlalchemy, typer, rich.table, yaml, orjson"


def model(number):
    return mcl.dataset(f"analytics.mart_{number // MODELS_IN_A_MART}.model_{number}", "dbt")


def aspects_of(number, *, is_edited):
    """Each model reads two earlier ones of its mart. An edit changes its SQL and drops a column."""
    chance, first = random.Random(number), number - number % MODELS_IN_A_MART
    sources = [model(chance.randrange(first, number)) for _ in range(2)] if number > first else []
    columns = COLUMNS[:-1] if is_edited else COLUMNS
    described = [{"fieldPath": name, "description": f"The {name} of an order."} for name in columns]
    column_lineage = [
        {
            "upstreamType": "FIELD_SET",
            "upstreams": [f"urn:li:schemaField:({chance.choice(sources)},{name})"],
            "downstreamType": "FIELD",
            "downstreams": [f"urn:li:schemaField:({model(number)},{name})"],
        }
        for name in (columns if sources else ())
    ]
    sql = "select\n  " + ",\n  ".join(columns) + "\nfrom {{ ref('a') }} join {{ ref('b') }} using (id)"
    return {
        "datasetProperties": {"description": "Orders.", "customProperties": {"node_type": "model"}},
        "status": {"removed": False},
        "subTypes": {"typeNames": ["Model"]},
        "ownership": mcl.ownership(f"owner{number % 97}"),
        "globalTags": mcl.tags("gold" if number % 3 else "silver"),
        "schemaMetadata": mcl.schema(*described),
        "viewProperties": {"materialized": True, "viewLanguage": "SQL", "viewLogic": sql},
        "upstreamLineage": mcl.upstreams(*dict.fromkeys(sources)) | {"fineGrainedLineages": column_lineage},
    }


def write_ingestion_output(path, models, edited=()):
    """Indented, as the `file` sink writes it."""
    records = [
        {"entityType": "dataset", "entityUrn": model(number), "changeType": "UPSERT", "aspectName": name}
        | {"aspect": {"json": value}, "systemMetadata": {"lastObserved": mcl.TIME_MS, "runId": path.stem}}
        for number in range(models)
        for name, value in aspects_of(number, is_edited=number in edited).items()
    ]
    path.write_text("[\n" + ",\n".join(json.dumps(record, indent=4) for record in records) + "\n]")
    return path


def write_pipelines(root, count):
    """The recipes with their tests, over and over under new names."""
    copy_cookbook(root)
    recipes = {path: path.read_text() for path in sorted((root / "pipelines").glob("*.yaml"))}
    texts = list(recipes.values())
    for path in recipes:
        path.unlink()
    for number in range(count):
        text = re.sub(r"(?m)^name: .*", rf"\g<0>-{number}", texts[number % len(texts)])
        (root / f"pipelines/{number}.yaml").write_text(text)
    return root


def timed(label, *arguments, datahub=None):
    asked = len(datahub.requests) if datahub else 0
    command = [sys.executable, "-m", "mcl_actions", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    requests = f", {len(datahub.requests) - asked:,} requests" if datahub else ""
    print(f"{label:<46}{usage.ru_utime + usage.ru_stime:6.2f} s of CPU{requests}", flush=True)


def time_models(folder, models):
    old = write_ingestion_output(folder / "old.json", models)
    with DataHub() as datahub:
        assert datahub.load(old) == []
        root = write_workspace(folder / "workspace", BREAKING, settings=settings_for(datahub=datahub))
        for edits in (3, models // 10):
            edited = set(random.Random(0).sample(range(models), edits))
            new = write_ingestion_output(folder / "new.json", models, edited)
            size = f"{models:,} models, {edits:,} edited"
            timed(f"diff, {size}", "diff", old, new)
            timed(f"impact, {size}", "impact", old, new, "-w", root, datahub=datahub)


def time_pipelines(folder, count):
    root = write_pipelines(folder, count)
    for command in ("validate", "test"):
        timed(f"{command}, {count} pipelines", command, root)


def time_store(folder, tables):
    with DataHub() as datahub, Postgres() as postgres:
        for number in range(tables):
            for name, value in aspects_of(number, is_edited=False).items():
                datahub.put(model(number), name, value)
        stores = {"SQLite": f"sqlite:///{folder}/state.db", "PostgreSQL": postgres.new_database()}
        for kind, state in stores.items():
            source = {"kafka": None, "events_api": {}}
            settings = settings_for(datahub=datahub, state=state, source=source)
            files = {name: (Path(__file__).parents[1] / name).read_text() for name in STARTER_RULES}
            root = write_workspace(folder / kind, TAGGER, settings=settings, files=files)
            copying = [["store", "copy", postgres.new_database()]] if kind == "SQLite" else []
            for command in (*ON_A_STORE, *copying):
                label = f"{' '.join(command[:2])}, {tables:,} tables, {kind}"
                timed(label, *command, "-w", root, datahub=datahub)


def time_start(folder):
    """The commands that only read the store, beside the import of the libraries that they use."""
    Database.open("sqlite:///.mcl-actions/state.db", folder).close()
    for label, arguments in (
        ("the libraries alone", ["-c", f"import {LIBRARIES}; from pydantic import BaseModel"]),
        ("executions list, on an empty store", ["-m", "mcl_actions", "executions", "list", "-w", folder]),
    ):
        run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
        print(f"{label:<46}{min(timeit.repeat(run, number=1)):6.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, nargs="*", default=[100, 10_000])
    parser.add_argument("--pipelines", type=int, nargs="*", default=[20, 500])
    parser.add_argument("--tables", type=int, nargs="*", default=[100, 10_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_start(Path(folder))
    cases = {time_models: arguments.models, time_pipelines: arguments.pipelines, time_store: arguments.tables}
    for measure, sizes in cases.items():
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), size)


if __name__ == "__main__":
    main()
