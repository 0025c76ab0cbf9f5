"""Adding a mute, and lifting one."""

from collections.abc import Collection, Mapping
from functools import partial

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.buttons import redirect
from mcl_actions.console.pages import VISITOR, WORKER, name_search, pipelines_of, read, render
from mcl_actions.errors import InputError
from mcl_actions.operations.muting import check_mute, plain_part
from mcl_actions.store import mutes
from mcl_actions.store.sessions import Flash


async def mute(request: web.Request) -> web.Response:
    form = await forms.posted(request)
    try:
        pipeline, entity = (forms.text(form, name) or None for name in ("pipeline", "entity"))
        entity = forms.text(form, "meant") or entity
        reason, seconds = forms.text(form, "reason"), forms.duration(form, "for")
        if not (pipeline or entity):
            raise InputError("a mute needs a pipeline, an entity or both; * stands for any")
    except InputError as error:
        return await _form_again(request, form, 400, str(error))
    named = await name_search(request).entities(plain_part(entity))
    warning = await read(request, lambda tx: check_mute(tx, pipelines_of(request), pipeline, entity, named))
    if warning and warning.is_likely_slip and not form.get("anyway"):
        return await _form_again(request, form, 422, warning.text, warning.entities)
    who = request[VISITOR].who
    await request.app[WORKER].database.write(
        partial(mutes.add, pipeline=pipeline, entity=entity, seconds=seconds, reason=reason, who=who)
    )
    if warning:
        return await redirect(request, "/", Flash(f"Muted, but {warning.text}.", is_warning=True))
    return await redirect(
        request, "/", Flash(f"Muted {pipeline or 'all pipelines'} for {entity or 'all entities'}.")
    )


async def _form_again(
    request: web.Request, form: Mapping[str, str], status: int, refusal: str, choices: Collection[str] = ()
) -> web.Response:
    return await render(
        request,
        "mute.html",
        status=status,
        typed=form,
        refusal=refusal,
        choices=choices,
        may_insist=status == 422,
    )


async def lift(request: web.Request) -> web.Response:
    mute_id, who = forms.number(await forms.posted(request), "id") or 0, request[VISITOR].who
    if await request.app[WORKER].database.write(partial(mutes.lift, mute_id=mute_id, who=who)):
        return await redirect(request, "/", Flash("The mute is lifted. What it skipped can be retried."))
    return await redirect(request, "/", Flash("That mute had ended already.", is_warning=True))
