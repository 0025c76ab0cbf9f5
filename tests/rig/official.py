"""Pipeline files in the official framework's form, and workers that run them in this process."""

import asyncio
import json
from contextlib import asynccontextmanager, closing

import yaml
from typer.testing import CliRunner

from mcl_actions.cli.launch import Launch, workspace_fleet
from mcl_actions.cli.main import app
from mcl_actions.errors import Error
from mcl_actions.store import history
from mcl_actions.store.database import Database
from mcl_actions.workspace.workspace import load_settings
from tests.rig import mcl
from tests.rig.harness import merged, settings_for, write_workspace
from tests.rig.waiting import eventually_async, free_port
from tests.rig.worker import QUICK_REBALANCE

PLUGINS = "tests.rig.official_plugins"
CHANGE_LOG, ENTITY_CHANGE = "MetadataChangeLogEvent_v1", "EntityChangeEvent_v1"


def kafka_source(datahub=None, **connection):
    """Without a stand-in on Kafka, every address is a closed port."""
    closed = f"127.0.0.1:{free_port()}"
    config = {"connection": {"bootstrap": closed, "schema_registry_url": f"http://{closed}/"}}
    if datahub:
        topics = datahub.topics
        config = {
            "connection": {
                "bootstrap": datahub.bootstrap,
                "schema_registry_url": datahub.registry_url,
                "consumer_config": QUICK_REBALANCE,
            },
            "topic_routes": {
                "mcl": topics.versioned,
                "mcl_timeseries": topics.timeseries,
                "pe": topics.platform,
            },
        }
    return {"type": "kafka", "config": merged(config, {"connection": connection})}


def official(action="hello_world", config=None, *, name="theirs", source=None, **keys):
    return {
        "name": name,
        "source": source or kafka_source(),
        "action": {"type": action, "config": config},
        **keys,
    }


def install(root, *files, **settings):
    """Makes `root` a workspace with these files, and returns their paths."""
    texts = [each if isinstance(each, str) else yaml.safe_dump(each, sort_keys=False) for each in files]
    write_workspace(root, *texts, settings=settings_for(**settings))
    return [root / "pipelines" / f"pipeline-{number}.yaml" for number in range(len(files))]


class Recording:
    """What the `Recorder` plugin wrote."""

    def __init__(self, path):
        self.path = path

    def file(self, config=None, **keys):
        return official(f"{PLUGINS}:Recorder", {"to": str(self.path), **(config or {})}, **keys)

    def calls(self, call=None):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [each for each in map(json.loads, lines) if call in (None, each["call"])]

    def envelopes(self):
        return [each["envelope"] for each in self.calls("act")]

    def tables(self):
        return [each["event"]["entityUrn"].split(",")[1] for each in self.envelopes()]


def entity_change(category="TAG", operation="ADD", modifier="urn:li:tag:pii", *, table="orders", **more):
    event = {
        "entityType": "dataset",
        "entityUrn": mcl.dataset(table),
        "category": category,
        "operation": operation,
        "modifier": modifier,
        "auditStamp": mcl.STAMP,
        "version": 0,
    }
    return {"event_type": ENTITY_CHANGE, "event": merged(event, more), "meta": {}}


def change_log(aspect, after, **details):
    text = json.dumps(mcl.record(aspect, None, after, **details), default=bytes.decode)
    return {
        "event_type": CHANGE_LOG,
        "event": merged({}, {k: v for k, v in json.loads(text).items() if v}),
        "meta": {},
    }


def invoke(*arguments):
    """The command, in this process. A user's mistake is added to `.text`, as the real one prints it."""
    result = CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": "300"})
    if not isinstance(result.exception, Error | SystemExit | None):
        raise result.exception
    result.text = result.output + (str(result.exception) if isinstance(result.exception, Error) else "")
    return result


def replay(root, envelopes, *flags):
    log = root / "failed_events.log"
    log.write_text("".join(json.dumps(each) + "\n" for each in envelopes))
    return invoke("run", root, "--from", log, *flags)


def entries(root):
    """The workspace's history, oldest first."""
    with closing(Database.open(load_settings(root).state, root)) as database:
        return database.read_now(lambda tx: history.page(tx, history.Search(), most=10_000))[::-1]


def statuses(root):
    return [entry.status for entry in entries(root)]


@asynccontextmanager
async def working(root, *, ready=True, dry_run=False):
    """The workspace's worker, until the block ends."""
    fleet, stop = workspace_fleet(root), asyncio.Event()
    with closing(Database.open(fleet.settings.state, root)) as database:
        worker = Launch(dry_run).worker(fleet, database)
        task = asyncio.create_task(worker.run(stop, listen=False))

        async def has_started():
            if task.done():
                task.result()
            return all(each.source for each in worker.engines) and not (
                ready and await worker.health.problems()
            )

        try:
            await eventually_async(has_started, timeout=60, what="the worker is ready")
            yield worker
        except BaseException:
            print("problems:", await worker.health.problems())
            raise
        finally:
            stop.set()
            await task


async def problem_with(worker, words):
    async def named():
        return next((each for each in await worker.health.problems() if words in each), None)

    return await eventually_async(named, what=f"health names '{words}'")
