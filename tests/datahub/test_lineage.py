"""The walk downstream, over the edges that DataHub's own models declare."""

import json
import random

import pytest

from mcl_actions.datahub import lineage
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.lineage import downstream
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.errors import Refused
from mcl_actions.sandbox.server import Reply
from tests.rig import sdk_model
from tests.rig.mcl import dataset, schema, upstreams

A, B, C, D = map(dataset, "abcd")
JOB = "urn:li:dataJob:(urn:li:dataFlow:(airflow,f,prod),j)"
CHART, DASHBOARD = "urn:li:chart:(tableau,c)", "urn:li:dashboard:(tableau,d)"


@pytest.fixture
async def catalogue(datahub):
    gms = Gms(DataHubSettings(url=datahub.url))
    yield LiveCatalogue(gms).since(0)
    await gms.close()


def field(urn, name):
    return f"urn:li:schemaField:({urn},{name})"


def flows(*edges):
    """Each is the column that is made, then those that it is made from."""
    lineages = [
        {"downstreams": [field(*made)], "upstreams": [field(*each) for each in read]} for made, *read in edges
    ]
    return {"fineGrainedLineages": lineages}


def tables(datahub, **columns):
    for name, names in columns.items():
        datahub.put(dataset(name), "schemaMetadata", schema(*names.split()))


async def spots(catalogue, column, **options):
    return set((await downstream(catalogue, A, columns=[column], guess=True, **options)).spots)


def test_every_lineage_edge_in_the_sdk_is_followed_in_its_direction():
    from datahub.metadata.schema_classes import ENTITY_TYPE_NAMES

    declared = set()
    for aspect, _, edge in sdk_model.relationships():
        if edge.get("isLineage") and not edge["name"].startswith("DataProcessInstance"):
            holders = [each for each in ENTITY_TYPE_NAMES if aspect in sdk_model.aspects_of(each)]
            if edge.get("isUpstream", True):
                declared |= {("in", each, edge["name"]) for each in edge["entityTypes"]}
            else:
                declared |= {("out", each, edge["name"]) for each in holders}
    followed = {("in", each, name) for each in ENTITY_TYPE_NAMES for name in lineage.TO_ANY}
    for direction, table in (("in", lineage.INCOMING), ("out", lineage.OUTGOING)):
        followed |= {(direction, each, name) for each, names in table.items() for name in names}
    assert declared - followed == {("in", "dataProcessInstance", "TrainedBy")}  # A run is no asset.


async def test_models_metrics_and_applications_lie_downstream(datahub, catalogue):
    model, scorer = "urn:li:mlModel:(urn:li:dataPlatform:mlflow,m,PROD)", JOB.replace(",j)", ",score)")
    metric, app = "urn:li:metric:(urn:li:dataPlatform:dbt,p,m)", "urn:li:application:app"
    datahub.put(JOB, "dataJobInputOutput", {"inputDatasets": [A], "outputDatasets": []})
    datahub.put(model, "mlModelProperties", {"trainingJobs": [JOB], "downstreamJobs": [scorer]})
    datahub.put(metric, "metricUpstreams", {"datasetUpstreams": [{"destinationUrn": A}]})
    datahub.put(CHART, "upstreamMetrics", {"metrics": [{"destinationUrn": metric}]})
    edges = {"inputEdges": [{"destinationUrn": A}], "outputEdges": [{"destinationUrn": B}]}
    datahub.put(app, "applicationLineage", edges)
    reach = await downstream(catalogue, A)
    assert dict(reach.entities) == {JOB: 1, metric: 1, app: 1, model: 2, CHART: 2, B: 2, scorer: 3}


async def test_a_tables_edge_to_the_columns_that_it_reads_leads_nowhere(datahub, catalogue):
    datahub.put(B, "upstreamLineage", upstreams(A) | flows(((B, "mail"), (A, "mail")), ((B, "n"), (A, "n"))))
    datahub.put(C, "upstreamLineage", upstreams(B) | flows(((C, "n"), (B, "n"))))
    assert B in await catalogue.related(field(A, "mail"), "INCOMING", ["DownstreamOf"])
    assert await spots(catalogue, "mail") == {(B, "mail")}


@pytest.mark.parametrize("has_table_lineage_too", [False, True])
async def test_a_jobs_column_lineage_is_trusted(datahub, catalogue, has_table_lineage_too):
    tables(datahub, a="id mail", b="key mail")
    job = {"inputDatasets": [A], "outputDatasets": [B]} | flows(((B, "key"), (A, "id")))
    datahub.put(JOB, "dataJobInputOutput", job)
    if has_table_lineage_too:
        datahub.put(B, "upstreamLineage", upstreams(A))
    assert await spots(catalogue, "id") == {(B, "key")}
    assert await spots(catalogue, "mail") == set()


async def test_a_job_without_column_lineage_is_in_doubt_only_if_an_output_is(datahub, catalogue):
    other = JOB.replace(",j)", ",other)")
    tables(datahub, a="id mail", b="id", c="mail")
    datahub.put(B, "upstreamLineage", upstreams(A) | flows(((B, "id"), (A, "id"))))
    datahub.put(JOB, "dataJobInputOutput", {"inputDatasets": [A], "outputDatasets": [B]})
    datahub.put(other, "dataJobInputOutput", {"inputDatasets": [A], "outputDatasets": [B, C]})
    assert await spots(catalogue, "mail") == {(other, ""), (C, "mail")}


@pytest.mark.parametrize(
    ("shown", "is_reached"), [(field(A, "mail"), True), (field(A, "n"), False), (field(CHART, "n"), True)]
)
async def test_a_chart_and_its_dashboard_are_reached_by_the_fields_that_it_shows(
    datahub, catalogue, shown, is_reached
):
    datahub.put(CHART, "chartInfo", {"inputs": [{"string": A}]})
    datahub.put(
        CHART, "inputFields", {"fields": [{"schemaFieldUrn": shown, "schemaField": {"fieldPath": "x"}}]}
    )
    datahub.put(DASHBOARD, "dashboardInfo", {"charts": [CHART]})
    assert await spots(catalogue, "mail") == ({(CHART, ""), (DASHBOARD, "")} if is_reached else set())


async def test_a_looker_explores_column_reaches_what_the_connector_says_shows_it(
    datahub, catalogue, shared_data
):
    path = shared_data / "catalogue/golden_looker_mces.json"
    datahub.load(path)
    shown = [
        (record["entityUrn"], each["schemaFieldUrn"])
        for record in json.loads(path.read_bytes())
        if record.get("aspectName") == "inputFields"
        for each in record["aspect"]["json"]["fields"]
        if each["schemaFieldUrn"].startswith("urn:li:schemaField:(urn:li:dataset:")
    ]
    assert shown
    for reader, column in shown:
        table, _, name = column.removeprefix("urn:li:schemaField:(").removesuffix(")").rpartition(",")
        assert (reader, "") in (await downstream(catalogue, table, columns=[name])).spots


async def test_each_reader_without_column_lineage_is_matched_by_name_on_its_own(datahub, catalogue):
    tables(datahub, a="mail", b="mail", c="MAIL", d="contact", e="mail", f="mail")
    datahub.put(B, "upstreamLineage", upstreams(A) | flows(((B, "mail"), (A, "mail"))))
    datahub.put(C, "upstreamLineage", upstreams(A) | flows())
    datahub.put(D, "upstreamLineage", upstreams(C) | flows(((D, "contact"), (C, "MAIL"))))
    for name, column in (("e", "mail"), ("f", "id")):  # Their column lineage is for another source.
        from_elsewhere = flows(((dataset(name), column), (dataset("x"), column)))
        datahub.put(dataset(name), "upstreamLineage", upstreams(A, dataset("x")) | from_elsewhere)
    reach = await downstream(catalogue, A, columns=["mail"], guess=True)
    assert reach.guessed == {(C, "MAIL"), (dataset("f"), "mail")}
    assert set(reach.spots) - reach.guessed == {(B, "mail"), (D, "contact")}


@pytest.mark.parametrize("spelling", ["MAIL", "[version=2.0].[type=string].mail"])
async def test_a_reader_may_spell_the_column_otherwise_than_its_schema_does(datahub, catalogue, spelling):
    tables(datahub, a="id mail")
    datahub.put(B, "upstreamLineage", upstreams(A) | flows(((B, "to"), (A, spelling)), ((B, "n"), (A, "ID"))))
    datahub.put(CHART, "chartInfo", {"inputs": [{"string": A}]})
    datahub.put(CHART, "inputFields", {"fields": [{"schemaFieldUrn": field(A, spelling)}]})
    assert await spots(catalogue, "mail") == {(B, "to"), (CHART, "")}


async def test_copies_stop_at_a_column_made_from_two_but_a_sibling_is_no_second(datahub, catalogue):
    model = dataset("a", "dbt")
    datahub.put(A, "siblings", {"siblings": [model]})
    datahub.put(model, "siblings", {"siblings": [A]})
    made = flows(((B, "total"), (A, "amount"), (A, "unit")), ((B, "code"), (A, "unit"), (model, "unit")))
    datahub.put(B, "upstreamLineage", upstreams(A) | made)
    datahub.put(C, "upstreamLineage", upstreams(B) | flows(((C, "total"), (B, "total"))))
    assert await spots(catalogue, "unit") == {(B, "total"), (B, "code"), (C, "total")}
    assert await spots(catalogue, "unit", copies_only=True) == {(B, "code")}


@pytest.mark.parametrize("can_scroll", [True, False])
async def test_readers_past_the_graphs_paging_limit_are_never_left_out_in_silence(
    datahub, catalogue, monkeypatch, can_scroll
):
    """The server stops counting where it stops paging, so its total says 20 of these 21."""
    monkeypatch.setattr("mcl_actions.datahub.graph._PAGE", 10)
    monkeypatch.setattr("mcl_actions.datahub.graph._MOST_COUNTED", 20)
    monkeypatch.setattr("mcl_actions.sandbox.gms.model.RESULT_WINDOW", 20)
    for number in range(21):
        datahub.put(dataset(f"reader{number}"), "upstreamLineage", upstreams(A))
    if can_scroll:
        reach = await downstream(catalogue, A, most=20)
        assert (len(reach.entities), reach.capped) == (20, True)
    else:
        datahub.fail(404, path="/openapi/v3")
        with pytest.raises(Refused, match="has 20 relationships or more"):
            await downstream(catalogue, A)


async def test_a_walk_outlasts_answers_that_fail_now_and_then(datahub, catalogue):
    for number in range(1, 200):
        datahub.put(dataset(f"t{number}"), "upstreamLineage", upstreams(dataset(f"t{number // 5}")))
    chance = random.Random(1)
    datahub.respond = lambda request: Reply(503) if chance.random() < 0.03 else None
    assert len((await downstream(catalogue, dataset("t0"))).entities) == 199
    assert 503 in [request.status for request in datahub.requests]
