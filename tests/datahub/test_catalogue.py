import asyncio

import pytest

from mcl_actions.datahub import live_catalogue
from mcl_actions.datahub.field_path import find_column
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.lineage import downstream
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.names import display_name, resolve
from mcl_actions.datahub.search import scroll
from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.errors import Refused, Unavailable
from tests.rig.harness import Clock
from tests.rig.mcl import dataset, ownership, schema, tags, upstreams


@pytest.fixture
def clock():
    return Clock(100)


@pytest.fixture
async def gms(datahub):
    gms = Gms(DataHubSettings(url=datahub.url))
    yield gms
    await gms.close()


@pytest.fixture
def live(gms, clock):
    return LiveCatalogue(gms, clock)


@pytest.fixture
def catalogue(live):
    return live.since(0)


async def test_an_entity_without_the_aspect_differs_from_no_entity(datahub, catalogue):
    awkward = dataset("a b/c%2Cd'é&x=+#")
    datahub.put(awkward, "globalTags", tags("a"))
    assert await catalogue.aspects(awkward, ["globalTags", "status"]) == {"globalTags": tags("a")}
    assert await catalogue.aspects(awkward, ["ownership"]) == {}
    assert await catalogue.aspects(dataset("none"), ["ownership"]) is None


async def test_simultaneous_reads_share_requests_and_a_bad_urn_fails_alone(datahub, catalogue):
    urns = [dataset(f"t{number}") for number in range(200)]
    for urn in urns:
        datahub.put(urn, "globalTags", tags(urn[-10:-6]))
    found = await asyncio.gather(*(catalogue.aspects(urn, ["globalTags"]) for urn in urns))
    assert found == [{"globalTags": tags(urn[-10:-6])} for urn in urns]
    assert len(datahub.requests) <= 4
    assert max(len(request.target) for request in datahub.requests) < 8000

    reads = (catalogue.aspects(urn, ["status"]) for urn in (urns[0], "urn:li:dataset:(bad", urns[1]))
    first, bad, second = await asyncio.gather(*reads, return_exceptions=True)
    assert (first, type(bad), second) == ({}, Refused, {})


async def test_a_cached_answer_serves_only_what_came_due_before_it_was_fetched(datahub, live, clock):
    datahub.put(dataset(), "globalTags", tags("old"))
    await live.since(90).aspects(dataset(), ["globalTags"])
    datahub.put(dataset(), "globalTags", tags("new"))
    clock.now = 110
    assert await live.since(99).aspects(dataset(), ["globalTags"]) == {"globalTags": tags("old")}
    assert await live.since(100).aspects(dataset(), ["globalTags"]) == {"globalTags": tags("new")}


async def test_a_failure_is_not_cached(datahub, catalogue):
    datahub.put(dataset(), "globalTags", tags("a"))
    datahub.fail(503, times=1)
    with pytest.raises(Unavailable):
        await catalogue.aspects(dataset(), ["globalTags"])
    assert await catalogue.aspects(dataset(), ["globalTags"]) == {"globalTags": tags("a")}


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(live_catalogue, "_CACHE_BYTES", 25_000)


async def test_the_cache_drops_its_oldest_answers_when_full(datahub, small_cache, catalogue):
    for name in "abc":
        datahub.put(dataset(name), "datasetProperties", {"description": "x" * 10_000})
    for name in "abccba":
        await catalogue.aspects(dataset(name), ["datasetProperties"])
    assert len(datahub.requests) == 4


@pytest.mark.parametrize("removed", [False, True])
async def test_relationships_are_paged(datahub, catalogue, removed):
    datahub.put(dataset(), "status", {"removed": removed})
    readers = {dataset(f"reader{number}") for number in range(1200)}
    for urn in readers:
        datahub.put(urn, "upstreamLineage", upstreams(dataset()))
    assert set(await catalogue.related(dataset(), "INCOMING", ["DownstreamOf"])) == readers


@pytest.mark.parametrize("has_the_route", [True, False])
async def test_what_reads_a_soft_deleted_entity_is_found(datahub, catalogue, monkeypatch, has_the_route):
    gone = dataset("a/b%2C é")
    for urn in (gone, dataset("gone too")):
        datahub.put(urn, "status", {"removed": True})
    for name in ("reader", "gone too"):
        datahub.put(dataset(name), "upstreamLineage", upstreams(gone))
    if not has_the_route:
        datahub.fail(404, path="/openapi/v3")
        monkeypatch.setattr(datahub.store, "is_removed", lambda urn: False)
    assert (await downstream(catalogue, gone)).entities == [(dataset("reader"), 1)]


async def test_a_short_name_resolves_by_id_or_display_name(datahub, catalogue):
    datahub.put("urn:li:tag:PII", "tagProperties", {"name": "PII"})
    datahub.put("urn:li:tag:pii-free", "tagProperties", {"name": "pii-free"})
    datahub.put("urn:li:domain:7f3a", "domainProperties", {"name": "Finance"})
    datahub.put("urn:li:corpGroup:9c", "corpGroupInfo", {"displayName": "Data Platform"})
    for guid in "ab":
        datahub.put(f"urn:li:glossaryTerm:{guid}", "glossaryTermInfo", {"name": "Revenue"})

    assert await resolve(catalogue, "tag", "pii") == "urn:li:tag:PII"
    assert await resolve(catalogue, "tag", "new (2, 3)") == "urn:li:tag:new %282%2C 3%29"
    assert await resolve(catalogue, "domain", "finance") == "urn:li:domain:7f3a"
    assert await resolve(catalogue, "owner", "data platform") == "urn:li:corpGroup:9c"
    assert await resolve(catalogue, "domain", "urn:li:domain:any") == "urn:li:domain:any"
    with pytest.raises(Refused, match="could mean urn:li:glossaryTerm:a or urn:li:glossaryTerm:b"):
        await resolve(catalogue, "glossaryTerm", "revenue")
    with pytest.raises(Refused, match="no domain called 'Sales'"):
        await resolve(catalogue, "domain", "Sales")


async def test_display_names(datahub, catalogue):
    datahub.put("urn:li:corpuser:u1", "corpUserInfo", {"title": "Engineer", "fullName": "Ann Example"})
    datahub.put("urn:li:chart:(looker,7)", "chartInfo", {"title": "Revenue"})
    urns = ("urn:li:corpuser:u1", "urn:li:chart:(looker,7)", dataset("db.unknown"))
    assert [await display_name(catalogue, urn) for urn in urns] == ["Ann Example", "Revenue", "db.unknown"]


KEY, VALUE = "[version=2.0].[key=True].[type=string].id", "[version=2.0].[type=string].id"


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("Email", "Email"),
        ("email", "email"),
        ("EMAIL", "Email"),
        ("id", VALUE),
        (KEY, KEY),
        ("[version=2.0].[key=True].[type=long].id", KEY),
        ("phone", None),
    ],
)
def test_a_column_is_found_by_exact_spelling_first(wanted, found):
    assert find_column({"schemaMetadata": schema("Email", "email", KEY, VALUE)}, wanted) == found


async def test_downstream_in_the_quickstart_catalogue(datahub, catalogue, shared_data):
    datahub.load(shared_data / "catalogue/bootstrap_mce.json")
    reach = await downstream(catalogue, dataset("SampleKafkaDataset", "kafka"), hops=3)
    assert dict(reach.entities) == {
        dataset("SampleHdfsDataset", "hdfs"): 1,
        "urn:li:chart:(looker,baz1)": 1,
        dataset("SampleHiveDataset"): 2,
        "urn:li:chart:(looker,baz2)": 2,
        "urn:li:dashboard:(looker,baz)": 2,
        dataset("logging_events"): 3,
    }


async def test_lineage_passes_through_siblings_jobs_and_charts_and_ends_on_a_cycle(datahub, catalogue):
    table, model, report, gone = dataset("t"), dataset("t", "dbt"), dataset("report"), dataset("gone")
    job, chart = "urn:li:dataJob:(urn:li:dataFlow:(airflow,f,prod),j)", "urn:li:chart:(looker,c)"
    dashboard = "urn:li:dashboard:(looker,d)"
    datahub.put(table, "siblings", {"siblings": [model]})
    datahub.put(table, "upstreamLineage", upstreams(report))
    datahub.put(job, "dataJobInputOutput", {"inputDatasets": [model], "outputDatasets": [report]})
    datahub.put(chart, "chartInfo", {"inputs": [{"string": report}]})
    datahub.put(dashboard, "dashboardInfo", {"charts": [chart]})
    datahub.put(gone, "upstreamLineage", upstreams(table))
    datahub.put(gone, "status", {"removed": True})

    reach = await downstream(catalogue, table)
    assert (reach.entities, reach.capped) == ([(job, 1), (report, 2), (chart, 3), (dashboard, 4)], False)
    assert (await downstream(catalogue, table, hops=2)).entities == [(job, 1), (report, 2)]
    capped = await downstream(catalogue, table, most=3)
    assert (len(capped.entities), capped.capped) == (3, True)
    assert not (await downstream(catalogue, table, most=4)).capped


async def test_column_lineage_is_followed_across_spellings(datahub, catalogue):
    a, b, c = map(dataset, "abc")
    v2 = "[version=2.0].[type=string].Email"

    def column_lineage(source, read, target, written):
        edge = {
            "upstreams": [f"urn:li:schemaField:({source},{read})"],
            "downstreams": [f"urn:li:schemaField:({target},{written})"],
        }
        datahub.put(target, "upstreamLineage", {**upstreams(source), "fineGrainedLineages": [edge]})

    datahub.put(a, "schemaMetadata", schema(v2, "id"))
    datahub.put(b, "schemaMetadata", schema(v2))
    column_lineage(a, "email", b, "Email")
    column_lineage(b, v2, c, "lower%28email%29")
    reach = await downstream(catalogue, a, columns=[v2])
    assert reach.columns == [(b, "Email"), (c, "lower(email)")]
    assert reach.entities == [(b, 1), (c, 2)]
    assert (await downstream(catalogue, a, columns=["id"])).entities == []


@pytest.mark.parametrize(("layout", "missed"), [("1.6", []), ("0.13", [dataset("d")])])
async def test_a_scroll_misses_nothing_whose_score_rises_if_the_server_can_sort(datahub, gms, layout, missed):
    datahub.log.layout = layout
    urns = [dataset(name) for name in "abcd"]
    for urn in urns:
        datahub.put(urn, "status", {"removed": False})
    first = await scroll(gms, ["dataset"], count=2)
    datahub.put(urns[3], "ownership", ownership("ann"))
    second = await scroll(gms, ["dataset"], count=2, cursor=first.cursor)
    assert sorted(set(urns) - {*first.urns, *second.urns}) == missed


@pytest.mark.parametrize("server", ["new", "old", "without the route"])
async def test_the_latest_operations_are_read_in_batches_where_the_server_can(datahub, catalogue, server):
    datahub.log.layout = "0.13" if server == "old" else datahub.log.layout
    if server == "without the route":
        datahub.fail(404, path="batchGet")
    urns = [dataset(f"t{number}") for number in range(30)]
    for time, urn in enumerate(urns):
        datahub.put(urn, "operation", {"timestampMillis": time})
        datahub.put(urn, "status", {"removed": False})
    found = await asyncio.gather(*(catalogue.aspects(urn, ["operation"]) for urn in urns))
    assert [each["operation"]["timestampMillis"] for each in found] == list(range(30))
    assert (len(datahub.requests) == 2) == (server == "new")


async def test_a_name_is_found_beyond_the_first_page_of_loose_matches(datahub, catalogue, monkeypatch):
    monkeypatch.setattr(live_catalogue, "_MOST_NAMESAKES", 2)
    for number, name in enumerate(["Net revenue", "Gross revenue", "Revenue tax", "Revenue"]):
        datahub.put(f"urn:li:glossaryTerm:{number}", "glossaryTermInfo", {"name": name})
    assert await resolve(catalogue, "glossaryTerm", "revenue") == "urn:li:glossaryTerm:3"
