"""Messages that a conversation's runs share, and a record of what has been forgotten."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("bdi_runs", sa.Column("conversation", sa.Text))
    shares = sa.text("conversation IS NOT NULL")
    op.create_index(
        "bdi_runs_conversation",
        "bdi_runs",
        ["conversation"],
        sqlite_where=shares,
        postgresql_where=shares,
    )
    op.create_table(
        "bdi_messages",
        sa.Column("conversation", sa.Text, primary_key=True),
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "bdi_forgotten",
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("until", sa.Double, nullable=False),
    )
