"""Each of `doctor`'s checks fails against a stand-in that lacks the habit.

To save time, one stand-in lacks several habits that do not bear on each other.
"""

import json
import time
from dataclasses import replace

import httpx
import pytest

from mcl_actions.sandbox import shop
from mcl_actions.sandbox.gms.model import Invalid
from mcl_actions.sandbox.server import Reply
from tests.rig.harness import merged

pytestmark = pytest.mark.slow

IMPATIENT = {"datahub": {"timeout": "2s"}}


@pytest.fixture
def in_front_of(inbox):
    """Each fault gets a request and a way to pass it on, perhaps changed. It returns JSON, a Reply or None.

    Gives the settings that lead through this proxy.
    """

    def proxy(datahub, *faults):
        def respond(request):
            def forward(body=None):
                sent = request.body if body is None else json.dumps(body)
                return client.request(request.method, datahub.origin + request.target, content=sent)

            for fault in faults:
                if (answer := fault(request, lambda body=None: forward(body).json())) is not None:
                    return answer if isinstance(answer, Reply) else Reply(200, answer)
            answer = forward()
            return Reply(answer.status_code, answer.text)

        inbox.respond = respond
        return {"datahub": {"url": inbox.origin, "token": "a-token", **IMPATIENT["datahub"]}}

    with httpx.Client(trust_env=False, verify=False, timeout=30) as client:
        yield proxy


def on(words, answer):
    """A fault for the requests that hold these words."""
    return lambda request, pass_on: (
        answer(request, pass_on) if words in request.target + request.body.decode() else None
    )


def always(answer):
    return lambda request, pass_on: answer


def logging(datahub, change):
    """Changes each record of the change log, or drops it by returning None."""
    append = datahub.log.append
    datahub.log.append = lambda stream, key, record: (
        (record := change(record)) and append(stream, key, record)
    )


def storing(datahub, change):
    """Changes each proposal before it is stored, or drops it by returning None."""
    write = datahub.store.write
    datahub.store.write = lambda proposals, *rest, **options: write(
        list(filter(None, map(change, proposals))), *rest, **options
    )


def assert_fails(report, **complaints):
    found = {name: report[name.replace("_", " ")] for name in complaints}
    assert {name: row["status"] for name, row in found.items()} == dict.fromkeys(complaints, "failed")
    assert [
        (name, row["detail"]) for name, row in found.items() if complaints[name] not in row["detail"]
    ] == []


NO_HITS = {"data": {"scrollAcrossEntities": {"total": 0, "searchResults": []}}}
NO_EDGES = {"total": 0, "relationships": []}


def test_reads(doctor, in_front_of, datahub, stocked):
    def with_real_keys(request, pass_on):
        answer = pass_on()
        for entity in answer["results"].values():
            for envelope in entity["aspects"].values():
                envelope["systemMetadata"] = {"version": "1"}
        return answer

    def without_cursor(request, pass_on):
        answer = pass_on()
        answer["data"]["scrollAcrossEntities"]["nextScrollId"] = None
        return answer

    datahub.caller = "urn:li:corpuser:guest"
    datahub.secret_series.update(shop.COLUMNS)
    settings = in_front_of(
        stocked(datahub),
        lambda request, _: Reply(414) if len(request.target) > 4096 else None,
        on("/config", always({"versions": {"acryldata/datahub": {"version": "v0.13.3"}}})),
        on("batchGet", always([])),
        on("missing-", with_real_keys),
        on('"INCIDENT"', always({"errors": [{"message": "Unknown entity type"}]})),
        on("scrollAcrossEntities", without_cursor),
        on("/relationships", always(Reply(404))),
        on("v3/relationship", always({"results": []})),
        on("events/poll", always(Reply(403))),
    )
    assert_fails(
        doctor(datahub, settings=merged(settings, {"datahub": {"timeout": "30s"}})),
        token="guest",
        release="needs 0.14",
        missing_entity="reads as one that does",
        long_request="request line",
        search="names no next one",
        search_types="cannot scan incident",
        bulk_read="different aspects",
        relationships="404",
        lineage_of_tasks="no edge Consumes",
        time_series="privilege",
        topic_versioned="GET_METADATA_CHANGE_LOG_EVENTS",
    )


def test_pages_that_repeat_and_a_release_too_old_for_the_settings(doctor, in_front_of, datahub, stocked):
    def always_the_first_page(request, pass_on):
        body = request.json
        cursor = body["variables"]["input"].pop("scrollId")
        answer = pass_on(body)
        answer["data"]["scrollAcrossEntities"]["nextScrollId"] = cursor + "+"
        return answer

    def every_one_exists(request, pass_on):
        return [{"urn": each["urn"], "status": {"value": {}}} for each in request.json]

    stocked(datahub).log.layout = "0.14"
    settings = in_front_of(datahub, on("scrollId", always_the_first_page), on("batchGet", every_one_exists))
    assert_fails(
        doctor(datahub, settings=settings),
        search="repeats",
        bulk_read="does not exist",
        release="`source.events_api` needs 1.3",
    )


def test_kafka(doctor, datahub_on_kafka, kafka):
    datahub = datahub_on_kafka
    kafka.produce(datahub.topics.versioned, [b'{"not": "avro"}'])
    topics = {"source": {"kafka": {"topics": {"timeseries": "missing", "failed": "missing"}}}}
    report = doctor(datahub, pipelines=["name: p\nwhen: run.failed\ndo: [log]"], settings=topics)
    assert_fails(report, change_log="cannot be decoded", topic_timeseries="no topic missing")
    assert report["topic failed"]["status"] == "skipped"

    datahub.fail_registry(404)
    closed = {"source": {"kafka": {"bootstrap": datahub.origin.removeprefix("http://")}}}
    report = doctor(datahub, settings=closed | {"datahub": {"timeout": "500ms"}})
    assert_fails(report, kafka="source.kafka.bootstrap", schema_registry="not as a schema registry")


def test_a_proposal_topic_that_nobody_consumes(doctor, datahub_on_kafka, kafka):
    datahub_on_kafka.log.proposal_topic = topic = kafka.create_topic()
    settings = {
        "datahub": {"write": "kafka", "timeout": "3s"},
        "source": {"kafka": {"topics": {"proposals": topic}}},
    }
    report = doctor(datahub_on_kafka, "--write", settings=settings)
    assert_fails(report, scratch_dataset="consumer of proposals", deletion="still queued")


def test_a_datahub_that_accepts_a_write_and_does_not_show_it(doctor, datahub):
    storing(datahub, lambda proposal: None if proposal.aspect == "schemaMetadata" else proposal)
    report = doctor(datahub, "--write")
    assert_fails(report, scratch_dataset="does not show it")
    assert (report["deletion"]["status"], datahub.store.urns()) == ("ok", [])


def test_a_source_that_is_another_datahubs_is_waited_for_once(doctor, datahub):
    logging(datahub, lambda record: None)
    report = doctor(datahub, "--write", settings=IMPATIENT)
    assert_fails(report, event_of_creation="is this DataHub's")
    assert {name for name in report if name.startswith("event of")} - report.named("skipped") == {
        "event of creation"
    }


def test_conditions_versions_patches_and_the_events_form(doctor, in_front_of, datahub_on_kafka):
    datahub = datahub_on_kafka

    def carelessly(proposal):
        if proposal.change_type == "PATCH" and "-second" in str(proposal.value):
            return replace(
                proposal, change_type="UPSERT", value={"tags": [proposal.value[0]["value"]]}, headers={}
            )
        return replace(proposal, headers={})

    def without_versions(request, pass_on):
        answer = pass_on()
        for entity in answer.get("results", {}).values():
            entity["aspects"].get("datasetProperties", {}).get("systemMetadata", {}).pop("version", None)
        return answer

    def bare(record):
        if record.get("aspectName") != "datasetProperties":
            return record
        created = record["created"] | {"time": int(time.time() - 3600) * 1000}
        return record | {"previousAspectValue": None, "systemMetadata": None, "created": created}

    storing(datahub, carelessly)
    logging(datahub, bare)
    settings = in_front_of(datahub, on("datasetProperties", without_versions))
    assert_fails(
        doctor(datahub, "--write", settings=settings),
        versions="as it was",
        patch="it has 1 tag",
        conditions="ignores If-Version-Match",
        previous_value="lacks the aspect's previous value",
        own_marker="origin `api`",
        clock="60 minutes off",
        event_of_refusal="no event told of proposal.failed",
    )


def test_each_kind_of_write(doctor, datahub, stocked):
    def refuse(proposals):
        if any(each.aspect not in ("datasetProperties", "schemaMetadata") for each in proposals):
            raise Invalid("this server takes no such aspect")

    stocked(datahub).before_write = refuse
    report = doctor(datahub, "--write", settings=IMPATIENT)
    writes = [name for name in report if name.startswith("write ")]
    assert len(writes) == 16
    assert_fails(report, **dict.fromkeys(writes, "takes no such aspect"))


def test_each_event(doctor, datahub, stocked):
    def only_creation(record):
        return (
            record if record.get("aspectName") == "datasetKey" and record["changeType"] != "DELETE" else None
        )

    logging(stocked(datahub), only_creation)
    report = doctor(datahub, "--write", settings=IMPATIENT)
    events = {name for name in report if name.startswith("event of")} - {
        "event of creation",
        "event of refusal",
    }
    assert len(events) == 19
    assert_fails(report, **dict.fromkeys(events, "no event told of"))


def test_indexes_that_stay_empty(doctor, in_front_of, datahub):
    storing(datahub, lambda proposal: None if proposal.aspect == "incidentsSummary" else proposal)
    settings = in_front_of(
        datahub,
        on("scrollAcrossEntities", always(NO_HITS)),
        on("/relationships", always(NO_EDGES)),
        on("getTimeseriesAspectValues", always({"value": {"values": []}})),
    )
    assert_fails(
        doctor(datahub, "--write", settings=settings),
        search_by_name="does not find",
        search_filters="misses the dataset",
        lineage="does not have the dataset downstream",
        operations="last point is missing",
        profiles="last point is missing",
        usage="last point is missing",
        write_incident="does not list its incident",
    )


def test_indexes_that_answer_otherwise(doctor, in_front_of, datahub):
    def unsorted(request, pass_on):
        return pass_on({name: value for name, value in request.json.items() if name != "sort"})

    def without_edges(request, pass_on):
        urns = request.json["variables"]["urns"]
        return {"data": {"entities": [{"urn": urn, "relationships": NO_EDGES} for urn in urns]}}

    def without_profiles(request, pass_on):
        answer = pass_on()
        for entity in answer["data"]["entities"]:
            entity["points"] = [point | {"rowCount": 7} for point in entity["points"]]
        return answer

    settings = in_front_of(
        datahub,
        on('"sort"', unsorted),
        on("/relationships?urn=urn%3Ali%3Adataset", lambda request, pass_on: pass_on() | {"total": 0}),
        on("GREATER_THAN", always({"value": {"values": []}})),
        on("/relationships?urn=urn%3Ali%3AschemaField", always(NO_EDGES)),
        on("relationships(input", without_edges),
        on("datasetProfiles(", without_profiles),
        on("includeSoftDelete=true", always({"results": []})),
    )
    assert_fails(
        doctor(datahub, "--write", settings=settings),
        operations="`last_updated` would be wrong",
        edge_count="not its number of edges",
        usage="`last_queried` would be wrong",
        column_lineage="no edge between the columns",
        lineage_in_bulk="GraphQL lacks an edge",
        profiles="otherwise in bulk",
        lineage_of_the_removed="cannot be read",
    )


def test_removals_that_remove_nothing_and_usage_that_search_lacks(doctor, datahub, in_front_of):
    settings = in_front_of(datahub, on('"EXISTS"}]}]', always(NO_HITS)))
    datahub.store.is_removed = lambda urn: False
    datahub.remove = lambda urn, aspect, actor: 0
    assert_fails(
        doctor(datahub, "--write", settings=settings),
        platform_usage="reports usage",
        undo="aspect: DataHub accepted the write",
        search_without_the_removed="still finds",
        lineage_without_the_removed="still shows",
        deletion="datahub delete --hard",
    )
