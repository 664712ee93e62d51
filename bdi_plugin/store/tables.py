"""The tables as they are after the last migration."""

import sqlalchemy as sa

HEAD = "0004"

metadata = sa.MetaData()
_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_SHARES = sa.text("conversation IS NOT NULL")
NAMED = sa.text("agent != ''")
"""A query must repeat this condition to use the index of the named agents' runs."""

# `body` is the run as JSON. The other columns repeat the fields that are filtered on or summed.
# `conversation` is set if the run keeps its long messages in `messages`. `calls` is the text of
# its tools and arguments, for searching.
runs = sa.Table(
    "bdi_runs",
    metadata,
    sa.Column("seq", _Serial, primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("thread", sa.Text),
    sa.Column("mode", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("score", sa.Double),
    sa.Column("rated", sa.Boolean, nullable=False),
    sa.Column("adapter", sa.Text),
    sa.Column("model_calls", sa.Integer, nullable=False),
    sa.Column("tokens", sa.BigInteger, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("request", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("conversation", sa.Text),
    sa.Column("agent", sa.Text, nullable=False, server_default=""),
    sa.Column("calls", sa.Text, nullable=False, server_default=""),
    sa.Index(
        "bdi_runs_agent", "agent", "created", "seq", sqlite_where=NAMED, postgresql_where=NAMED
    ),
    sa.Index(
        "bdi_runs_conversation", "conversation", sqlite_where=_SHARES, postgresql_where=_SHARES
    ),
    sa.Index("bdi_runs_id", "id", unique=True),
    sa.Index("bdi_runs_created", "created", "seq"),
    sa.Index("bdi_runs_namespace", "namespace", "created", "seq"),
    sa.Index("bdi_runs_thread", "thread", "created", "seq"),
    sa.Index("bdi_runs_status", "status", "created", "seq"),
    sa.Index("bdi_runs_mode", "mode", "created", "seq"),
    sa.Index("bdi_runs_rated", "rated", "created", "seq"),
    # SQLite stores `body` inline, so without this covering index a search would read every body.
    sa.Index(
        "bdi_runs_search",
        *("created", "seq", "agent", "namespace", "mode", "status", "score", "adapter"),
        *("request", "calls"),
    ).ddl_if(dialect="sqlite"),
)

# Catalogs and briefings, each stored once under its hash.
texts = sa.Table(
    "bdi_texts",
    metadata,
    sa.Column("hash", sa.Text, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)

messages = sa.Table(
    "bdi_messages",
    metadata,
    sa.Column("conversation", sa.Text, primary_key=True),
    sa.Column("hash", sa.Text, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)

# What must not be written again: the runs, created before `until`, of a hashed id or namespace.
forgotten = sa.Table(
    "bdi_forgotten",
    metadata,
    sa.Column("hash", sa.Text, primary_key=True),
    sa.Column("until", sa.Double, nullable=False),
)

feedback = sa.Table(
    "bdi_feedback",
    metadata,
    sa.Column("seq", _Serial, primary_key=True),
    sa.Column("run", sa.Text, nullable=False),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("bdi_feedback_run", "run", "id", unique=True),
)

# The change feed that libraries read. `standing` is a `LibraryStatus`. Revisions come from the one
# row of `clock`, whose lock makes them commit in order, so a reader that has seen revision n has
# missed nothing below it.
entries = sa.Table(
    "bdi_entries",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("standing", sa.Integer, nullable=False),
    sa.Index("bdi_entries_revision", "revision"),
)
clock = sa.Table(
    "bdi_clock",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
)

# A cache of each entry's `RunSummary` and vector, which can be emptied at any time. `maker`
# identifies the embedder and the version of the summaries.
digests = sa.Table(
    "bdi_digests",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("maker", sa.Text, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("vector", sa.LargeBinary),
)

# The shape of each tool's results, as seen so far. `tool` starts with a named agent's name.
results = sa.Table(
    "bdi_results",
    metadata,
    sa.Column("namespace", sa.Text, primary_key=True),
    sa.Column("tool", sa.Text, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)

# A training's metrics at each step. A row with no `method` is its progress instead.
curves = sa.Table(
    "bdi_curves",
    metadata,
    sa.Column("seq", _Serial, primary_key=True),
    sa.Column("training", sa.Text, nullable=False),
    sa.Column("method", sa.Text, nullable=False),
    sa.Column("step", sa.Integer, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("agent", sa.Text, nullable=False, server_default=""),
    sa.Index("bdi_curves_training", "training", "created"),
)
