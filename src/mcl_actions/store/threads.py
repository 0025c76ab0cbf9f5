"""Chat threads and tickets: what several effects build on, each seeing the result of the one before."""

from collections.abc import Collection, Sequence
from typing import Any

import orjson
from sqlalchemy import Executable, case, delete, select

from mcl_actions.store import ids
from mcl_actions.store.sql import Transaction, among, insert_into
from mcl_actions.store.tables import threads
from mcl_actions.store.work import ClaimedEffect, ExecutionRef, NewEffect, Outcome

_RESULTS = select(threads.c.key, threads.c.result).where(among(threads.c.key, name="keys"))


def _replacement() -> Executable:
    insert = insert_into(threads)
    sole_user = case((threads.c.finding == insert.excluded.finding, threads.c.finding))
    values = {"result": insert.excluded.result, "finding": sole_user}
    return insert.on_conflict_do_update(index_elements=["key"], set_=values)


_REPLACE = _replacement()


def key_of(execution: ExecutionRef, effect: NewEffect) -> str | None:
    if not effect.thread:
        return None
    scope = ids.live_scope(execution.scope) or execution.scope
    parts = (scope, execution.original_name, effect.destination, effect.channel, effect.thread)
    return ids.digest_of(*parts, size=16).hex()


def results(tx: Transaction, keys: Collection[str]) -> dict[str, dict[str, Any]]:
    return {key: orjson.loads(result) for key, result in tx.run(_RESULTS, {"keys": keys})}


def load_earlier(tx: Transaction, claimed: Sequence[ClaimedEffect]) -> None:
    keys = [effect.thread for effect in claimed if effect.thread]
    if keys:
        stored = dict(tx.run(_RESULTS, {"keys": keys}))
        for effect in claimed:
            effect.earlier = stored.get(effect.thread)


def note_results(tx: Transaction, outcomes: Sequence[tuple[ClaimedEffect, Outcome]]) -> None:
    """A summary of several threads starts those that are new, and leaves the others as they were."""
    latest = []
    first = []
    for effect, outcome in outcomes:
        rows = [
            {"key": member.thread, "result": outcome.result, "finding": member.finding}
            for member in effect.members
            if member.thread and outcome.result
        ]
        if len({row["key"] for row in rows}) == 1:
            latest += rows
        else:
            first += rows
    tx.run(_REPLACE, *latest)
    tx.insert_new(threads, first)


def forget(tx: Transaction, finding_ids: Collection[str]) -> None:
    tx.execute(delete(threads).where(among(threads.c.finding, finding_ids)))
