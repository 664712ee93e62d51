"""Stores immutable adapter versions, and records which of them are being served."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bdi_adapters.manifest import Canary, Manifest, Recalibration, RolloutState, Stored, readable
from bdi_adapters.storage import Storage, create_file
from bdi_plugin.extend import BDIError, Location, agent_name, home_path, registry_location

FILES = ("adapter_config.json", "adapter_model.safetensors")
_AGENTS = "agents"
_VERSION = re.compile(r"v[0-9]{4,}")
NUMBERED = re.compile(r"[0-9]{8}\.json")


class Registry:
    """The adapter versions, each a standard PEFT folder that counts once it has `manifest.json`."""

    def __init__(
        self,
        registry: Location | None = None,
        home: Location | None = None,
        agent: str | None = None,
    ) -> None:
        location, self.agent = registry_location(registry, home), agent_name(agent)
        if self.agent:
            location = f"{location.rstrip('/')}/{_AGENTS}/{self.agent}"
        self.storage = Storage(location)
        self.location = str(self.storage.folder or location.rstrip("/"))
        self.home = home_path(home)

    def agents(self) -> list[str]:
        """Return the named agents that have a registry inside this one, the default agent's."""
        return sorted(name for name in self.storage.names(_AGENTS) if not name.startswith("."))

    def of_agent(self, agent: str) -> "Registry":
        """Return a named agent's registry, which is inside this one, the default agent's."""
        return Registry(self.location, self.home, agent)

    def manifest(self, version: str) -> Manifest:
        if _VERSION.fullmatch(version):
            with suppress(FileNotFoundError):
                return self._read(f"{version}/manifest.json", Manifest)
        raise BDIError(f"there is no adapter {version} in {self.location}")

    def manifests(self) -> list[Manifest]:
        whole = (v for v in self._claimed() if "manifest.json" in self.storage.names(v))
        return [self.manifest(version) for version in whole]

    def lineage(self, version: str | None) -> list[Manifest]:
        """Return the manifests of a version and its ancestors, newest first."""
        known, line = {m.version: m for m in self.manifests()}, []
        while manifest := known.pop(version or "", None):
            line.append(manifest)
            version = manifest.parent
        return line

    def fetch(self, manifest: Manifest) -> Path:
        """Return the adapter's local folder, downloading it if needed and verifying checksums."""
        cache = self.home / "cache" / fingerprint(manifest)
        folder = (self.storage.folder or cache) / manifest.version
        for name in FILES:
            here = (folder / name).exists()
            try:
                content = (
                    (folder / name).read_bytes()
                    if here
                    else self.storage.read(f"{manifest.version}/{name}")
                )
            except FileNotFoundError:
                content = b""
            if _checksum(content) != manifest.checksums.get(name):
                if here and self.storage.folder is None:  # Only the cached copy may be at fault.
                    (folder / name).unlink()
                    return self.fetch(manifest)
                raise BDIError(f"adapter {manifest.version} is corrupt: {name} fails its checksum")
            if not here:
                with suppress(FileExistsError):
                    create_file(folder / name, content)
        return folder

    def publish(self, folder: Path, manifest: Manifest) -> Manifest:
        """Copy an adapter in as the next version. Creating its first file reserves the number."""
        config, weights = contents = [(folder / name).read_bytes() for name in FILES]
        while True:
            version = f"v{max((int(name[1:]) for name in self._claimed()), default=0) + 1:04}"
            with suppress(FileExistsError):
                self.storage.create(f"{version}/{FILES[0]}", config)
                break
        self.storage.create(f"{version}/{FILES[1]}", weights)
        checksums = dict(zip(FILES, map(_checksum, contents), strict=True))
        # A release that knows only an older format would serve these with the wrong prompt.
        needs = 2 if manifest.style.reasoning or manifest.style.subgoals else manifest.format
        needs = 3 if manifest.transcript else needs
        made = {"version": version, "checksums": checksums, "format": needs}
        manifest = manifest.model_copy(update=made)
        self.storage.create(f"{version}/manifest.json", manifest.model_dump_json(indent=1).encode())
        return manifest

    def recalibration(self, version: str, backend: str) -> Recalibration | None:
        """Return a version's latest calibration on a back end, if it has had one."""
        latest = self._latest(folder := _calibrations(version, backend))
        return self._read(f"{folder}/{latest}", Recalibration) if latest else None

    def recalibrate(self, version: str, backend: str, record: Recalibration) -> None:
        folder = _calibrations(version, backend)
        while True:
            number = int((self._latest(folder) or "0").removesuffix(".json")) + 1
            with suppress(FileExistsError):
                self.storage.create(f"{folder}/{number:08}.json", record.model_dump_json().encode())
                return

    def rollout(self) -> RolloutState:
        latest = self._latest("rollout")
        return self._read(f"rollout/{latest}", RolloutState) if latest else RolloutState()

    def live(self) -> str | None:
        return self.rollout().live

    def promote(
        self, version: str, *, force: bool = False, share: float | None = None
    ) -> RolloutState:
        """Make a version live, or with `share`, a canary on that share of threads."""
        self.fetch(manifest := self.manifest(version))
        if not force and not (manifest.gate and manifest.gate["passed"]):
            raise BDIError(f"adapter {version} did not pass the gate; --force promotes it anyway")
        if share is None:
            return self._change(lambda now: with_live(now, version, f"{version} was promoted"))
        if not 0 < share < 1 or version == self.live():
            raise BDIError("a canary is a version that is not live, with a share between 0 and 1")
        canary = Canary(version=version, share=share)
        return self._change(lambda _: {"canary": canary, "reason": f"{version} became the canary"})

    def rollback(self) -> RolloutState:
        """Withdraw the canary, or else undo the latest promotion."""

        def undo(now: RolloutState) -> dict[str, Any]:
            if now.canary:
                return {"canary": None, "reason": f"the canary {now.canary.version} was withdrawn"}
            if not now.live:
                raise BDIError("no adapter is live, so there is nothing to roll back")
            return {"promoted": now.promoted[:-1], "reason": f"{now.live} was rolled back"}

        return self._change(undo)

    def settle(self, judged: RolloutState, *, keep: bool, reason: str) -> None:
        """Promote or withdraw a canary, unless the rollout has changed since `judged` was read."""
        assert judged.canary is not None
        won = with_live(judged, judged.canary.version, reason)
        self.try_change(judged, won if keep else {"canary": None, "reason": reason})

    def _change(self, change: Callable[[RolloutState], dict[str, Any]]) -> RolloutState:
        """Apply a change to the latest rollout state, retrying if another writer gets in first."""
        while not (changed := self.try_change(now := self.rollout(), change(now))):
            pass
        return changed

    def try_change(self, now: RolloutState, changes: dict[str, Any]) -> RolloutState | None:
        """Write the state that follows `now`, or return None if another writer already has."""
        after = now.model_copy(update={**changes, "number": now.number + 1})
        try:
            self.storage.create(f"rollout/{after.number:08}.json", after.model_dump_json().encode())
        except FileExistsError:
            return None
        return after

    def _latest(self, folder: str) -> str | None:
        return max(filter(NUMBERED.fullmatch, self.storage.names(folder)), default=None)

    def _claimed(self) -> list[str]:
        return sorted(filter(_VERSION.fullmatch, self.storage.names()), key=lambda v: int(v[1:]))

    def _read(self, name: str, kind: type[Stored]) -> Stored:
        try:
            record = kind.model_validate_json(self.storage.read(name))
        except ValueError as error:
            raise BDIError(f"{self.location}/{name} is damaged; restore or delete it") from error
        return readable(record, f"{self.location}/{name}")


def _calibrations(version: str, backend: str) -> str:
    return f"calibrations/{version}-{quote(backend, safe='')}"


def with_live(now: RolloutState, version: str, reason: str) -> dict[str, Any]:
    """Return the changes to a rollout that make a version live."""
    promoted = now.promoted if now.live == version else [*now.promoted, version]
    return {"promoted": promoted, "canary": None, "reason": reason}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def fingerprint(manifest: Manifest) -> str:
    """Return a short hash of the adapter's files."""
    return _checksum(str(sorted(manifest.checksums.items())).encode())[:12]
