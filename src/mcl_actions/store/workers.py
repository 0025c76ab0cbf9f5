"""Which workers are alive, and what each one runs. Their files are the only truth about the pipelines."""

import msgspec
from sqlalchemy import delete, select

from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import workers

PRESUMED_DEAD_AFTER = 30.0


class Runs(msgspec.Struct):
    """What some workers run. Stored as JSON."""

    names: set[str] = msgspec.field(default_factory=set)
    """Of their pipelines, in any mode."""
    rules: set[str] = msgspec.field(default_factory=set)
    """The versions of rules that their files call for."""


def announce(tx: Transaction, token: str, scope: str, runs: Runs) -> None:
    row = {
        "token": token,
        "scope": scope,
        "until": tx.now + PRESUMED_DEAD_AFTER,
        "runs": msgspec.json.encode(runs),
    }
    tx.upsert(workers, [row])


def others(tx: Transaction, token: str, scope: str) -> Runs | None:
    """All that the other living workers of a scope run. None if there are none."""
    alive = select(workers.c.runs).where(
        workers.c.scope == scope, workers.c.until > tx.now, workers.c.token != token
    )
    each = [msgspec.json.decode(runs, type=Runs) for runs in tx.column(alive)]
    if not each:
        return None
    return Runs(
        {name for runs in each for name in runs.names}, {rule for runs in each for rule in runs.rules}
    )


def leave(tx: Transaction, token: str) -> None:
    tx.execute(delete(workers).where(workers.c.token == token))


def forget_all(tx: Transaction, scope: str) -> None:
    """For one that knows that it is alone."""
    tx.execute(delete(workers).where(workers.c.scope == scope))
