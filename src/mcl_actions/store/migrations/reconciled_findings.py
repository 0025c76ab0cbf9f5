"""From 0002 to 0003: findings are reconciled, and names take the place of signs and letter case."""

import zlib
from collections import defaultdict
from typing import Any

import orjson
from sqlalchemy import Column, Double, Integer, LargeBinary, Text, text

from mcl_actions.store.migrations.schema import SORTED_TEXT, Schema, flag, key, required
from mcl_actions.store.migrations.told_so_far import Definitions, convert_findings
from mcl_actions.store.migrations.traced_decisions import trace_decisions
from mcl_actions.store.sql import Transaction


def upgrade(tx: Transaction) -> None:
    schema = Schema(tx)
    definitions = Definitions(tx)
    _add_columns(schema)
    _name_kinds(tx, schema, definitions)
    _name_purposes(schema)
    _name_steps(tx, definitions)
    _split_verdicts(schema)
    _regroup_scores(tx)
    convert_findings(tx, definitions)
    _drop_the_old(schema)
    trace_decisions(tx, schema)


def _add_columns(schema: Schema) -> None:
    schema.add(
        "executions",
        required("kind", default="event"),
        *map(flag, ("is_confirmed", "is_withdrawn")),
        *(Column(name, Integer) for name in ("step", "episode", "relapses")),
        *(Column(name, Text) for name in ("step_key", "stage")),
    )
    schema.add(
        "effects",
        required("purpose", default="step"),
        Column("fold_key", Text),
        required("thread_name", default=""),
        *map(flag, ("follows_up", "is_write", "always")),
    )
    schema.add("rules", required("steps", LargeBinary, default="[]"), required("severity", default="major"))
    schema.add("entities", flag("is_claimed"), required("published", default=""), Column("run_id", Text))
    schema.add("entities", Column("basis", LargeBinary))
    schema.add(
        "findings",
        *(Column(name, Double) for name in ("closing_at", "due_at", "review_at")),
        *map(flag, ("awaits_verdict", "is_settled")),
        required("severity", default="major"),
    )
    schema.add("ledger", flag("is_undo"))
    schema.create_expiring("seen_results")
    schema.add("threads", Column("finding", SORTED_TEXT))
    for table in ("executions", "rules"):
        schema.add(table, required("original_name", default=""))
        schema.run(f"UPDATE {table} SET original_name = pipeline")
    schema.create("names", key("name"), required("original_name"), flag("is_current"))
    schema.create(
        "workers", key("token"), required("scope"), required("until", Double), required("runs", LargeBinary)
    )
    schema.create_expiring("pauses")
    schema.run(
        "INSERT INTO pauses SELECT key, owner, until FROM paces WHERE owner = 'rate'",
        "ALTER TABLE notices RENAME TO flashes",
        "CREATE TABLE planned_places AS SELECT * FROM follow_ups",
        "CREATE INDEX planned_places_finding ON planned_places (finding)",
        "CREATE INDEX planned_places_thread ON planned_places (thread)",
        "DROP TABLE follow_ups",
    )
    schema.create("follow_ups", key("finding", SORTED_TEXT), key("step_key"), required("record", LargeBinary))


def _name_kinds(tx: Transaction, schema: Schema, definitions: Definitions) -> None:
    schema.run(
        """UPDATE executions SET
            is_confirmed = (next_step >= 0),
            next_step = CASE WHEN next_step < 0 THEN 0 ELSE next_step END,
            kind = CASE
                WHEN pipeline = 'undecodable' THEN 'undecodable'
                WHEN pipeline = '(publish)' THEN 'publish'
                WHEN finding_run IS NOT NULL AND entity <> '' THEN 'follow_up'
                WHEN finding_run IS NOT NULL THEN 'report'
                WHEN event IS NULL THEN 'digest'
                ELSE 'event' END""",
        "UPDATE executions SET event = NULL WHERE kind IN ('follow_up', 'publish')",
        "UPDATE executions SET ignores_absence = true WHERE kind IN ('follow_up', 'undecodable')",
    )
    of_rules = """SELECT DISTINCT revision FROM executions
        WHERE kind = 'event' AND pipeline IN (SELECT pipeline FROM rules)"""
    signals = text("UPDATE executions SET kind = 'signal' WHERE kind = 'event' AND revision = :revision")
    for revision in tx.column(text(of_rules)):
        if definitions.has_until(revision):
            tx.execute(signals, {"revision": revision})


def _name_purposes(schema: Schema) -> None:
    """Step -1 was the request of step 0, -2 its lapse, -3 the request of step 1, and so on."""
    schema.run(
        """UPDATE effects SET step = (-step - 1) / 2,
            purpose = CASE WHEN (-step) % 2 = 1 THEN 'approval_request' ELSE 'approval_lapse' END
            WHERE step < 0""",
        """UPDATE effects SET fold_key =
            (SELECT revision FROM executions WHERE seq = execution) || ' ' || step || ' ' || purpose
            WHERE foldable""",
        """UPDATE effects SET follows_up = true, thread_name =
            coalesce((SELECT min(thread_name) FROM planned_places WHERE thread = effects.thread), '')
            WHERE purpose = 'step' AND execution IN (SELECT seq FROM executions WHERE kind = 'follow_up')
            AND action IN ('slack', 'teams', 'notify', 'webhook', 'kafka', 'ticket', 'raise_incident')""",
        """UPDATE effects SET is_write = true
            WHERE target IS NOT NULL AND action NOT IN ('ticket', 'raise_incident')""",
        """UPDATE threads SET finding = (SELECT min(finding) FROM planned_places WHERE thread = threads.key
            HAVING min(finding) = max(finding))""",
    )


def _name_steps(tx: Transaction, definitions: Definitions) -> None:
    naming = text("UPDATE rules SET steps = :steps WHERE revision = :revision")
    for revision in tx.column(text("SELECT DISTINCT revision FROM rules")):
        steps: list[dict[str, Any]] = [
            {
                "key": step.key,
                "action": step.action,
                "is_on_close": step.is_on_close,
                "written": "",
                "number": number,
                "result_name": step.result_name,
            }
            for number, step in enumerate(definitions.steps(revision))
        ]
        tx.execute(naming, {"revision": revision, "steps": orjson.dumps(steps)})


def _split_verdicts(schema: Schema) -> None:
    """A capital stood for a verdict that had been published."""
    capitals = "replace(replace(verdicts, 'p', '-'), 'f', '-')"
    schema.run(f"UPDATE entities SET published = rtrim(lower({capitals}), '-'), verdicts = lower(verdicts)")


def _regroup_scores(tx: Transaction) -> None:
    where = "WHERE scope = :scope AND field = :field AND day = :day"
    for copy in tx.execute(text("SELECT scope, field, day FROM scores")).mappings().all():
        stored = tx.execute(text(f'SELECT "rows" FROM scores {where}'), dict(copy)).scalar_one()
        groups: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
        for pipeline, group, *counts in orjson.loads(zlib.decompress(stored)):
            groups[group or ""][pipeline] = counts
        regrouped = zlib.compress(orjson.dumps(groups))
        tx.execute(text(f'UPDATE scores SET "rows" = :regrouped {where}'), {**copy, "regrouped": regrouped})


def _drop_the_old(schema: Schema) -> None:
    schema.run(
        "DROP TABLE paces",
        "DROP TABLE planned_places",
        "DROP INDEX findings_closed",
        "DELETE FROM positions WHERE source LIKE '%''s scan of %'",  # A scan that was under way starts again.
    )
    schema.run(
        """INSERT INTO positions SELECT
            'timetable ' || CASE WHEN dry_run THEN 'dry run ' ELSE '' END || pipeline,
            'due_at', CAST(digest_at AS text) FROM rules WHERE scope = 'live' AND digest_at IS NOT NULL"""
    )
    schema.drop("rules", "digest_at")
    schema.drop("executions", "finding_run")
    schema.drop("effects", "foldable")
    schema.drop("findings", "closed_at", "cohort")
    schema.run(
        """CREATE UNIQUE INDEX executions_follow_up ON executions (finding, step_key)
            WHERE finding IS NOT NULL AND finished_at IS NULL""",
        "CREATE INDEX ledger_undos ON ledger (entity) WHERE is_undo",
        "UPDATE latest_results SET until = until + 370 * 86400",
        "CREATE INDEX entities_claimed ON entities (scope) WHERE is_claimed",
        "CREATE INDEX findings_due ON findings (scope, due_at) WHERE due_at IS NOT NULL",
        "CREATE INDEX findings_review ON findings (scope, review_at) WHERE review_at IS NOT NULL",
        "CREATE INDEX findings_settled ON findings (closing_at) WHERE is_settled",
        "CREATE INDEX ix_threads_finding ON threads (finding)",
    )
