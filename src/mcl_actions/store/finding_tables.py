"""The tables of rules, verdicts and findings."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text

from mcl_actions.store.tables import (
    ForeignText,
    Key,
    RowNumber,
    count,
    expiring,
    key,
    partial_index,
    required,
    table,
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
    Column("digest_at", Double),
)
"""The pipelines that keep findings."""

entities = table(
    "entities",
    key("key", RowNumber, autoincrement=False),
    required("scope"),
    required("urn", LargeBinary),
    Column("due_at", Double),
    count("version"),
    required("verdicts", server_default=""),  # a letter for each rule
    *(
        required(name, server_default="[]")
        for name in ("type", "platform", "env", "domain", "container", "owners", "tags", "reads")
    ),
    Column("logged_point", LargeBinary),
    partial_index("entities_due", "scope", "due_at", where="due_at IS NOT NULL"),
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
    Column("closed_at", Double),
    Column("cohort", Double),
    required("owners"),
    required("domain"),
    required("record", LargeBinary),
    Index("findings_status", "scope", "status", "pipeline", "since", "id"),
    partial_index("findings_closed", "closed_at", where="closed_at IS NOT NULL"),
)

follow_ups = table(
    "follow_ups",
    key("finding", Key),
    key("step"),
    key("thread", index=True),
    required("thread_name", ForeignText),
    required("channel", ForeignText),
)
"""Where a finding was told, so that its closing goes to the same places."""

threads = table("threads", key("key"), required("result", LargeBinary))
"""The latest result in each of those places: a message's `url`, or a ticket's `key`."""

scores = table(
    "scores",
    key("scope"),
    key("field"),
    key("day", Integer, autoincrement=False),
    required("rows", LargeBinary),
)

latest_results = expiring("latest_results")
"""For `until`: when a check or a job last gave a result, so that an older one that comes late is ignored."""
