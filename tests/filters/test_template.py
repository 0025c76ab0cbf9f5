import html
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from mcl_actions.changes.change import Change
from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.errors import Refused
from mcl_actions.events.event import Provenance
from mcl_actions.filters.entity import Entity, Match
from mcl_actions.templates.template import Expression, Template, match_variables
from tests.rig import mcl

CHANGE = Change("description.changed", {"before": None, "after": "<b>{{ 7 * 7 }}</b>"})
MATCH = Match(
    Entity(mcl.dataset(), "https://hub.example.com", {"owners": ["urn:li:corpuser:a", "urn:li:corpuser:b"]}),
    Provenance("urn:li:corpuser:a", "ui", None, datetime(2026, 3, 1, 9, 30, tzinfo=UTC), "datasetProperties"),
    (CHANGE,),
)


def render(source, **options):
    return Template(source).render(SimpleNamespace(matches=[MATCH], digest=None), **options)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ entity.name }} in {{ entity.env }}", "db.orders in PROD"),
        ("[{{ change.before }}][{{ change.column }}][{{ change.column.x }}]", "[][][]"),
        ("{{ entity.owners | name }}", "a, b"),
        ("{{ event.time }} {{ event.time.strftime('%A') }}", "2026-03-01 09:30:00 UTC Sunday"),
        ("{{ change.initial }}", "false"),
        ("{{ [30.0, 0.5] }}", "30, 0.5"),
    ],
)
def test_values_read_as_people_would_write_them(source, text):
    assert render(source) == text


def test_only_values_are_escaped_and_none_is_run_as_a_template():
    assert render("<i>{{ change.after }}</i>", escape=html.escape) == "<i>&lt;b&gt;{{ 7 * 7 }}&lt;/b&gt;</i>"


def test_tojson_knows_the_vocabulary():
    value = json.loads(render("{{ [changes, entity, event.time] | tojson }}"))
    assert value == [[CHANGE.to_json()], MATCH.entity.to_json(), "2026-03-01T09:30:00Z"]


@pytest.mark.parametrize(
    ("source", "look_ups"),
    [
        ("{{ entity.name }} {{ event.actor }}", set()),
        ("{{ entity['tags'] }} {{ event.actor_groups }}", {"tags", "actor_groups"}),
        ("{% set e = entity %}{{ e.aspects.status.removed }}", {"aspects.status"}),
        ("{% for e in events %}{{ e.entity.domain | name }}{% endfor %}", {"domain", "names"}),
        ("{{ events | map(attribute='entity.owners') | list }}", {"owners"}),
        (
            "{% for _, some in events | groupby('entity.subtype') %}{{ some[0].entity.terms }}{% endfor %}",
            {"subtype", "terms"},
        ),
    ],
)
def test_look_ups_are_known_before_rendering(source, look_ups):
    assert Template(source).usage.look_ups == look_ups


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ entity.nmae }}", "did you mean 'name'"),
        ("{% for c in changes | sort %}{{ c.colum }}{% endfor %}", "did you mean 'column'"),
        ("{{ changes | map(attribute='ownr') }}", "did you mean 'owner'"),
        ("{{ actor }}", "did you mean 'event.actor'"),
        ("{{ changes.column }}", "a list has no field"),
        ("{{ entity.name | uper }}", "did you mean 'upper'"),
        ("{% include 'x' %}", "cannot use `include`"),
        ("{{ entity.name", "Jinja cannot read"),
        ("{{ " + "(" * 3000 + "1" + ")" * 3000 + " }}", "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_show_at_load(source, message):
    with pytest.raises(Mistakes, match=message):
        Template(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'x' * 10 ** 10 }}",
        "{{ 9 ** 99999999 }}",
        "{{ 'x'.ljust(10 ** 10) }}",
        "{{ '%9999999999s' % 'x' }}",
        "{{ '%9999999999s' | format('x') }}",
        "{{ '{:>9999999999}'.format('x') }}",
        "{{ 'a\\nb' | indent(10 ** 10) }}",
        "{{ ('x' * 10 ** 6) | replace('x', 'y' * 10 ** 6) }}",
        "{{ ('x' * 10 ** 6).replace('x', 'y' * 10 ** 6) }}",
        "{{ range(99999) | join('y' * 10 ** 6) }}",
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% for a in range(9999) %}{{ 'x' * 9999 }}{% endfor %}",
        "{{ entity.owners.append(1) }}",
    ],
)
def test_a_rendering_is_bounded_and_changes_nothing(source):
    with pytest.raises(Refused):
        render(source)


def test_python_is_out_of_reach():
    assert render("[{{ entity.name.__class__ }}{{ entity | attr('link') }}]") == "[]"


def test_an_expression_on_an_absent_field_is_false_and_one_that_raises_is_refused():
    values = match_variables(MATCH)
    assert Expression("{{ entity.env == 'PROD' }}").holds(values)
    assert not Expression("change.owners_left < 1").holds(values)
    with pytest.raises(Refused, match="division by zero"):
        Expression("1 / 0").holds(values)


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("{{ entity.owners }}", ["urn:li:corpuser:a", "urn:li:corpuser:b"]),
        (" {{ entity.owners | map('name') }}\n", ["a", "b"]),
        ("{{ ['a, b', '', none, ['c', 7], 'c'] }}", ["a, b", "c", "7"]),
        ("of {{ entity.owners | name }}", ["of a, b"]),
        ("{{ entity.name }}", ["db.orders"]),
        ("a, b", ["a, b"]),
        ("{{ [] }}", []),
        ("{{ change.note }}", []),
        ("{% if false %}x{% endif %}", []),
    ],
)
def test_one_expression_that_gives_a_list_has_a_value_for_each_item(source, values):
    assert Template(source).values(match_variables(MATCH)) == values
