from datetime import UTC, datetime, timedelta

import pytest
import yaml

from mcl_actions.changes.change import Change
from mcl_actions.errors import Refused
from mcl_actions.events.event import Provenance
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.parse_predicates import Extensions
from mcl_actions.filters.parser import ConditionParser
from tests.rig import mcl

EVENT = Provenance("urn:li:corpuser:ann", "ui", None, datetime(2026, 3, 1, tzinfo=UTC), "ownership")
LOOKED_UP = {
    "tags": ["urn:li:tag:PII", "urn:li:tag:gold"],
    "terms": [],
    "domain": "urn:li:domain:7c1f",
    "description": "",
    "deprecated": False,
    "properties": {"io.acme.retention": 90, "io.acme.uses": ["ads", "fraud"]},
    "custom_properties": {"Team": "payments", "a.b": "1.10", "rows": "1200", "public": "True"},
    "aspects": {"ownership": {"owners": [{"owner": "urn:li:corpuser:bo", "type": "DATAOWNER"}]}},
}
NAMES = {
    "urn:li:domain:7c1f": "Finance",
    "urn:li:tag:PII": "PII",
    "urn:li:tag:gold": "Gold tier",
    "urn:li:corpuser:ann": "Ann Lee",
    "urn:li:structuredProperty:io.acme.retention": "Retention",
    "urn:li:structuredProperty:io.acme.uses": "Uses",
}


def judge(clause, text, change=None, *, entity=None, names=NAMES):
    mistakes = []
    condition = ConditionParser(Extensions(), mistakes).read(clause, yaml.safe_load(text), ())
    assert [mistake for mistake in mistakes if not mistake.is_warning] == []
    entity = entity or Entity(mcl.dataset("db.Café[1]"), "", LOOKED_UP)
    entity.read |= {"aspects.ownership", "aspects.status"}
    entity.names.update(names)
    return condition.judge(Facts(entity, EVENT, change))


@pytest.mark.parametrize(
    ("where", "verdict"),
    [
        ("platform: HIVE", True),
        ("platform: urn:li:dataPlatform:hive", True),
        ("platform: \uff48\uff49\uff56\uff45", True),
        ("platform: hiv", False),
        ("name: 'DB.*'", True),
        ("name: 'db.caf?[1]'", True),
        ("name: 'db.cafe\u0301[1]'", True),
        ("name: 'db.café1'", False),
        ("name: 'café*'", False),
        ("{platform: hive, env: DEV}", False),
        ("[{platform: kafka}, {env: prod}]", True),
        ("env: [DEV, PROD]", True),
        ("env: {exists: true, not: PROD}", False),
        ("run_id: {exists: true, not: x}", False),
        ("run_id: {not: x}", True),
        ("name: {regex: '^DB\\.caf'}", True),
        ("tags: pii", True),
        ("tags: gold tier", True),
        ("tags: urn:li:tag:pii", True),
        ("tags: '*tag*'", False),
        ("tags: {word: tag}", False),
        ("tags: {not: pii}", False),
        ("tags: {all: [pii, gold]}", True),
        ("tags: {all: [pii, silver]}", False),
        ("terms: {exists: false}", True),
        ("description: {exists: false}", True),
        ("deprecated: {exists: true}", True),
        ("deprecated: false", True),
        ("domain: finance", True),
        ("domain: 7c1f", True),
        ("actor: ann lee", True),
        ("time: {gt: '2026-02-28', lt: '2026-03-02'}", True),
        ("properties: {io.acme.retention: {gt: 30}}", True),
        ("properties: {Retention: {lt: 90}}", False),
        ("properties.io.acme.uses: fraud", True),
        ("properties: {other: {exists: false}}", True),
        ("custom_properties: {team: pay*}", True),
        ("custom_properties.a.b: '1.10'", True),
        ("custom_properties: {rows: {gt: 1000}, public: true}", True),
        ("custom_properties: {team: {gt: 1}}", False),
        ("aspects.ownership.owners.type: dataowner", True),
        ("aspects.ownership: {owners: {owner: bo}}", True),
        ("aspects.status.removed: true", False),
    ],
)
def test_where(where, verdict):
    assert judge("where", where) is verdict


@pytest.mark.parametrize(
    ("column", "verdict"),
    [
        *[(name, True) for name in ("email", "userEmail", "EMAIL_2", "email2", "user.e-mail", "HTTPEmail")],
        *[(name, True) for name in ("dateOfBirth", "date_of_birth", "DATEOFBIRTH", "größeEmail")],
        *[(name, False) for name in ("emails", "voicemail", "birth_date", "date_of_rebirth")],
    ],
)
def test_words(column, verdict):
    when = "{change: column.added, column: {word: [email, date of birth]}}"
    assert judge("when", when, Change("column.added", {"column": column})) is verdict


@pytest.mark.parametrize(("pattern", "verdict"), [("zip", True), ("address.*", True), ("address", False)])
def test_a_column_matches_by_its_dotted_name_or_its_last_part(pattern, verdict):
    change = Change("column.added", {"column": "address.zip"})
    assert judge("when", f"{{change: column.*, column: '{pattern}'}}", change) is verdict


def test_a_test_on_a_field_that_a_change_lacks_is_false():
    on_the_table = Change("tag.added", {"tag": "urn:li:tag:PII"})
    assert judge("unless", "column: {not: id}", on_the_table) is False
    assert judge("unless", "column: {exists: false}", on_the_table) is True
    assert judge("unless", "breaking: {exists: false}", on_the_table) is False


def test_what_needs_a_look_up_is_not_yet_known():
    bare = Entity(mcl.dataset())
    assert judge("where", "tags: pii", entity=bare) is None
    assert judge("where", "tags: {not: pii}", entity=bare) is None
    assert judge("where", "{tags: pii, env: DEV}", entity=bare) is False
    assert judge("where", "[{tags: pii}, {env: PROD}]", entity=bare) is True


def test_a_name_is_needed_only_where_the_id_does_not_settle_it():
    assert judge("where", "actor: ann", names={}) is True
    assert judge("where", "actor: bo", names={}) is None
    assert judge("where", "actor: urn:li:corpuser:bo", names={}) is False


def test_a_slow_regex_fails_rather_than_hangs():
    with pytest.raises(Refused, match="took more than"):
        judge("where", "name: {regex: '^(a|aa|a?)+\\1b$'}", entity=Entity(mcl.dataset("a" * 200 + "!b")))


NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)
DAY, INSTANT = timedelta(days=1), timedelta(milliseconds=1)


@pytest.mark.parametrize(
    ("test", "value", "verdict"),
    [
        ("{within: 24h}", NOW - DAY, True),
        ("{within: 24h}", NOW + DAY, True),
        ("{within: 24h}", NOW - DAY - INSTANT, False),
        ("{within: 24h}", NOW + DAY + INSTANT, False),
        ("{older_than: 1d}", NOW - DAY, False),
        ("{older_than: 1d}", NOW - DAY - INSTANT, True),
        ("{older_than: 1d}", NOW + 2 * DAY, False),
        ("{within: 2h}", "2026-03-10T15:30:00+02:00", True),
        ("{within: 12h}", "2026-03-11", True),
        ("{within: 1m}", 1_773_144_000_000, True),
        ("{within: 1m}", "1773144000", True),
        ("{gt: 2026-03-10}", "2026-12-01", True),
        ("{gt: 2026-03-11}", 1_773_144_000_000, False),
        ("{not: {within: 1d}}", None, True),
        *[("{older_than: 1d}", value, False) for value in (None, 0, "soon", "inf", 1e300, "9999-12-31")],
    ],
)
def test_times_in_every_spelling(test, value, verdict):
    entity = Entity(mcl.dataset(), "", {"custom_properties": {"due": value}}, now=NOW)
    assert judge("where", f"custom_properties.due: {test}", entity=entity) is verdict


def test_time_is_not_judged_as_the_event_arrives():
    assert judge("where", "time: {older_than: 1h}") is None


@pytest.mark.parametrize(
    ("where", "flips"),
    [
        ("last_updated: {within: 3d}", [2 * DAY + INSTANT]),
        ("decommission: {within: 7d}", [3 * DAY, 17 * DAY + INSTANT]),
        (
            "{last_updated: {older_than: 5d}, decommission: {within: 1d}}",
            [4 * DAY + INSTANT, 9 * DAY, 11 * DAY + INSTANT],
        ),
        ("{platform: kafka, last_updated: {within: 3d}}", []),
        ("created: {older_than: 1d}", []),
    ],
)
def test_a_condition_knows_when_its_verdict_could_next_flip(where, flips):
    condition = ConditionParser(Extensions(), []).read("where", yaml.safe_load(where), ())
    times = {"last_updated": NOW - DAY, "decommission": NOW + 10 * DAY, "created": None}
    now, found = NOW, []
    while now := next_flip(condition, Facts(Entity(mcl.dataset(), "", times, now=now))):
        found.append(now - NOW)
    assert found == flips


def test_a_maps_key_may_be_named_like_a_test_that_no_map_could_pass():
    entity = Entity(mcl.dataset(), "", {"custom_properties": {"under": "review"}})
    assert judge("where", "custom_properties: {under: review}", entity=entity) is True


def next_flip(condition, facts):
    condition.judge(facts)
    return min(facts.context.flips, default=None)
