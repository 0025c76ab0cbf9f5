"""What intake and delivery spare themselves of asking DataHub, and that no change is lost by it."""

import math
import random

import pytest

from mcl_actions.events.source import Batch, Receipt, SourceState
from mcl_actions.runtime import intake
from mcl_actions.runtime.intake import Intake
from tests.rig import mcl
from tests.rig.harness import running
from tests.rig.stories import put_tables, spread, tagged

PII = "{name: pii, when: {change: tag.added, tag: pii}, do: [log]}"


class Listed:
    """A source whose messages are events already."""

    name = "listed"

    def __init__(self):
        self.state, self._count = SourceState(), 0

    async def decode(self, messages, *_):
        return [(each, each) for each in messages]

    def receipt(self, message):
        self._count += 1
        return Receipt(str(self._count), 0, {}, b"")

    def acknowledge(self, batch):
        pass


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(intake, "_WAIT_FOR_NAMES", 60)


async def test_other_tags_store_nothing_and_share_one_request(tmp_path, datahub, patient):
    for number in range(50):
        datahub.put(f"urn:li:tag:{number}", "tagProperties", {"name": "PII" if number == 7 else "other"})
    async with running(tmp_path, PII, datahub=datahub) as rig:
        await Intake(rig.engine, Listed()).absorb(Batch(spread(50)))
        await rig.run_due()
        assert len(datahub.requests) == 2  # The second is the match's own, in its turn.
        assert [(each.entity, each.status) for each in rig.entries()] == [(mcl.dataset("db.t7"), "done")]


async def test_no_match_is_lost_to_renamings_and_outages(tmp_path, datahub, patient, monkeypatch):
    """No renaming is ever fed, as when another worker reads its partition."""
    monkeypatch.setattr(intake, "_PAUSE_IN_ASKING", -math.inf)
    chance, names, expected = random.Random(16), {}, set()
    others = "{name: others, when: tag.added, unless: {tag: pii}, do: [log]}"
    async with running(tmp_path, PII, others, datahub=datahub) as rig:
        reader = Intake(rig.engine, Listed())
        for turn in range(40):
            renamed = chance.randrange(4)
            names[renamed] = chance.choice(["pii", "other"])
            datahub.put(f"urn:li:tag:{renamed}", "tagProperties", {"name": names[renamed]})
            tags = {f"t{turn}_{number}": chance.randrange(5) for number in range(3)}
            if chance.random() < 0.2:
                datahub.fail(503, times=1)
            await reader.absorb(Batch([tagged(tag, table) for table, tag in tags.items()]))
            await rig.advance(30)
            for table, tag in tags.items():
                expected.add(("pii" if names.get(tag) == "pii" else "others", mcl.dataset(f"db.{table}")))
        assert {(each.pipeline, each.entity) for each in rig.entries(statuses=["done"])} == expected
        assert 0 < rig.statuses().count("skipped") < len(expected) / 2


async def test_a_slow_datahub_does_not_hold_up_intake(tmp_path, datahub, monkeypatch):
    monkeypatch.setattr(intake, "_WAIT_FOR_NAMES", 0)
    datahub.put("urn:li:tag:1", "tagProperties", {"name": "pii"})
    async with running(tmp_path, PII, datahub=datahub) as rig:
        await Intake(rig.engine, Listed()).absorb(Batch(spread(2)))
        await rig.run_due()
        assert rig.statuses() == ["skipped", "done"]


async def test_a_busy_entitys_backlog_shares_its_look_ups(tmp_path, datahub, inbox):
    put_tables(datahub, 1, owners=1)
    pipeline = "{name: p, when: tag.added, where: {owners: {exists: true}}, do: [slack: {to: '#tags'}]}"
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox) as rig:
        await rig.take(*(tagged(1, "t0") for _ in range(50)))
        rig.clock.now += 1
        await rig.advance(60)
        assert rig.statuses() == ["done"] * 50
        assert len(datahub.requests) < 10


async def test_a_shared_answer_is_never_older_than_the_event(tmp_path, datahub):
    """Owners only ever arrive, so an event that came after its table's owner must see that owner."""
    chance, owned, expected = random.Random(16), set(), set()
    tables = put_tables(datahub, 8)
    pipeline = "{name: p, when: tag.added, where: {owners: {exists: true}}, do: [log]}"
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        for number in range(200):
            rig.clock.now += chance.choice([0, 0, 0.01, 1])
            if chance.random() < 0.1:
                owned.add(table := chance.randrange(len(tables)))
                datahub.put(tables[table], "ownership", mcl.ownership("someone"))
            else:
                table = chance.randrange(len(tables))
            ids = await rig.take(tagged(number, f"t{table}"))
            expected.update(ids if table in owned else ())
            rig.clock.now += chance.choice([0, 0.01])
            if chance.random() < 0.4:
                await rig.run_due()
        await rig.run_due()
        assert expected <= {each.id for each in rig.entries(statuses=["done"])}
        assert expected and "skipped" in rig.statuses()
