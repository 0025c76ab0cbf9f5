"""Writes that reach the writer at the same time."""

import asyncio
from contextlib import closing

import pytest

from mcl_actions import Write
from mcl_actions.actions.writes.writer import Author, Writer
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.errors import Refused
from mcl_actions.operations.undo import Selection, Undo
from mcl_actions.store.database import Database
from mcl_actions.store.ledger import StoredLedger
from tests.rig.mcl import schema, tags
from tests.writes.support import TABLE, WAYS, define, on_columns, once_before_a_write, tags_on

COLUMNS = [f"column_{number}" for number in range(100)]


@pytest.fixture
def way():
    return "restli"


@pytest.fixture
def database(tmp_path):
    with closing(Database.open("sqlite:///.mcl-actions/state.db", tmp_path)) as opened:
        yield opened


@pytest.fixture
async def writer(database, datahub, way):
    datahub.put(TABLE, "schemaMetadata", schema(*COLUMNS))
    writer = Writer(Gms(DataHubSettings(url=datahub.url, write=way)), StoredLedger(database))
    yield writer
    await writer.close()


async def write_all(writer, writes, *, apart=0):
    async def one(number, write):
        await asyncio.sleep(number * apart)
        author = Author(id=repr(write), pipeline="p", execution_id=f"e{number}", received_at=0)
        return await writer.write(write, author)

    return await asyncio.gather(*(one(*each) for each in enumerate(writes)), return_exceptions=True)


def tagging(columns):
    return [Write(TABLE, "tag", "pii", column=column) for column in columns]


@pytest.mark.parametrize("is_new_tag", [False, True])
async def test_a_hundred_columns_take_under_ten_requests_and_each_is_undone_alone(
    datahub, writer, database, is_new_tag
):
    if not is_new_tag:
        datahub.put("urn:li:tag:pii", "tagProperties", {"name": "pii"})
    replies = await write_all(writer, tagging(COLUMNS))
    assert replies == [f"added tag urn:li:tag:pii on column {column}" for column in COLUMNS]
    assert on_columns(datahub) == {column: ["pii"] for column in COLUMNS}
    assert len(datahub.requests) < 10
    assert datahub.proposals[-1].change_type == "PATCH"

    undo = Undo(writer, database)
    assert [
        each.status async for each in undo.apply(await undo.plan(Selection(execution_id="e7")), "a test")
    ] == ["undone"]
    assert set(COLUMNS) - on_columns(datahub).keys() == {"column_7"}


@pytest.mark.parametrize("way", WAYS)
async def test_writes_that_trickle_in_to_a_slow_datahub_share_proposals_and_none_is_lost(datahub, writer):
    datahub.delay = 0.03
    replies = await write_all(writer, tagging(COLUMNS), apart=0.005)
    assert [reply[:9] for reply in replies] == ["added tag"] * len(COLUMNS)
    assert on_columns(datahub).keys() == set(COLUMNS)
    assert len(datahub.proposals) < len(COLUMNS) / 2
    assert {request.status for request in datahub.requests} <= {200, 201, 404}


async def test_a_refused_write_fails_alone_among_those_that_share_its_proposal(datahub, writer):
    define(datahub)
    definition = datahub.get("urn:li:structuredProperty:tier", "propertyDefinition")
    only_gold = definition | {"allowedValues": [{"value": {"string": "gold"}}]}
    datahub.put("urn:li:structuredProperty:tier", "propertyDefinition", only_gold)
    writes = [
        Write(TABLE, "property", f"urn:li:structuredProperty:{key}", 3) for key in ("tier", "retention")
    ]
    bad, good = await write_all(writer, writes)
    assert (type(bad), good[:12]) == (Refused, "set property")


async def test_a_persons_edit_during_a_shared_proposal_stays_theirs(datahub, writer):
    datahub.put(TABLE, "globalTags", tags("old"))
    once_before_a_write(datahub, lambda: datahub.put(TABLE, "globalTags", tags("b", "theirs")))
    a, b = await write_all(writer, [Write(TABLE, "tag", f"urn:li:tag:{name}") for name in "ab"])
    assert (a, b.reason) == ("added tag urn:li:tag:a", "it is already so")
    assert tags_on(datahub) == ["a", "b", "theirs"]


async def test_writes_to_one_slot_keep_their_order(datahub, writer):
    await write_all(writer, [Write(TABLE, "tag", "pii"), Write(TABLE, "tag", "urn:li:tag:pii", None)])
    assert (tags_on(datahub), len(datahub.proposals)) == ([], 3)
