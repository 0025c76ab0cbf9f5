"""Following an entity, and the page of what someone follows."""

from collections import Counter
from functools import partial

from aiohttp import web

from mcl_actions.actions.messages.targets import names_followers
from mcl_actions.console import forms
from mcl_actions.console.buttons import redirect
from mcl_actions.console.pages import VISITOR, WORKER, own_pipelines, read, render
from mcl_actions.console.phrasing import link
from mcl_actions.errors import InputError
from mcl_actions.store import followers
from mcl_actions.store.findings import findings
from mcl_actions.store.sessions import Flash

_PAGE = 50


def _user(request: web.Request) -> str:
    if not request[VISITOR].urns:
        raise InputError("only someone who has signed in as a person can follow; see `console.sign_in`")
    return request[VISITOR].who


def telling_followers(request: web.Request) -> list[str]:
    """The live pipelines that have `to: followers`."""
    live = [each for each in own_pipelines(request) if each.mode == "live"]
    return [each.name for each in live if any(names_followers(step.action) for step in each.steps)]


async def show(request: web.Request) -> web.Response:
    skip = forms.number(request.query, "skip") or 0
    page = partial(followers.followed_by, user=_user(request), most=_PAGE, skip=skip)
    followed, total = await read(request, page)
    search = findings.Search(or_entities=[each.entity for each in followed], statuses=["open"])
    found = await read(request, partial(findings.page, search=search)) if followed else []
    return await render(
        request,
        "following.html",
        followed=followed,
        open_findings=Counter(each.entity for each in found),
        total=total,
        skip=skip,
        page_size=_PAGE,
        telling=telling_followers(request),
    )


async def change(request: web.Request) -> web.Response:
    form = await forms.posted(request)
    user = _user(request)
    is_following = "follow" in form
    urn = forms.text(form, "follow" if is_following else "unfollow")
    if not urn.startswith("urn:li:"):
        raise InputError("say which entity, by its URN")
    operation = followers.follow if is_following else followers.unfollow
    await request.app[WORKER].database.write(partial(operation, user=user, entity=urn))
    if not is_following:
        notice = Flash(f"You no longer follow {urn}.")
    elif telling_followers(request):
        notice = Flash(f"You follow {urn}.")
    else:
        notice = Flash(f"You follow {urn}, but no pipeline tells followers of anything yet.", is_warning=True)
    return await redirect(request, "/following" if "listed" in form else link("/entity", urn=urn), notice)
