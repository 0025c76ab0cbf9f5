"""The threads in which findings were told, so that reminders and closings go to the same places."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import orjson
from sqlalchemy import delete, exists, select

from mcl_actions.store import ids
from mcl_actions.store.sql import Transaction, among
from mcl_actions.store.tables import follow_ups, threads
from mcl_actions.store.work import ClaimedEffect, Identity, NewEffect, Outcome

_told, _thread = follow_ups.c, threads.c
_RESULTS = select(_thread.key, _thread.result).where(among(_thread.key, name="keys"))


class FollowUp(NamedTuple):
    step: str
    """The action's name, and which of the pipeline's steps with that action it is: `slack 1`."""
    thread: str
    channel: str
    result: dict[str, Any]
    """The latest in its thread: a message's `url`, or a ticket's `key` and `url`."""


def thread_key(execution: Identity, effect: NewEffect) -> str | None:
    if not effect.thread:
        return None
    parts = (execution.pipeline, effect.destination, effect.channel, effect.thread)
    return ids.digest_of(ids.live_scope(execution.scope) or execution.scope, *parts, size=16).hex()


def note_planned(tx: Transaction, plans: Sequence[tuple[Identity, Sequence[NewEffect]]]) -> None:
    rows = [
        {
            "finding": effect.follow_up[0],
            "step": effect.follow_up[1],
            "thread": thread_key(execution, effect) or "",
            "thread_name": effect.thread or "",
            "channel": effect.channel,
        }
        for execution, planned in plans
        for effect in planned
        if effect.follow_up
    ]
    tx.insert_new(follow_ups, rows)


def note_results(tx: Transaction, outcomes: Sequence[tuple[ClaimedEffect, Outcome]]) -> None:
    latest = {
        it.thread: outcome.result
        for it, outcome in outcomes
        if it.thread and outcome.result and not it.folded
    }
    tx.upsert(threads, [{"key": key, "result": it} for key, it in latest.items()])


def load_earlier(tx: Transaction, claimed: Sequence[ClaimedEffect]) -> None:
    if keys := [each.thread for each in claimed if each.thread]:
        results = dict(tx.run(_RESULTS, {"keys": keys}))
        for each in claimed:
            each.earlier = results.get(each.thread)


def of_findings(tx: Transaction, finding_ids: Sequence[str]) -> list[list[FollowUp]]:
    query = select(_told.finding, _told.step, _told.thread_name, _told.channel, _thread.result)
    query = query.outerjoin(threads, _thread.key == _told.thread).where(among(_told.finding, finding_ids))
    found: dict[str, list[FollowUp]] = {each: [] for each in finding_ids}
    for finding, step, name, channel, result in tx.execute(query.order_by(_told.step, _told.channel)):
        found[finding].append(FollowUp(step, name, channel, orjson.loads(result or b"{}")))
    return [found[each] for each in finding_ids]


def forget(tx: Transaction, finding_ids: Collection[str]) -> None:
    keys = tx.column(delete(follow_ups).where(among(_told.finding, finding_ids)).returning(_told.thread))
    tx.execute(delete(threads).where(among(_thread.key, keys), ~exists().where(_told.thread == _thread.key)))
