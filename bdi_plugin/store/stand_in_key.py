"""Reads or creates the secret key from which stand-ins are derived.

The key is kept out of the database, because whoever has it can test a guess against a stand-in.
"""

import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path

from filelock import SoftFileLock

log = logging.getLogger(__name__)


def stand_in_key(homes: list[Path]) -> bytes:
    """Return `BDI_STAND_IN_KEY`, or else the key of the first of `homes` that has one.

    If none has, a new key is saved in the first.
    """
    if given := os.environ.get("BDI_STAND_IN_KEY"):
        return given.encode()
    paths, key = [home / "stand-in.key" for home in homes], secrets.token_hex(32).encode()
    for path in paths:
        with suppress(OSError):
            return path.read_bytes()
    path = paths[0]
    draft = path.with_suffix(".draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A soft lock needs neither links nor locks from the file system.
        with SoftFileLock(path.with_suffix(".lock"), timeout=1):
            try:
                if not path.exists():
                    draft.touch(0o600)
                    draft.write_bytes(key)
                    draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        return path.read_bytes()
    except OSError as error:
        log.warning(
            "Cannot write %s (%s), so stand-ins will differ after a restart; set BDI_STAND_IN_KEY",
            *(path, error),
        )
        return key
