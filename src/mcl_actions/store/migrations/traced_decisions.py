"""Part of the step to 0003: what lets people's decisions be partial, searched and taken back."""

import orjson
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, LargeBinary, Text, text

from mcl_actions.store.migrations.schema import SORTED_TEXT, Schema, flag, key, required
from mcl_actions.store.sql import Transaction


def trace_decisions(tx: Transaction, schema: Schema) -> None:
    _add_tables(schema)
    _add_columns(schema)
    _fill_audit_log(tx, schema)
    _index_requests(tx)


def _add_tables(schema: Schema) -> None:
    of_request = ForeignKey("approvals.id", ondelete="CASCADE")
    schema.create("asked_writes", key("key"), Column("request", SORTED_TEXT, of_request, primary_key=True))
    schema.create(
        "followers", key("entity_key", BigInteger), key("who"), required("entity"), required("since", Double)
    )
    schema.create("fleeting_findings", key("id"), required("entity"), required("until", Double))
    schema.create("kept_events", key("key"), required("body", LargeBinary), required("until", Double))
    schema.run(
        "CREATE INDEX ix_asked_writes_request ON asked_writes (request)",
        "CREATE INDEX ix_followers_who ON followers (who)",
        "CREATE INDEX ix_fleeting_findings_until ON fleeting_findings (until)",
        "CREATE INDEX ledger_pipeline ON ledger (pipeline)",
        "DROP INDEX findings_status",
        "CREATE INDEX findings_status ON findings (scope, status, pipeline, severity, since, id)",
    )


def _add_columns(schema: Schema) -> None:
    schema.add("executions", required("actor", default=""))
    schema.add("rejections", Column("request", Text))
    schema.add(
        "approvals",
        required("authors", default=""),
        required("left_out", LargeBinary, default="{}"),
        required("dropped", LargeBinary, default="[]"),
        *map(flag, ("is_past", "is_reopened", "is_unannounced")),
    )
    schema.add(
        "audit_log",
        *(required(name, default="") for name in ("entity", "other_entities", "pipeline")),
        required("effects", LargeBinary, default="[]"),
        Column("request", Text),
        Column("step", Integer),
        Column("outcome", Text),
    )


def _fill_audit_log(tx: Transaction, schema: Schema) -> None:
    """From what history still has. A decision's note begins with its entity, and an undo's ends with it."""
    schema.run("UPDATE audit_log SET outcome = ''")
    for table in ("executions", "findings"):
        schema.run(
            f"""UPDATE audit_log
                SET (entity, pipeline) = (SELECT entity, pipeline FROM {table} WHERE id = subject)
                WHERE subject IN (SELECT id FROM {table})"""
        )
    with_entities = (
        "SELECT seq, operation, note FROM audit_log WHERE operation IN ('approve', 'reject', 'undo')"
    )
    for seq, operation, note in tx.execute(text(with_entities)).all():
        entity = note[note.rfind(" (urn:li:") + 2 : -1] if operation == "undo" else note.partition(": ")[0]
        if entity.startswith("urn:li:"):
            tx.execute(
                text("UPDATE audit_log SET entity = :entity WHERE seq = :seq"), {"entity": entity, "seq": seq}
            )


def _index_requests(tx: Transaction) -> None:
    statements = {
        "waiting": text("INSERT INTO asked_writes VALUES (:key, :request)"),
        "rejected": text("UPDATE rejections SET request = :request WHERE key = :key"),
    }
    for request, status, stored in tx.execute(text("SELECT id, status, request FROM approvals")).all():
        for write in set(orjson.loads(stored)["writes"]) if status in statements else ():
            tx.execute(statements[status], {"key": write, "request": request})
