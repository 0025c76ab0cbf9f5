"""The first tables."""

from alembic import op

from mcl_actions.delivery.store import ledger, tables  # noqa: F401

revision = "0001"
down_revision = None


def upgrade() -> None:
    tables.metadata.create_all(op.get_bind())
