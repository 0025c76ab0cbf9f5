"""From 0001 to 0002: a state in place of flags, a cursor over steps, and tables for findings and people."""

from typing import Any

import orjson
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, LargeBinary, Text, text

from mcl_actions.store import ids
from mcl_actions.store.migrations.schema import ROW_NUMBER, SORTED_TEXT, Schema, count, flag, key, required
from mcl_actions.store.sql import Transaction

_FINISHED = "('done', 'skipped', 'failed', 'discarded')"
_OF_PLUGINS = "action = 'plugin' AND (queue LIKE 'official %' OR queue LIKE 'file official %')"


def upgrade(tx: Transaction) -> None:
    schema = Schema(tx)
    _alter_work(schema)
    _create_for_findings(schema)
    _create_for_people(schema)
    _split_marks(tx, schema)
    _give_executions_states(schema)
    _give_effects_queues(tx)
    _resume(schema)


def _alter_work(schema: Schema) -> None:
    schema.run(
        *(f"DROP INDEX executions_{name}" for name in ("line", "due", "pipeline")),
        *(f"DROP INDEX effects_{name}" for name in ("execution", "queue", "due")),
    )
    schema.drop("effects", "queue", "ordered", "not_before")
    schema.run(
        "ALTER TABLE executions RENAME COLUMN route TO queue",
        "ALTER TABLE executions RENAME COLUMN released TO ignores_limit",
        "ALTER TABLE effects RENAME COLUMN route TO queue",
        "ALTER TABLE effects RENAME COLUMN status TO state",
    )
    schema.add(
        "executions",
        required("state", default="queued"),
        *map(count, ("size", "position", "next_step", "steps")),
        *map(flag, ("ignores_absence", "ignores_mutes")),
        Column("finding", Text),
        Column("finding_run", LargeBinary),
    )
    schema.add(
        "effects",
        *map(count, ("lane", "size")),
        required("channel", default=""),
        Column("channel_lane", BigInteger),
        Column("target", BigInteger),
        Column("reason", Text),
        Column("thread", Text),
        Column("result", LargeBinary),
        flag("tried"),
    )
    schema.add("events", flag("compressed"))
    schema.create("locks", key("key", BigInteger))
    schema.run(
        "CREATE INDEX executions_due ON executions (state, queue, due_at, seq) WHERE due_at IS NOT NULL",
        "CREATE INDEX executions_pipeline ON executions (pipeline, seq, created_at)",
        "CREATE INDEX executions_lane ON executions (lane, state, position, seq) WHERE finished_at IS NULL",
        "CREATE INDEX executions_finding ON executions (finding) WHERE finding IS NOT NULL",
        "CREATE INDEX effects_due ON effects (state, queue, due_at, id) WHERE due_at IS NOT NULL",
        "CREATE INDEX effects_execution ON effects (execution, state, target)",
        "CREATE INDEX effects_channel ON effects (channel_lane, state, id) WHERE channel_lane IS NOT NULL",
        "CREATE INDEX ledger_execution ON ledger (execution_id)",
    )


def _create_for_findings(schema: Schema) -> None:
    schema.create(
        "rules",
        key("scope"),
        key("number", Integer),
        *map(required, ("pipeline", "revision", "state")),
        required("dry_run", Boolean),
        required("since", Double),
        Column("scanned", Text),
        Column("scanned_at", Double),
        Column("digest_at", Double),
    )
    lists = ("type", "platform", "env", "domain", "container", "owners", "tags", "reads")
    schema.create(
        "entities",
        key("key", ROW_NUMBER),
        required("scope"),
        required("urn", LargeBinary),
        Column("due_at", Double),
        count("version"),
        required("verdicts", default=""),
        *(required(name, default="[]") for name in lists),
        Column("logged_point", LargeBinary),
    )
    schema.create("dependencies", key("other", BigInteger), key("entity", BigInteger))
    schema.create(
        "findings",
        key("id", SORTED_TEXT),
        *map(required, ("scope", "pipeline", "entity", "status", "owners", "domain")),
        required("rule", Integer),
        required("entity_key", BigInteger),
        required("since", Double),
        Column("closed_at", Double),
        Column("cohort", Double),
        required("record", LargeBinary),
    )
    schema.create(
        "follow_ups",
        *(key("finding", SORTED_TEXT), key("step"), key("thread")),
        *map(required, ("thread_name", "channel")),
    )
    schema.create("threads", key("key"), required("result", LargeBinary))
    schema.create("scores", key("scope"), key("field"), key("day", Integer), required("rows", LargeBinary))
    schema.create_expiring("latest_results")
    schema.run(
        "CREATE INDEX entities_due ON entities (scope, due_at) WHERE due_at IS NOT NULL",
        "CREATE INDEX ix_dependencies_entity ON dependencies (entity)",
        "CREATE INDEX ix_findings_entity_key ON findings (entity_key)",
        "CREATE INDEX findings_status ON findings (scope, status, pipeline, since, id)",
        "CREATE INDEX findings_closed ON findings (closed_at) WHERE closed_at IS NOT NULL",
        "CREATE INDEX ix_follow_ups_thread ON follow_ups (thread)",
    )


def _create_for_people(schema: Schema) -> None:
    schema.create(
        "audit_log",
        Column("seq", ROW_NUMBER, primary_key=True),
        required("at", Double),
        *map(required, ("who", "operation", "subject", "note")),
    )
    its_execution = ForeignKey("executions.seq", ondelete="CASCADE", onupdate="CASCADE")
    schema.create(
        "approvals",
        key("id", SORTED_TEXT),
        Column("execution", ROW_NUMBER, its_execution, nullable=False),
        *map(required, ("status", "approvers")),
        required("asked_at", Double),
        required("expires_at", Double),
        Column("decided_by", Text),
        Column("decided_at", Double),
        required("note", default=""),
        required("request", LargeBinary),
    )
    schema.create(
        "approval_messages", key("key"), required("approvals", LargeBinary), required("until", Double)
    )
    schema.create("rejections", key("key"), required("who"), required("at", Double))
    schema.create(
        "notices", key("key"), required("text"), required("is_warning", Boolean), required("until", Double)
    )
    schema.create_expiring("sessions")
    schema.run(
        "CREATE INDEX ix_audit_log_subject ON audit_log (subject)",
        "CREATE INDEX ix_approvals_execution ON approvals (execution)",
        "CREATE INDEX approvals_status ON approvals (status, asked_at)",
        "CREATE INDEX ix_approval_messages_until ON approval_messages (until)",
    )


def _split_marks(tx: Transaction, schema: Schema) -> None:
    """One table held all that expires. What is not carried over lasts only seconds."""
    for table in ("repeats", "written", "paces", "leases"):
        schema.create_expiring(table)
    for name, until in tx.execute(text("SELECT key, until FROM marks WHERE book = 'pace'")).all():
        pace = {"key": ids.digest_of(*name.split("\t", 1)).hex(), "until": until}
        tx.execute(text("INSERT INTO paces VALUES (:key, 'rate', :until)"), pace)
    schema.run(
        "INSERT INTO repeats SELECT substr(book, 6) || key, owner, until FROM marks WHERE book LIKE 'once %'",
        """INSERT INTO written SELECT substr(book, 7) || key, substr(book, 7), until
            FROM marks WHERE book LIKE 'limit %'""",
        "DROP TABLE marks",
    )


def _give_executions_states(schema: Schema) -> None:
    unsent = f"SELECT execution FROM effects WHERE {_OF_PLUGINS} AND state NOT IN ('done', 'skipped')"
    schema.run(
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
    )
    schema.drop("executions", "line", "hold", "planned")


def _give_effects_queues(tx: Transaction) -> None:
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
        tx.connection.execute(change, [_effect_row(row) for row in rows])
        last = rows[-1].id


def _effect_row(old: Any) -> dict[str, Any]:
    scope, destination, channel = old.queue.split("\t", 2)
    queue = ids.queue_name(scope, destination, old.pipeline)
    return {
        "id": old.id,
        "lane": old.lane,
        "queue": queue,
        "channel": channel,
        "channel_lane": ids.channel_lane(queue, channel) if old.foldable else None,
        "reason": orjson.loads(old.replies)[-1]["reply"] if old.replies else None,
    }


def _resume(schema: Schema) -> None:
    schema.run(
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
