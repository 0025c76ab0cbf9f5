"""What `validate` says of the keys for findings, and what a pipeline's own tests can say of a finding."""

import pytest

from mcl_actions.previews.example_runner import run_example
from mcl_actions.workspace.workspace import inspect_workspace, load_workspace
from tests.rig.harness import settings_for, write_workspace

MUST = "must: {owners: {exists: true}}\n"
UNTIL = "when: assertion.failed\nuntil: assertion.passed\ndo: [log]\n"
PLAIN = "when: tag.added\ndo: [log]\n"
GIVEN = "tests:\n  - given: {after: {owners: []}}\n    "

# In each, ‸ marks where the problem must point.
ERRORS = [
    (MUST + "‸when: tag.added", "cannot stand beside `must`"),
    (MUST + "‸until: tag.added", "cannot stand beside `must`"),
    ("must: ‸owners", "{owners: {exists: true}}"),
    ("must: {‸ownrs: {exists: true}}", "did you mean 'owners'"),
    ("must: {if: entity.‸ownrs}", "did you mean 'owners'"),
    ("must: {actor: ‸ann}", "cannot read `actor`"),
    (MUST + "where: {origin: ‸ui}", "cannot read `origin`"),
    (MUST + "if: ‸change.tag", "cannot read `change`"),
    (MUST + "‸once_per: 1d", "give it `every`"),
    (MUST + "do: [{log: x, every: ‸weekly}]", "not a length of time"),
    (MUST + "do: [{log: {text: x, ‸every: 7d}}]", "stands beside the action"),
    (MUST + "do: [{log: '{{ finding.‸stat }}'}]", "did you mean 'status'"),
    (MUST + "on_close: [{log: x, ‸after: 1d}]", "runs once, at once"),
    (MUST + "waive: [‸{where: {name: a}, reason: x}]", "'until' is missing"),
    (MUST + "waive: [‸{where: {name: a}, until: 2030-01-01}]", "'reason' is missing"),
    (MUST + "waive: [{where: {name: a}, until: ‸30d, reason: x}]", "not a date"),
    (MUST + "waive: [{where: {‸nme: a}, until: 2030-01-01, reason: x}]", "did you mean 'name'"),
    (UNTIL + "‸publish: true", "needs `must`"),
    (PLAIN + "until: ‸tag.added", "the same as `when`"),
    (PLAIN + "until: ‸tag.remove", "did you mean 'tag.removed'"),
    (PLAIN + "‸on_close: [log]", "needs findings"),
    ("when: tag.added\ndo: [{log: x, ‸every: 1d}]", "needs findings"),
    (PLAIN + GIVEN + "‸finding: open", "needs findings"),
    (MUST + GIVEN + "finding: ‸opened", "did you mean 'open'"),
    (MUST + GIVEN + "then: [{‸wiat: 1d, finding: open}]", "did you mean 'wait'"),
    (MUST + GIVEN + "then: [{expect: [‸slak]}]", "did you mean 'slack'"),
    ("must: {‸aspects.status.remved: false}", "did you mean 'removed'"),
    ("must: {aspects.ownership: {owners: {‸tipe: x}}}", "did you mean 'type'"),
    ("must: {‸aspects.status.removed.since: x}", "is a single value"),
    ("must: {‸aspects.Ownership.owners: {exists: true}}", "did you mean 'ownership'"),
    ("where: {type: chart}\nmust: {‸aspects.schemaMetadata.hash: x}", "a chart has no aspect"),
    ("must: {if: entity.aspects.status.‸remved}", "did you mean 'removed'"),
    ("must: {if: \"entity.tags | select('‸contains', 'x') | list\"}", "not a Jinja test"),
    ("must: {if: \"entity.columns | selectattr('name', '‸matches', 'x') | list\"}", "not a Jinja test"),
    ("must: {if: entity.tags | map('‸nme') | list}", "not a Jinja filter"),
    ("must: {if: 'entity.columns[0].‸descripton'}", "did you mean 'description'"),
    ("must: {columns: {must: {‸owners: ann}}}", "not a field of a column"),
    ("must: {columns: {must: ‸description}}", "needs a map"),
    ("must: {columns: {must: {key: true, ‸at_least: 1}}}", "stands beside `must`"),
    ("must: {columns: ‸{where: {name: a}}}", "'must' is missing"),
    ("must: {columns: {must: {key: true}, at_least: ‸0.8}}", "write 2, or 80%"),
    ("must: {columns: {must: {key: true}, at_least: ‸120%}}", "write 2, or 80%"),
    ("must: {owners: {must: {active: true}, ‸hops: 2}}", "`hops` is for"),
    ("must: {owners: {must: {‸actor: ann}}}", "not a field of an entity"),
    ("must: {owners: {must: {‸if: 'true'}}}", "an `if` stands beside the list"),
    ("must: {upstream: {must: {env: PROD}, hops: ‸all}}", "a whole number"),
    ("must: {upstream: ‸{hops: 2}}", "needs a test beside it"),
    ("must: {description: {‸must: {env: PROD}}}", "holds neither"),
    ("must: {last_updated: {by: ‸7am}}", "not a deadline"),
    ("must: {last_updated: {by: ‸Mon-Fri 07:00 Berlin}}", "not a time zone"),
    ("must: {last_updated: {within: '{{ entity.‸propertes.sla }}'}}", "did you mean 'properties'"),
    ("must: {last_updated: {within: '{{ ‸event.actor }}'}}", "reads only `entity`"),
]
WARNINGS = [
    ("must: {owners: ‸true}", "did you mean {exists: true}"),
    ("must: {description: ‸required}", "did you mean {exists: true}"),
    (MUST + "do: [{log: '{{ ‸change }}'}]", "`finding.failing`"),
    ("when: tag.added\ndo: [{log: '{{ ‸finding.id }}'}]", "needs findings"),
]


@pytest.fixture
def write(tmp_path, inbox):
    return lambda text: write_workspace(tmp_path, f"name: p\n{text}\n", settings=settings_for(inbox=inbox))


@pytest.mark.parametrize(("text", "message"), ERRORS + WARNINGS)
def test_one_mistake_gives_one_message_at_its_place(tmp_path, text, message):
    root = write_workspace(tmp_path, f"name: p\n{text.replace('‸', '')}\n", settings=settings_for())
    [problem] = inspect_workspace(root, need_secrets=True).problems
    before = text[: text.index("‸")].split("\n")
    assert message in problem.message
    assert (problem.line, problem.column) == (len(before) + 1, len(before[-1]) + 1)
    assert problem.is_warning is ((text, message) in WARNINGS)


def test_a_flag_may_be_required_to_be_true(write):
    root = write("must: {deprecated: true, aspects.status.removed: true, custom_properties.pii: set}")
    assert inspect_workspace(root, need_secrets=True).problems == []


async def result_of(root):
    [pipeline] = load_workspace(root).pipelines
    return await run_example(pipeline, pipeline.tests[0], root)


STORY = """\
must: {description: {exists: true}}
wait: 1d
do:
  - {slack: owners, every: 7d}
  - {slack: [owners, "#heads"], after: 10d}
on_close: [log]
waive: {where: {tags: legacy}, until: 2026-03-31, reason: Being retired}
tests:
  - given: {now: 2026-03-01, after: {owners: [ann]}}
    finding: pending
    expect: nothing
    then:
      - {wait: 1d, finding: open, expect: [slack: ann]}
      - {wait: 10d, expect: [slack: ann, slack: ann, slack: "#heads"]}
      - {after: {tags: [legacy]}, finding: waived}
      - {wait: 19d, finding: waived, expect: nothing}
      - {wait: 1d, finding: open, expect: [slack: ann]}
      - {after: {description: Orders}, finding: closed, expect: [slack: ann, slack: "#heads", log]}
"""


async def test_a_test_follows_a_finding_through_time_and_each_thread_is_closed_once(write):
    result = await result_of(write(STORY))
    assert result.passed, result


@pytest.mark.parametrize(
    ("right", "wrong", "line", "difference"),
    [
        ("finding: pending", "finding: open", 10, ["- finding: open", "+ finding: pending"]),
        ("wait: 19d, finding", "wait: 20d, finding", 17, ["- finding: waived", "+ finding: open"]),
        ("wait: 10d, expect", "wait: 9d, expect", 15, ["- slack: {to: ann}", '- slack: {to: "#heads"}']),
    ],
)
async def test_a_test_fails_at_the_first_stage_that_differs(write, right, wrong, line, difference):
    result = await result_of(write(STORY.replace(right, wrong)))
    assert (result.passed, result.line) == (False, line)
    assert set(difference) <= set(result.difference)
    assert "It has no description." in result.reasons[0]
