"""Immutable adapter versions, and a pointer to the live one."""

import hashlib
import json
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bdi_adapters.style import Style
from bdi_plugin.errors import BDIError
from bdi_plugin.home import Location, registry_location

FORMAT = 1
_FILES = ("adapter_config.json", "adapter_model.safetensors")
_VERSION = re.compile(r"v[0-9]{4,}")


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    version: str = ""
    created: float = Field(default_factory=time.time)
    base: str
    revision: str | None = None
    parent: str | None = None
    method: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)
    style: Style = Style()
    runs: list[str] = Field(default_factory=list)
    """The logged runs that it was trained on, apart from its parent's."""
    gate: dict[str, Any] | None = None
    checksums: dict[str, str] = Field(default_factory=dict)


class Registry:
    """Each version is a standard PEFT folder with a `manifest.json`."""

    def __init__(self, registry: Location | None = None, home: Location | None = None) -> None:
        location = registry_location(registry, home).removeprefix("file://")
        if "://" in location:
            raise BDIError("a registry must be a folder or a file:// URL; mount shared storage")
        self.root = Path(location).expanduser().absolute()

    def path(self, version: str) -> Path:
        if not _VERSION.fullmatch(version) or not (self.root / version).is_dir():
            raise BDIError(f"there is no adapter {version} in {self.root}")
        return self.root / version

    def manifest(self, version: str) -> Manifest:
        try:
            manifest = Manifest.model_validate_json(
                (self.path(version) / "manifest.json").read_bytes()
            )
        except (OSError, ValidationError) as error:
            raise BDIError(f"the manifest of adapter {version} cannot be read") from error
        if manifest.format > FORMAT:
            raise BDIError(f"adapter {version} was made by a newer release; upgrade bdi-plugin")
        return manifest

    def verified(self, version: str) -> Manifest:
        """The manifest, once the files are seen to be the ones that it describes."""
        manifest = self.manifest(version)
        if manifest.checksums != _checksums(self.path(version)):
            raise BDIError(f"adapter {version} is corrupt: its files do not match their checksums")
        return manifest

    def versions(self) -> list[str]:
        names = (path.name for path in self.root.glob("v*") if _VERSION.fullmatch(path.name))
        return sorted(names, key=lambda name: int(name[1:]))

    def lineage(self, version: str | None) -> list[Manifest]:
        """A version, its parent, and so on."""
        line = []
        while version is not None and version in self.versions():
            line.append(self.manifest(version))
            version = line[-1].parent
        return line

    def publish(self, folder: Path, manifest: Manifest) -> Manifest:
        """Copy an adapter in. It appears whole or not at all."""
        with self._lock(), tempfile.TemporaryDirectory(prefix=".", dir=self.root) as scratch:
            draft = Path(scratch) / "adapter"
            draft.mkdir()
            for name in _FILES:
                shutil.copyfile(folder / name, draft / name)
            version = f"v{max((int(name[1:]) for name in self.versions()), default=0) + 1:04}"
            manifest = manifest.model_copy(
                update={"version": version, "checksums": _checksums(draft)}
            )
            (draft / "manifest.json").write_text(manifest.model_dump_json(indent=1), "utf-8")
            draft.rename(self.root / version)
        return manifest

    def live(self) -> str | None:
        return next(reversed(self._promoted()), None)

    def promote(self, version: str, *, force: bool = False) -> None:
        gate = self.verified(version).gate
        if not force and not (gate and gate["passed"]):
            raise BDIError(f"adapter {version} did not pass the gate; --force promotes it anyway")
        with self._lock():
            if self.live() != version:
                self._set([*self._promoted(), version])

    def rollback(self) -> str | None:
        """Undo the latest promotion, and return what is live now."""
        with self._lock():
            if not (promoted := self._promoted()):
                raise BDIError("no adapter is live, so there is nothing to roll back")
            self._set(promoted[:-1])
            return self.live()

    def _promoted(self) -> list[str]:
        try:
            return [
                str(name) for name in json.loads((self.root / "live.json").read_bytes())["promoted"]
            ]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BDIError(
                f"{self.root / 'live.json'} cannot be read; delete it and promote again"
            ) from error

    def _set(self, promoted: list[str]) -> None:
        draft = self.root / ".live.json"
        draft.write_text(json.dumps({"format": FORMAT, "promoted": promoted}), "utf-8")
        draft.replace(self.root / "live.json")

    def _lock(self) -> FileLock:
        self.root.mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / ".lock", timeout=60)


def _checksums(folder: Path) -> dict[str, str]:
    paths = (folder / name for name in _FILES)
    return {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()
    }
