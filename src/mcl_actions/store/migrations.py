"""Brings a store up to this version's format, inside the caller's transaction.

Tables are declared once, in their own modules. A migration renames and drops what is in the way, calls
`_add_what_is_missing`, and fills in the new columns from the old.
"""

from pathlib import Path
from typing import Any

import orjson
from sqlalchemy import inspect, text
from sqlalchemy.schema import CreateColumn

from mcl_actions.errors import InputError
from mcl_actions.store import ids
from mcl_actions.store.leases import require_no_worker
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import metadata, paces

HEAD = "0002"
VERSION_TABLE = "mcl_actions_version"


def migrate(tx: Transaction, file: Path | None) -> None:
    """`file` is the store's, on SQLite."""
    if not file:  # Workers that start together migrate one at a time.
        _run(tx, "SELECT pg_advisory_xact_lock(hashtext('mcl-actions ' || coalesce(current_schema(), '')))")
        _run(tx, "SET LOCAL enable_seqscan = on", "SET LOCAL enable_hashjoin = on")
    if not inspect(tx.connection).has_table(VERSION_TABLE):
        metadata.create_all(tx.connection, checkfirst=False)
        _run(tx, f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) PRIMARY KEY)")
        _run(tx, f"INSERT INTO {VERSION_TABLE} VALUES ('{HEAD}')")
    stored: str = tx.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar_one()
    if stored > HEAD:
        raise InputError(f"the store's format, {stored}, is from a newer mcl-actions; this one knows {HEAD}")
    if stored < HEAD:
        if file:
            require_no_worker(file)
        _explicit_states(tx)
        _run(tx, f"UPDATE {VERSION_TABLE} SET version_num = '{HEAD}'")


def _run(tx: Transaction, *statements: str) -> None:
    for statement in statements:
        tx.execute(text(statement))


def _add_what_is_missing(tx: Transaction) -> None:
    metadata.create_all(tx.connection)
    for table in metadata.sorted_tables:
        present = {column["name"] for column in inspect(tx.connection).get_columns(table.name)}
        for column in (each for each in table.c if each.name not in present):
            _run(tx, f"ALTER TABLE {table.name} ADD COLUMN {CreateColumn(column).compile(tx.connection)}")
        for index in table.indexes:
            index.create(tx.connection, checkfirst=True)


_FINISHED = "('done', 'skipped', 'failed', 'discarded')"
_OF_PLUGINS = "action = 'plugin' AND (queue LIKE 'official %' OR queue LIKE 'file official %')"


def _explicit_states(tx: Transaction) -> None:
    """From 0001 to 0002: a state in place of flags, a cursor over steps, and a table for each limit."""
    _run(tx, *(f"DROP INDEX executions_{name}" for name in ("line", "due", "pipeline")))
    _run(tx, *(f"DROP INDEX effects_{name}" for name in ("execution", "queue", "due")))
    _run(
        tx,
        *(f"ALTER TABLE effects DROP COLUMN {name}" for name in ("queue", "ordered", "not_before")),
        *(f"ALTER TABLE {table} RENAME COLUMN route TO queue" for table in ("executions", "effects")),
        "ALTER TABLE effects RENAME COLUMN status TO state",
        "ALTER TABLE executions RENAME COLUMN released TO ignores_limit",
        "ALTER TABLE executions ADD COLUMN state TEXT NOT NULL DEFAULT 'queued'",
    )
    _add_what_is_missing(tx)
    for key, until in tx.execute(text("SELECT key, until FROM marks WHERE book = 'pace'")).all():
        tx.execute(paces.insert().values((ids.digest_of(*key.split("\t", 1)).hex(), "rate", until)))
    unsent = f"SELECT execution FROM effects WHERE {_OF_PLUGINS} AND state NOT IN ('done', 'skipped')"
    _run(
        tx,
        "INSERT INTO repeats SELECT substr(book, 6) || key, owner, until FROM marks WHERE book LIKE 'once %'",
        """INSERT INTO written SELECT substr(book, 7) || key, substr(book, 7), until
            FROM marks WHERE book LIKE 'limit %'""",
        "DROP TABLE marks",  # What is left in it lasts seconds: leases, and the rests between summaries.
        # The calls of official plugins are no longer planned ahead.
        f"UPDATE executions SET planned = false, line = lane WHERE seq IN ({unsent})",
        f"DELETE FROM effects WHERE {_OF_PLUGINS} AND state NOT IN {_FINISHED}",
        f"UPDATE effects SET payload = substr(payload, 1, 0) WHERE {_OF_PLUGINS} AND state <> 'done'",
        # All that is unfinished is first queued again, or stays stopped.
        f"""UPDATE executions SET
            state = CASE
                WHEN status IN {_FINISHED} THEN status
                WHEN status = 'held' AND hold = 'absent' THEN 'suspended'
                WHEN status = 'held' AND hold = 'limit' THEN 'held'
                WHEN line IS NULL AND NOT planned THEN 'gathered'
                WHEN line IS NULL THEN 'draining'
                ELSE 'queued' END,
            ignores_absence = (status <> 'held' AND hold IS NOT NULL),
            next_step = CASE WHEN planned THEN 0 ELSE -1 END,
            position = seq - 1,
            queue = scope || '\tdatahub look-ups\t' || pipeline,
            size = length(changes) + coalesce((SELECT length(body) FROM events WHERE key = event), 0),
            lease = NULL""",
        """UPDATE executions SET size = (SELECT coalesce(sum(members.size), 0) FROM digest_members
            JOIN executions AS members ON members.seq = member WHERE digest = executions.seq)
            WHERE event IS NULL""",
        *(f"ALTER TABLE executions DROP COLUMN {name}" for name in ("line", "hold", "planned")),
    )
    page = text("""SELECT effects.id, effects.queue, foldable, replies, pipeline, executions.lane
        FROM effects JOIN executions ON seq = execution WHERE effects.id > :last ORDER BY 1 LIMIT 2000""")
    change = text(f"""UPDATE effects SET queue = :queue, channel = :channel, channel_lane = :channel_lane,
        lane = :lane, reason = CASE WHEN state <> 'done' THEN :reason END, size = length(payload),
        tried = (attempts > 0 OR lease IS NOT NULL), lease = NULL,
        due_at = CASE WHEN state = 'retrying' THEN due_at END,
        state = CASE WHEN state IN {_FINISHED} OR (state = 'retrying' AND due_at IS NOT NULL) THEN state
            ELSE 'blocked' END
        WHERE id = :id""")
    last = 0
    while rows := tx.execute(page, {"last": last}).all():
        tx.connection.execute(change, [_effect(*row) for row in rows])
        last = rows[-1][0]
    _run(
        tx,
        # What was retrying goes on so.
        """UPDATE executions SET state = CASE state WHEN 'queued' THEN 'retrying' ELSE 'draining_retrying' END
            WHERE state IN ('queued', 'draining')
            AND seq IN (SELECT execution FROM effects WHERE state = 'retrying')""",
        """UPDATE executions SET state = 'replanning'
            WHERE state = 'queued' AND status = 'retrying' AND next_step < 0 AND due_at IS NOT NULL""",
        "UPDATE executions SET due_at = NULL WHERE state <> 'replanning' AND finished_at IS NULL",
        "UPDATE executions SET status = 'waiting' WHERE state = 'queued'",
        # Each lane's first looks like a claim that ran out, which any worker takes up.
        """UPDATE executions SET state = 'planning', due_at = 0 WHERE state = 'draining'
            OR seq IN (SELECT min(seq) FROM executions WHERE state = 'queued' GROUP BY lane)""",
    )


def _effect(key: int, route: str, foldable: bool, replies: Any, pipeline: str, lane: int) -> dict[str, Any]:
    scope, destination, channel = route.split("\t", 2)
    queue = ids.queue_name(scope, destination, pipeline)
    row = {"id": key, "lane": lane, "queue": queue, "channel": channel}
    row["channel_lane"] = ids.channel_lane(queue, channel) if foldable else None
    return row | {"reason": orjson.loads(replies)[-1]["reply"] if replies else None}
