"""Creates a store's tables, or migrates them to this release's schema."""

import threading
from pathlib import Path

import sqlalchemy as sa

from bdi_plugin.store import tables
from bdi_plugin.store.errors import StoreError

_MIGRATION_LOCK = 0x626469
_MIGRATION_SECONDS = 3600
_ALEMBIC = threading.Lock()  # Alembic keeps the running migration's state in module globals.
_VERSION = sa.Table(
    "bdi_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


def schema_version(connection: sa.Connection) -> str | None:
    """Return the version of the store's schema, or None if it has no tables."""
    if not sa.inspect(connection).has_table(_VERSION.name):
        return None
    version: str | None = connection.scalar(sa.select(_VERSION))
    return version


def upgrade_schema(connection: sa.Connection, name: str) -> None:
    """Bring the store called `name` up to date, inside the connection's transaction."""
    postgres = connection.dialect.name == "postgresql"
    if postgres:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    version = schema_version(connection)
    if version is None:
        # A new store needs no Alembic, which is slow to import.
        tables.metadata.create_all(connection)
        _VERSION.create(connection, checkfirst=True)
        connection.execute(sa.insert(_VERSION), {"version_num": tables.HEAD})
        connection.execute(sa.insert(tables.clock), {"id": 1, "revision": 0})
    elif version > tables.HEAD:
        raise StoreError(
            f"the store at {name} has schema {version}, which is newer than this "
            f"release's {tables.HEAD}; upgrade bdi-plugin"
        )
    elif version < tables.HEAD:
        if postgres:
            # An index of a large table takes a while to build, but a lock must still come soon.
            connection.exec_driver_sql("SET LOCAL lock_timeout = '10s'")
            connection.connection.driver_connection.seconds = _MIGRATION_SECONDS  # type: ignore[union-attr]
        migrate(connection, tables.HEAD)


def migrate(connection: sa.Connection, version: str) -> None:
    """Run the migrations up to `version`."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = str(Path(__file__).parent / "migrations")
    config.set_main_option("script_location", folder.replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(config, version)
