import time

import orjson
import pytest
import yaml

from mcl_actions.actions.action import Attempt, Execution, Performed, Told, Withheld
from mcl_actions.actions.connection_kinds import ConnectionEntry
from mcl_actions.actions.registry import built_in
from mcl_actions.changes.diff import diff
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.ledger import NO_LEDGER
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.documents.validation import validated
from mcl_actions.filters.entity import Match
from mcl_actions.filters.lookups import look_up
from tests.actions.samples import unchanged

ACTIONS = built_in().actions


class Step:
    """One step with its connection, planned and performed without the engine: one attempt, and no retries."""

    def __init__(self, written, connection, gms):
        ((name, keys),) = yaml.safe_load(written).items()
        kind = connection.pop("kind", name) if connection else None
        settings = connection and ConnectionEntry.model_validate({kind: connection}).connection
        self.action = validated(ACTIONS[name], keys, {"connection": settings})
        self.client = settings and settings.open("out")
        self._gms = gms
        self._executions = 0
        self.results = {}
        self._told = {}

    async def plan(self, *events, digest=None, finding=None):
        catalogue = LiveCatalogue(self._gms).since(0)
        matches = []
        for event in events:
            entity = await look_up(event.urn, self.action.looks_up, catalogue, "https://hub.test", event)
            matches.append(Match(entity, event.provenance, tuple(diff(event)), finding=finding))
        self._executions += 1
        told = self._told.setdefault(finding.id, {}) if finding else {}
        is_closing = finding and finding.stage == "closed"
        execution = Execution(
            f"x{self._executions}",
            "alerts",
            tuple(matches),
            catalogue,
            NO_LEDGER,
            digest,
            told=[Told(*place, is_open) for place, is_open in told.items() if is_open or not is_closing],
        )
        if is_closing and not execution.told:
            return []
        return await self.action.plan(execution)

    async def perform(self, payload, effect_id="e1"):
        stored = orjson.loads(orjson.dumps(payload))
        attempt = Attempt(effect_id, stored, "alerts", f"x{self._executions}", 0.0, self.client)
        return await self.action.perform(attempt)

    async def attempt(self, effect, effect_id, *, is_repeat=False):
        """As the engine would: with the thread's latest result, and keeping the next."""
        thread = (effect.channel, effect.thread)
        stored, earlier = orjson.loads(orjson.dumps([effect.payload, self.results.get(thread)]))
        attempt = Attempt(
            effect_id, stored, "alerts", effect_id, time.time(), self.client, is_repeat, earlier
        )
        reply = await self.action.perform(attempt)
        if effect.thread and isinstance(reply, Performed):
            self.results[thread] = reply.result
        return reply

    async def follow(self, finding, event=None):
        """One stage of a finding. Returns each effect's reply."""
        effects = await self.plan(event or unchanged(), finding=finding)
        replies = [
            Withheld(each.withheld) if each.withheld else await self.attempt(each, f"x{self._executions}-{n}")
            for n, each in enumerate(effects)
        ]
        self.note_told(finding, effects)
        return replies

    def note_told(self, finding, effects):
        for each in effects if finding else ():
            self._told[finding.id][each.channel, each.thread] = finding.stage != "closed"

    async def run(self, *events, digest=None):
        return [await self.perform(effect.payload) for effect in await self.plan(*events, digest=digest)]


@pytest.fixture
async def step(datahub):
    """`step("slack: {to: owners}", token=...)`: the keywords are the connection's settings."""
    gms, steps = Gms(DataHubSettings(url=datahub.url, token=None, headers={})), []

    def build(written, **connection):
        steps.append(Step(written, connection or None, gms))
        return steps[-1]

    yield build
    for each in steps:
        if each.client:
            await each.client.close()
    await gms.close()


@pytest.fixture
def slack(step, inbox):
    def build(keys, **connection):
        return step(
            f"slack: {keys}", **{"token": inbox.slack_token, "api_url": inbox.slack_api_url} | connection
        )

    return build


@pytest.fixture
def people(datahub, inbox):
    """Ann has a member id, Bob an address that Slack knows, Cy one that it does not, and Di neither."""

    def user(name, full_name, **more):
        datahub.put(
            f"urn:li:corpuser:{name}", "corpUserInfo", {"active": True, "displayName": full_name, **more}
        )

    user("editor", "Eve Editor")
    user("ann", "Ann Archer", email="ann@example.com")
    datahub.put("urn:li:corpuser:ann", "corpUserEditableInfo", {"slack": "U0ANN00001"})
    user("bob", "Bob Baker", email="bob@example.com")
    user("cy", "Cy Cole", email="cy@example.com")
    user("di", "Di Dunn")
    group = {"admins": [], "members": [], "groups": []}
    datahub.put("urn:li:corpGroup:7f3a", "corpGroupInfo", {**group, "displayName": "Finance", "slack": "fin"})
    datahub.put(
        "urn:li:corpGroup:ops", "corpGroupInfo", {**group, "displayName": "Ops", "email": "ops@example.com"}
    )
    return {"ann": "U0ANN00001", "bob": inbox.add_member("bob@example.com")}
