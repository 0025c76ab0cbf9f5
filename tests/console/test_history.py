"""The list and its export, on both stores."""

import csv
import io
import re

import pytest

from mcl_actions.console import export
from mcl_actions.store import history
from mcl_actions.store.database import StoreUnavailable
from tests.rig import mcl, stories
from tests.rig.console import serving

QUIET = "{name: quiet, when: tag.added, do: [log]}"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return (
        {"state": request.getfixturevalue("postgres").new_database()} if request.param == "postgres" else {}
    )


def tags_on(page):
    return [int(number) for number in re.findall(r"Tag (\d+) added", page.text)]


def rows_of(page):
    assert page.body.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(page.body.decode("utf-8-sig"), newline="")))


async def test_pages_miss_and_repeat_nothing_while_events_arrive(tmp_path, store):
    async with serving(tmp_path, QUIET, settings=store) as console:
        await console.rig.feed(*stories.spread(120))
        seen, path = [], "/executions?pipeline=quiet"
        while path:
            page = await console.get(path)
            seen += tags_on(page)
            await console.rig.feed(stories.tagged(999))
            path = next(iter(page.links(r"/executions\?before=[^\"]+")), None)
        assert seen == list(reversed(range(120)))


async def test_a_part_of_a_urn_finds_the_same_among_few_entities_or_many(tmp_path):
    async with serving(tmp_path, QUIET) as console:
        await console.rig.feed(*stories.spread(300))
        for part in ("db.t", "db.t2", "db.t29,"):
            found = [row["entity"] for row in rows_of(await console.get("/executions.csv", entity=part))]
            assert found == [urn for n in reversed(range(300)) if part in (urn := mcl.dataset(f"db.t{n}"))]


async def test_searches(tmp_path, store, datahub, inbox):
    async with serving(tmp_path, stories.TO_WEBHOOK, datahub=datahub, inbox=inbox, settings=store) as console:
        inbox.fail(400, times=1)
        for number, table in enumerate(["Orders", "orders_2", "orders%2", "Überweisung"]):
            await console.rig.feed(stories.tagged(number, table))
            await console.rig.advance(3600)

        for query, expected in [
            ({"entity": " ORDERS "}, [2, 1, 0]),
            ({"entity": "s_2"}, [1]),
            ({"entity": "%"}, [2]),
            ({"entity": "Überw"}, [3]),
            ({"entity": mcl.dataset("db.Orders")}, [0]),
            ({"entity": "' OR 1=1 --\0"}, []),
            ({"status": "failed"}, [0]),
            ({"status": "done", "pipeline": "audit", "entity": "orders"}, [2, 1]),
            ({"pipeline": "other"}, []),
            ({"since": "2026-03-01T10:30", "until": "2026-03-01T12:30"}, [2, 1]),
            ({"since": "2026-03-01T13:30+01:00"}, [3]),
            ({"until": "2026-03-01"}, []),
        ]:
            page = await console.get("/executions", **query)
            assert (page.status, tags_on(page)) == (200, expected), query
            assert len(rows_of(await console.get("/executions.csv", **query))) == len(expected)

        # A retry keeps its place and its time.
        await console.rig.operate("retry", statuses=["failed"])
        assert tags_on(await console.get("/executions", until="2026-03-01T11:00")) == [1, 0]
        assert tags_on(await console.get("/executions", since="2026-03-01T11:00")) == [3, 2]
        by_id = await console.get("/executions", entity=inbox.webhooks[0].payload["data"]["id"])
        assert "What changed" in by_id.text and "db.orders_2" in by_id.text


@pytest.mark.parametrize("path", ["/executions", "/executions.csv"])
async def test_a_bad_search_says_what_is_wrong(tmp_path, path):
    async with serving(tmp_path, QUIET) as console:
        for query, cause in [
            ({"status": "finished"}, "'finished' is not a status"),
            ({"since": "yesterday"}, "`since` must be a time"),
            ({"digest": "9" * 30}, "`digest` must be a whole number"),
            ({"entity": "x" * 3000}, "at most 2,000 characters"),
        ]:
            page = await console.get(path, **query)
            assert page.status == 400 and cause in page.text


async def test_the_export_has_every_page_with_what_was_done(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_PAGE", 10)
    async with serving(tmp_path, QUIET) as console:
        ids = await console.rig.feed(*stories.spread(30))
        rows = rows_of(await console.get("/executions.csv"))
    assert [row["id"] for row in rows] == ids[::-1]
    expected = {
        "created_at": "2026-03-01T09:30:00Z",
        "entity": mcl.dataset("db.t0"),
        "changes": "Tag 0 added",
    }
    assert rows[-1].items() >= expected.items()
    assert rows[-1]["effects"].startswith("log done")


async def test_an_export_that_breaks_off_does_not_look_whole(tmp_path, monkeypatch):
    def away_after_the_first(tx, search, most, before, page=history.page):
        if before:
            raise StoreUnavailable("the store is away")
        return page(tx, search, most=most)

    async with serving(tmp_path, QUIET) as console:
        await console.rig.feed(*stories.spread(3))
        monkeypatch.setattr(export, "_PAGE", 2)
        monkeypatch.setattr(history, "page", away_after_the_first)
        with pytest.raises(Exception, match=r"(?i)payload is not completed|reset|disconnected"):
            await console.get("/executions.csv")


async def test_cells_stay_text_in_a_spreadsheet(tmp_path):
    guarded = [
        "=1+1",
        "+1",
        "-1",
        "@SUM(A1)",
        " =A1",
        "\t=A1",
        "\uff1dA1",
        "007",
        "1e5",
        "TRUE",
        "march1",
        "'a",
    ]
    plain = ['a,"b"\r\n=c', "Zürich 東京", "a=b"]
    refusing = """
        from mcl_actions import Action, Refused
        class Refuse(Action):
            def perform(self, attempt):
                raise Refused(REASONS[int(attempt.payload["changes"][0]["tag"].split(":")[-1])])
        REASONS = %r
    """ % ([*guarded, *plain],)  # noqa: UP031
    pipeline = "{name: refusals, when: tag.added, do: [refuse]}"
    async with serving(tmp_path, pipeline, files={"actions/refuse.py": refusing}) as console:
        await console.rig.feed(*stories.spread(len(guarded + plain)))
        stored = [entry.reason for entry in console.rig.entries()]
        cells = [row["reason"] for row in rows_of(await console.get("/executions.csv"))][::-1]
    assert [each.strip() for each in stored] == [each.strip() for each in guarded + plain]
    assert cells == [f"'{each}" for each in stored[: len(guarded)]] + plain
