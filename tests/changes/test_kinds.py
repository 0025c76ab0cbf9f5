"""Every kind of change outside schemas, with its subject and its wording; and what is no change."""

import json

import pytest

from mcl_actions.changes.change import Change
from mcl_actions.changes.diff import diff
from mcl_actions.changes.kinds import KINDS, expand
from mcl_actions.changes.subject import is_data_asset, subject_of
from mcl_actions.changes.wording import describe
from mcl_actions.events.event import SYSTEM_ACTOR, Event, Undecodable
from tests.rig.mcl import STAMP, TIME_MS, dataset, event, ownership, record, schema, tags, terms, upstreams

ORDERS, RAW = dataset(), dataset("db.raw")
FIELD = f"urn:li:schemaField:({ORDERS},[version=2.0].[type=string].email)"
ON_FIELD = {"column": "email", "field_path": "[version=2.0].[type=string].email"}
FLOW = "urn:li:dataFlow:(airflow,nightly,prod)"
JOB = f"urn:li:dataJob:({FLOW},load)"
RUN, ASSERTION, INCIDENT = "urn:li:dataProcessInstance:1", "urn:li:assertion:1", "urn:li:incident:1"
CHART, ANN, RETENTION = (
    "urn:li:chart:(looker,1)",
    "urn:li:corpuser:ann",
    "urn:li:structuredProperty:retention",
)
STEWARD, AUDITOR = "urn:li:ownershipType:steward", "urn:li:ownershipType:auditor"
CHECKED = {"assertion": ASSERTION, "check": None, "ran_at": None}


def links(**labels):
    return {"elements": [{"url": f"https://{host}", "description": label} for host, label in labels.items()]}


def roles(*urns):
    return {"owners": [{"owner": ANN, "type": "CUSTOM", "typeUrn": urn} for urn in urns]}


def retention(*values):
    return {"properties": [{"propertyUrn": RETENTION, "values": list(values)}]}


def lineage(upstream, downstream):
    links = {
        "upstreams": [f"urn:li:schemaField:({RAW},{upstream})"],
        "downstreams": [f"urn:li:schemaField:({ORDERS},{downstream})"],
    }
    return upstreams(RAW) | {"fineGrainedLineages": [links]}


def run(result, **more):
    report = {"status": "COMPLETE", "result": {"type": result, "nativeResultType": "airflow"}, **more}
    return event("dataProcessInstanceRunEvent", None, report, urn=RUN)


def checked(**result):
    return event("assertionRunEvent", None, {"asserteeUrn": ORDERS, "result": result}, urn=ASSERTION)


def incident(state):
    return {"entities": [ORDERS], "title": "Late", "priority": 0, "status": {"state": state}}


def refused(aspect, error):
    proposal = record(aspect, None, [{"op": "add", "path": "/x"}], change_type="PATCH")
    return Event.from_avro({"metadataChangeProposal": proposal, "error": error})


# An event, its one change, and that change in words.
CASES = [
    (event("chartKey", None, {"chartId": "1"}, urn=CHART), "entity.created", {}, "Created"),
    (event("corpUserKey", {"username": "ann"}, None, urn=ANN), "entity.deleted", {}, "Deleted permanently"),
    (event("status", {}, {"removed": True}), "entity.removed", {}, "Removed (soft-deleted)"),
    (event("status", {"removed": True}, {"removed": False}), "entity.restored", {}, "Restored"),
    (
        event(
            "deprecation",
            None,
            {"deprecated": True, "note": "Old", "replacement": RAW, "decommissionTime": TIME_MS},
        ),
        "entity.deprecated",
        {"note": "Old", "replacement": RAW, "decommission": "2026-03-01T09:30:00Z"},
        "Deprecated in favour of db.raw, to be decommissioned on 2026-03-01: Old",
    ),
    (
        event("deprecation", {"deprecated": True}, {"deprecated": False, "note": ""}),
        "entity.undeprecated",
        {"note": None, "replacement": None, "decommission": None},
        "No longer deprecated",
    ),
    (
        event(
            "ownership", ownership("bo"), {"owners": [*ownership("bo")["owners"], *roles(STEWARD)["owners"]]}
        ),
        "owner.added",
        {"owner": ANN, "owner_types": [STEWARD], "owners_left": 2},
        "Owner ann (steward) added",
    ),
    (
        event("ownership", ownership("ann", type="DATAOWNER"), ownership(), actor=SYSTEM_ACTOR),
        "owner.removed",
        {"owner": ANN, "owner_types": ["DATAOWNER"], "owners_left": 0},
        "Owner ann (data owner) removed; no owners are left",
    ),
    (
        event("ownership", roles(STEWARD, AUDITOR), roles(STEWARD)),
        "owner.changed",
        {"owner": ANN, "before": [AUDITOR, STEWARD], "after": [STEWARD]},
        "Owner ann went from auditor, steward to steward",
    ),
    (
        event("globalTags", tags("a"), tags("a", "pii"), urn=JOB),
        "tag.added",
        {"tag": "urn:li:tag:pii"},
        "Tag pii added",
    ),
    (
        event("globalTags", tags("pii"), None, urn=FIELD),
        "tag.removed",
        {"tag": "urn:li:tag:pii", **ON_FIELD},
        "Tag pii removed from column email",
    ),
    (
        event("glossaryTerms", None, terms("Email"), urn=FIELD),
        "term.added",
        {"term": "urn:li:glossaryTerm:Email", **ON_FIELD},
        "Term Email added to column email",
    ),
    (
        event("glossaryTerms", terms("Email"), terms()),
        "term.removed",
        {"term": "urn:li:glossaryTerm:Email"},
        "Term Email removed",
    ),
    (
        event("domains", {"domains": ["urn:li:domain:a"]}, {"domains": ["urn:li:domain:b"]}),
        "domain.changed",
        {"before": "urn:li:domain:a", "after": "urn:li:domain:b"},
        "Domain changed from a to b",
    ),
    (
        event("glossaryTermInfo", {"definition": "a\nb"}, {"definition": ""}, urn="urn:li:glossaryTerm:t"),
        "description.changed",
        {"before": "a\nb", "after": None},
        'Description cleared (was "a b")',
    ),
    (
        event("documentation", None, {"documentations": [{"documentation": "Work"}]}, urn=FIELD),
        "description.changed",
        {"before": None, "after": "Work", **ON_FIELD},
        'Description of column email set to "Work"',
    ),
    (
        event("structuredProperties", retention({"string": "x"}), retention({"double": 30.0})),
        "property.changed",
        {"property": RETENTION, "before": ["x"], "after": [30.0]},
        'Property retention changed from "x" to 30',
    ),
    (
        event("containerProperties", {"customProperties": {"a": "1"}}, {"customProperties": {"a": ""}}),
        "custom_property.changed",
        {"property": "a", "before": "1", "after": ""},
        'Custom property a changed from "1" to ""',
    ),
    (
        event("chartInfo", {}, {"inputs": [{"string": RAW}]}, urn=CHART),
        "upstream.added",
        {"upstream": RAW},
        "Upstream db.raw (hive) added",
    ),
    (
        event(
            "dataJobInputOutput",
            {"inputDatasetEdges": [{"destinationUrn": RAW}]},
            {"inputDatasets": []},
            urn=JOB,
        ),
        "upstream.removed",
        {"upstream": RAW},
        "Upstream db.raw (hive) removed",
    ),
    (
        event("upstreamLineage", upstreams(RAW), lineage("mail", "email")),
        "upstream.added",
        {"upstream": f"urn:li:schemaField:({RAW},mail)", "column": "email", "field_path": "email"},
        "Upstream db.raw.mail (hive) added to column email",
    ),
    (
        event("dataJobInputOutput", {}, {"outputDatasetEdges": [{"destinationUrn": RAW}]}, urn=JOB),
        "downstream.added",
        {"downstream": RAW},
        "Downstream db.raw (hive) added",
    ),
    (
        event("dataJobInputOutput", {"outputDatasets": [RAW]}, {"outputDatasets": []}, urn=JOB),
        "downstream.removed",
        {"downstream": RAW},
        "Downstream db.raw (hive) removed",
    ),
    (
        event("institutionalMemory", links(a="Wiki"), links(a="Our wiki", b="Runbook")),
        "link.added",
        {"url": "https://b", "label": "Runbook"},
        'Link "Runbook" added: https://b',
    ),
    (
        event("institutionalMemory", links(a=""), None),
        "link.removed",
        {"url": "https://a", "label": None},
        "Link removed: https://a",
    ),
    (
        event("corpUserInfo", {"active": True}, {"active": False}, urn=ANN),
        "user.deactivated",
        {"reason": "deactivated"},
        "The user was deactivated",
    ),
    (
        event(
            "documentInfo", {"contents": {"text": "a"}}, {"contents": {"text": "b"}}, urn="urn:li:document:d"
        ),
        "description.changed",
        {"before": "a", "after": "b"},
        'Description changed from "a" to "b"',
    ),
    (
        event("datasetProfile", None, {"timestampMillis": TIME_MS, "rowCount": 1200}),
        "rows.changed",
        {"before": None, "after": 1200, "percent": None},
        "Row count set to 1,200",
    ),
    (
        event("viewProperties", {"viewLogic": "select 1"}, {"viewLogic": "select 2"}),
        "sql.changed",
        {"before": "select 1", "after": "select 2", "line": 1},
        "SQL changed, first on line 1: select 2",
    ),
    (
        checked(type="FAILURE", severity="LOW", unexpectedCount=3, externalUrl="https://ci/1"),
        "assertion.failed",
        {**CHECKED, "result": "FAILURE", "message": "3 unexpected", "url": "https://ci/1", "severity": "LOW"},
        "Assertion 1 failed with low severity: 3 unexpected",
    ),
    (
        checked(type="ERROR", error={"type": "SOURCE_QUERY_FAILED", "properties": {"message": "No table"}}),
        "assertion.failed",
        {**CHECKED, "result": "ERROR", "message": "No table", "url": None, "severity": None},
        "Assertion 1 could not be evaluated: No table",
    ),
    (
        checked(type="SUCCESS"),
        "assertion.passed",
        {**CHECKED, "result": "SUCCESS", "message": None, "url": None},
        "Assertion 1 passed",
    ),
    (
        run("FAILURE", attempt=3, timestampMillis=TIME_MS),
        "run.failed",
        {"run": RUN, "level": None, "attempt": 3, "url": None, "ran_at": "2026-03-01T09:30:00Z"},
        "Run failed on attempt 3 at 2026-03-01 09:30 UTC",
    ),
    (
        run("SUCCESS"),
        "run.succeeded",
        {"run": RUN, "level": None, "attempt": None, "url": None, "ran_at": None},
        "Run succeeded",
    ),
    (
        event("incidentInfo", None, incident("ACTIVE"), urn=INCIDENT),
        "incident.raised",
        {"incident": INCIDENT, "title": "Late", "priority": 0},
        "Incident raised: Late",
    ),
    (
        event("incidentInfo", incident("ACTIVE"), incident("RESOLVED"), urn=INCIDENT),
        "incident.resolved",
        {"incident": INCIDENT, "title": "Late", "priority": 0},
        "Incident resolved: Late",
    ),
    (
        refused("domains", "ValidationException: no domain\n\tat a.B(B.java:1)\n\t... 9 more"),
        "proposal.failed",
        {"aspect": "domains", "error": "ValidationException: no domain"},
        "DataHub refused a write of domains: ValidationException: no domain",
    ),
    (
        event("acmeCost", {"limits": {"a/b": 1}}, {"limits": {"a/b": 2}}),
        "aspect.changed",
        {"aspect": "acmeCost", "op": "replace", "path": "/limits/a~1b", "before": 1, "after": 2},
        "acmeCost/limits/a~1b changed from 1 to 2",
    ),
]


@pytest.mark.parametrize(("given", "kind", "fields", "words"), CASES, ids=[case[1] for case in CASES])
def test_each_kind(given, kind, fields, words):
    [change] = diff(given, [kind] if KINDS[kind].explicit else None)
    assert (change.kind, change.fields, describe(change)) == (kind, fields, words)
    assert diff(given, [kind]) == [change] == [Change.from_json(json.loads(json.dumps(change.to_json())))]
    assert kind not in {other.kind for other in diff(given, KINDS.keys() - {kind})}


def test_the_cases_cover_every_kind_but_the_columns():
    assert {case[1] for case in CASES} == {kind for kind in KINDS if not kind.startswith("column.")}


def test_globs_leave_out_the_explicit_kinds():
    assert expand("Column.*") == [
        "column.added",
        "column.removed",
        "column.type_changed",
        "column.nullability_changed",
        "column.key_changed",
    ]
    assert expand("*.failed") == ["assertion.failed", "run.failed"]
    assert expand("aspect.changed") == ["aspect.changed"]
    assert diff(refused("domains", "no")) == diff(event("acmeCost", None, {"a": 1})) == []


def test_only_a_first_write_is_initial():
    assert [change.initial for change in diff(event("globalTags", None, tags("a")))] == [True]
    assert [change.initial for change in diff(event("globalTags", tags(), tags("a")))] == [False]
    assert [change.initial for change in diff(run("FAILURE"))] == [False]


SILENT = {
    "reordered": event("ownership", ownership("a", "b"), ownership("b", "a")),
    "fresh stamp": event(
        "ownership", ownership("a"), ownership("a") | {"lastModified": STAMP, "ownerTypes": {"t": ["a"]}}
    ),
    "fresh hash": event("schemaMetadata", schema("a"), schema("a") | {"hash": "1", "created": STAMP}),
    "default": event("status", {}, {"removed": False}),
    "empty list": event(
        "dashboardInfo", {"title": "a"}, {"title": "a", "charts": [], "customProperties": {}}
    ),
    "restate": event("globalTags", None, tags("a"), change_type="RESTATE"),
    "upgrade step": event(
        "status", None, {"removed": True}, actor=SYSTEM_ACTOR, runId="edge-status-reindex-v1"
    ),
    "later version": event("globalTags", None, tags("a"), actor=SYSTEM_ACTOR, version="4"),
    "backfill": event(
        "globalTags", None, tags("a"), actor=SYSTEM_ACTOR, properties={"appSource": "systemUpdate"}
    ),
}


@pytest.mark.parametrize("given", SILENT.values(), ids=SILENT)
def test_noise_is_no_change_of_any_kind(given):
    assert diff(given, KINDS) == []


@pytest.mark.parametrize(
    "given",
    [
        event("status", None, {"removed": False}),
        event("ownership", ownership("ann"), roles("urn:li:ownershipType:__system__technical_owner")),
        event("chartInfo", {"inputs": [{"string": RAW}]}, {"inputEdges": [{"destinationUrn": RAW}]}),
        event(
            "upstreamLineage",
            lineage("a", "b"),
            lineage("[version=2.0].[type=int].a", "[version=2.0].[type=int].b"),
        ),
        event("incidentInfo", incident("ACTIVE"), incident("ACTIVE") | {"title": "Later"}),
        run("UP_FOR_RETRY"),
        run("SKIPPED"),
        checked(type="INIT"),
    ],
)
def test_no_typed_change(given):
    assert diff(given) == []


def test_asynchronous_ingestion_is_not_a_replay():
    first = event("schemaMetadata", None, schema("a"), actor=SYSTEM_ACTOR, version="1", runId="hive-1")
    later = event("schemaMetadata", schema("a"), schema(), actor=SYSTEM_ACTOR, version="2", runId="hive-2")
    assert [change.kind for change in diff(first) + diff(later)] == ["column.added", "column.removed"]


@pytest.mark.parametrize(
    ("aspect", "value", "cause"),
    [
        ("globalTags", {"tags": "pii"}, "`tags` is not a list"),
        ("globalTags", {"tags": [{"urn": "pii"}]}, "an item has no `tag`"),
        ("globalTags", {"tags": [{"tag": 5}]}, "`tag` should be of type text"),
        ("domains", {"domains": "urn:li:domain:a"}, "`domains` is not a list"),
        ("status", {"removed": "false"}, "neither true nor false"),
        ("ownership", {"owners": [None]}, "wrong type"),
        ("ownership", [1], "not a JSON object"),
    ],
)
def test_an_odd_shape_is_undecodable(aspect, value, cause):
    with pytest.raises(Undecodable, match=cause):
        diff(event(aspect, None, value))


def test_an_aspect_that_no_asked_kind_needs_is_not_parsed():
    assert diff(event("ownership", None, [1]), ["tag.added"]) == []


def test_secrets_never_appear():
    before, after = {"value": "hunter2", "keys": ["hunter3"]}, {"value": "hunter4", "description": "hunter5"}
    changes = diff(event("dataHubSecretValue", before, after), KINDS)
    changes += diff(refused("dataHubSecretValue", "bad value hunter6"), KINDS)
    assert [change.kind for change in changes] == ["aspect.changed", "proposal.failed"]
    assert "hunter" not in repr(changes)


def test_subjects():
    assert subject_of(event("globalTags", None, tags("a"), urn=FIELD)) == ORDERS
    assert subject_of(checked(type="FAILURE")) == ORDERS
    assert subject_of(event("incidentInfo", incident("ACTIVE"), None, urn=INCIDENT)) == ORDERS
    assert subject_of(run("FAILURE")) is None
    assert (
        subject_of(event("globalTags", None, tags("a"), urn="urn:li:schemaField:(("))
        == "urn:li:schemaField:(("
    )


def test_a_removed_field_does_not_pass_for_a_removed_dataset():
    assert subject_of(event("status", None, {"removed": True}, urn=FIELD)) == FIELD
    assert not is_data_asset("schemaField")
