"""Runs, feedback, and what the library follows."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    required: dict[str, Any] = {
        **dict.fromkeys(("id", "namespace", "mode", "status"), sa.Text()),
        **dict.fromkeys(("created", "seconds"), sa.Double()),
        "rated": sa.Boolean(),
        "model_calls": sa.Integer(),
        "tokens": sa.BigInteger(),
    }
    op.create_table(
        "bdi_runs",
        sa.Column("seq", serial, primary_key=True),
        *(sa.Column(name, kind, nullable=False) for name, kind in required.items()),
        sa.Column("thread", sa.Text),
        sa.Column("score", sa.Double),
        sa.Column("adapter", sa.Text),
        *_texts("request", "body"),
    )
    op.create_index("bdi_runs_id", "bdi_runs", ["id"], unique=True)
    op.create_index("bdi_runs_created", "bdi_runs", ["created", "seq"])
    for column in ("namespace", "thread", "status", "mode", "rated"):
        op.create_index(f"bdi_runs_{column}", "bdi_runs", [column, "created", "seq"])

    op.create_table("bdi_texts", *_keys("hash"), *_texts("body"))
    op.create_table(
        "bdi_feedback", sa.Column("seq", serial, primary_key=True), *_texts("run", "id", "body")
    )
    op.create_index("bdi_feedback_run", "bdi_feedback", ["run", "id"], unique=True)
    op.create_table(
        "bdi_entries", *_keys("run"), _revision(), sa.Column("standing", sa.Integer, nullable=False)
    )
    op.create_index("bdi_entries_revision", "bdi_entries", ["revision"])
    clock = op.create_table(
        "bdi_clock", sa.Column("id", sa.Integer, primary_key=True, autoincrement=False), _revision()
    )
    op.bulk_insert(clock, [{"id": 1, "revision": 0}])
    op.create_table(
        "bdi_digests",
        *_keys("run", "maker"),
        _revision(),
        *_texts("body"),
        sa.Column("vector", sa.LargeBinary),
    )
    op.create_table("bdi_results", *_keys("namespace", "tool"), *_texts("body"))


def _keys(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in names]


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _revision() -> sa.Column[int]:
    return sa.Column("revision", sa.BigInteger, nullable=False)
