"""Holds runs while the database is down: on disk, or in memory if the disk fails too."""

import hashlib
import logging
import os
import secrets
from collections.abc import Callable
from pathlib import Path

from bdi_plugin.records.run import Run

log = logging.getLogger(__name__)

_MOST_IN_MEMORY = 10_000


class Spool:
    """The runs that wait for one store, in a folder of their own so that no other gets them."""

    def __init__(self, home: Path, store: str) -> None:
        # The spool is named after the store's absolute path, so that relative paths share it.
        # If a spool already exists under the path as given, runs may be waiting there.
        given, whole = (
            home / "spool" / hashlib.sha256(name.encode()).hexdigest()[:12]
            for name in (store, store if "://" in store else str(Path(store).absolute()))
        )
        self.folder = given if given.exists() else whole
        self._memory: dict[str, Run] = {}

    def put(self, run: Run) -> None:
        name = hashlib.sha256(run.id.encode()).hexdigest()[:24]
        draft = self.folder / f"{name}.{secrets.token_hex(4)}.tmp"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with draft.open("w", encoding="utf-8") as file:
                file.write(run.model_dump_json())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / f"{name}.{'done' if run.finished else 'begun'}.json")
        except OSError as error:
            if len(self._memory) >= _MOST_IN_MEMORY:
                log.error(
                    "Run %s is lost: the store is down, and it cannot be spooled either (%s)",
                    run.id,
                    error,
                )
            else:
                self._memory[run.id] = run

    def drain(self, write: Callable[[list[Run]], object], most: int | None = None) -> bool:
        """Pass the spooled runs to `write`, and return whether the spool is now empty.

        `most` limits the runs taken from memory, and those from disk. A run stays until written.
        """
        for run in list(self._memory.values())[:most]:
            write([run])
            self._memory.pop(run.id, None)
        paths = sorted(self.folder.glob("*.json"))
        for path in paths[:most]:
            try:
                run = Run.model_validate_json(path.read_bytes())
            except FileNotFoundError:  # Another process got there first.
                continue
            except ValueError:
                log.error("Cannot read the spooled run %s; it is set aside as a .bad file", path)
                path.replace(path.with_suffix(".bad"))
                continue
            write([run])
            path.unlink(missing_ok=True)
        return not self._memory and (most is None or len(paths) <= most)
