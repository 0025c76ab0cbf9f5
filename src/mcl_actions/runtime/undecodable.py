"""Messages that could not be decoded: kept as failed executions, which a retry reads again."""

from mcl_actions.changes.change import Change
from mcl_actions.events.event import SECRET_ASPECTS, Undecodable
from mcl_actions.events.source import Receipt
from mcl_actions.pipelines.pipeline import revision_of
from mcl_actions.store import admission, ids
from mcl_actions.store.states import ExecutionKind
from mcl_actions.store.work import ClaimedExecution

UNDECODABLE = "undecodable"
"""Their pipeline's name in history, and the kind of their one change, which says where they were read."""
DEFINITION = '{"built_in": "undecodable"}'
REVISION = revision_of(DEFINITION)


def keep(receipt: Receipt, error: Undecodable, scope: str, dry_run: bool) -> admission.NewExecution:
    key = ids.event_key(receipt.time_ms, f"{UNDECODABLE} {receipt.fingerprint}")
    change = Change(UNDECODABLE, {"place": receipt.place, "fingerprint": receipt.fingerprint})
    row = admission.execution_row(
        ExecutionKind.UNDECODABLE,
        scope=scope,
        pipeline=UNDECODABLE,
        revision=REVISION,
        dry_run=dry_run,
        key=key,
        lane="",
        steps=0,
        changes=admission.encode_changes([change]),
    )
    row["size"] += len(receipt.raw)
    row["secret"] = any(name.encode() in receipt.raw for name in SECRET_ASPECTS)
    row["ignores_absence"] = True
    return admission.NewExecution(row, admission.event_row(key, receipt.raw), failure=str(error))


def receipt_of(claimed: ClaimedExecution) -> Receipt:
    [change] = admission.decode_changes(claimed.changes)
    return Receipt(change.fingerprint, 0, change.place, claimed.event)
