"""Who is told, on Slack."""

from functools import partial

import pytest

from mcl_actions.actions.action import Group, Withheld
from mcl_actions.actions.messages import resolving
from mcl_actions.datahub.hierarchy import assets
from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.errors import Refused, Unavailable
from tests.actions.samples import ORDERS, column_dropped, owners_changed
from tests.rig import mcl

FINANCE = "urn:li:corpGroup:7f3a"


@pytest.fixture
def owned_by(datahub, people):
    return lambda *owners, urn=ORDERS: datahub.put(urn, "ownership", mcl.ownership(*owners))


def told(inbox):
    messages = {message.to: message.text for message in inbox.slack}
    assert len(messages) == len(inbox.slack), "someone was told twice"
    return messages


async def test_owners_get_direct_messages_and_a_group_its_channel(slack, inbox, owned_by, people):
    owned_by("ann", "bob", FINANCE)
    await slack("{to: owners, fallback: '#gov'}").run(column_dropped())
    assert told(inbox).keys() == {people["ann"], people["bob"], "#fin"}


async def test_each_is_told_once_under_whatever_name(slack, inbox, owned_by, people):
    owned_by("ann", FINANCE)
    await slack("[owners, '@ann', ann@example.com, U0ANN00001, '#FIN', fin]").run(column_dropped())
    assert told(inbox).keys() == {people["ann"], "#fin"}


async def test_the_summary_is_in_the_words_of_the_step(slack, owned_by):
    owned_by("ann", "di", FINANCE)
    effects = await slack("[owners, '#gov']").plan(column_dropped())
    assert [effect.summary["to"] for effect in effects] == ["urn:li:corpuser:ann", "#fin", "#gov"]
    assert effects[0].summary["unreached"] == ["urn:li:corpuser:di"]
    assert "Could not reach Di Dunn" in effects[2].summary["text"]


async def test_an_owner_whose_id_is_an_address_needs_no_profile(slack, inbox, owned_by, people):
    owned_by("bob@example.com")
    await slack("owners").run(column_dropped())
    assert told(inbox).keys() == {people["bob"]}


async def test_a_typed_handle_gives_way_to_the_address(slack, inbox, datahub, owned_by, people):
    datahub.put("urn:li:corpuser:bob", "corpUserEditableInfo", {"slack": "@bobby"})
    owned_by("bob")
    await slack("owners").run(column_dropped())
    assert told(inbox).keys() == {people["bob"]}


async def test_known_owners_are_mentions_and_an_unknown_one_a_name(slack, inbox, owned_by, people):
    owned_by("ann", "bob", "cy")
    await slack("{to: '#gov', mention: owners}").run(column_dropped())
    assert f"<@{people['ann']}> <@{people['bob']}> Cy Cole" in told(inbox)["#gov"]


@pytest.mark.parametrize(
    ("owner", "name"),
    [("di", "Di Dunn"), ("cy", "Cy Cole"), ("urn:li:corpGroup:ops", "Ops"), (FINANCE, "Finance")],
)
async def test_the_fallback_takes_whoever_cannot_be_reached(slack, inbox, owned_by, people, owner, name):
    inbox.channel_errors["#fin"] = "is_archived"
    owned_by(owner, "ann")
    await slack("{to: owners, fallback: '#gov'}").run(column_dropped())
    assert told(inbox).keys() == {people["ann"], "#gov"}
    assert f"Could not reach {name}" in told(inbox)["#gov"]


@pytest.mark.parametrize("to", ["owners", "[owners, '#gov']"])
@pytest.mark.parametrize("owners", [("cy", "gone@example.com"), ("cy", "di")])
async def test_the_fallback_hears_once_however_many_are_missing(slack, inbox, owned_by, to, owners):
    owned_by(*owners)
    replies = await slack(f"{{to: {to}, fallback: '#gov'}}").run(column_dropped())
    assert told(inbox).keys() == {"#gov"}
    assert "no member with the e-mail address cy@example.com" in replies[0].reply


async def test_the_last_owner_leaving_is_told_and_so_is_the_fallback(slack, inbox, owned_by, people):
    owned_by()
    await slack("{to: owners, fallback: '#gov'}").run(owners_changed(["ann"], []))
    assert told(inbox).keys() == {people["ann"], "#gov"}
    assert "No owner is left" in told(inbox)["#gov"]


@pytest.mark.parametrize("how", ["hard", "soft"])
async def test_a_deleted_user_is_not_reachable(slack, inbox, datahub, owned_by, how):
    if how == "hard":
        datahub.delete("urn:li:corpuser:ann")
    else:
        datahub.put("urn:li:corpuser:ann", "status", {"removed": True})
    owned_by("ann")
    await slack("{to: owners, fallback: '#gov'}").run(column_dropped())
    assert told(inbox).keys() == {"#gov"}


@pytest.mark.parametrize(
    ("owner", "keys", "complaint"),
    [
        ("di", "owners", "Nobody was told. Could not reach Di Dunn"),
        ("cy", "owners", "no member with the e-mail address"),
        ("cy", "{to: owners, fallback: '#closed'}", "neither Cy Cole nor the fallback"),
    ],
)
async def test_reaching_nobody_is_a_failure(slack, inbox, owned_by, owner, keys, complaint):
    inbox.channel_errors["#closed"] = "not_in_channel"
    owned_by(owner)
    with pytest.raises(Refused, match=complaint):
        await slack(keys).run(column_dropped())


async def test_having_nobody_to_tell_is_recorded(slack, owned_by):
    owned_by()
    (reply,) = await slack("owners").run(column_dropped())
    assert reply == Withheld("Nobody was told. No owner is listed. No `fallback` took it.")


@pytest.mark.parametrize("to", ["owners", "'@ann'", "downstream_owners", "{by: domain, map: {a: '#a'}}"])
async def test_an_outage_never_sends_it_to_the_fallback(slack, datahub, owned_by, to):
    owned_by("ann")
    datahub.fail(503)
    with pytest.raises(Unavailable):
        await slack(f"{{to: {to}, fallback: '#gov'}}").plan(column_dropped())


async def test_nor_does_a_look_up_that_slack_throttles(slack, inbox, owned_by):
    owned_by("bob")
    inbox.fail(429, path="lookupByEmail")
    with pytest.raises(Unavailable):
        await slack("{to: owners, fallback: '#gov'}").run(column_dropped())
    assert inbox.slack == []


@pytest.mark.parametrize(("wanted", "owner"), [("business_owner", "ann"), ("[Data Custodian]", "bob")])
async def test_owners_of_one_type(slack, inbox, datahub, people, wanted, owner):
    custom = "urn:li:ownershipType:9b1e"
    datahub.put(custom, "ownershipTypeInfo", {"name": "Data Custodian"})
    owners = [
        {"owner": "urn:li:corpuser:ann", "type": "BUSINESS_OWNER"},
        {"owner": "urn:li:corpuser:bob", "type": "CUSTOM", "typeUrn": custom},
    ]
    datahub.put(ORDERS, "ownership", {"owners": owners})
    await slack(f"{{to: {{owners: {{type: {wanted}}}}}}}").run(column_dropped())
    assert told(inbox).keys() == {people[owner]}


async def test_a_template_names_someone_for_each_change(slack, inbox, people):
    await slack("['{{ change.owner }}', '#{{ entity.platform }}-alerts']").run(
        owners_changed([], ["ann", "bob"])
    )
    assert told(inbox).keys() == {people["ann"], people["bob"], "#hive-alerts"}


async def test_a_table_routes_each_event_of_a_digest(slack, inbox, datahub, people):
    datahub.put("urn:li:domain:c41d", "domainProperties", {"name": "Finance"})
    datahub.put(ORDERS, "domains", {"domains": ["urn:li:domain:c41d"]})
    step = slack("{to: {by: domain, map: {finance: ['#fin', '@ann'], Sales: '#sales'}, else: '#gov'}}")
    await step.run(column_dropped(), column_dropped(mcl.dataset("db.logs")), digest=Group())

    messages = told(inbox)
    assert messages.keys() == {"#fin", people["ann"], "#gov"}
    assert "db.orders" in messages["#fin"] and "db.logs" not in messages["#fin"]
    assert "db.logs" in messages["#gov"] and "db.orders" not in messages["#gov"]


async def test_a_table_by_a_custom_property_with_a_glob(slack, inbox, datahub):
    datahub.put(ORDERS, "datasetProperties", {"customProperties": {"team": "growth-emea"}})
    await slack("{to: {by: custom_properties.team, map: {'growth-*': '#growth'}}}").run(column_dropped())
    assert told(inbox).keys() == {"#growth"}


async def test_a_digest_by_owners_reaches_only_its_own(slack, inbox, owned_by, people):
    owned_by("ann", "bob")
    digest = Group("owners", "urn:li:corpuser:bob")
    await slack("{to: owners, fallback: '#gov'}").run(column_dropped(), digest=digest)
    assert told(inbox).keys() == {people["bob"]}
    assert "alerts (Bob Baker)" in told(inbox)[people["bob"]]


async def test_downstream_owners_on_datahubs_sample_lineage(slack, inbox, datahub, shared_data):
    datahub.load(shared_data / "catalogue" / "bootstrap_mce.json")
    datahub.put("urn:li:corpuser:datahub", "corpUserEditableInfo", {"slack": "U0DATAHUB1"})
    datahub.put("urn:li:corpGroup:bfoo", "corpGroupEditableInfo", {"slack": "#bfoo"})
    john = inbox.add_member("jdoe@linkedin.com")
    event = column_dropped(mcl.dataset("SampleHdfsDataset", "hdfs"))

    await slack("{to: downstream_owners, fallback: '#gov'}").run(event)

    affected = {
        to: {
            line.rpartition(">")[0].rpartition("|")[2]
            for line in text.split("downstream:*\n")[1].splitlines()
        }
        - {""}
        for to, text in told(inbox).items()
    }
    tables = {"SampleHiveDataset", "logging_events", "fct_users_created", "fct_users_deleted"}
    tables.add("project/root/events/logging_events_bckp")
    assert affected[john] == tables
    assert affected["U0DATAHUB1"] == tables | {"User Creations", "User Deletions"}
    assert affected["#bfoo"] == {"Baz Dashboard"}
    features = {"user_id", "user_name", "regions", "is_premium_user", "number_of_visits", "date_joined"}
    assert affected["#gov"] == {"Baz Chart 2", *features}


@pytest.mark.parametrize(
    ("options", "owners"),
    [("{}", {"ann", "bob"}), ("{hops: 1}", {"ann"}), ("{where: {platform: snowflake}}", {"bob"})],
)
async def test_downstream_by_hops_and_conditions(slack, inbox, datahub, owned_by, people, options, owners):
    near, far = mcl.dataset("db.near"), mcl.dataset("db.far", "snowflake")
    for urn, source, owner in ((near, ORDERS, "ann"), (far, near, "bob")):
        datahub.put(urn, "upstreamLineage", mcl.upstreams(source))
        owned_by(owner, urn=urn)
    await slack(f"{{to: {{downstream_owners: {options}}}}}").run(column_dropped())
    assert told(inbox).keys() == {people[owner] for owner in owners}


@pytest.mark.slow
async def test_the_cap_on_lineage_is_reported(slack, inbox, datahub, owned_by, people):
    for number in range(1001):
        urn = mcl.dataset(f"db.copy{number}")
        datahub.put(urn, "upstreamLineage", mcl.upstreams(ORDERS))
        owned_by("ann", urn=urn)
    await slack("downstream_owners").run(column_dropped())
    assert "cap of 1,000 entities" in told(inbox)[people["ann"]]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("{to: owner}", "did you mean 'owners'"),
        ("{to: [downstream-owners]}", "did you mean 'downstream_owners'"),
        ("{to: {owners: {typ: x}}}", "did you mean 'type'"),
        ("{to: {downstream_owners: {hops: 0}}}", "greater than or equal to 1"),
        ("{to: {by: domian, map: {a: '#a'}}}", "did you mean 'domain'"),
        ("{to: {by: domain, map: {a: '{{ entity.nmae }}'}}}", "did you mean 'name'"),
        ("{to: 'Ann Archer'}", "is not a channel"),
        ("\n  to: #gov", "in quotes"),
    ],
)
async def test_mistakes_in_to_are_found_at_load(slack, keys, complaint):
    with pytest.raises(Mistakes, match=complaint):
        slack(keys)


@pytest.mark.parametrize(
    ("aspect", "value", "has_left"),
    [
        ("corpUserInfo", {"active": False, "displayName": "Ann Archer"}, True),
        ("corpUserStatus", {"status": "SUSPENDED"}, True),
        ("status", {"removed": True}, True),
        ("corpUserStatus", {"status": "PROVISIONED"}, False),
    ],
)
async def test_the_fallback_is_told_in_place_of_someone_who_left(
    slack, inbox, datahub, owned_by, people, aspect, value, has_left
):
    datahub.put("urn:li:corpuser:ann", aspect, value)
    owned_by("ann")
    await slack("{to: owners, fallback: '#gov'}").run(column_dropped())
    [(to, text)] = told(inbox).items()
    assert to == ("#gov" if has_left else people["ann"])
    assert ("Could not reach Ann Archer (no longer active)" in text) == has_left


@pytest.mark.parametrize(
    ("to", "why"),
    [
        ("'{{ change.note }}'", "The template {{ change.note }} named nobody."),
        ("{by: domain, map: {hr: '#hr'}}", "No recipient is listed for its domain."),
        ("downstream_owners", "Nothing is downstream."),
    ],
)
async def test_the_fallback_hears_why_nobody_was_named(slack, inbox, owned_by, to, why):
    owned_by("ann")
    await slack(f"{{to: ['#all', {to}], fallback: '#gov'}}").run(column_dropped())
    assert told(inbox).keys() == {"#all"}
    await slack(f"{{to: {to}, fallback: '#gov'}}").run(column_dropped())
    assert why in told(inbox)["#gov"]


async def test_a_channel_sees_all_that_is_affected_and_an_owner_only_theirs(slack, inbox, datahub, owned_by):
    for name, owners in (("db.hers", ["ann"]), ("db.theirs", [FINANCE]), ("db.nobodys", [])):
        datahub.put(mcl.dataset(name), "upstreamLineage", mcl.upstreams(ORDERS))
        owned_by(*owners, urn=mcl.dataset(name))
    await slack("['#all', downstream_owners]").run(column_dropped())
    assert {
        to: [name for name in ("db.hers", "db.theirs", "db.nobodys") if name in text]
        for to, text in told(inbox).items()
    } == {"#all": ["db.hers", "db.theirs", "db.nobodys"], "U0ANN00001": ["db.hers"], "#fin": ["db.theirs"]}


async def test_a_message_for_nobody_is_withheld_at_planning(slack, owned_by):
    owned_by()
    [effect] = await slack("owners").plan(column_dropped())
    assert "No owner is listed" in effect.withheld


@pytest.mark.parametrize(
    ("to", "why"),
    [
        ("managers", "No manager is listed for Di Dunn."),
        ("domain_owners", "It is in no domain."),
        ("container_owners", "It is in no container."),
    ],
)
async def test_those_who_stand_above_the_owners(slack, inbox, datahub, owned_by, people, to, why):
    owned_by("di")
    await slack(f"{{to: {to}, fallback: '#gov'}}").run(column_dropped())
    assert why in told(inbox)["#gov"]
    datahub.put("urn:li:corpuser:di", "corpUserInfo", {"active": True, "managerUrn": "urn:li:corpuser:ann"})
    datahub.put(ORDERS, "domains", {"domains": ["urn:li:domain:a"]})
    datahub.put(ORDERS, "container", {"container": "urn:li:container:a"})
    for urn in ("urn:li:domain:a", "urn:li:container:a"):
        owned_by("ann", urn=urn)
    owned_by("di", FINANCE)
    await slack(f"{{to: {to}, fallback: '#gov'}}").run(column_dropped())
    assert [message.to for message in inbox.slack] == ["#gov", people["ann"]]


async def test_asset_owners_can_be_picked_and_hear_of_the_cap(slack, inbox, datahub, owned_by, monkeypatch):
    monkeypatch.setattr(resolving, "assets", partial(assets, most=2))
    for name, owner in (("a", "ann"), ("b", FINANCE), ("c", "ann")):
        datahub.put(mcl.dataset(f"db.{name}"), "globalTags", mcl.tags("pii"))
        owned_by(owner, urn=mcl.dataset(f"db.{name}"))
    edit = mcl.event("tagProperties", {"description": "a"}, {"description": "b"}, urn="urn:li:tag:pii")
    await slack("[asset_owners: {where: {name: {not: db.a}}}]").run(edit)
    [(to, text)] = told(inbox).items()
    assert to == "#fin" and "db.b" in text and "Only the first 2 assets" in text
