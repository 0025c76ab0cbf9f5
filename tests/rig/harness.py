"""Drives a real engine on a real store, from YAML, with a clock that only the test moves.

async with running(tmp_path, PIPELINE_YAML, datahub=datahub, inbox=inbox) as rig:
    await rig.feed(mcl.event(...))     # take in, and do all that is due
    await rig.follow()                 # feed the stand-in's log until it stays quiet
    await rig.advance(60)              # let a minute pass, doing things as they come due
    rig.statuses(), rig.entries(), rig.effects()
"""

import asyncio
import textwrap
import uuid
from contextlib import asynccontextmanager

import yaml

from mcl_actions.events.event import Event
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.program import Program
from mcl_actions.store import history, operations
from mcl_actions.store.findings import findings
from mcl_actions.workspace.workspace import load_workspace
from tests.rig.mcl import TIME_MS
from tests.rig.waiting import free_port

WEBHOOK_SECRET = "whsec_" + "c2lnbmluZy1rZXktZm9yLXRoZS10ZXN0cy0xMjM0"
UI_URL = "https://datahub.example.com"


class Clock:
    def __init__(self, now=TIME_MS / 1000):
        self.now = now

    def __call__(self):
        return self.now


def settings_for(*, datahub=None, inbox=None, **more):
    """Every address is explicit; what a test does not supply is a closed port. `more` is merged in."""
    closed = f"127.0.0.1:{free_port()}"
    kafka = {"bootstrap": closed, "schema_registry": f"http://{closed}/"}
    settings = {
        "datahub": {"url": datahub.url if datahub else f"http://{closed}", "ui_url": UI_URL},
        "source": {"kafka": kafka},
        "listen": f"127.0.0.1:{free_port()}",
    }
    if datahub and datahub.bootstrap:
        topics = {role: getattr(datahub.topics, role) for role in ("versioned", "timeseries", "failed")}
        group = f"group-{datahub.topics.versioned}"
        kafka.update(
            bootstrap=datahub.bootstrap, schema_registry=datahub.registry_url, topics=topics, group=group
        )
    if inbox:
        settings["connections"] = {
            "slack": {"slack": {"token": inbox.slack_token, "api_url": inbox.slack_api_url}},
            "audit": {"webhook": {"url": inbox.webhook_url, "secrets": [WEBHOOK_SECRET]}},
            "teams": {"teams": {"url": inbox.teams_url}},
        }
    return merged(settings, more)


def merged(base, more):
    """Maps are merged key by key, and None deletes."""
    if not (isinstance(base, dict) and isinstance(more, dict)):
        return more
    both = {key: merged(base.get(key), value) for key, value in more.items()}
    return {key: value for key, value in (base | both).items() if value is not None}


def write_workspace(root, *pipelines, settings, files=None):
    """`files` adds others by their path in the workspace, such as actions/mine.py."""
    (root / "pipelines").mkdir(parents=True, exist_ok=True)
    for old in (root / "pipelines").glob("pipeline-*.yaml"):
        old.unlink()
    texts = {f"pipelines/pipeline-{number}.yaml": text for number, text in enumerate(pipelines)}
    for name, text in {"mcl-actions.yaml": yaml.safe_dump(settings), **texts, **(files or {})}.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(textwrap.dedent(text), encoding="utf-8")
    return root


@asynccontextmanager
async def running(
    root, *pipelines, datahub=None, inbox=None, settings=None, files=None, clock=None, **options
):
    """To restart, enter it again with the same `root` and `clock`. `options`: scope, dry_run."""
    settings = merged(settings_for(datahub=datahub, inbox=inbox), settings or {})
    workspace = load_workspace(write_workspace(root, *pipelines, settings=settings, files=files))
    clock = clock or Clock()
    async with Engine.open(
        workspace, options.pop("scope", "live"), clock=clock, **{"is_worker": True} | options
    ) as engine:
        yield Rig(engine, workspace, settings, clock, datahub)


class Rig:
    def __init__(self, engine, workspace, settings, clock, datahub):
        self.engine, self.workspace, self.settings, self.clock = engine, workspace, settings, clock
        self.database = engine.database
        self._datahub = datahub
        self._followed = len(datahub.records) if datahub else 0

    async def take(self, *events):
        return await self.engine.take([(uuid.uuid4().hex, event) for event in events])

    async def feed(self, *events):
        ids = await self.take(*events)
        await self.run_due()
        return ids

    async def run_due(self):
        await self.engine.run_due()

    async def follow(self):
        """What the stand-in has logged since the rig started, our own writes included."""
        for _ in range(100):
            records = self._datahub.records[self._followed :]
            if not records:
                return
            self._followed += len(records)
            await self.feed(*map(Event, records))
        raise AssertionError("the change log never went quiet")

    async def advance(self, seconds, *, beside=()):
        """The workers `beside` it race it on the same clock, which moves only while all of them are idle.

        Otherwise it could leap to the end of a lease whose request is still in flight.
        """
        end, engines = self.clock.now + seconds, [rig.engine for rig in (self, *beside)]
        while True:
            await asyncio.gather(*(engine.run_due() for engine in engines))
            if self.clock.now >= end:
                return
            self.clock.now = min(end, *(engine.next_at for engine in engines))

    async def edit(self, *pipelines, settings=None):
        """As a reload does."""
        self.settings = merged(self.settings, settings or {})
        self.workspace = load_workspace(
            write_workspace(self.workspace.root, *pipelines, settings=self.settings)
        )
        await self.engine.load(Program.of(self.workspace))

    async def turn_until(self, condition):
        """For a test that keeps a request in flight, which `run_due` would wait for."""
        while not condition():
            await self.engine.scheduler.turn()
            await self.engine.scheduler.wait()

    def operate_only(self, operation, **search):
        """`retry`, `release` or `discard`, on what `history.Search(**search)` finds."""
        seqs = self.database.read_now(lambda tx: history.sequences(tx, history.Search(**search)))
        return self.database.write_now(lambda tx: operations.OPERATIONS[operation][0](tx, seqs, "a test"))

    async def operate(self, operation, **search):
        count = self.operate_only(operation, **search)
        await self.run_due()
        return count

    def entries(self, **search):
        """Oldest first."""
        return self.database.read_now(lambda tx: history.page(tx, history.Search(**search), most=100_000))[
            ::-1
        ]

    def findings(self, **search):
        """Oldest first."""
        return self.database.read_now(lambda tx: findings.page(tx, findings.Search(**search)))

    def statuses(self, **search):
        return [entry.status for entry in self.entries(**search)]

    def effects(self, **search):
        entries = self.entries(**search)
        by_execution = self.database.read_now(lambda tx: history.effects_of(tx, entries))
        return [effect for entry in entries for effect in by_execution[entry.seq]]
