"""In Chromium, with slow and failing stand-ins: a button does what was shown, and a page says what is so."""

import asyncio
import csv
import re
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from mcl_actions.console import pages, score, visitors
from mcl_actions.sandbox.server import Reply
from tests.rig import approvals, mcl, stories
from tests.rig.console import BEHIND_PROXY, OPERATOR, VIEWER, serving
from tests.rig.harness import merged

pytestmark = pytest.mark.asyncio(loop_scope="module")

VERA, STEWARDS = "urn:li:corpuser:vera", "urn:li:corpGroup:9d2e"
FINANCE, PAYROLL = "urn:li:domain:6f1c", "urn:li:domain:77ab"
BOARD = "urn:li:chart:(looker,0b9c41de)"
ORDERS = mcl.dataset()
DESCRIBED = "{name: described, where: {type: [dataset, chart]}, must: {description: {exists: true}}}"
FROM_THE_LOG = {"source": {"kafka": None, "events_api": {}}}
DAY = 86400


@pytest.fixture
def visiting(browser, tmp_path, datahub, inbox):
    datahub.put(VERA, "corpUserInfo", {"active": True, "displayName": "Vera Vance"})
    datahub.put(VERA, "groupMembership", {"groups": [STEWARDS]})
    datahub.put(
        STEWARDS, "corpGroupInfo", {"displayName": "Stewards", "admins": [], "members": [], "groups": []}
    )
    datahub.put(FINANCE, "domainProperties", {"name": "Finance"})
    datahub.put(PAYROLL, "domainProperties", {"name": "Payroll", "parentDomain": FINANCE})

    @asynccontextmanager
    async def visit(*pipelines, person=OPERATOR, settings=None):
        settings = BEHIND_PROXY | (settings or {})
        async with (
            serving(tmp_path, *pipelines, datahub=datahub, inbox=inbox, settings=settings) as console,
            await browser.new_context(base_url=console.url, extra_http_headers=person) as context,
        ):
            yield console.rig, await context.new_page()

    return visit


@pytest.fixture
def hang(datahub, monkeypatch):
    def from_now_on():
        monkeypatch.setattr(pages, "PATIENCE", 0.1)
        monkeypatch.setattr(visitors, "_PATIENCE", 0.1)
        datahub.delay = 1

    return from_now_on


async def press(tab, name, within=None):
    async with tab.expect_navigation():
        await (within or tab).get_by_role("button", name=name, exact=True).first.click()


async def shows(tab, *texts):
    for text in texts:
        await expect(tab.locator("main")).to_contain_text(text, use_inner_text=True)


async def listed(tab):
    return sorted(await tab.locator("td a.strong").all_inner_texts())


async def exported(tab):
    async with tab.expect_download() as download:
        await tab.get_by_role("link", name="Export CSV").click()
    with (await (await download.value).path()).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


async def ask_about(rig, datahub, *tables, columns=("email",)):
    for table in tables:
        await approvals.suggest(rig, datahub, *columns, urn=mcl.dataset(f"db.{table}"))


def row(tab, table):
    return tab.locator("article", has_text=f"db.{table}")


def own(datahub, urn, *owners, domain=None):
    datahub.put(urn, "ownership", mcl.ownership(*owners))
    if domain:
        datahub.put(urn, "domains", {"domains": [domain]})


# A button acts on what was shown, once.


@pytest.mark.parametrize("is_slow", [False, True])
async def test_a_double_click_decides_one_request(visiting, datahub, is_slow):
    """The second click meets the next page, or with a slow DataHub still the first."""
    async with visiting(approvals.suggesting()) as (rig, tab):
        await ask_about(rig, datahub, "a", "b", "c")
        await tab.goto("/approvals")
        box = await row(tab, "a").get_by_role("button", name="Reject").bounding_box()
        rig.clock.now += 61
        datahub.delay = 0.5 * is_slow
        await tab.mouse.click(box["x"] + 5, box["y"] + 5)
        if is_slow:
            await asyncio.sleep(0.1)
        else:
            await tab.wait_for_url(re.compile("notice="), wait_until="domcontentloaded")
            await tab.evaluate(
                "document.getAnimations().forEach(each => { each.pause(); each.currentTime = 400 })"
            )
            await tab.evaluate("document.querySelector('[role=status]').style.position = 'absolute'")
        await tab.mouse.click(box["x"] + 5, box["y"] + 5)
        await expect(tab.locator(".note.done")).to_have_text("1 request rejected by otto.")
        assert len(approvals.waiting(rig)) == 2


async def test_discard_all_spares_what_failed_after_the_page_was_shown(visiting, inbox):
    async with visiting(stories.TO_WEBHOOK) as (rig, tab):
        inbox.respond = lambda request: Reply(400 if b"db.t2" in request.body else 500)
        await rig.feed(*stories.spread(3))
        await tab.goto("/executions?status=failed")
        inbox.respond = lambda request: Reply(400)
        await rig.advance(600)
        await tab.get_by_text("Discard all…").click()
        await press(tab, "Discard all 1")
        assert rig.statuses() == ["failed", "failed", "discarded"]


async def test_each_button_takes_its_own_reason_and_heeds_the_ticks(visiting, datahub):
    async with visiting(approvals.suggesting()) as (rig, tab):
        await ask_about(rig, datahub, "a", "b", "c", columns=("a_mail", "b_mail"))
        await tab.goto("/approvals")
        await expect(tab.get_by_role("link", name="Approvals 3")).to_be_visible()
        await tab.get_by_label("Why, if you like").fill("meant for the ticked")
        await press(tab, "Reject ticked")
        await shows(tab, "tick at least one request")
        await expect(tab.get_by_label("Why, if you like")).to_have_value("meant for the ticked")
        await tab.get_by_label("Tick db.b").check()
        await press(tab, "Approve", row(tab, "a"))

        await row(tab, "c").get_by_label("on column b_mail").uncheck()
        await tab.get_by_text("Approve all 2…").click()
        await press(tab, "Approve 2 requests")
        await rig.run_due()
        assert approvals.tagged_columns(datahub, mcl.dataset("db.c")) == ["a_mail"]
        await tab.goto("/audit?entity=db.c&action=reject&who=otto&pipeline=pii&since=2026-03-01")
        assert [each["effects"] for each in await exported(tab)] == ["add tag pii on column b_mail"]
        await tab.get_by_role("link", name="the request").click()
        await shows(tab, "partly approved, done")
        await press(tab, "Reopen")
        await expect(tab.get_by_role("link", name="Approvals 1")).to_be_visible()
        await tab.goto("/audit")
        await expect(tab.locator("main")).not_to_contain_text("meant for the ticked")


async def test_a_stale_form_is_not_sent_under_another_name(visiting, datahub):
    datahub.token = "the-workers-token"
    datahub.personal_tokens = {"veras": VERA, "ottos": "urn:li:corpuser:otto"}
    settings = {"datahub": {"token": datahub.token}, "console": {"sign_in": "datahub", "operators": ["*"]}}
    async with visiting(approvals.suggesting(), settings=settings) as (rig, tab):
        await ask_about(rig, datahub, "a")
        await tab.goto("/approvals")
        await tab.get_by_label("access token").fill("veras")
        await press(tab, "Sign in")
        rig.clock.now += 12 * 3600
        await press(tab, "Approve")
        await tab.get_by_label("access token").fill("ottos")
        await press(tab, "Sign in")
        await shows(tab, "shown to someone else")
        assert approvals.outcomes(rig) == ["waiting"]


async def test_the_footer_never_hides_what_has_the_focus(visiting, datahub):
    async with visiting(approvals.suggesting()) as (rig, tab):
        await ask_about(rig, datahub, *"abcdef")
        await tab.set_viewport_size({"width": 1280, "height": 500})
        await tab.goto("/approvals")
        await tab.get_by_label("Tick db.a").focus()
        for _ in range(30):
            await tab.keyboard.press("Tab")
            focused, footer = [await tab.locator(each).bounding_box() for each in (":focus", "footer")]
            assert focused["y"] + focused["height"] <= footer["y"]


# Access follows DataHub, and fails closed.


async def test_a_yes_needs_a_membership_that_datahub_confirms(visiting, datahub):
    async with visiting(approvals.suggesting(STEWARDS), person=VIEWER) as (rig, tab):
        await ask_about(rig, datahub, "a")
        await tab.goto("/approvals")
        rig.clock.now += 65
        datahub.fail(503)
        await press(tab, "Approve")
        await shows(tab, "cannot confirm your groups")
        await tab.goto("/approvals")
        datahub.recover()
        datahub.put(VERA, "groupMembership", {"groups": []})
        await press(tab, "Approve")
        await shows(tab, "only for Stewards to decide")
        await tab.goto("/approvals?view=waiting")
        await shows(tab, "It was not asked of you")
        assert approvals.outcomes(rig) == ["waiting"]


async def test_after_a_restart_without_datahub_only_the_token_gets_in(visiting, datahub):
    datahub.fail(503)
    settings = merged(BEHIND_PROXY, {"console": {"token": "the-console-token"}})
    async with visiting(DESCRIBED, person=VIEWER, settings=settings) as (_, tab):
        assert (await tab.goto("/approvals")).status == 503
        await tab.get_by_label("Console token").fill("the-console-token")
        await press(tab, "Sign in")
        await expect(tab.get_by_role("link", name="Playground")).to_be_visible()


async def test_ids_that_differ_in_case_are_two_people(visiting, datahub):
    own(datahub, mcl.dataset("db.hers"), "vera")
    own(datahub, mcl.dataset("db.others"), "Vera")
    async with visiting(DESCRIBED, person=VIEWER) as (rig, tab):
        await rig.advance(60)
        await tab.goto("/findings?mine=yes")
        assert await listed(tab) == ["db.hers"]


# No false all-clear.


async def test_a_search_that_datahub_left_unanswered_is_no_all_clear(visiting, datahub, hang):
    own(datahub, ORDERS, STEWARDS, domain=FINANCE)
    async with visiting(DESCRIBED, person=VIEWER) as (rig, tab):
        await tab.goto("/findings?mine=yes")
        await shows(tab, "the scan for described has not finished", "cannot be told yet")
        await rig.advance(61)
        hang()
        await tab.goto("/findings?mine=yes")
        await shows(tab, "your groups may be out of date", "db.orders")
        for path in ("/findings?domain=Finance", "/executions?entity=Revenue", "/audit?who=Vance"):
            await tab.goto(path)
            await shows(tab, "DataHub did not answer", "cannot be told")
            await tab.get_by_role("link", name="Export CSV").click()
            await shows(tab, "nothing was exported")


# A status says what happened.


async def test_a_yes_shows_what_came_of_it(visiting, datahub):
    async with visiting(approvals.suggesting()) as (rig, tab):
        await ask_about(rig, datahub, "muted", "refused")
        await tab.goto(f"/entity?urn={mcl.dataset('db.muted')}")
        await tab.get_by_text("Mute…").click()
        await press(tab, "Mute")
        await tab.goto("/approvals")
        await press(tab, "Approve", row(tab, "muted"))
        await expect(tab.locator(".note.held")).to_contain_text("A mute covers 1")
        await press(tab, "Approve", row(tab, "refused"))
        datahub.fail(422, path="/aspects?action")
        await rig.run_due()
        await tab.get_by_role("link", name="Decided").click()
        await expect(row(tab, "muted")).to_contain_text("approved, but skipped")
        await expect(row(tab, "refused")).to_contain_text("approved, but failed")


async def test_a_rejection_stays_decided_after_a_retry(visiting, datahub):
    async with visiting(approvals.suggesting()) as (rig, tab):
        await ask_about(rig, datahub, "a")
        approvals.decide(rig, approvals.waiting(rig), "rejected")
        await rig.run_due()
        await rig.operate("retry")
        await tab.goto("/approvals?view=decided")
        await shows(tab, "Rejected by olga")


async def test_an_undo_names_whom_it_alerts_outlives_its_pipeline_and_may_fail(visiting, datahub):
    alarm = "{name: alarm, when: tag.removed, do: [slack: '#privacy']}"
    rule = "{name: tagged, where: {type: dataset}, must: {tags: seen}, do: [slack: '#stewards']}"
    async with visiting("{name: marks, when: owner.added, do: [add_tag: seen]}", alarm) as (rig, tab):
        own(datahub, ORDERS, "vera")
        await rig.follow()
        await rig.edit(alarm, rule)
        await tab.goto("/executions")
        await tab.get_by_role("link", name="db.orders").click()
        await tab.get_by_role("link", name="marks").click()
        await tab.get_by_text("Undo its writes…").click()
        await press(tab, "Show the plan")
        await shows(tab, "to #privacy, by alarm", "to #stewards, by tagged")
        datahub.fail(422, path="/aspects?action")
        await press(tab, "Undo 1 write")
        await tab.goto("/audit?action=undo")
        await expect(tab.locator(".reason.failed")).to_contain_text("422")


async def test_findings_that_nothing_judges_are_marked(visiting, datahub):
    own(datahub, ORDERS, "vera")
    async with visiting(DESCRIBED) as (rig, tab):
        await rig.advance(60)
        for mode, marks in (
            ("disabled", ["rule disabled"]),
            ("dry_run", ["dry run", "from before the dry run"]),
        ):
            await rig.edit(DESCRIBED.replace("where", f"mode: {mode}, where"))
            await rig.advance(60)
            await tab.goto("/findings")
            assert sorted(await tab.locator(".marked").all_inner_texts()) == marks
            assert sorted(each["rule_state"] for each in await exported(tab)) == marks
        await rig.edit(stories.TO_WEBHOOK)
        await tab.goto("/findings")
        await shows(tab, "rule missing")


async def test_a_pending_finding_that_is_mended_says_so(visiting, datahub):
    own(datahub, ORDERS, "vera")
    async with visiting(DESCRIBED.replace("where", "wait: 1d, where")) as (rig, tab):
        await rig.advance(60)
        await tab.goto(f"/findings/{rig.findings()[0].id}")
        datahub.put(ORDERS, "datasetProperties", {"description": "Orders"})
        await rig.follow()
        await tab.reload()
        await shows(tab, "while it was pending", "db.orders")


async def test_waivers_say_which_is_in_force_and_are_taken_back(visiting, datahub):
    own(datahub, ORDERS, "vera")
    in_file = "waive: [{where: {name: db.orders}, until: 2026-03-20, reason: Planned}], where"
    async with visiting(DESCRIBED.replace("where", in_file), person=VIEWER) as (rig, tab):
        await rig.advance(60)
        await tab.goto(f"/findings/{rig.findings()[0].id}")
        for reason, day, told in (
            ("Brief", "2026-03-05", "waives it for longer: through 2026-03-20"),
            ("First", "2026-04-30", "Waived through 2026-04-30."),
            ("Second", "2026-05-31", "Waived through 2026-05-31."),
        ):
            await tab.get_by_text("Waive…").click()
            await tab.get_by_label("Why").fill(reason)
            await tab.get_by_label("Last day").fill(day)
            await press(tab, "Waive")
            await expect(tab.get_by_role("status")).to_contain_text(told)
        await shows(
            tab, "Waived by Vera Vance through 2026-04-30: First", "by Vera Vance through 2026-05-31: Second"
        )
        await tab.goto("/findings")
        assert [(each["waived_until"][:10], each["waived_by"]) for each in await exported(tab)] == [
            ("2026-05-31", "Vera Vance")
        ]
        await rig.advance(30 * DAY)
        await tab.get_by_role("link", name="db.orders").click()
        await tab.get_by_text("Take the waiver back…").click()
        await press(tab, "Unwaive")
        await rig.run_due()
        assert [each.status for each in rig.findings()] == ["open"]


# A number opens exactly what it counts.


async def test_each_number_of_the_score_opens_as_many_findings(visiting, datahub, monkeypatch):
    monkeypatch.setattr(score, "_PAGE", 2)
    for table, owners, domain in (
        ("a", ["vera"], FINANCE),
        ("b", ["Vera"], PAYROLL),
        ("c", [], None),
        ("d", [], None),
    ):
        own(datahub, mcl.dataset(f"db.{table}"), *owners, domain=domain)
    waivers = "severity: critical, waive: [{where: {name: db.d}, until: 2027-01-01, reason: Old}], where"
    others = (
        "{name: paused, where: {type: dataset}, must: {tags: gold}}",
        "{name: tagged, when: tag.added, until: tag.removed, do: [log]}",
    )
    async with visiting(DESCRIBED.replace("where", waivers), *others) as (rig, tab):
        datahub.put(mcl.dataset("db.a"), "globalTags", mcl.tags("odd"))
        await rig.follow()
        await rig.advance(DAY)
        await rig.edit(
            DESCRIBED.replace("where", waivers),
            others[0].replace("where", "mode: disabled, where"),
            others[1],
        )
        await rig.advance(60)
        counted = {}
        for path in (
            "",
            "?by=domain",
            "?by=owner",
            "?by=owner&skip=2",
            "?by=severity",
            "?by=owner&group=none",
        ):
            await tab.goto(f"/score{path}")
            assert await tab.locator(".spark").count() == await tab.locator("tbody tr").count() > 0
            for number in await tab.locator("main a[href^='/findings']").all():
                counted[await number.get_attribute("href")] = int(
                    re.search(r"\d+", await number.inner_text())[0]
                )
        for link, count in counted.items():
            await tab.goto(link)
            assert len(await listed(tab)) == count, link
        assert len(counted) >= 15 and set(counted.values()) == {1, 3}
        await tab.goto("/findings?owner=none&severity=critical")
        assert await listed(tab) == ["db.c", "db.d"]
        await tab.goto("/findings?entity=db.a")
        await expect(tab.locator("tbody tr").first).to_contain_text("critical")


async def test_every_decided_request_is_on_some_page(visiting, datahub, monkeypatch):
    monkeypatch.setattr("mcl_actions.console.approvals._PAGE", 2)
    async with visiting(approvals.suggesting()) as (rig, tab):
        await ask_about(rig, datahub, *"abc")
        approvals.decide(rig, approvals.waiting(rig), "rejected")
        await tab.goto("/approvals?view=decided")
        await tab.get_by_role("link", name="Next").click()
        await shows(tab, "3 to 3 of 3", "db.a")


# Why nothing fired, and previews.


async def test_the_deciding_condition_is_named_for_each_change_and_can_be_tried(visiting, datahub):
    table = mcl.dataset(env="DEV")
    rule = "{name: gold, where: {env: PROD, tags: gold}, must: {owners: {exists: true}}}"
    columns = "{name: columns, when: column.added, unless: {column: 'tmp_*'}, do: [log]}"
    approvals.set_columns(datahub, urn=table)
    async with visiting(rule, columns, settings=FROM_THE_LOG) as (rig, tab):
        datahub.put(table, "globalTags", mcl.tags("gold"))
        approvals.set_columns(datahub, "total", "tmp_x", urn=table)
        await rig.follow()
        await tab.goto(f"/entity?urn={table}&changes=1h")
        await shows(
            tab, "where: env is DEV, which does not match PROD", "unless: column is tmp_x, which matches"
        )
        await tab.locator("article", has_text="Tag gold added").get_by_text("Try in the playground").click()
        await tab.get_by_label("Pipeline").fill("{name: a, when: tag.added, do: [set_domain: Finnance]}")
        async with tab.expect_navigation(timeout=100_000):
            await tab.get_by_role("button", name="Explain").click(timeout=100_000)
        await shows(tab, "It fails: DataHub has no domain called 'Finnance'")


async def test_a_retry_says_that_it_keeps_the_old_version(visiting, inbox):
    async with visiting(stories.TO_WEBHOOK) as (rig, tab):
        inbox.fail(503)
        await rig.feed(stories.tagged(1))
        await rig.edit(stories.TO_WEBHOOK + "description: Mended")
        await tab.goto("/executions?status=retrying")
        await tab.get_by_text("Retry all…").click()
        await shows(tab, "go on with the old version")
        await press(tab, "Retry all 1")
        await expect(tab.get_by_role("status")).to_contain_text("1 will run as it was before")


async def test_a_mute_by_display_name_comes_back_as_a_choice(visiting, datahub):
    datahub.put(BOARD, "chartInfo", {"title": "Revenue by day"})
    async with visiting("{name: quiet, when: tag.added, do: [log]}") as (rig, tab):
        await tab.goto("/")
        await tab.get_by_text("Mute…").click()
        await tab.get_by_label("Entity").fill("Revenue by day")
        await press(tab, "Mute")
        await tab.get_by_role("radio", name="Revenue by day").check()
        await press(tab, "Mute")
        await rig.feed(mcl.event("globalTags", mcl.tags(), mcl.tags("gold"), urn=BOARD))
        assert rig.statuses() == ["skipped"]


# People see names.


async def test_pages_searches_and_exports_go_by_names(visiting, datahub):
    datahub.put(BOARD, "chartInfo", {"title": "Revenue by day"})
    own(datahub, BOARD, STEWARDS, domain=PAYROLL)
    async with visiting(DESCRIBED, "{name: quiet, when: tag.added, do: [log]}") as (rig, tab):
        datahub.put(BOARD, "globalTags", mcl.tags("gold"), actor=VERA)
        await rig.follow()
        await rig.advance(60)
        for search in ("entity=by day", "owner=stew", "domain=Fin", f"domain={FINANCE}"):
            await tab.goto(f"/findings?{search}")
            assert await listed(tab) == ["Revenue by day"], search
        (finding,) = await exported(tab)
        assert [finding[key] for key in ("name", "owners", "domain")] == [
            "Revenue by day",
            "Stewards",
            "Payroll",
        ]
        await tab.goto(f"/findings?entity={finding['id']}")
        await tab.get_by_text("Waive…").click()
        await tab.get_by_label("Why").fill("Soon")
        await press(tab, "Waive")
        for path in ("/audit?entity=revenue", "/executions"):
            await tab.goto(path)
            await shows(tab, "Revenue by day")
            assert not re.search("0b9c41de|urn:li", await tab.locator("main").inner_text())
        await shows(tab, "by Vera Vance")
        assert [(each["actor"], each["actor_name"]) for each in await exported(tab)] == [(VERA, "Vera Vance")]


async def test_a_finding_shows_its_items_its_alternatives_and_maps_in_words(visiting, datahub):
    approvals.set_columns(datahub, "total")
    datahub.put(ORDERS, "datasetProperties", {"customProperties": {"tier": "low"}})
    must = "[{columns: {must: {description: {exists: true}}}}, {custom_properties: {tier: gold}}]"
    async with visiting(f"{{name: known, where: {{type: dataset}}, must: {must}}}") as (rig, tab):
        await rig.advance(60)
        await tab.goto("/findings")
        await shows(tab, "id, total. Or: Expected")
        await tab.get_by_role("link", name="db.orders").click()
        await expect(tab.locator(".items li")).to_have_text(["id", "total"])
        await shows(tab, "else mend this", "found tier: low")


async def test_a_follower_is_told_until_they_unfollow(visiting, datahub, inbox):
    datahub.put(VERA, "corpUserEditableInfo", {"slack": "U0VERA0001"})
    own(datahub, ORDERS, "otto")
    async with visiting("{name: tell, when: tag.added, do: [slack: {to: followers}]}", person=VIEWER) as (
        rig,
        tab,
    ):
        await rig.feed(stories.tagged(1))
        await tab.goto(f"/entity?urn={ORDERS}")
        await shows(tab, "You are a viewer, so you cannot mute it")
        await press(tab, "Follow")
        await rig.feed(stories.tagged(2), stories.tagged(3, "other"))
        await tab.get_by_role("link", name="Following").click()
        await press(tab, "Unfollow")
        await rig.feed(stories.tagged(4))
        await rig.advance(60)
        assert [(each.to, "Tag 2 added" in each.text) for each in inbox.slack] == [("U0VERA0001", True)]
        assert rig.statuses() == ["skipped", "done", "skipped", "skipped"]
