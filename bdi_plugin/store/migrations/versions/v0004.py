"""The agent of each run and training, and the text by which a search finds a run's calls."""

import json

import sqlalchemy as sa
from alembic import op

from bdi_plugin.store.search_text import search_text

revision = "0004"
down_revision = "0003"

_PAGE = sa.text("SELECT seq, body FROM bdi_runs WHERE seq > :after ORDER BY seq LIMIT 1000")
_FILL = sa.text("UPDATE bdi_runs SET calls = :calls WHERE seq = :seq")


def upgrade() -> None:
    for table, name in (("bdi_runs", "agent"), ("bdi_runs", "calls"), ("bdi_curves", "agent")):
        op.add_column(table, sa.Column(name, sa.Text, nullable=False, server_default=""))
    connection, after = op.get_bind(), -1
    while page := connection.execute(_PAGE, {"after": after}).all():
        connection.execute(_FILL, [{"seq": seq, "calls": _calls(body)} for seq, body in page])
        after = page[-1].seq
    named, columns = sa.text("agent != ''"), ["agent", "created", "seq"]
    op.create_index(
        "bdi_runs_agent", "bdi_runs", columns, sqlite_where=named, postgresql_where=named
    )
    if connection.dialect.name == "sqlite":
        op.drop_index("bdi_runs_search")
        searched = "created seq agent namespace mode status score adapter request calls"
        op.create_index("bdi_runs_search", "bdi_runs", searched.split())


def _calls(body: str) -> str:
    try:
        return search_text((one["tool"], one["args"]) for one in json.loads(body)["run"]["steps"])
    except (ValueError, LookupError, TypeError):
        return ""  # One damaged row must not keep the whole store from opening.
