"""What only a browser can show."""

from types import SimpleNamespace

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from tests.rig import approvals, mcl, stories
from tests.rig.console import BEHIND_PROXY, OPERATOR, VIEWER, serving

pytestmark = pytest.mark.asyncio(loop_scope="module")

TOKEN = "a-long-token-for-the-console"
HOSTILE = '</textarea></option><img src=x onerror=alert(1)><script>alert(1)</script>"' + "w" * 120
LEAST_CONTRAST = """() => {
    const paint = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const light = (...colours) => {
        for (const colour of colours) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map(each => each / 255)
            .map(each => each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = at => at ? [...behind(at.parentElement), getComputedStyle(at).backgroundColor] : [];
    const hasText = node => [...node.childNodes].some(each => each.nodeType == 3 && each.data.trim());
    return Math.min(...[...document.querySelectorAll("body :not(title)")].filter(hasText).map(node => {
        const ratio = light(getComputedStyle(node).color) / light("white", ...behind(node));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser, tmp_path, inbox):
    """A console with one failed execution whose every text is hostile, and a tab that has not signed in."""
    settings = {"console": {"token": TOKEN}}
    async with serving(tmp_path, stories.TO_WEBHOOK, inbox=inbox, settings=settings) as console:
        inbox.fail(400, times=1, body=HOSTILE)
        event = mcl.event(
            "globalTags", mcl.tags(), mcl.tags(HOSTILE), urn=mcl.dataset(HOSTILE), actor=HOSTILE
        )
        (execution,) = await console.rig.feed(event)
        async with await browser.new_context(base_url=console.url) as context:
            yield SimpleNamespace(console=console, tab=await context.new_page(), execution=execution)


async def sign_in(tab, path="/"):
    await tab.goto(path)
    await expect(tab.get_by_label("Console token")).to_be_focused()
    await tab.keyboard.type(TOKEN)
    await tab.keyboard.press("Enter")
    await expect(tab.get_by_role("button", name="Sign out")).to_be_visible()


async def activate(tab, text):
    """Tab to the control with this text, and press Enter."""
    for _ in range(40):
        await tab.keyboard.press("Tab")
        focused = "() => document.activeElement == document.body ? '' : document.activeElement.innerText"
        if (await tab.evaluate(focused)).startswith(text):
            assert await tab.evaluate("getComputedStyle(document.activeElement).outlineStyle") != "none"
            async with tab.expect_navigation():
                return await tab.keyboard.press("Enter")
    raise AssertionError(f"the keyboard never reaches '{text}'")


async def test_a_steward_finds_and_retries_a_failure_by_keyboard_alone(visit, inbox):
    await sign_in(visit.tab)
    for text in ("Review", "</textarea>", "Retry"):
        await activate(visit.tab, text)
    await expect(visit.tab.get_by_role("status")).to_have_text("1 execution will be tried again.")
    await visit.console.rig.run_due()
    assert len(inbox.webhooks) == 1
    await activate(visit.tab, "Sign out")
    await expect(visit.tab.get_by_label("Console token")).to_be_visible()


async def test_searching_muting_exporting_and_the_playground(visit):
    tab = visit.tab
    await sign_in(tab, "/executions")
    await tab.get_by_label("Status").select_option("failed")
    await tab.get_by_label("From (UTC)").fill("2026-03-01T09:00")
    await tab.get_by_role("button", name="Search").click()
    async with tab.expect_download() as download:
        await tab.get_by_role("link", name="Export CSV").click()
    assert visit.execution in (await (await download.value).path()).read_text()

    await tab.get_by_role("link", name="onerror").click()
    await tab.get_by_text("Mute…").click()
    await tab.get_by_role("button", name="Mute", exact=True).click()
    await expect(tab.locator("#mutes li")).to_contain_text(f"audit on {HOSTILE}")

    await tab.goto(f"/playground?execution={visit.execution}")
    pasted = f"\n# {HOSTILE}\nname: draft\nwhen: tag.added\ndo: [log: '{{{{ entity.name }}}}']"
    await tab.get_by_label("Pipeline").fill(pasted)
    await tab.get_by_role("button", name="Explain").click()
    await expect(tab.locator("blockquote")).to_contain_text("<script>")
    await expect(tab.get_by_label("Pipeline")).to_have_value(pasted)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
async def test_pages_are_legible_fit_the_screen_and_keep_catalogue_text_as_text(visit, scheme, width):
    tab, complaints, loaded = visit.tab, [], []
    await tab.emulate_media(color_scheme=scheme)
    await tab.set_viewport_size({"width": width, "height": 800})
    await sign_in(tab)
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("request", lambda request: loaded.append(request.url))
    for path in ("/", "/executions", f"/executions/{visit.execution}", "/playground"):
        await tab.goto(path)
        assert "<img src=x" in await tab.locator("main").text_content(), path
        assert await tab.locator("script, main img").count() == 0, path
        assert await tab.evaluate("document.documentElement.scrollWidth") <= width, path
        assert await tab.evaluate(LEAST_CONTRAST) >= 4.5, path  # WCAG AA
    await tab.goto(f"/executions/{visit.execution}")
    added = await tab.locator("ins").last.bounding_box()
    assert added["x"] + added["width"] <= width
    red = int((await tab.evaluate("getComputedStyle(document.body).backgroundColor"))[4:].split(",")[0])
    assert (red < 128) == (scheme == "dark")
    assert complaints == [] and all(url.startswith(visit.console.url) for url in loaded)


@pytest.mark.parametrize(("person", "width"), [(VIEWER, 360), (OPERATOR, 1280)])
async def test_approving_by_keyboard_and_rejecting_what_is_ticked(browser, tmp_path, datahub, person, width):
    pipeline = approvals.suggesting("'@vera'")
    async with (
        serving(tmp_path, pipeline, datahub=datahub, settings=BEHIND_PROXY) as console,
        await browser.new_context(base_url=console.url, extra_http_headers=person) as context,
    ):
        for name in ("db.a", "db.b", HOSTILE):
            await approvals.suggest(console.rig, datahub, "<img src=x>mail", urn=mcl.dataset(name))
        tab = await context.new_page()
        await tab.set_viewport_size({"width": width, "height": 800})
        await tab.goto("/approvals")
        assert await tab.locator("script, main img").count() == 0
        assert await tab.evaluate("document.documentElement.scrollWidth") <= width
        assert await tab.evaluate(LEAST_CONTRAST) >= 4.5
        await tab.get_by_label("Tick db.b").check()
        await tab.get_by_label("Why, if you like").press("Enter")  # This must decide nothing.
        await activate(tab, "Reject ticked")
        await expect(tab.get_by_role("status")).to_contain_text("1 request rejected")
        await tab.get_by_role("button", name="Approve", exact=True).first.click()
        await expect(tab.get_by_role("status")).to_contain_text("1 request approved")
        assert sorted(each.split()[0] for each in approvals.outcomes(console.rig)) == [
            "approved",
            "rejected",
            "waiting",
        ]


async def test_one_panel_opens_at_a_time_and_a_draft_outlives_its_session(visit):
    tab = visit.tab
    await sign_in(tab, "/executions?status=failed")
    await tab.get_by_text("Discard all…").click()
    await tab.get_by_text("Retry all…").click()
    await expect(tab.locator(".menu button:visible")).to_have_text(["Retry all 1"])

    await tab.goto("/playground")
    draft = f"# {HOSTILE}\nname: draft\nwhen: tag.added\ndo: [log]"
    await tab.get_by_label("Pipeline").fill(draft)
    visit.console.rig.clock.now += 12 * 3600
    await tab.get_by_role("button", name="Explain").click()
    await tab.get_by_label("Console token").fill(TOKEN)
    await tab.get_by_role("button", name="Sign in").click()
    await expect(tab.get_by_role("status")).to_contain_text("It fires")
    await expect(tab.get_by_label("Pipeline")).to_have_value(draft)


@pytest.mark.parametrize(("person", "scheme", "width"), [(VIEWER, "dark", 360), (OPERATOR, "light", 1280)])
async def test_each_role_walks_the_pages_from_the_score_to_an_undo(
    browser, tmp_path, datahub, person, scheme, width
):
    rule = (
        "{name: described, where: {type: dataset}, must: {description: {exists: true}}, do: [add_tag: bare]}"
    )
    settings, urn = (
        BEHIND_PROXY | {"source": {"kafka": None, "events_api": {}}},
        mcl.dataset(HOSTILE.replace("(1)", "")),
    )
    datahub.put(urn, "status", {"removed": False})
    options = {
        "extra_http_headers": person,
        "color_scheme": scheme,
        "viewport": {"width": width, "height": 800},
    }
    async with (
        serving(tmp_path, rule, datahub=datahub, settings=settings) as console,
        await browser.new_context(base_url=console.url, **options) as context,
    ):
        datahub.put(urn, "ownership", mcl.ownership("vera"))
        await console.rig.follow()
        await console.rig.advance(86400)
        tab, is_operator = await context.new_page(), person is OPERATOR

        async def follow(name, shows):
            await tab.get_by_role("link", name=name).first.click()
            await expect(tab.locator("main")).to_contain_text(shows)
            assert await tab.locator("script, main img").count() == 0, name
            assert await tab.evaluate("document.documentElement.scrollWidth") <= width, name
            assert await tab.evaluate(LEAST_CONTRAST) >= 4.5, name

        await tab.goto("/")
        await expect(tab.get_by_role("link", name="Playground")).to_have_count(int(is_operator))
        await follow("described", "Oldest open findings")
        await follow("Score", "0.0%")
        await follow("Owner", "vera")
        await follow("Findings", "1 open")
        await follow("onerror", "found nothing")
        await tab.get_by_text("Waive…").click()
        await tab.get_by_label("Why").fill(HOSTILE)
        await tab.get_by_role("button", name="Waive", exact=True).click()
        await expect(tab.get_by_role("status")).to_contain_text("Waived through")
        await follow("hive · dataset", "added tag bare")
        await follow("Last hour", "Owner vera (technical owner) added")
        await expect(tab.get_by_role("link", name="Undo…")).to_have_count(int(is_operator))
        if is_operator:
            await follow("Undo…", "added tag bare")
            await tab.get_by_role("button", name="Undo 1 write").click()
            await expect(tab.get_by_role("status")).to_have_text("1 write undone.")
        await follow("History", "described")
        await follow("onerror", "What it wrote")
        await follow("Audit log", person["X-User"])
        await follow("Overview", "All is well")


async def test_a_form_on_another_port_cannot_use_the_session(visit):
    async def lure(request):
        action = f"{visit.console.url}/executions/{visit.execution}"
        form = f'<form method=post action="{action}"><button name=operation value=discard>Go</button></form>'
        return web.Response(text=form, content_type="text/html")

    await sign_in(visit.tab)
    other = web.Application()
    other.router.add_get("/", lure)
    async with TestServer(other, host="127.0.0.1") as server:
        await visit.tab.goto(str(server.make_url("/")))
        await visit.tab.get_by_text("Go").click()
        await expect(visit.tab.get_by_role("alert")).to_contain_text("another site")
    assert visit.console.rig.statuses() == ["failed"]
