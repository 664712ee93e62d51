"""Judges from an agent's own runs whether offering `submit_plan` to its model pays."""

import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from bdi_plugin.effects import Work, detached, within
from bdi_plugin.plans.steps import LLM
from bdi_plugin.records.run import Run
from bdi_plugin.store.errors import StalledError
from bdi_plugin.store.store import Store

_WINDOW = 200
_WEEK = 7 * 24 * 3600
_LEAST_PLANS, _LEAST_RUNS = 10, 50
_WAIT_SECONDS, _OPENING_TRIES = 0.25, 20


class _Result(NamedTuple):
    """What came of one run in which the model was offered `submit_plan`."""

    created: float
    planned: bool
    failed: bool
    saved_calls: int

    @classmethod
    def of(cls, run: Run) -> "_Result":
        planned = any(turn.kind in ("plan", "retry", "replan") for turn in run.turns)
        # The plain agent needs one model call for each wave, and one for its answer.
        waves = len({call.wave for call in run.steps if call.attempted and call.tool != LLM})
        saved = waves + 1 - run.model_calls if planned else 0
        return cls(run.created, planned, planned and run.status != "completed", saved)


def tools_key(names: Iterable[str]) -> str:
    """Identify an agent by the names of its tools, since several may go by the default name."""
    return f"{zlib.crc32(' '.join(sorted(names)).encode(errors='replace')):08x}"


def _key(run: Run) -> str:
    return tools_key(tool["name"] for tool in run.tools)


def _counts(run: Run) -> bool:
    return run.offered_plans and run.finished and not run.evaluation


def _why_not(results: Iterable[_Result]) -> str:
    """Return why planning does not pay, by the last week's latest runs, or "" if it may."""
    since = time.time() - _WEEK
    recent = sorted(one for one in results if one.created > since)[-_WINDOW:]
    plans, failed = sum(one.planned for one in recent), sum(one.failed for one in recent)
    if plans >= _LEAST_PLANS and 2 * failed > plans:
        return f"its plans failed in {failed} of the last {plans} runs that had one"
    if len(recent) >= _LEAST_RUNS and sum(one.saved_calls for one in recent) <= 0:
        return f"planning saved no model call over its last {len(recent)} runs"
    return ""


class Savings:
    """One agent's recent results: those in its store when it started, and its own since then."""

    def __init__(self, store: Callable[[], Store] | None, agent: str) -> None:
        self._store, self._agent = store, agent
        self._results: dict[str, _Result] = {}
        self._lock = threading.Lock()

    def add(self, run: Run) -> None:
        if _counts(run):
            with self._lock:
                self._results[run.id] = _Result.of(run)
                if len(self._results) > 2 * _WINDOW:
                    newest = sorted(self._results.items(), key=lambda pair: pair[1])[-_WINDOW:]
                    self._results = dict(newest)

    def why_not(self, key: str) -> Work[str]:
        """Return why new threads should not be offered planning, or "" if they should."""
        store, self._store = self._store, None
        if store is not None:
            # If the store is slow or down, the agent judges by the runs that it makes itself.
            with suppress(Exception):
                yield within(_WAIT_SECONDS, detached(partial(self._read, store, key)), "the store")
        return _why_not(self._results.copy().values())

    def _read(self, store: Callable[[], Store], key: str) -> None:
        for _ in range(_OPENING_TRIES):
            with suppress(StalledError):
                own = partial(store().runs, agent=self._agent, mode="plan")
                for run in own(newest_first=True, limit=2 * _WINDOW):
                    if _key(run) == key:
                        self.add(run)
                return
            time.sleep(_WAIT_SECONDS)


def offers_withdrawn(runs: Iterable[Run]) -> list[tuple[list[str], str]]:
    """Return the tools of each agent in these runs that no longer offers planning, and why."""
    by_agent = defaultdict(list)
    for run in runs:
        by_agent[_key(run)].append(run)
    found = []
    for own in by_agent.values():
        newest = max(own, key=lambda run: run.created)
        if why := _why_not(map(_Result.of, filter(_counts, own))) or newest.offer_withdrawn:
            found.append(([tool["name"] for tool in newest.tools], why))
    return found
