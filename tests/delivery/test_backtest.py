"""`backtest` judges repeats and digests as a worker does."""

import random

import pytest

from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.previews.backtest import Backtest
from tests.rig import mcl
from tests.rig.stories import put_tables

PIPELINES = [
    "{name: once, when: tag.added, once_per: 1h, do: [log]}",
    "{name: by-owner, when: tag.added, digest: {every: 1h, by: owners}, do: [log]}",
    "{name: both, when: tag.added, once_per: 2h, digest: {every: 3h, at: '10:00'}, do: [log]}",
    "{name: failing, when: tag.added, once_per: 1d, do: [{log: '{{ 1 / (changes | length - 1) }}'}]}",
]


@pytest.mark.parametrize("state", ["sqlite"], indirect=True)
async def test_it_fires_when_a_worker_would(start, datahub, clock):
    chance, urns, fired = random.Random(1), put_tables(datahub, 3, owners=2), []
    async with start(*PIPELINES) as rig:
        backtest = Backtest(rig.workspace.pipelines, LiveCatalogue(rig.engine.gms).since(0))
        for _ in range(24):
            await rig.advance(chance.choice([60, 600, 1800, 3600]))
            added = mcl.tags(*chance.sample("ab", chance.choice([1, 2])))
            event = mcl.event("globalTags", None, added, urn=chance.choice(urns), time=int(clock.now * 1000))
            await rig.feed(event)
            fired += [firing async for firing in backtest.take(event)]
        await rig.advance(86400)
        fired += [firing async for firing in backtest.finish()]
        backtest.close()
        gathered = [each for each in rig.entries() if each.reason == "part of a digest"]
        sent = [each for each in rig.entries(statuses=["done", "failed"]) if each not in gathered]
        assert {"skipped", "failed"} <= set(rig.statuses(pipeline="failing"))
    assert sorted((each.pipeline, each.time.timestamp(), bool(each.failure)) for each in fired) == sorted(
        (each.pipeline, each.finished_at, each.status == "failed") for each in sent
    )
    assert sum(len(each.matches) for each in fired if each.entity is None) == len(gathered)
