"""The tables of approvals and of the console's sessions."""

from sqlalchemy import Boolean, Column, Double, Index, LargeBinary

from mcl_actions.store.tables import ForeignText, Key, execution, expiring, key, required, table

approvals = table(
    "approvals",
    key("id", Key),
    execution("execution", index=True),
    required("status"),
    required("approvers", ForeignText),  # their addresses, each between two line breaks
    required("asked_at", Double),
    required("expires_at", Double),
    Column("decided_by", ForeignText),
    Column("decided_at", Double),
    required("note", ForeignText, server_default=""),
    required("request", LargeBinary),
    Index("approvals_status", "status", "asked_at"),
)

approval_messages = table(
    "approval_messages",
    key("key"),
    required("approvals", LargeBinary),
    required("until", Double, index=True),  # some time after the last of them expires
)

rejections = table("rejections", key("key"), required("who", ForeignText), required("at", Double))
"""The writes that are never proposed again."""

sessions = expiring("sessions")
"""A cookie's hash, and the user who signed in with it: nobody, for the shared token."""

notices = table(
    "notices",
    key("key"),
    required("text", ForeignText),
    required("is_warning", Boolean),
    required("until", Double),
)
