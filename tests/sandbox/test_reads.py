"""The stand-in's reads, its guards and its faults."""

import json
import ssl
from urllib.parse import quote

import httpx
import pytest
import trustme

from mcl_actions.sandbox import shop
from mcl_actions.sandbox.gms import search
from mcl_actions.sandbox.gms.stand_in import DataHub
from tests.rig import graphql_schema, mcl

URN = mcl.dataset("a/b%2Cc+é")
KEY = quote(URN, safe="")
RESTLI = {"X-RestLi-Protocol-Version": "2.0.0"}
POLL = "/openapi/v1/events/poll?pollTimeoutSeconds=0&topic="


def test_restli_makes_up_a_key_for_what_does_not_exist_and_openapi_does_not(http):
    assert list(http.get(f"/entitiesV2/{KEY}?aspects=List(status)").json()["aspects"]) == ["datasetKey"]
    assert http.get(f"/aspects/{KEY}?aspect=status&version=0").status_code == 404
    assert http.head(f"/openapi/v3/entity/dataset/{KEY}").status_code == 404
    assert http.post("/openapi/v3/entity/dataset/batchGet", json=[{"urn": URN, "status": {}}]).json() == []


def test_a_batch_read_wants_whole_urns_encoded_and_of_one_type(datahub, http):
    datahub.put(URN, "globalTags", mcl.tags("a"))
    answer = http.get(f"/entitiesV2?ids=List({KEY})&aspects=List(globalTags)", headers=RESTLI)
    (entity,) = answer.json()["results"].values()
    tags = entity["aspects"]["globalTags"]
    assert (entity["urn"], tags["value"], tags["systemMetadata"]["version"]) == (URN, mcl.tags("a"), "1")
    assert http.get(f"/entitiesV2/{mcl.dataset()}", headers=RESTLI).status_code == 400
    assert http.get(f"/entitiesV2?ids=List({KEY},urn%3Ali%3Atag%3Aa)", headers=RESTLI).status_code == 400


@pytest.mark.parametrize(
    ("urn", "direction", "relationship", "expected"),
    [
        (shop.ORDERS, "INCOMING", "DownstreamOf", [shop.REVENUE]),
        (shop.ORDERS, "INCOMING", "Consumes", [shop.JOB]),
        (shop.JOB, "OUTGOING", "Produces,IsPartOf", [shop.FLOW, shop.REVENUE]),
        (shop.REVENUE, "INCOMING", "Consumes", [shop.CHART]),
        (shop.CHART, "INCOMING", "Contains", [shop.DASHBOARD]),
        ("urn:li:corpuser:ben", "INCOMING", "OwnedBy", [shop.CUSTOMERS, shop.ORDERS]),
        (
            f"urn:li:schemaField:({shop.ORDERS},amount)",
            "INCOMING",
            "DownstreamOf",
            [shop.REVENUE, f"urn:li:schemaField:({shop.REVENUE},revenue)"],
        ),
    ],
)
def test_relationships(datahub, http, urn, direction, relationship, expected):
    for aspect in shop.aspects():
        datahub.put(*aspect)
    query = f"urn={quote(urn, safe='')}&direction={direction}&types=List({relationship})"
    found = http.get(f"/relationships?{query}", headers=RESTLI).json()["relationships"]
    assert [each["entity"] for each in found] == expected


def test_a_scroll_pages_until_its_cursor_expires(datahub, http):
    def scroll(cursor):
        query = (
            "query q($input: ScrollAcrossEntitiesInput!) { scrollAcrossEntities(input: $input) { count } }"
        )
        arguments = {"query": "*", "types": ["DATASET"], "count": 1, "scrollId": cursor}
        return http.post("/api/graphql", json={"query": query, "variables": {"input": arguments}}).json()

    for name in "abc":
        datahub.put(mcl.dataset(name), "status", {"removed": name == "b"})
    cursor = scroll(None)["data"]["scrollAcrossEntities"]["nextScrollId"]
    last = scroll(cursor)["data"]["scrollAcrossEntities"]
    assert last["searchResults"] == [{"entity": {"urn": mcl.dataset("c"), "type": "DATASET"}}]
    assert (last["nextScrollId"], last["total"]) == (None, 2)
    datahub.expire_cursors()
    assert "No search context" in scroll(cursor)["errors"][0]["message"]


def test_the_events_api_starts_at_the_end_and_speaks_avro_json(datahub, http):
    datahub.put(URN, "status", {"removed": False})
    topic = POLL + "MetadataChangeLog_Versioned_v1"
    start = http.get(topic).json()
    datahub.put(URN, "globalTags", mcl.tags("日本"), properties={})
    datahub.delete(URN)
    events = http.get(f"{topic}&offsetId={quote(start['offsetId'])}").json()["events"]
    tagged, deleted = (json.loads(event["value"]) for event in events)
    assert (start["count"], tagged["entityUrn"], deleted["changeType"]) == (0, {"string": URN}, "DELETE")
    text = tagged["aspect"]["com.linkedin.pegasus2avro.mxe.GenericAspect"]["value"]
    assert json.loads(text.encode("latin-1")) == mcl.tags("日本")
    assert http.get(POLL + "Other").status_code == 403


def test_entity_change_events(datahub, http):
    for aspect, value in [
        ("globalTags", mcl.tags("a")),
        ("globalTags", mcl.tags()),
        ("glossaryTerms", mcl.terms("t")),
        ("ownership", mcl.ownership("ann")),
        ("ownership", mcl.ownership("ann", type="DATA_STEWARD")),
        ("domains", {"domains": ["urn:li:domain:first", "urn:li:domain:second"]}),
        ("deprecation", {"deprecated": True}),
        ("status", {"removed": True}),
    ]:
        datahub.put(URN, aspect, value)
    datahub.restore_indices()
    datahub.delete(URN)
    events = http.get(POLL + "PlatformEvent_v1&lookbackWindowDays=1").json()["events"]
    payloads = [json.loads(json.loads(event["value"])["payload"]["value"]) for event in events]
    assert [(each["category"], each["operation"], each.get("modifier")) for each in payloads] == [
        ("TAG", "ADD", "urn:li:tag:a"),
        ("LIFECYCLE", "CREATE", None),
        ("TAG", "REMOVE", "urn:li:tag:a"),
        ("GLOSSARY_TERM", "ADD", "urn:li:glossaryTerm:t"),
        ("OWNER", "ADD", "urn:li:corpuser:ann"),
        ("OWNER", "MODIFY", "DATA_STEWARD"),
        ("DOMAIN", "ADD", "urn:li:domain:first"),
        ("DEPRECATION", "MODIFY", None),
        ("LIFECYCLE", "SOFT_DELETE", None),
        ("LIFECYCLE", "HARD_DELETE", None),
    ]


def test_behind_a_proxy_with_tls_a_prefix_and_a_token():
    authority, server, trust = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(trust)
    proxy, token = {"X-Identity": "me"}, {"Authorization": "Bearer t"}
    with (
        DataHub(tls=server, base_path="/api/gms", token="t", required_headers=proxy) as datahub,
        httpx.Client(base_url=datahub.url, verify=trust, trust_env=False) as http,
    ):
        statuses = [
            http.get(f"/entitiesV2/{KEY}", headers=h).status_code for h in (proxy, token, proxy | token)
        ]
        assert statuses == [401, 401, 200]
        assert http.get("/config", headers=proxy).json()["noCode"] == "true"
        assert http.get(f"{datahub.origin}/config", headers=proxy | token).status_code == 404


def test_the_registry_and_the_rest_fail_apart(datahub, http):
    def statuses():
        return [http.get(path).status_code for path in ("/config", "/schema-registry/api/schemas/ids/18")]

    datahub.fail(429, times=2, retry_after=7)
    assert http.get("/config").headers["Retry-After"] == "7"
    assert statuses() == [429, 200]
    datahub.fail_registry(503)
    assert statuses() == statuses() == [200, 503]
    datahub.recover()
    assert statuses() == [200, 200]
    assert [request.status for request in datahub.requests[:3]] == [429, 429, 200]


def test_it_comes_back_on_its_port_with_what_it_held(datahub, http):
    datahub.put(URN, "status", {"removed": False})
    http.get("/config")
    datahub.stop()
    with pytest.raises(httpx.TransportError):
        http.get("/config")
    datahub.start()
    assert http.head(f"/openapi/v3/entity/dataset/{KEY}").status_code == 204


def test_openapi_relationships_come_in_pages(datahub, http):
    readers = [mcl.dataset(name) for name in "abc"]
    for reader in readers:
        datahub.put(reader, "upstreamLineage", mcl.upstreams(URN))
    datahub.put(readers[1], "upstreamLineage", mcl.upstreams())
    url = f"/openapi/v3/relationship/dataset/{KEY}?relationshipType[]=DownstreamOf&direction=INCOMING&count=1"
    first = http.get(url).json()
    last = http.get(f"{url}&scrollId={first['scrollId']}").json()
    assert [page["results"][0]["source"]["urn"] for page in (first, last)] == [readers[0], readers[2]]
    assert "scrollId" not in last


def test_me_is_the_caller_and_other_queries_are_errors(http, graphql_to_judge):
    me, other = (
        http.post("/api/graphql", json={"query": q}) for q in ("{ me { corpUser { urn } } }", "{ x }")
    )
    assert me.json()["data"]["me"]["corpUser"]["urn"] == "urn:li:corpuser:datahub"
    assert (other.status_code, other.json()["data"]) == (200, None)
    graphql_to_judge.pop()


def test_its_entity_types_are_those_of_datahubs_schema(shared_data):
    assert sorted(search.ENTITY_TYPES) == sorted(graphql_schema.schema().get_type("EntityType").values)


@pytest.mark.parametrize(
    ("selection", "types", "objection"),
    [("totl", "DATASET", "Cannot query field 'totl'"), ("total", "METRIC", "'METRIC' does not exist")],
)
def test_the_schema_objects_to_a_wrong_field_or_variable(shared_data, selection, types, objection):
    query = "query q($input: ScrollAcrossEntitiesInput!) { scrollAcrossEntities(input: $input) { FIELD } }"
    query = query.replace("FIELD", selection)
    request = {"query": query, "variables": {"input": {"query": "*", "types": [types]}}}
    [found] = graphql_schema.objections([json.dumps(request)])
    assert objection in found
