"""The Approvals page: the exact changes that wait for a yes, and the buttons that decide them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.pages import VISITOR, WORKER, link, read, redirect, render
from mcl_actions.errors import InputError
from mcl_actions.store import approvals
from mcl_actions.store.approvals import Approval, ApprovalStatus, Search
from mcl_actions.store.sessions import Flash
from mcl_actions.store.sql import Transaction

_PAGE = 500
_VIEWS = {"mine": "For you to decide", "waiting": "All that wait", "decided": "Decided"}
_TERMS = ("view", "pipeline", "entity", "message", "id")
_VERDICTS = {"approve": ApprovalStatus.APPROVED, "reject": ApprovalStatus.REJECTED}


def _terms(fields: Mapping[str, str]) -> dict[str, str]:
    terms = {name: value for name in _TERMS if (value := forms.text(fields, name))}
    if terms.get("view", "mine") not in _VIEWS:
        raise InputError(f"`view` is one of {', '.join(_VIEWS)}")
    return terms


async def show(request: web.Request) -> web.Response:
    """A message's requests, or a single one, are shown whatever has become of them."""
    terms, visitor = _terms(request.query), request[VISITOR]
    view = None if terms.keys() & {"message", "id"} else terms.get("view", "mine")

    def find(tx: Transaction) -> tuple[list[Approval], int]:
        search = Search(pipeline=terms.get("pipeline"), entity=terms.get("entity"))
        if view is None:
            ids = [terms["id"]] if "id" in terms else approvals.in_message(tx, terms["message"])
            search = replace(search, ids=ids)
        else:
            approver = visitor.addresses if view == "mine" and not visitor.is_operator else None
            search = replace(search, is_waiting=view != "decided", approver=approver)
        return approvals.find(tx, search, _PAGE), approvals.count(tx, search)

    found, total = await read(request, find)
    theirs = [
        each.request.id
        for each in found
        if each.status is ApprovalStatus.WAITING
        and (visitor.is_operator or not visitor.addresses.isdisjoint(each.request.approvers))
    ]
    return await render(
        request,
        "approvals.html",
        approvals=found,
        total=total,
        theirs=dict.fromkeys(theirs),
        terms=terms,
        view=view,
        views={name: label for name, label in _VIEWS.items() if name != "waiting" or not visitor.is_operator},
    )


async def decide(request: web.Request) -> web.Response:
    """A button's value has the ids that it stands for, so nothing is decided that its page did not show."""
    form, visitor, worker = await forms.posted(request), request[VISITOR], request.app[WORKER]
    pressed, terms = [name for name in _VERDICTS if name in form], _terms(form)
    if len(pressed) != 1:
        raise InputError("press either Approve or Reject")
    chosen = form[pressed[0]].split() or [name[7:] for name in form if name.startswith("ticked-")]
    if not 0 < len(chosen) <= _PAGE:
        raise InputError(f"tick at least one request, and at most {_PAGE}")
    decided = await worker.database.write(
        partial(
            approvals.decide,
            approval_ids=chosen,
            verdict=_VERDICTS[pressed[0]],
            who=visitor.who,
            addresses=None if visitor.is_operator else visitor.addresses,
            note=forms.text(form, "reason"),
        )
    )
    if decided.not_theirs and not decided.counted:
        raise web.HTTPForbidden(text=decided.sentence)
    notice = Flash(f"{decided.sentence}.", is_warning=len(decided.counted) < len(set(chosen)))
    return await redirect(request, link("/approvals", **terms), notice)
