"""Brings a store up to this version's format, inside the caller's transaction.

A new store is made from `tables.py`. An old one goes through each step after its format. A step spells out
the tables and the JSON that it meets and makes, so later changes to the code cannot alter what it does.
"""

from importlib import import_module
from pathlib import Path

from sqlalchemy import inspect, text

from mcl_actions.errors import InputError
from mcl_actions.store.leases import has_a_worker
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import metadata

_STEPS = {"0002": "explicit_states", "0003": "reconciled_findings"}
"""The module that leads to each format. They are imported only when needed, as Alembic is slow to load."""
HEAD = max(_STEPS)
VERSION_TABLE = "mcl_actions_version"


_TIME_FOR_A_TURN = 1.5
"""An idle worker of any release looks at `executions` four times a second."""


def stored_format(tx: Transaction) -> str | None:
    """None for a database that holds no store yet."""
    if not inspect(tx.connection).has_table(VERSION_TABLE):
        return None
    stored: str = tx.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar_one()
    if stored > HEAD:
        raise InputError(f"the store's format, {stored}, is from a newer mcl-actions; this one knows {HEAD}")
    return stored


def migrate(tx: Transaction, file: Path | None) -> None:
    """`file` is the store's, on SQLite."""
    if not file:  # Workers that start together migrate one at a time.
        tx.execute(
            text("SELECT pg_advisory_xact_lock(hashtext('mcl-actions ' || coalesce(current_schema(), '')))")
        )
        tx.execute(text("SET LOCAL enable_seqscan = on"))
        tx.execute(text("SET LOCAL enable_hashjoin = on"))
    stored = stored_format(tx)
    if stored is None:
        metadata.create_all(tx.connection, checkfirst=False)
        tx.execute(text(f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) PRIMARY KEY)"))
        tx.execute(text(f"INSERT INTO {VERSION_TABLE} VALUES ('{HEAD}')"))
    if stored is None or stored == HEAD:
        return
    if has_a_worker(file) if file else _is_in_use(tx):
        raise InputError("an older mcl-actions is running on the store; stop it before this one migrates it")
    for version, module in _STEPS.items():
        if version > stored:
            import_module(f"{__name__}.{module}").upgrade(tx)
    tx.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '{HEAD}'"))


def _is_in_use(tx: Transaction) -> bool:
    """Older workers leave no sign of life, but one shows itself by waiting for a table that we lock."""
    tx.execute(text("LOCK TABLE executions"))
    tx.execute(text(f"SELECT pg_sleep({_TIME_FOR_A_TURN})"))
    waiting = """SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'executions'::regclass
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
    return bool(tx.execute(text(waiting)).scalar_one())
