"""Holds runs while the database is down: on disk, or in memory if the disk fails too."""

import hashlib
import json
import logging
import os
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from bdi_plugin.records.run import Run
from bdi_plugin.store.errors import RefusedError

log = logging.getLogger(__name__)

_MOST_IN_MEMORY = 10_000
_NAMING_A_DATABASE = ("host", "hostaddr", "port", "dbname", "user", "service", "options")


class Spool:
    """The runs that wait for one store, in a folder of their own so that no other gets them.

    Each copy of a run is a new file, so a process that drains the spool deletes only what it read.
    """

    def __init__(self, home: Path, store: str) -> None:
        self.folder = home / "spool" / _hash(_identity(store))[:12]
        # Release 0.1.0 named the folder after the location as it was given.
        self._folders = {self.folder, home / "spool" / _hash(store)[:12]}
        self.in_memory: dict[tuple[str, bool], Run] = {}

    def put(self, run: Run) -> OSError | None:
        """Keep a run on disk and return None, or else keep it in memory and return the reason."""
        try:
            self._save(run, "done.json" if run.finished else "begun.json", run.model_dump_json())
        except ValueError as error:
            self.set_aside(run, error)
        except OSError as error:
            if len(self.in_memory) < _MOST_IN_MEMORY or (run.id, run.finished) in self.in_memory:
                self.in_memory[run.id, run.finished] = run
            else:
                log.error(
                    "Run %s is lost: neither the store nor the disk takes it: %s", run.id, error
                )
            return error
        return None

    def flush(self) -> None:
        """Move the runs in memory to the disk, if it has room again."""
        for key, run in list(self.in_memory.items()):
            if self.put(run):
                return
            if self.in_memory.get(key) is run:
                self.in_memory.pop(key, None)

    def set_aside(self, run: Run, reason: Exception) -> None:
        """Keep a run that the database will never take where it blocks nothing, and report it."""
        if run.finished:
            try:
                path = self._save(run, "bad", json.dumps(run.model_dump(), default=str))
                log.error("Run %s is set aside as %s: %s", run.id, path, reason)
            except (OSError, ValueError) as error:
                log.error(
                    "Run %s is lost: %s, and it cannot be set aside: %s", run.id, reason, error
                )

    def paths(self, suffix: str = "json") -> list[Path]:
        """List the runs that wait on disk, oldest first, or with "bad" those set aside."""
        found: list[Path] = []
        for folder in self._folders:
            with suppress(OSError):
                found += folder.glob(f"*.{suffix}")
        return sorted(found, key=lambda path: path.name)

    def drain(self, write: Callable[[Run], object], most: int | None = None) -> bool:
        """Pass the spooled runs to `write`, and return whether the spool is now empty.

        `most` limits the runs taken from disk, and those from memory. A run stays until written.
        """
        paths = self.paths()
        for path in paths[:most]:
            try:
                write(_read(path))
                path.unlink(missing_ok=True)
            except FileNotFoundError:  # Another process got there first.
                continue
            except RefusedError as error:
                aside = path.with_suffix(".bad")
                with suppress(FileNotFoundError):
                    path.replace(aside)
                    log.error("A spooled run is set aside as %s: %s", aside, error)
        for key, run in list(self.in_memory.items())[:most]:
            try:
                write(run)
            except RefusedError as error:
                self.set_aside(run, error)
            if self.in_memory.get(key) is run:
                self.in_memory.pop(key, None)
        return not self.in_memory and (most is None or len(paths) <= most)

    def discard(self, run_id: str) -> None:
        """Drop the waiting copies of a run, once a later one has been written."""
        for finished in (False, True):
            self.in_memory.pop((run_id, finished), None)
        with suppress(OSError):
            for path in self.folder.glob(f"*.{_hash(run_id)[:24]}.*.json"):
                path.unlink(missing_ok=True)

    def forget(self, selected: Callable[[Mapping[str, Any]], bool]) -> list[str]:
        """Delete the selected runs that are set aside or half written, and return their ids."""
        ids = []
        for path in self.paths("bad") + self.paths("tmp"):
            with suppress(FileNotFoundError, ValueError):
                if isinstance(run := json.loads(path.read_bytes()), dict) and selected(run):
                    path.unlink()
                    ids.append(str(run.get("id")))
        return ids

    def _save(self, run: Run, suffix: str, text: str) -> Path:
        name = f"{time.time_ns():020}{secrets.token_hex(2)}.{_hash(run.id)[:24]}"
        draft = self.folder / f"{name}.tmp"
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                if run.finished:
                    os.fsync(file.fileno())
            return draft.replace(self.folder / f"{name}.{suffix}")
        finally:
            draft.unlink(missing_ok=True)


def _read(path: Path) -> Run:
    try:
        return Run.model_validate_json(path.read_bytes())
    except ValueError:
        raise RefusedError("the file does not hold a run") from None


def _identity(store: str) -> str:
    """Name a store in a way that neither a relative path nor a new password changes."""
    if "://" not in store:
        return str(Path(store).absolute())
    try:
        url = sa.make_url(store)
    except (sa.exc.ArgumentError, ValueError):
        return store
    naming = [url.query.get(key) for key in _NAMING_A_DATABASE]
    return repr([url.username, url.host, url.port or 5432, url.database, naming])


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
