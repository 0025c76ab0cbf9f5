"""Every table of the store. A change to any of them needs a step in `migrations/`.

Times are Unix seconds. Only rows that a worker acts on next have a `due_at`, so claiming never looks at the
backlog. A claim sets `lease`, and moves `due_at` to the lease's end.
"""

from functools import partial
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, LargeBinary, Text
from sqlalchemy.schema import MetaData, Table
from sqlalchemy.sql import text
from sqlalchemy.types import TypeDecorator

from mcl_actions.store.ids import storable

metadata = MetaData()
RowNumber = BigInteger().with_variant(Integer, "sqlite")


class Key(TypeDecorator[str]):
    """Text that is searched by range, so it must sort by its bytes."""

    impl = Text().with_variant(Text(collation="C"), "postgresql")
    cache_ok = True

    def coerce_compared_value(self, op: Any, value: Any) -> Text:
        return Text()  # A parameter with a collation is a syntax error in BETWEEN.


class ForeignText(TypeDecorator[str]):
    """Text from outside, which may hold anything."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return value and storable(value)


def table(name: str, *parts: Any, **options: Any) -> Table:
    """If it has an `until`, its rows are pruned after that."""
    return Table(name, metadata, *parts, **options)


def required(name: str, kind: Any = Text, *more: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, *more, nullable=False, **options)


key = partial(required, primary_key=True)
flag = partial(required, kind=Boolean, server_default=text("false"))
count = partial(required, kind=BigInteger, server_default=text("0"))


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


def expiring(name: str) -> Table:
    indexes = Index(f"{name}_until", "until"), Index(f"{name}_owner", "owner", "until")
    return table(name, key("key"), required("owner"), required("until", Double), *indexes)


def _claimable(name: str, number: str) -> list[Any]:
    """What executions and effects share. `number` is the column that orders rows which are due together."""
    return [
        required("state"),
        required("queue", Key),
        count("lane"),
        count("size"),  # in bytes, of what a worker loads when it claims the row
        Column("due_at", Double),
        Column("lease", Text),
        count("attempts", kind=Integer),
        count("strikes", kind=Integer),
        Column("failing_since", Double),
        Column("reason", ForeignText),
        partial_index(f"{name}_due", "state", "queue", "due_at", number, where="due_at IS NOT NULL"),
    ]


def execution(name: str, **options: Any) -> Column[int]:
    reference = ForeignKey("executions.seq", ondelete="CASCADE", onupdate="CASCADE")
    return required(name, RowNumber, reference, **options)


events = table("events", key("key", Key), required("body", LargeBinary), flag("compressed"))
revisions = table("revisions", key("id"), required("definition", LargeBinary))

executions = table(
    "executions",
    key("seq", RowNumber),
    required("id", Key),
    required("scope"),
    required("pipeline", ForeignText),
    required("original_name", ForeignText),  # its pipeline's, from which ids and keys are derived
    required("revision"),
    required("dry_run", Boolean),
    required("kind"),
    required("entity", ForeignText),
    required("actor", ForeignText, server_default=""),  # who made the change
    Column("event", Key),
    required("changes", LargeBinary),  # for a digest, its group
    required("secret", Boolean),
    flag("erased"),
    *_claimable("executions", "seq"),
    required("status"),  # that of `state`, for history's index
    count("position"),  # orders a lane; a retry by hand moves it to the tail
    flag("is_confirmed"),  # whether its conditions have been judged
    count("next_step"),  # the first step that is still to be planned
    count("steps"),  # where its steps end
    *map(flag, ("ignores_limit", "ignores_absence", "ignores_mutes")),
    # For a follow-up: the finding, its one step, and the stage that it tells of.
    Column("finding", Text),
    Column("step", Integer),
    Column("step_key", Text),
    Column("stage", Text),
    Column("episode", Integer),
    Column("relapses", Integer),
    flag("is_withdrawn"),
    required("not_before", Double),
    required("created_at", Double),
    Column("finished_at", Double),
    Index("executions_id", "id", unique=True),
    Index("executions_status", "status", "seq"),
    Index("executions_pipeline", "pipeline", "seq", "created_at"),
    Index("executions_entity", "entity"),
    partial_index("executions_lane", "lane", "state", "position", "seq", where="finished_at IS NULL"),
    partial_index("executions_finding", "finding", where="finding IS NOT NULL"),
    partial_index(
        "executions_follow_up",
        "finding",
        "step_key",
        where="finding IS NOT NULL AND finished_at IS NULL",
        unique=True,
    ),
    partial_index("executions_secret", "secret", where="secret AND NOT erased"),
)

effects = table(
    "effects",
    key("id", RowNumber),
    execution("execution"),
    required("step", Integer),
    required("purpose"),
    required("number", Integer),
    required("action"),
    *_claimable("effects", "id"),
    required("channel", ForeignText, server_default=""),
    Column("channel_lane", BigInteger),  # where effects for a channel go one at a time
    Column("fold_key", Text),  # those with the same one may go to their channel as one summary
    required("holds_lane", Boolean),
    Column("target", BigInteger),  # the entity that it writes to
    Column("thread", Text),  # the key in `threads`
    required("thread_name", ForeignText, server_default=""),
    flag("follows_up"),  # whether a finding's closing must go to the same place
    flag("is_write"),  # if it fails, later steps are stopped
    flag("always"),  # no earlier step stops it
    flag("tried"),
    Column("replies", LargeBinary),
    Column("result", LargeBinary),
    required("summary", LargeBinary),
    required("payload", LargeBinary),  # empty where there is nothing to perform again
    Index("effects_execution", "execution", "state", "target"),
    partial_index("effects_channel", "channel_lane", "state", "id", where="channel_lane IS NOT NULL"),
)

digest_members = table(
    "digest_members",
    execution("digest", primary_key=True),
    execution("member", primary_key=True),
    Index("digest_members_member", "member"),
)

repeats = expiring("repeats")  # for `once_per`: a change, and the execution that acts on it
written = expiring("written")  # for `limit`: an entity, and the pipeline that wrote to it
seen_results = expiring("seen_results")  # an execution on a check's or a run's result, which is resent
pauses = expiring("pauses")  # a destination or channel that takes nothing more for now
leases = expiring("leases")  # a job that one worker does for all
locks = table("locks", key("key", BigInteger, autoincrement=False))  # on PostgreSQL: lanes, limits and pauses
positions = table("positions", key("source"), key("key"), required("value"))

workers = table(
    "workers", key("token"), required("scope"), required("until", Double), required("runs", LargeBinary)
)
"""The workers that are alive, and what each one runs."""

names = table("names", key("name"), required("original_name"), flag("is_current"))
"""The names of the pipelines that have had more than one."""

mutes = table(
    "mutes",
    key("id", RowNumber),
    Column("pipeline", ForeignText),
    Column("entity", ForeignText),
    required("until", Double),
    required("reason", ForeignText),
    sqlite_autoincrement=True,
)

audit_log = table(
    "audit_log",
    key("seq", RowNumber),
    required("at", Double),
    required("who", ForeignText),
    required("operation"),
    required("subject", index=True),
    required("note", ForeignText),
    *(required(name, ForeignText, server_default="") for name in ("entity", "other_entities", "pipeline")),
    required("effects", LargeBinary),
    Column("request", Text),
    Column("step", Integer),
    Column("outcome", ForeignText),  # null while it is still read from the execution
)

outcomes = table(
    "outcomes",
    key("hour", BigInteger),
    key("scope"),
    key("pipeline", ForeignText),
    key("status"),
    required("count", BigInteger),
)

# What is searched for is hashed: URNs and field paths can be too long for an index, or hold a NUL.
ledger = table(
    "ledger",
    key("seq", RowNumber),
    required("id"),
    required("entity"),
    required("family"),  # the slot, but for its column's spelling and its owner's role
    Column("source", Text),
    required("pipeline", ForeignText),
    required("execution_id", Key),
    required("deed"),
    required("at", Double),
    Column("echo", Text),  # for a removal of ours, the observation that showed it
    flag("is_undo"),
    required("entry", LargeBinary),
    partial_index("ledger_undos", "entity", where="is_undo"),
    Index("ledger_id", "id", unique=True),
    *(Index(f"ledger_{name}", name) for name in ("entity", "family", "source")),
    Index("ledger_execution", "execution_id"),
    Index("ledger_pipeline", "pipeline"),
    sqlite_autoincrement=True,
)

rules = table(
    "rules",
    key("scope"),
    key("number", Integer, autoincrement=False),  # its place in `entities.verdicts`
    required("pipeline", ForeignText),
    required("dry_run", Boolean),
    required("revision"),
    required("state"),
    required("since", Double),
    Column("scanned", Text),  # the revision and state that the last finished scan went by
    Column("scanned_at", Double),
    required("steps", LargeBinary),  # every step that it has had, with the key by which follow-ups know it
    required("severity", server_default="major"),
    required("original_name", ForeignText),
)
"""The pipelines that keep findings."""

entities = table(
    "entities",
    key("key", RowNumber, autoincrement=False),
    required("scope"),
    required("urn", LargeBinary),
    Column("due_at", Double),
    count("version"),
    flag("is_claimed"),  # being judged; `due_at` is then the end of the lease
    required("verdicts", server_default=""),  # a letter for each rule
    required("published", server_default=""),  # likewise, what DataHub's test results were last told
    *(
        required(name, server_default="[]")
        for name in ("type", "platform", "env", "domain", "container", "owners", "tags", "reads")
    ),
    Column("logged_point", LargeBinary),
    Column("basis", LargeBinary),
    Column("run_id", ForeignText),  # the ingestion run that has made it due, if one has
    partial_index("entities_due", "scope", "due_at", where="due_at IS NOT NULL"),
    partial_index("entities_claimed", "scope", where="is_claimed"),
)
"""What rules last made of each entity, and when to judge it again."""

dependencies = table("dependencies", key("other", BigInteger), key("entity", BigInteger, index=True))
"""The other entities that were read to judge one, such as its sibling or its container."""

findings = table(
    "findings",
    key("id", Key),
    required("scope"),
    required("pipeline", ForeignText),
    required("rule", Integer),
    required("entity_key", BigInteger, index=True),
    required("entity", ForeignText),
    required("status"),
    required("since", Double),
    Column("closing_at", Double),  # for a closed one, when its closing is to be told
    Column("due_at", Double),  # when to reconcile it
    Column("review_at", Double),  # when to ask for a fresh verdict, because a step comes due
    flag("awaits_verdict"),
    flag("is_settled"),  # closed, with nothing left to do
    required("severity", server_default="major"),
    required("owners"),
    required("domain"),
    required("record", LargeBinary),
    Index("findings_status", "scope", "status", "pipeline", "severity", "since", "id"),
    partial_index("findings_due", "scope", "due_at", where="due_at IS NOT NULL"),
    partial_index("findings_review", "scope", "review_at", where="review_at IS NOT NULL"),
    partial_index("findings_settled", "closing_at", where="is_settled"),
)

follow_ups = table("follow_ups", key("finding", Key), key("step_key"), required("record", LargeBinary))
"""For each finding and step, what the outside world was last told."""

threads = table(
    "threads",
    key("key"),
    required("result", LargeBinary),
    Column("finding", Key, index=True),  # set while only this one has used it, with which it is pruned
)
"""The latest result in a chat thread or a ticket. Several steps, or several findings, may build on one."""

scores = table(
    "scores",
    key("scope"),
    key("field"),
    key("day", Integer, autoincrement=False),
    required("rows", LargeBinary),
)

latest_results = expiring("latest_results")
"""For `until`: when a check or a job last gave a result, so that an older one that comes late is ignored."""

approvals = table(
    "approvals",
    key("id", Key),
    execution("execution", index=True),
    required("status"),
    required("approvers", ForeignText),  # their addresses, each between two line breaks
    required("authors", ForeignText, server_default=""),  # likewise
    required("asked_at", Double),
    required("expires_at", Double),
    Column("decided_by", ForeignText),
    Column("decided_at", Double),
    required("note", ForeignText, server_default=""),
    required("request", LargeBinary),
    required("left_out", LargeBinary),
    required("dropped", LargeBinary),
    *map(flag, ("is_past", "is_reopened", "is_unannounced")),
    Index("approvals_status", "status", "asked_at"),
)

approval_messages = table(
    "approval_messages",
    key("key"),
    required("approvals", LargeBinary),
    required("until", Double, index=True),  # some time after the last of them expires
)

asked_writes = table(
    "asked_writes",
    key("key"),
    key("request", Key, ForeignKey("approvals.id", ondelete="CASCADE"), index=True),
)
"""The writes that each request asks for, so that a newer one can find it."""

rejections = table(
    "rejections", key("key"), required("who", ForeignText), required("at", Double), Column("request", Text)
)
"""The writes that are not proposed again, unless their request is reopened."""

followers = table(
    "followers",
    key("entity_key", BigInteger),
    key("who", ForeignText, index=True),
    required("entity", ForeignText),
    required("since", Double),
)

fleeting_findings = table(
    "fleeting_findings", key("id"), required("entity", ForeignText), required("until", Double, index=True)
)
"""Those that were mended while they were pending."""

kept_events = table("kept_events", key("key"), required("body", LargeBinary), required("until", Double))
"""Those that an entity's page has read from the log, for the playground."""

sessions = expiring("sessions")
"""A cookie's hash, and the user who signed in with it: nobody, for the shared token."""

flashes = table(
    "flashes",
    key("key"),
    required("text", ForeignText),
    required("is_warning", Boolean),
    required("until", Double),
)
