"""Ends a training when a tool changes under it, since its adapter would be out of date."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from bdi_plugin import Catalog, Store
from bdi_plugin.extend import StoreError, newest_runs, read_logs, schemas_differ
from bdi_training.pipeline.config import OutdatedError

_EVERY_SECONDS, _IDLE_FOR_EACH_BUSY_SECOND, _LATEST_RUNS = 30.0, 30, 20


@dataclass
class ToolWatch:
    """A training's `each_step`. `catalog` has the tools that the training began with."""

    store: Store
    namespace: str | None
    catalog: Catalog
    _looked: float = field(default_factory=time.monotonic)
    _busy: float = 0.0

    def __call__(self) -> None:
        began = time.monotonic()
        if began - self._looked < max(_EVERY_SECONDS, _IDLE_FOR_EACH_BUSY_SECOND * self._busy):
            return
        with suppress(StoreError):  # A store that is down must not cost a training.
            if changed := self._to_be_learned():
                raise OutdatedError(f"{', '.join(changed)} changed during the training")
        self._looked = time.monotonic()
        self._busy = self._looked - began

    def _to_be_learned(self) -> list[str]:
        """Read all of the logs only if one of the latest runs was offered a changed tool."""
        latest = islice(self.store.runs(namespace=self.namespace, newest_first=True), _LATEST_RUNS)
        offered = {id(run.tools): run.tools for run in latest}.values()
        if not any(self._changed(Catalog(tools)) for tools in offered):
            return []
        runs = newest_runs(self.store, self.namespace)
        return self._changed(read_logs(*runs, unscored=True, mixed=True).catalog)

    def _changed(self, now: Catalog) -> list[str]:
        pairs = ((self.catalog.get(tool.name), tool) for tool in now)
        return [new.name for old, new in pairs if old and schemas_differ(old, new)]
