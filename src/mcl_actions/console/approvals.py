"""The Approvals page: the exact changes that wait for a yes, and the buttons that decide them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.buttons import redirect
from mcl_actions.console.pages import VISITOR, WORKER, confirmed_visitor, name_search, read, render
from mcl_actions.console.phrasing import link
from mcl_actions.errors import InputError
from mcl_actions.store import approvals, deciding, mutes, results
from mcl_actions.store.approvals import Approval, ApprovalStatus, Search
from mcl_actions.store.deciding import Answer
from mcl_actions.store.results import Result
from mcl_actions.store.sessions import Flash
from mcl_actions.store.sql import Transaction

_PAGE = 100
_VIEWS = {"mine": "For you to decide", "waiting": "All that wait", "decided": "Decided"}
_TERMS = ("view", "pipeline", "entity", "message", "id")
_VERDICTS = {"approve": ApprovalStatus.APPROVED, "reject": ApprovalStatus.REJECTED}


class _Row(NamedTuple):
    approval: Approval
    result: Result | None
    """What has come of a yes."""
    mute: mutes.Mute | None


def _terms(fields: Mapping[str, str]) -> dict[str, str]:
    terms = forms.filled_in(fields, _TERMS)
    if terms.get("view", "mine") not in _VIEWS:
        raise InputError(f"`view` is one of {', '.join(_VIEWS)}")
    return terms


async def show(request: web.Request) -> web.Response:
    return await _page(request, request.query)


async def _page(request: web.Request, fields: Mapping[str, str], refusal: str = "") -> web.Response:
    """A message's requests, or a single one, are shown whatever has become of them."""
    terms = _terms(fields)
    skip = forms.number(fields, "skip") or 0
    visitor = request[VISITOR]
    view = None if terms.keys() & {"message", "id"} else terms.get("view", "mine")
    by_name = name_search(request)
    named = await by_name.entities(terms.get("entity"))

    def find(tx: Transaction) -> tuple[list[_Row], int]:
        search = visitor.waiting_for_them if view == "mine" else Search(is_waiting=view == "waiting")
        if view is None:
            search = Search(
                ids=[terms["id"]] if "id" in terms else approvals.in_message(tx, terms["message"])
            )
        search = replace(
            search, pipeline=terms.get("pipeline"), entity=terms.get("entity"), or_entities=named
        )
        return _rows(tx, approvals.find(tx, search, _PAGE, skip)), approvals.count(tx, search)

    rows, total = await read(request, find)
    is_gone = "id" in terms and not rows
    return await render(
        request,
        "approvals.html",
        status=400 if refusal else 200,
        refusal=refusal,
        typed=fields if refusal else {},
        rows=rows,
        total=total,
        skip=skip,
        page_size=_PAGE,
        terms=terms,
        gap=by_name.gap or (visitor.doubt if view == "mine" else None),
        view=view,
        views=_VIEWS,
        has_bans=is_gone and await read(request, partial(approvals.has_bans, request_id=terms["id"])),
    )


def _rows(tx: Transaction, found: Sequence[Approval]) -> list[_Row]:
    approved = [each for each in found if each.status is ApprovalStatus.APPROVED]
    so_far = results.of_steps(tx, [(each.execution_id, each.request.step) for each in approved])
    active = mutes.active(tx)
    return [
        _Row(each, so_far.get((each.execution_id, each.request.step)), _mute_on(each, active))
        for each in found
    ]


def _mute_on(approval: Approval, active: Sequence[mutes.Mute]) -> mutes.Mute | None:
    entity = approval.request.entity
    return mutes.mute_on(active, approval.pipeline, entity["urn"] if entity else "")


async def decide(request: web.Request) -> web.Response:
    """A button's value has the ids that it stands for, so nothing is decided that its page did not show."""
    form = await forms.posted(request)
    if "reopen" in form:
        return await _reopen(request, form)
    pressed = [name for name in _VERDICTS if name in form]
    if len(pressed) != 1:
        raise InputError("press either Approve or Reject")
    named = form[pressed[0]].split()
    chosen = named or [name.removeprefix("ticked-") for name in form if name.startswith("ticked-")]
    if not chosen:
        return await _page(request, form, "Nothing was decided: tick at least one request first.")
    if len(chosen) > _PAGE:
        raise InputError(f"at most {_PAGE} requests are decided at once")

    # Each button takes the reason that was typed beside it, and a row's own reason comes first.
    beside_the_button = f"reason-{named[0] if len(named) == 1 else pressed[0]}" if named else "reason"
    shared = forms.text(form, beside_the_button if beside_the_button in form else "reason")
    answers = {
        key: Answer(_VERDICTS[pressed[0]], forms.text(form, f"reason-{key}") or shared, _ticked_in(form, key))
        for key in chosen
    }
    decider = confirmed_visitor(request).decider
    decided = await request.app[WORKER].database.write(
        partial(deciding.decide, answers=answers, decider=decider)
    )
    if decided.not_theirs and not decided.counted:
        raise web.HTTPForbidden(text=decided.sentence)
    if decided.left_waiting and not decided.counted:
        return await _page(request, form, f"{decided.sentence}.")
    notice = await _notice(request, decided, len(answers))
    return await redirect(request, link("/approvals", **_terms(form)), notice)


def _ticked_in(form: Mapping[str, str], request_id: str) -> list[int] | None:
    """The places of its effects that were left ticked, if the page showed their ticks."""
    if f"effects-{request_id}" not in form:
        return None
    ticks = [name for name in form if name.rpartition("-")[0] == f"effect-{request_id}"]
    return [forms.number(form, name) or 0 for name in ticks]


async def _notice(request: web.Request, decided: deciding.Decided, asked: int) -> Flash:
    approved = [each for each in decided.counted if each.status is ApprovalStatus.APPROVED]
    active = await read(request, mutes.active)
    muted = sum(_mute_on(each, active) is not None for each in approved)
    sentences = [f"{decided.sentence}."]
    if muted:
        sentences.append(f"A mute covers {muted:,} of them, so nothing is written or sent for now.")
    if approved:
        sentences.append("Decided shows what comes of each yes.")
    return Flash(" ".join(sentences), is_warning=muted > 0 or len(decided.counted) < asked)


async def _reopen(request: web.Request, form: Mapping[str, str]) -> web.Response:
    request_id = forms.text(form, "reopen")
    decider = confirmed_visitor(request).decider
    note = forms.text(form, f"reason-{request_id}")
    done = await request.app[WORKER].database.write(lambda tx: deciding.reopen(tx, request_id, decider, note))
    return await redirect(request, link("/approvals", id=request_id), Flash(done))
