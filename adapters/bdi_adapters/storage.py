"""Reads and writes a registry's files, in a folder or at any fsspec URL."""

import os
import secrets
from pathlib import Path

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from bdi_plugin.extend import BDIError


class Storage:
    """Write-once file storage. Files are created atomically, so it needs no lock and no rename."""

    def __init__(self, location: str) -> None:
        try:
            self._files, self._root = url_to_fs(location)
        except (ImportError, ValueError) as error:
            raise BDIError(f"cannot open the registry: {error}") from error
        self.folder = Path(self._root) if isinstance(self._files, LocalFileSystem) else None

    def names(self, folder: str = "") -> list[str]:
        path = f"{self._root}/{folder}".rstrip("/")
        self._files.invalidate_cache(path)
        try:
            listed = self._files.ls(path, detail=False)
        except FileNotFoundError:
            return []
        return [entry.rstrip("/").rpartition("/")[2] for entry in listed]

    def read(self, name: str) -> bytes:
        return bytes(self._files.cat_file(f"{self._root}/{name}"))

    def create(self, name: str, content: bytes) -> None:
        """Create a file, or raise `FileExistsError` if another writer created it first."""
        if self.folder is None:
            self._files.pipe_file(f"{self._root}/{name}", content, mode="create")
        else:
            create_file(self.folder / name, content)


def create_file(path: Path, content: bytes) -> None:
    """Create a local file atomically, or raise `FileExistsError` if it exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)
