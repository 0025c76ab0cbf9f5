"""Rules, and the few words in which the tests speak of tables and of what was told."""

from mcl_actions.store.findings import scores
from tests.rig import mcl

HOUR, DAY = 3600, 86400
ORDERS = mcl.dataset("db.orders")


def rule(steps="[webhook]", more="", must="{owners: {exists: true}}", name="owned"):
    return f"name: {name}\nwhere: {{type: dataset, env: PROD}}\nmust: {must}\ndo: {steps}\n{more}"


def own(datahub, *owners, urn=ORDERS):
    datahub.put(urn, "ownership", mcl.ownership(*owners))


def check(clock, result, *, name="not-null", urn=ORDERS, ago=0):
    clock.now += 1
    assertion = f"urn:li:assertion:{name}"
    outcome = {"timestampMillis": round((clock.now - ago) * 1000), "runId": "run", "status": "COMPLETE"}
    subject = {"asserteeUrn": urn, "assertionUrn": assertion, "result": {"type": result}}
    return mcl.event("assertionRunEvent", None, outcome | subject, urn=assertion)


def told(inbox):
    """The stage of each webhook."""
    return [each.payload["type"].removeprefix("finding.") for each in inbox.webhooks]


def states(rig, **search):
    return [each.reason if each.status == "closed" else each.status for each in rig.findings(**search)]


def first_messages(inbox):
    return [each for each in inbox.slack if "thread_ts" not in each.payload]


def replies_to(inbox, first):
    return inbox.thread_of(first)[1:]


def tags_of(datahub, urn=ORDERS):
    return [each["tag"].rpartition(":")[2] for each in (datahub.get(urn, "globalTags") or {}).get("tags", ())]


def score(rig, by=None, **options):
    rows = rig.database.read_now(lambda tx: scores.score(tx, by, **options))
    return {(row.pipeline, row.group) if by else row.pipeline: tuple(row.counts) for row in rows}
