"""Training curves, and an index for searching and summing runs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "bdi_curves",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("training", sa.Text, nullable=False),
        sa.Column("method", sa.Text, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("bdi_curves_training", "bdi_curves", ["training", "created"])
    if op.get_bind().dialect.name == "sqlite":
        columns = ["created", "seq", "namespace", "mode", "status", "score", "adapter", "request"]
        op.create_index("bdi_runs_search", "bdi_runs", columns)
