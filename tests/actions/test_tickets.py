"""`ticket`, on both services. The stand-ins' search lags by a minute throughout."""

import base64
import json
import re
import time
import traceback
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft4Validator
from markdown_it import MarkdownIt

from mcl_actions.actions.action import Group, Withheld
from mcl_actions.actions.messages.markdown import escape
from mcl_actions.errors import Misconfigured, Refused, Unavailable
from mcl_actions.sandbox.github import GitHub
from mcl_actions.sandbox.jira import Jira
from mcl_actions.sandbox.server import Reply
from tests.actions.samples import ORDERS, column_dropped, described, finding, many_columns_dropped, unchanged
from tests.rig import mcl

PROJECTS = {"jira": "GOV", "github": "acme/gov"}
HOSTILE = (
    "@octocat @acme/all #1 GH-2 [~accountid:1] **b** <img src=x> [x](https://evil.test)\n\n    # h\n- `c`"
)
USERS, ITEMS = mcl.dataset("db.users"), mcl.dataset("db.items")
on_jira = pytest.mark.parametrize("tracker", ["jira"], indirect=True)
on_github = pytest.mark.parametrize("tracker", ["github"], indirect=True)


@pytest.fixture(params=PROJECTS)
def tracker(request):
    with {"jira": Jira, "github": GitHub}[request.param]() as server:
        server.kind, server.project = request.param, PROJECTS[request.param]
        yield server


@pytest.fixture
def ticket(step, tracker):
    def build(connection=None, **keys):
        written = json.dumps({"ticket": {"project": tracker.project, **keys}}, ensure_ascii=False)
        return step(written, kind=tracker.kind, **tracker.connection | (connection or {}))

    return build


@pytest.fixture
def domains(datahub):
    datahub.put("urn:li:domain:7f3a", "domainProperties", {"name": "Finance"})
    for urn in (ORDERS, USERS):
        datahub.put(urn, "domains", {"domains": ["urn:li:domain:7f3a"]})


def shown(tracker, body):
    """What a reader sees, by a Markdown parser that is not ours."""
    if tracker.kind == "jira":
        return tracker.text_of(body)
    inline = [token for token in MarkdownIt().parse(body) if token.type == "inline"]
    return "\n".join("".join(child.content for child in token.children) for token in inline)


async def test_an_event_opens_a_ticket_that_says_what_changed(ticket, tracker):
    [reply] = await ticket(labels=["data quality", "{{ entity.platform }}"]).run(column_dropped())
    [made] = tracker.tickets
    key, page, labels = {
        "jira": ("GOV-1", "browse/GOV-1", ["data-quality", "hive"]),
        "github": ("acme/gov#1", "acme/gov/issues/1", ["data quality", "hive"]),
    }[tracker.kind]
    assert (reply.result["key"], reply.result["url"]) == (key, f"{tracker.origin}/{page}")
    assert made.title.startswith("db.orders: ") and "total" in made.title
    assert "total" in shown(tracker, made.body) and "https://hub.test/dataset/" in json.dumps(made.body)
    assert made.sent.get("fields", made.sent)["labels"] == labels
    assert len(tracker.requests) == 1


@pytest.mark.parametrize(("before", "after", "lag"), [(0, 0, 60), (3, 150, 60), (3, 150, 0), (230, 0, 60)])
async def test_a_ticket_whose_answer_was_lost_is_found_again(ticket, tracker, before, after, lag):
    step, tracker.search_lag = ticket(), lag
    for _ in range(before):
        tracker.add(tracker.project, "Old").created_at -= 30 * 86400
    [effect] = await step.plan(column_dropped())
    tracker.lose_answer()
    with pytest.raises(Unavailable):
        await step.attempt(effect, "e1")
    ours = tracker.tickets[-1]
    for _ in range(after):
        tracker.add(tracker.project, "Someone else's")
    reply = await step.attempt(effect, "e1", is_repeat=True)
    assert (reply.result["key"], ours.comments) == (ours.key, [])
    assert len(tracker.tickets) == before + 1 + after


async def test_a_repeat_creates_what_never_arrived_and_takes_no_other_effects_ticket(ticket, tracker):
    step = ticket()
    [effect] = await step.plan(column_dropped())
    await step.attempt(effect, "e1")
    assert (await step.attempt(effect, "e2", is_repeat=True)).result["key"] == tracker.tickets[1].key


async def test_nothing_is_created_while_looking_fails(ticket, tracker):
    step = ticket()
    [effect] = await step.plan(column_dropped())
    tracker.fail(503, times=1)
    with pytest.raises(Unavailable):
        await step.attempt(effect, "e1", is_repeat=True)
    assert tracker.tickets == []


async def test_a_finding_has_one_ticket_through_reminder_closing_and_relapse(ticket, tracker):
    step, states = ticket(), []
    for stage in ("opened", "reminded", "closed", "opened", "closed"):
        await step.follow(finding(stage))
        states.append([(each.is_open, len(each.comments)) for each in tracker.tickets])
    assert states == [[(True, 0)], [(True, 1)], [(False, 2)], [(True, 3)], [(False, 4)]]


async def test_only_what_may_create_a_ticket_counts_against_the_limit(ticket):
    step = ticket()
    await step.follow(finding("opened"))
    stages = [finding("opened"), finding("opened", "f2"), finding("reminded"), finding("closed"), None, None]
    counted = [(await step.plan(unchanged(), finding=each))[0].writes_to for each in stages]
    assert counted[2:4] == [None, None]
    assert len(set(counted) - {None}) == 4


async def test_what_a_person_closed_stays_closed_until_a_relapse(ticket, tracker):
    step = ticket()
    await step.follow(finding("opened"))
    [made] = tracker.tickets
    made.is_open = False
    assert await step.follow(finding("reminded")) == [Withheld(f"a person has closed {made.key}")]
    await step.follow(finding("closed"))
    assert made.comments == []
    await step.follow(finding("opened"))
    assert (len(tracker.tickets), made.is_open, len(made.comments)) == (1, True, 1)


async def test_a_finding_without_a_ticket_has_nothing_to_follow_up(ticket, tracker):
    step = ticket()
    for stage in ("reminded", "closed"):
        assert isinstance((await step.follow(finding(stage)))[0], Withheld)
    assert tracker.requests == []


@pytest.mark.parametrize("lost", ["comment", "state"])
async def test_lost_answers_repeat_no_comment_and_leave_the_ticket_ours_to_reopen(ticket, tracker, lost):
    step = ticket()
    await step.follow(finding("opened"))
    [made] = tracker.tickets
    ends = {"jira": ("/comment", "/transitions"), "github": ("/comments", "/issues/1")}[tracker.kind]
    for count, stage in enumerate(("closed", "opened"), 1):
        [effect] = await step.plan(unchanged(), finding=finding(stage))
        tracker.lose_answer(ends[lost == "state"])
        with pytest.raises(Unavailable):
            await step.attempt(effect, stage)
        await step.attempt(effect, stage, is_repeat=True)
        step.note_told(finding(stage), [effect])
        assert (made.is_open, len(made.comments)) == (stage == "opened", count)


async def test_a_deleted_ticket_is_told_from_a_lost_right(ticket, tracker):
    step = ticket()
    await step.follow(finding("opened"))
    tracker.hidden_projects.add(tracker.project)
    with pytest.raises(Misconfigured):
        await step.follow(finding("closed"))
    tracker.hidden_projects.clear()
    tracker.tickets[0].is_deleted = True
    assert await step.follow(finding("closed")) == [Withheld(f"{tracker.tickets[0].key} was deleted")]
    await step.follow(finding("opened"))
    assert len(tracker.tickets) == 2


async def test_a_groups_ticket_is_resolved_with_its_last_finding(ticket, tracker, domains):
    step = ticket(by="domain")
    for urn in (ORDERS, USERS, ITEMS):
        await step.follow(finding("opened", urn), unchanged(urn))
    finance, rest = tracker.tickets
    assert (finance.title, rest.title) == ("alerts: Finance", "alerts: no domain")
    assert "db.users" in shown(tracker, finance.comments[0])
    for _ in range(2):
        await step.follow(finding("closed", ORDERS), unchanged(ORDERS))
    assert (finance.is_open, len(finance.comments)) == (True, 2)
    await step.follow(finding("closed", USERS), unchanged(USERS))
    assert (finance.is_open, rest.is_open) == (False, True)
    await step.follow(finding("opened", "a new one"), unchanged(USERS))
    assert [each.is_open for each in tracker.tickets] == [False, True, True]


async def test_a_group_has_one_ticket_though_another_finding_comes_between_two_tries(
    ticket, tracker, domains
):
    step = ticket(by="domain")
    [first] = await step.plan(unchanged(ORDERS), finding=finding("opened", "a"))
    tracker.lose_answer()
    with pytest.raises(Unavailable):
        await step.attempt(first, "e1")
    await step.follow(finding("opened", "b"), unchanged(USERS))
    reply = await step.attempt(first, "e1", is_repeat=True)
    assert (len(tracker.tickets), reply.result["open"]) == (1, ["a", "b"])


async def test_events_of_a_group_comment_until_a_person_closes_its_ticket(ticket, tracker, domains):
    step = ticket(by="domain")
    for urn in (ORDERS, USERS):
        await step.follow(None, column_dropped(urn))
    tracker.tickets[0].is_open = False
    await step.follow(None, column_dropped())
    assert [(each.is_open, len(each.comments)) for each in tracker.tickets] == [(False, 1), (True, 0)]


async def test_a_digest_is_split_by_group(ticket, domains):
    effects = await ticket(by="domain").plan(*map(column_dropped, (ORDERS, ITEMS, USERS)), digest=Group())
    assert [re.findall(r"db\.\w+", each.summary["text"]) for each in effects] == [
        ["db.orders", "db.users"],
        ["db.items"],
    ]


async def test_a_rate_limit_is_waited_out(ticket, tracker):
    step, tracker.writes_a_minute, tracker.clock = ticket(), 1, lambda: 1000.0
    await step.run(column_dropped())
    tracker.clock = lambda: 1015.0
    with pytest.raises(Unavailable) as caught:
        await step.run(column_dropped())
    assert (caught.value.retry_after, caught.value.ambiguous) == (45, False)


@on_github
async def test_each_form_of_githubs_limit_is_told_from_a_missing_right(ticket, tracker):
    step, spent = ticket(), {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 900)}
    for reply, wait in (
        (Reply(403, {"message": "API rate limit exceeded"}, spent), pytest.approx(900, abs=60)),
        (Reply(403, {"message": "You have exceeded a secondary rate limit."}), 60),
        (Reply(422, {"errors": [{"message": "was submitted too quickly"}]}), 60),
        (Reply(429), 60),
    ):
        tracker.respond = lambda _, reply=reply: reply
        with pytest.raises(Unavailable) as caught:
            await step.run(column_dropped())
        assert caught.value.retry_after == wait
    tracker.respond = lambda _: Reply(403, "Resource not accessible", spent | {"x-ratelimit-remaining": "9"})
    with pytest.raises(Misconfigured):
        await step.run(column_dropped())


@on_github
async def test_a_renamed_repository_is_followed(ticket, tracker):
    moved = Reply(307, headers={"Location": "/repos/acme/new/issues"})
    tracker.respond = lambda request: moved if "/gov/" in request.path else None
    assert (await ticket().run(column_dropped()))[0].result["key"] == "acme/new#1"


async def test_a_wrong_token_or_address_is_a_broken_set_up_that_shows_no_secret(ticket, tracker):
    encoded = base64.b64encode(b"mcl-actions@example.com:s3cr3t-token").decode()
    step = ticket({"token": "s3cr3t-token"})
    for respond in (
        None,
        lambda request: Reply(401, request.headers["Authorization"]),
        lambda _: Reply(200, "<html>Sign in</html>"),
    ):
        tracker.respond = respond
        for attempt in (step.client.check, lambda: step.run(column_dropped())):
            with pytest.raises(Misconfigured, match="'out'") as caught:
                await attempt()
            told = "".join(traceback.format_exception(caught.value))
            assert "s3cr3t" not in told and encoded not in told


@pytest.mark.parametrize("project", ["../../user", "acme/..", 'GOV" OR x', "acme/gov/issues/1?", ""])
async def test_catalogue_text_cannot_steer_a_request(ticket, tracker, project):
    with pytest.raises(Refused, match="is not"):
        await ticket(project="{{ change.after }}").run(described(project))
    assert tracker.requests == []


@pytest.mark.parametrize("keys", [{}, {"title": "{{ change.after }}", "text": "Now: {{ change.after }}"}])
async def test_catalogue_text_stays_text_and_mentions_nobody(ticket, tracker, keys):
    await ticket(**keys).run(described(HOSTILE))
    [made] = tracker.tickets
    seen = shown(tracker, made.body)
    assert "**b** <img src=x> [x](https://evil.test)" in seen
    if tracker.kind == "github":
        assert not re.search(r"@\w|#\d|GH-\d", seen + made.title)
        assert set(re.findall(r"<(\w+)", MarkdownIt().render(made.body))) <= {"p", "a", "ul", "li"}
        assert MarkdownIt().render(made.body).count("<a ") == 1
    else:
        kinds = set(re.findall(r'"type": "(\w+)"', json.dumps(made.body)))
        assert kinds <= {"doc", "paragraph", "bulletList", "listItem", "text", "link"}
        assert json.dumps(made.body).count("href") == 1


@given(st.text("ab1 \t\n\r!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", max_size=40))
def test_escaped_text_is_parsed_as_nothing_but_text(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse("Now: " + escape(text))
    children = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in tokens} <= {"paragraph_open", "inline", "paragraph_close"}
    assert {child.type for child in children} <= {"text", "softbreak", "hardbreak"}
    seen = "".join(child.content for child in children).replace("\u200b", "")
    assert "".join(seen.split()) == "".join(f"Now: {text}".split())


@on_github
async def test_an_authors_own_markdown_and_links_work(ticket, tracker):
    await ticket(text="**Look**, @acme/stewards: [here]({{ entity.url }})").run(column_dropped())
    page = MarkdownIt().render(tracker.tickets[0].body)
    assert '<strong>Look</strong>, @acme/stewards: <a href="https://hub.test/dataset/urn%3Ali' in page


async def test_the_largest_news_fits(ticket, tracker):
    await ticket(title="😀" * 300, text="{{ changes }}").run(many_columns_dropped())
    await ticket().run(many_columns_dropped())
    assert "and 1,985 more" in shown(tracker, tracker.tickets[1].body)


async def every_request(ticket, tracker, **keys):
    step = ticket(labels=["governance"], type="Bug", **keys)
    await step.client.check()
    await step.client.check_project(tracker.project)
    await ticket(text="{{ change.after }}").run(described(HOSTILE))
    await ticket().run(many_columns_dropped())
    for number, stage in enumerate(("opened", "reminded", "closed", "opened")):
        [effect] = await step.plan(unchanged(), finding=finding(stage))
        await step.attempt(effect, f"e{number}", is_repeat=True)
        step.note_told(finding(stage), [effect])
    return tracker.requests


@on_github
async def test_requests_fit_githubs_own_description(ticket, tracker, api_descriptions):
    api = json.loads((api_descriptions / "github.json").read_bytes())
    used = set()
    for request in await every_request(ticket, tracker, fields={"assignees": ["octocat"]}):
        path = re.sub(r"/\d+", "/{issue_number}", request.path.replace("acme/gov", "{owner}/{repo}"))
        operation = api["paths"][path][request.method.lower()]
        used.add(operation["operationId"])
        assert str(request.status) in operation["responses"]
        parameters = [
            api["components"]["parameters"][each["$ref"].rpartition("/")[2]] if "$ref" in each else each
            for each in operation.get("parameters", ())
        ]
        schemas = {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
        for name, [value] in parse_qs(urlsplit(request.target).query).items():
            Draft4Validator(schemas[name]).validate(int(value) if value.isdecimal() else value)
        if request.body:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            Draft4Validator(schema | {"additionalProperties": False}).validate(request.json)
    assert len(used) == 8


@on_jira
async def test_documents_fit_atlassians_own_schema(ticket, tracker, api_descriptions):
    validator = Draft4Validator(json.loads((api_descriptions / "adf.json").read_bytes()))
    await every_request(ticket, tracker)
    await ticket(text="{{ change.after }}").run(described("a\n" * 4000))
    documents = [body for each in tracker.tickets for body in (each.body, *each.comments)]
    assert len(documents) == 7
    for document in documents:
        validator.validate(document)
