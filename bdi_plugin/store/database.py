"""Opens SQLite or PostgreSQL, and brings the schema up to date."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite

from bdi_plugin.errors import BDIError, MissingExtraError
from bdi_plugin.store.tables import HEAD

_MIGRATION_LOCK = 0x626469
_ALEMBIC = threading.Lock()  # Alembic keeps the running migration's state in module globals.


class StoreError(BDIError):
    """The store cannot be reached or used."""


class Database:
    """A SQLAlchemy engine for the store, with transactions and upserts for both dialects."""

    def __init__(self, location: str) -> None:
        self.url = _url(location)
        self.sqlite = self.url.get_backend_name() == "sqlite"
        self.name = self.url.database if self.sqlite else self.url.render_as_string()
        # SQLite's busy handler sleeps in long steps, so writing threads queue on this lock instead.
        self._writer: AbstractContextManager[Any] = (
            threading.Lock() if self.sqlite else nullcontext()
        )
        self._statements: dict[tuple[Any, ...], Any] = {}
        try:
            self.engine = self._sqlite() if self.sqlite else self._postgres()
            weakref.finalize(self, self.engine.dispose)
            with FileLock(f"{self.name}.lock", timeout=60) if self.sqlite else nullcontext():
                self._migrate()
        except OSError as error:
            raise StoreError(f"cannot open the store at {self.name}: {error}") from error

    def _sqlite(self) -> sa.Engine:
        Path(str(self.name)).parent.mkdir(parents=True, exist_ok=True)
        engine = sa.create_engine(self.url, connect_args={"timeout": 10}, max_overflow=-1)

        @sa.event.listens_for(engine, "connect")
        def configure(connection: Any, _: Any) -> None:
            connection.isolation_level = None
            for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "secure_delete=ON"):
                connection.execute(f"PRAGMA {pragma}")

        return engine

    def _postgres(self) -> sa.Engine:
        waits = {"connect_timeout": 3, "tcp_user_timeout": 10_000}
        options = {key: value for key, value in waits.items() if key not in self.url.query}
        try:
            return sa.create_engine(self.url, connect_args=options, pool_pre_ping=True)
        except ImportError as error:
            raise MissingExtraError("A PostgreSQL store", "postgres") from error

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Open a connection, and turn any SQLAlchemy error into a `StoreError`."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
            raise StoreError(f"cannot use the store at {self.name}: {cause}") from error

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Open a transaction. On SQLite it takes the write lock at once, to avoid an upgrade."""
        with self._writer, self.read() as connection:
            if self.sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def upsert(
        self,
        table: sa.Table,
        keys: Sequence[str],
        update: Sequence[str] = (),
        *,
        where: Any = None,
        returning: str | None = None,
    ) -> Any:
        """Build an insert that, on a conflict in `keys`, sets the `update` columns, if any."""
        key = (table.name, tuple(keys), tuple(update), id(where), returning)
        if key not in self._statements:
            insert: Any = (sqlite if self.sqlite else postgresql).insert(table)
            if changes := {name: insert.excluded[name] for name in update}:
                insert = insert.on_conflict_do_update(
                    index_elements=keys, set_=changes, where=where
                )
            else:
                insert = insert.on_conflict_do_nothing(index_elements=keys)
            self._statements[key] = insert.returning(table.c[returning]) if returning else insert
        return self._statements[key]

    def scrub(self) -> None:
        """Truncate SQLite's write-ahead log, so that no deleted row survives in it."""
        if self.sqlite:
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _migrate(self) -> None:
        with self.read() as connection:
            if _version(connection) == HEAD:
                return
        from alembic import command
        from alembic.config import Config

        config = Config()
        folder = str(Path(__file__).parent / "migrations")
        config.set_main_option("script_location", folder.replace("%", "%%"))
        with _ALEMBIC, self.write() as connection:
            if not self.sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if (version := _version(connection)) is not None and version > HEAD:
                raise StoreError(
                    f"the store at {self.name} has schema {version}, which is newer than this "
                    f"release's {HEAD}; upgrade bdi-plugin"
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("bdi_version"):
        return None
    version: str | None = connection.scalar(sa.text("SELECT version_num FROM bdi_version"))
    return version


def _url(location: str) -> sa.URL:
    if "://" not in location:
        path = Path(location).expanduser().absolute()
        return sa.URL.create("sqlite", database=str(path if path.is_file() else path / "store.db"))
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        raise StoreError(
            "the store's URL cannot be read; write postgresql://user@host/name"
        ) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise StoreError(
        f"a store is a folder, sqlite:///FILE or postgresql://...; not {url.drivername}://"
    )
