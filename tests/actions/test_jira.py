"""Jira Cloud's own habits: bad tokens, workflows, forms, and the limit on a document."""

import json

import pytest

from mcl_actions.actions.tickets.tracker import Form
from mcl_actions.errors import Misconfigured, Refused
from mcl_actions.sandbox.jira import Jira, form_field, transition
from mcl_actions.sandbox.server import Reply
from tests.actions.samples import column_dropped, described, finding, unchanged
from tests.rig import mcl

_CATEGORIES = {"To Do": "new", "Backlog": "new"}


@pytest.fixture
def jira():
    with Jira() as server:
        yield server


@pytest.fixture
def ticket(step, jira):
    def build(connection=None, **keys):
        written = json.dumps({"ticket": {"project": "GOV", **keys}})
        return step(written, kind="jira", **jira.connection | (connection or {}))

    return build


def set_workflow(jira, ways):
    """By each open status, where one can go from it. Any other status is an end."""
    statuses = dict.fromkeys(status for targets in ways.values() for status in targets)
    jira.transitions = [
        transition(status, status, _CATEGORIES.get(status, "indeterminate") if status in ways else "done")
        for status in statuses
    ]
    jira.offered_in = ways


def moves(jira):
    made = (each.json for each in jira.requests if each.path.endswith("/transitions") and each.body)
    return [each["transition"]["id"] for each in made]


async def fix(step):
    await step.follow(finding("opened"))
    await step.follow(finding("closed"))


@pytest.mark.parametrize(("connection", "chosen"), [({}, "41"), ({"resolved_status": "won't do"}, "31")])
async def test_transitions_are_chosen_by_where_they_lead(ticket, jira, connection, chosen):
    step = ticket(connection)
    await fix(step)
    await step.follow(finding("opened"))
    assert moves(jira) == [chosen, "21"]


@pytest.mark.parametrize(
    ("ways", "way"),
    [
        (
            {"To Do": ["Won't Do", "In Progress"], "In Progress": ["Won't Do", "Done"]},
            ["In Progress", "Done"],
        ),
        ({"To Do": ["Closed", "Doing"], "Doing": ["Closed", "Resolved"]}, ["Doing", "Resolved"]),
        ({"To Do": ["Parked", "Doing"], "Doing": ["Done"]}, ["Doing", "Done"]),
        ({"To Do": ["Descoped", "Closed"]}, ["Closed"]),
        ({"To Do": ["Abgebrochen", "Erledigt"]}, ["Erledigt"]),
        (
            {"To Do": ["Cancelled", "Blocked", "Backlog", "Doing"], "Blocked": [], "Backlog": []}
            | {"Doing": ["To Do", "Review"], "Review": ["Doing", "Shipped"]},
            ["Doing", "Review", "Shipped"],
        ),
        (
            {"To Do": ["Doing"], "Doing": ["Design", "Review"], "Design": ["Doing"], "Review": ["Done"]},
            ["Doing", "Design", "Doing", "Review", "Done"],
        ),
    ],
)
async def test_a_fixed_ticket_finds_its_way_past_the_ends_that_decline(ticket, jira, ways, way):
    set_workflow(jira, ways)
    await fix(ticket())
    assert (moves(jira), jira.tickets[0].is_open) == (way, False)


async def test_the_status_that_the_connection_names_is_walked_to(ticket, jira):
    set_workflow(jira, {"To Do": ["Done", "Doing"], "Doing": ["Verified"]})
    await fix(ticket({"resolved_status": "verified"}))
    assert moves(jira) == ["Doing", "Verified"]


@pytest.mark.parametrize(
    ("ways", "complaint"),
    [
        ({"To Do": []}, "no transition of GOV-1 to 'Done';"),
        ({"To Do": ["Won\u2019t Fix", "Doing"], "Doing": ["Duplicate"]}, "left in 'Doing'"),
        ({"To Do": ["Descoped", "Shipped"]}, "its ends are Descoped, Shipped"),
    ],
)
async def test_with_no_sure_way_to_fixed_the_ticket_stays_open(ticket, jira, ways, complaint):
    set_workflow(jira, ways)
    with pytest.raises(Refused, match=complaint) as caught:
        await fix(ticket())
    assert jira.tickets[0].is_open and "resolved_status" in str(caught.value)


async def test_a_transition_that_cancels_is_passed_over_though_it_leads_to_the_same_status(ticket, jira):
    closing = transition("2", "Closed", "done")
    jira.transitions = [closing | {"id": "1", "name": "Cancel request"}, closing]
    await fix(ticket())
    assert moves(jira) == ["2"]


def asking_for_a_resolution(*names, required=True):
    choices = [{"id": name.lower(), "name": name} for name in names]
    fields = {"resolution": {"required": required, "allowedValues": choices}}
    return [transition("5", "Closed", "done") | {"fields": fields}]


@pytest.mark.parametrize("required", [True, False])
async def test_the_resolution_is_the_one_that_means_fixed(ticket, jira, required):
    jira.transitions = asking_for_a_resolution("Won't Do", "Incomplete", "Fixed", required=required)
    await fix(ticket())
    assert jira.requests[-1].json == {"transition": {"id": "5"}, "fields": {"resolution": {"id": "fixed"}}}


async def test_a_resolution_that_declines_is_never_given(ticket, jira):
    jira.transitions = asking_for_a_resolution("Won't Do", "Cannot Reproduce")
    with pytest.raises(Refused, match="requires resolution"):
        await fix(ticket())
    assert moves(jira) == []


@pytest.mark.parametrize("stage", ["an event", "opened", "closed"])
async def test_an_expired_token_keeps_the_work_and_is_read_again(ticket, jira, tmp_path, monkeypatch, stage):
    """Jira answers a stranger with 400 to a new issue, 200 to a search and 404 to a read."""
    monkeypatch.setattr("mcl_actions.secrets._REST_AFTER_FAILURE", 0)
    token = tmp_path / "token"
    token.write_text(jira.token)
    step = ticket({"token": {"file": str(token)}})
    if stage == "closed":
        await step.follow(finding("opened"))
    [effect] = await step.plan(unchanged(), finding=None if stage == "an event" else finding(stage))
    jira.token = "renewed-token"
    with pytest.raises(Misconfigured, match="may have expired") as caught:
        await step.attempt(effect, "e1")
    assert jira.requests[-1].status == {"an event": 400, "opened": 200, "closed": 404}[stage]
    assert not caught.value.ambiguous

    token.write_text(jira.token)
    await step.attempt(effect, "e1")
    assert [each.is_open for each in jira.tickets] == [stage != "closed"]


async def test_without_jiras_header_a_400_about_the_project_is_still_a_broken_set_up(ticket, jira):
    jira.hidden_projects.add("GOV")
    with pytest.raises(Misconfigured, match="may create issues in it") as no_right:
        await ticket().run(column_dropped())
    jira.respond = lambda request: Reply(401) if request.path.endswith("/myself") else None
    with pytest.raises(Misconfigured, match="401") as no_token:
        await ticket().run(column_dropped())
    assert (no_right.value.ambiguous, no_token.value.ambiguous) == (True, False)


async def test_a_project_without_the_type_names_its_own(ticket, jira):
    jira.issue_types = ["Request", "Problem"]
    with pytest.raises(
        Refused, match="no issue type 'Task'; set the step's `type` to one of Request, Problem"
    ):
        await ticket().run(column_dropped())


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"fields": {"customfield_77": "x"}}, None),
        ({}, r"needs customfield_77 \(Cost centre\)"),
        ({"type": "Epic"}, "no issue type 'Epic'"),
        ({"fields": {"customfield_77": "x", "duedate": "2030-01-01"}}, "has no duedate"),
        ({"fields": {"customfield_77": "x"}, "labels": ["a"]}, "has no labels"),
    ],
)
async def test_checking_a_form_foretells_what_creating_does(ticket, jira, keys, complaint):
    del jira.form["labels"]
    jira.form |= {f"customfield_{number}": form_field("On the first page") for number in range(60)}
    jira.form["customfield_77"] = form_field("Cost centre", required=True)
    step = ticket(**keys)
    form = step.action.form(is_resolved=True)
    if complaint is None:
        await step.client.check_form("gov", form)
        await step.run(column_dropped())
        return
    with pytest.raises(Refused, match=complaint):
        await step.client.check_form("gov", form)
    with pytest.raises(Refused):
        await step.run(column_dropped())


async def test_a_workflow_is_checked_only_for_tickets_that_we_resolve(ticket, jira):
    client = ticket({"resolved_status": "Finished"}).client
    await client.check_form("GOV", Form(None, frozenset(), is_resolved=False))
    with pytest.raises(Refused, match="no status 'Finished'; its ends are Won't Do, Done"):
        await client.check_form("GOV", Form(None, frozenset(), is_resolved=True))


@pytest.mark.parametrize(
    "text", ["a\n" * 4000, '"' * 9000 + "\n" + "😀" * 900, "😀\n" * 3000], ids=["lines", "quotes", "emoji"]
)
async def test_a_text_whose_json_is_too_long_is_cut_in_a_ticket_and_in_a_comment(ticket, jira, text):
    step = ticket(text="{{ change.after }}")
    await step.follow(finding("opened"), described(text))
    [effect] = await step.plan(described(text), finding=finding("reminded"))
    for _ in range(2):
        await step.attempt(effect, "e2", is_repeat=True)
    [made] = jira.tickets
    [comment] = made.comments
    for body in (made.body, comment):
        assert 20_000 < len(json.dumps(body)) <= 32_767
        assert text[:100] in jira.text_of(body)


async def test_a_list_of_changes_whose_json_is_too_long_counts_what_it_leaves_out(ticket, jira):
    names = [f"{number}{'😀' * 400}" for number in range(20)]
    await ticket().run(mcl.event("globalTags", mcl.tags(), mcl.tags(*names)))
    [items] = [block["content"] for block in jira.tickets[0].body["content"] if block["type"] == "bulletList"]
    assert len(json.dumps(jira.tickets[0].body)) <= 32_767
    assert jira.text_of(items[-1]) == f"and {20 - len(items) + 1} more"
