"""The test rig. Every server listens on a free loopback port, on a thread or in a process of its own.

datahub: the stand-in DataHub, without Kafka. `.url`, `.registry_url`.
        put(urn, aspect, value, actor=, runId=, properties=)   get(urn, aspect)   exists(urn)
        delete(urn[, aspect])   load(ingestion_file)   restore_indices()   replay_upgrade()
        publish_platform_event(name, payload)   expire_cursors()
        .records (versioned MCLs: `Event(record)`)   .log.records["timeseries"|"failed"|"platform"]
        .proposals (what came over HTTP, as `.caller`)   .before_write = fn(proposals)
        .token   .personal_tokens   .required_headers   .log.layout   .store.templates   .store.clock
        .store.series.written(urn, aspect)   .secret_series (URNs)   .stale_hits (URNs)
    For a base path or TLS: `with DataHub(base_path="/gms", tls=context) as datahub`.
datahub_on_kafka: the same, emitting Avro to `kafka`: `.bootstrap`, `.topics.versioned` and so on.
inbox: Slack, Teams and a webhook receiver: `.slack_api_url`, `.slack_token`, `.slack_webhook_url`,
    `.teams_url`, `.webhook_url`. What was accepted is in `.slack`, `.teams` and `.webhooks`, each
    with `.to`, `.payload`, `.text` and `.request`. add_member(email), `.channel_errors`.
datahub and inbox both have:
        .requests (method, path, target, headers, body, json, status)   stop()   start()
        fail(status, times=, retry_after=, path=, body=)   fail_registry(status)   recover()
        .delay = seconds   .respond = fn(request) -> Reply | None
kafka: Apache Kafka if MCL_ACTIONS_TEST_KAFKA names its jars, else the embedded broker: `.bootstrap`,
    `.is_real`, create_topic(partitions=), produce(topic, values), messages(topic). It is shared:
    to stop a broker or add listeners, take `real_kafka` (which skips) and start an `ApacheKafka`.
postgres: a real server. new_database() gives a URL. stop(), start().
state: the URL of an empty store. A test that takes it runs on SQLite and on PostgreSQL.
shared_data: the folder of DataHub's public samples, from MCL_ACTIONS_TEST_DATA.

In every test, the installed SDK judges each proposal that mcl-actions sends or the stand-in accepts, and
with the sample data, DataHub's own schema judges each GraphQL request.

tests.rig.waiting has `eventually`, `eventually_async` and `free_port`.
tests.rig.mcl builds events and aspects.
tests.rig.official_cli.ingest(url, path) runs `datahub ingest` without its calls to public hosts.
"""

import gc
import logging
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mcl_actions import secrets
from mcl_actions.events.event import OWN_APP_SOURCE
from mcl_actions.sandbox import server as sandbox_server
from mcl_actions.sandbox.gms.backend import Backend
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.inbox import Inbox
from tests.rig import graphql_schema, sdk_model
from tests.rig.kafka import JARS_VARIABLE, new_topics, open_broker
from tests.rig.postgres import Postgres, find_binaries
from tests.rig.stores import cheap_stores

os.environ["DATAHUB_TELEMETRY_ENABLED"] = "false"
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

_IN_CI = os.environ.get("CI") == "true"
_SLOW_FIXTURES = {"kafka", "real_kafka", "postgres", "browser", "shared_data", "api_descriptions"}
_NO_KAFKA = f"{JARS_VARIABLE} does not name a folder of Apache Kafka's jars; see tests/rig/kafka-pom.xml"


def _lacking(reason):
    (pytest.fail if _IN_CI else pytest.skip)(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever needs a server of its own, or the sample data, is slow without saying so."""
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {}).values()
        if _SLOW_FIXTURES.intersection(item.fixturenames) or any(
            str(each).startswith("postgres") for each in parameters
        ):
            item.add_marker(pytest.mark.slow)
    # Each full collection would walk every module and test again.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


@pytest.fixture(autouse=True, scope="session")
def _cheap_stores():
    with cheap_stores():
        yield


@pytest.fixture(autouse=True)
def _own_secrets(monkeypatch):
    """What one test conceals must not be masked in another's messages."""
    monkeypatch.setattr(secrets, "_lasting", set(secrets._lasting))
    monkeypatch.setattr(secrets, "_rotating", dict(secrets._rotating))


@pytest.fixture(autouse=True)
def _own_logging():
    """A command that runs in this process logs to its test's output, which is closed afterwards."""
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    yield
    root.handlers[:] = handlers
    root.setLevel(level)


@pytest.fixture(autouse=True)
def proposals_to_judge():
    """Each is an entity type, an aspect and its value; for a patch, the value that resulted."""
    seen, submit = [], Backend.submit

    def watch(backend, proposals, *, queued):
        earlier = [backend.store.value(each.urn, each.aspect) for each in proposals]
        try:
            submit(backend, proposals, queued=queued)
        finally:
            for each, before in zip(proposals, earlier, strict=True):
                stored = backend.store.value(each.urn, each.aspect)
                is_ours = each.system.get("properties", {}).get("appSource") == OWN_APP_SOURCE
                patched = None if stored is before else stored
                if is_ours or patched is not None:
                    value = patched if each.change_type == "PATCH" else each.value
                    seen.append((each.urn.split(":")[2], each.aspect, value))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Backend, "submit", watch)
        yield seen
    assert sdk_model.objections(seen) == []


@pytest.fixture(autouse=True)
def graphql_to_judge(monkeypatch):
    """The requests that stand-ins have received. A test that sends a wrong one on purpose clears it."""
    seen, received = [], sandbox_server.Received

    def watch(*fields):
        request = received(*fields)
        if request.path.endswith("/api/graphql"):
            seen.append(request)
        return request

    monkeypatch.setattr(sandbox_server, "Received", watch)
    yield seen
    assert graphql_schema.objections(request.body for request in seen) == []


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("MCL_ACTIONS_TEST_DATA")
    if not folder:
        pytest.skip("MCL_ACTIONS_TEST_DATA does not name the folder of DataHub's public sample data")
    return Path(folder)


@pytest.fixture(scope="session")
def real_kafka():
    """Only a requirement: it starts nothing."""
    if not os.environ.get(JARS_VARIABLE):
        _lacking(_NO_KAFKA)


@pytest.fixture(scope="session")
def kafka(request):
    if _IN_CI:
        request.getfixturevalue("real_kafka")
    with open_broker() as broker:
        yield broker


@pytest.fixture(scope="session")
def postgres():
    if not find_binaries():
        _lacking("PostgreSQL's initdb is neither on the PATH nor under /usr/lib/postgresql")
    with Postgres() as server:
        yield server


@pytest.fixture
def needs_pgbouncer():
    if not shutil.which("pgbouncer"):
        _lacking("pgbouncer is not on the PATH")


@pytest.fixture(params=["sqlite", "postgresql"])
def state(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'state.db'}"
    return request.getfixturevalue("postgres").emptied_database()


@pytest.fixture
def datahub():
    with DataHub() as server:
        yield server


@pytest.fixture
def datahub_on_kafka(kafka):
    with DataHub(bootstrap=kafka.bootstrap, partition=0, topics=new_topics(kafka)) as server:
        yield server


@pytest.fixture(scope="session")
def api_descriptions():
    folder = os.environ.get("MCL_ACTIONS_TEST_APIS")
    if not folder:
        _lacking("MCL_ACTIONS_TEST_APIS does not name the folder of API descriptions that .ci/run fills")
    return Path(folder)


@pytest.fixture
def inbox():
    with Inbox() as server:
        yield server


@pytest.fixture
def glue_at(monkeypatch, tmp_path):
    """Settings for a local stand-in, with made-up credentials so that boto3 looks nowhere else."""
    pytest.importorskip("boto3")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in {
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": str(tmp_path / "none"),
        "SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return lambda url: {"glue": {"region": "eu-west-1", "endpoint_url": url}}
