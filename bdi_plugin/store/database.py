"""Opens SQLite or PostgreSQL, and gives connections and transactions on either."""

import os
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite

from bdi_plugin.errors import MissingExtraError
from bdi_plugin.store.errors import RefusedError
from bdi_plugin.store.errors import StoreError as StoreError
from bdi_plugin.store.forks import SQLITE, reset_after_fork
from bdi_plugin.store.schema import schema_version, upgrade_schema
from bdi_plugin.store.tables import HEAD

# The SQLSTATE classes of a value past one of PostgreSQL's limits, and of a trigger's veto.
_REFUSALS = ("54", "P0")


class Database:
    """A SQLAlchemy engine for the store, with transactions and upserts for both dialects.

    No statement waits longer than `timeout` seconds. `home` is for files of this machine.
    """

    def __init__(self, location: str, home: Path, timeout: float) -> None:
        self.url, self.timeout = _url(location), timeout
        self.sqlite = self.url.get_backend_name() == "sqlite"
        self.name = str(self.url.database) if self.sqlite else self.url.render_as_string()
        self._marker = Path(f"{self.name}.forgotten") if self.sqlite else home / "forgotten"
        # SQLite's busy handler sleeps in long steps, so writing threads queue on this lock instead.
        self._writer = threading.Lock()
        self._statements: dict[tuple[Any, ...], Any] = {}
        try:
            self.engine = self._sqlite() if self.sqlite else self._postgres()
            weakref.finalize(self, self.engine.dispose)
            reset_after_fork(self)
            with FileLock(f"{self.name}.lock", timeout=60) if self.sqlite else nullcontext():
                with self.read() as connection:
                    version = schema_version(connection)
                if version != HEAD:
                    with self.write() as connection:
                        upgrade_schema(connection, self.name)
        except OSError as error:
            raise StoreError(f"cannot open the store at {self.name}: {error}") from error

    def _after_fork(self) -> None:
        self._writer = threading.Lock()
        self.engine.dispose(close=False)

    def _sqlite(self) -> sa.Engine:
        Path(self.name).parent.mkdir(parents=True, exist_ok=True)
        engine = sa.create_engine(self.url, connect_args={"timeout": self.timeout}, max_overflow=-1)

        @sa.event.listens_for(engine, "connect")
        def configure(connection: Any, _: Any) -> None:
            connection.isolation_level = None
            for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "secure_delete=ON"):
                connection.execute(f"PRAGMA {pragma}")

        return engine

    def _postgres(self) -> sa.Engine:
        try:
            from bdi_plugin.store.postgres import postgres_engine
        except ImportError as error:
            raise MissingExtraError("A PostgreSQL store", "postgres") from error
        return postgres_engine(self.url, self.timeout)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Open a connection on which each statement commits, and raise errors as `StoreError`."""
        with self._use(writes=False), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Open a transaction. On SQLite it takes the write lock at once, to avoid an upgrade."""
        with self._use(writes=True), self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.sqlite else "BEGIN")
            yield connection
            connection.commit()

    def execute(self, statement: str, values: Mapping[str, Any], *, writes: bool) -> list[Any]:
        """Commit one statement that returns rows, by the driver alone, which is much quicker."""
        with self._use(writes=writes):
            connection: Any = self.engine.raw_connection()
            try:
                return list(connection.driver_connection.execute(statement, values).fetchall())
            except BaseException:
                connection.invalidate()
                raise
            finally:
                connection.close()

    @contextmanager
    def _use(self, *, writes: bool) -> Iterator[None]:
        """Hold the locks that a use of SQLite needs, and raise any failure as a `StoreError`."""
        if SQLITE.inherited and self.url in SQLITE.inherited:
            raise StoreError(f"cannot use {self.name}: it was stalled when this process was forked")
        writer = self._writer if self.sqlite and writes else None
        if writer and not writer.acquire(timeout=self.timeout):
            raise StoreError(f"cannot use the store at {self.name}: database is locked")
        driver: Any = self.engine.dialect.dbapi
        try:
            with SQLITE.using(self.engine) if self.sqlite else nullcontext():
                yield
        except (sa.exc.SQLAlchemyError, driver.Error, UnicodeError, OverflowError) as error:
            cause = getattr(error, "orig", error)
            said = str(cause).strip().partition("\n")[0]
            refusals = (driver.DataError, driver.IntegrityError, UnicodeError, OverflowError)
            if isinstance(cause, refusals) or str(getattr(cause, "sqlstate", ""))[:2] in _REFUSALS:
                raise RefusedError(f"the store at {self.name} refuses the data: {said}") from error
            raise StoreError(f"cannot use the store at {self.name}: {said}") from error
        finally:
            if writer:
                writer.release()

    def upsert(
        self,
        table: sa.Table,
        keys: Sequence[str],
        update: Sequence[str] = (),
        *,
        where: Any = None,
    ) -> Any:
        """Build an insert that, on a conflict in `keys`, sets the `update` columns, if any."""
        key = (table.name, tuple(keys), tuple(update), id(where))
        if key not in self._statements:
            insert: Any = (sqlite if self.sqlite else postgresql).insert(table)
            if changes := {name: insert.excluded[name] for name in update}:
                insert = insert.on_conflict_do_update(
                    index_elements=keys, set_=changes, where=where
                )
            else:
                insert = insert.on_conflict_do_nothing(index_elements=keys)
            self._statements[key] = insert
        return self._statements[key]

    def scrub(self) -> None:
        """Drop deleted data from SQLite's write-ahead log, and from the caches of this machine."""
        with suppress(OSError):
            self._marker.parent.mkdir(parents=True, exist_ok=True)
            self._marker.touch()
            os.utime(self._marker, ns=(time.time_ns(),) * 2)
        if self.sqlite:
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def forgotten_at(self) -> int:
        """Return the time of this machine's last `scrub`, without asking the database."""
        try:
            return self._marker.stat().st_mtime_ns
        except OSError:
            return 0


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
