"""The autopilot's round: finish what was begun, judge what is served, and train if that pays.

Each decision is written to the journal before it takes effect, and the next round applies the
last one again if need be. So a kill at any point loses nothing, and repeats nothing.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, takewhile
from typing import Any

from bdi_adapters.decisions import Action, Claim, Decision, Journal
from bdi_adapters.decoding.weights import release_memory
from bdi_adapters.manifest import Canary, Manifest
from bdi_adapters.registry import Registry, with_live
from bdi_adapters.serving import same_model
from bdi_plugin import Run, Store
from bdi_plugin.extend import (
    Logs,
    new_id,
    newest_runs,
    read_logs,
    split_conversations,
    store_version,
)
from bdi_training.autopilot import spot_checks
from bdi_training.autopilot.canary import judge_canary
from bdi_training.autopilot.home_lock import holding
from bdi_training.autopilot.tool_watch import ToolWatch
from bdi_training.autopilot.triggers import (
    Trigger,
    changed_tools,
    enough,
    rising_handovers,
    why_train,
)
from bdi_training.evaluation.heldout import learned_by
from bdi_training.pipeline.config import OutdatedError, TrainConfig
from bdi_training.pipeline.run import run_training
from bdi_training.pipeline.status import cause_of
from bdi_training.reporter import ProgressReporter

_SPARE_SECONDS, _RETRY_SECONDS = 600, 900
_LABEL = "autopilot"


@dataclass
class Autopilot:
    """What `bdi autopilot` was told."""

    config: TrainConfig
    store: Store
    registry: Registry
    reporter: ProgressReporter
    least_new: int = 50
    canary_share: float = 0.25
    spot_checks: float = 0.05
    _idle_at: object = None
    """The state of the store and the rollout when a round last found nothing to do."""

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.registry)

    def round(self, *, retry: bool = False) -> Iterator[Decision]:
        """Do what there is to do now, and yield each decision once it is recorded.

        `retry` is for a process's first round, in which its options may be new. A training that has
        just failed is then tried again at once.
        """
        with holding(self.registry) as holder:
            if holder is None:
                self.reporter.say("Another autopilot is at work in this home.")
                return
            current = _Round(self, holder)
            state = store_version(self.store), current.rollout.number, current.last
            if state != self._idle_at:
                yield from current.decisions(retry)
                # Claims and canaries expire, and failures are retried, even if nothing changes.
                waits = current.last and current.last.action in ("train", "fail", "canary")
                self._idle_at = None if waits else state


class _Round:
    def __init__(self, pilot: Autopilot, holder: str) -> None:
        self.pilot, self.holder = pilot, holder
        self.registry, self.journal = pilot.registry, pilot.journal
        self.last = next(self.journal.newest_first(), None)
        self._apply()

    def decisions(self, retry: bool) -> Iterator[Decision]:
        last = self.last
        if last and last.claim:
            if last.claim.holder != self.holder and time.time() < last.claim.until:
                self.pilot.reporter.say("Another autopilot is training.")
                return
            kills = len(list(takewhile(lambda one: one.claim, self.journal.newest_first())))
            again = f", for the {kills}th time; it may be running out of memory" * (kills > 3)
            why = Trigger(f"an interrupted training goes on{again}", last.figures)
            yield from self._train(why, last.claim.training)
            return
        for step in (self._canary, partial(self._watch, retry), self._check):
            if (decision := step()) is not None:
                if not self._record(decision):
                    return
                yield decision
        if self.rollout.canary or (not retry and self._is_resting()):
            return
        if trigger := self._trigger():
            self.journal.keep_lessons(training := new_id(), self.lessons)
            yield from self._train(trigger, training)
        elif retry:
            self.pilot.reporter.say(self._why_not())

    def _why_not(self) -> str:
        if not self.runs:
            return "The store has no runs. If your agent has made some, check --home and --agent."
        seen = self._seen(self.live)
        needed = enough(len(self.lessons & seen), self.pilot.least_new)
        return (
            f"{len(self.lessons - seen):,} turns to learn from are new. A training needs "
            f"{needed:,}, in enough conversations to hold some out."
        )

    def _is_resting(self) -> bool:
        """Whether a training has failed too recently. Each failure in a row doubles the wait."""
        latest = takewhile(lambda one: one.action in ("train", "fail"), self.journal.newest_first())
        failed = [one.created for one in latest if one.action == "fail"]
        wait = _RETRY_SECONDS * 2 ** min(len(failed) - 1, 6)
        return bool(failed) and time.time() < failed[0] + wait

    def _record(self, decision: Decision) -> bool:
        """Append a decision and apply it, unless another autopilot has got in first."""
        if (written := self.journal.append(decision, self.last)) is None:
            return False
        self.last, decision.number = written, written.number
        self._apply()
        return True

    def _apply(self) -> None:
        self.rollout = self.registry.rollout()
        wanted = self.last.rollout if self.last else None
        if wanted and wanted.number == self.rollout.number + 1:
            self.registry.try_change(self.rollout, dict(wanted))
            self.rollout = self.registry.rollout()

    def _decision(
        self,
        action: Action,
        version: str | None,
        why: Trigger,
        changes: dict[str, Any] | None = None,
    ) -> Decision:
        decision = Decision(action=action, version=version, **why._asdict())
        if changes is not None:
            own = {"number": self.rollout.number + 1, "spot_checks": self.pilot.spot_checks}
            reason = f"the autopilot decided to {decision}"
            decision.rollout = self.rollout.model_copy(update={**changes, **own, "reason": reason})
        return decision

    @cached_property
    def runs(self) -> Sequence[Run]:
        return newest_runs(self.pilot.store, self.pilot.config.namespace)[0]

    @cached_property
    def logs(self) -> Logs:
        return read_logs(list(self.runs), unscored=True, mixed=True)

    @cached_property
    def lessons(self) -> set[str]:
        return {run for one in self.logs.conversations for run in one.run_ids}

    @property
    def live(self) -> Manifest | None:
        return self.registry.manifest(self.rollout.live) if self.rollout.live else None

    def _since_promotion(self) -> list[Decision]:
        """Return the decisions since the autopilot last made a version live, newest first."""
        return list(takewhile(lambda one: one.action != "promote", self.journal.newest_first()))

    def _canary(self) -> Decision | None:
        if (canary := self.rollout.canary) is None:
            if self.last is None or self.last.action != "canary":
                return None
            # Agents settle a canary themselves once feedback is decisive, and so can a person.
            kept = self.last.version == self.rollout.live
            why = Trigger(f"it was settled elsewhere: {self.rollout.reason}", {})
            return self._decision("promote" if kept else "withdraw", self.last.version, why)
        if self.last is None or (self.last.action, self.last.version) != ("canary", canary.version):
            return None  # A person's canary is theirs to settle.
        outdated = changed_tools(self.registry.manifest(canary.version), self.logs) is not None
        hurried = self._trigger() is not None
        work, scores = judge_canary(self.rollout, self.runs, outdated=outdated, hurried=hurried)
        if work.keep is None:
            return None
        scored = f", and it scored {scores}" if scores.pairs else ""
        figures = {"work": work._asdict(), "scores": scores._asdict()}
        why = Trigger(f"the canary's share of the calls was {work}{scored}", figures)
        changes = with_live(self.rollout, canary.version, "") if work.keep else {"canary": None}
        return self._decision("promote" if work.keep else "withdraw", canary.version, why, changes)

    def _watch(self, starting: bool) -> Decision | None:
        share, rollout = self.pilot.spot_checks, self.rollout
        if rollout.live is None or rollout.canary or rollout.spot_checks == share:
            return None
        if not starting and any(one.rollout for one in self.journal.newest_first()):
            return None  # Two autopilots with different shares must not undo each other for ever.
        why = Trigger(f"{share:.0%} of turns now go to the host", {"spot_checks": share})
        return self._decision("watch", rollout.live, why, {})

    def _check(self) -> Decision | None:
        if (live := self.live) is None or not live.transcript or self.rollout.canary:
            return None
        checks = (d for d in self._since_promotion() if d.version == live.version)
        through = max((one.figures.get("through", 0) for one in checks), default=0)
        runs = spot_checks.spot_checked(live, self.runs, self.lessons)
        if sum(run.created > through for run in runs) < spot_checks.CHECKED_EVERY:
            return None
        ids, allowed = {run.id for run in runs}, self.pilot.config.wrong_writes
        found = spot_checks.check(live, self.registry, self.logs, ids, allowed)
        release_memory()
        figures = {"through": runs[-1].created, "drifted": found.drifted or found.unsafe}
        why = Trigger(str(found), found.figures.as_dict() | figures)
        if not found.unsafe:
            return self._decision("check", live.version, why)
        earlier = {"promoted": self.rollout.promoted[:-1]}
        return self._decision("roll back", live.version, why, earlier)

    def _trigger(self) -> Trigger | None:
        if not self.lessons or not all(split_conversations(self.logs.conversations)):
            return None
        since, alarm = self._since_promotion(), None
        if live := self.live:
            alarm = changed_tools(live, self.logs) or rising_handovers(live, self.runs)
        checked = next((one for one in since if "drifted" in one.figures), None)
        if alarm is None and checked and checked.figures["drifted"]:
            alarm = Trigger(f"{checked.version} has fallen behind the host", {})
        tries = sum(one.action in ("refuse", "withdraw") for one in since)
        return why_train(self.lessons, self._seen(live), self.pilot.least_new, alarm, tries)

    def _seen(self, live: Manifest | None) -> set[str]:
        """Return the lessons of the last training that was gated, or else of the live adapter."""
        for outcome, before in pairwise(self.journal.newest_first()):
            if before.claim and outcome.action not in ("train", "fail", "stop"):
                return self.journal.lessons(before.claim.training)
        older = {run.id for run in self.runs if live and run.created < live.created}
        return learned_by(self.registry) | older

    def _train(self, trigger: Trigger, training: str) -> Iterator[Decision]:
        pilot, claimed = self.pilot, self._decision("train", None, trigger)
        until = time.time() + 60 * pilot.config.minutes + _SPARE_SECONDS
        claimed.claim = Claim(training=training, holder=self.holder, until=until)
        if not self._record(claimed):
            return
        yield claimed
        # A kill may have come just after the adapter was published.
        own = (m for m in self.registry.manifests() if m.settings.get(_LABEL) == training)
        watch = ToolWatch(pilot.store, pilot.config.namespace, self.logs.catalog)
        labels = {_LABEL: training}
        config = replace(pilot.config, labels=labels, each_step=watch, began=time.monotonic())
        if (live := self.live) and not same_model(live.base, config.base):
            config = replace(config, fresh=True)
        try:
            made = next(own, None) or run_training(
                config, pilot.store, self.registry, pilot.reporter
            )
        except OutdatedError as error:
            outcome = self._decision("stop", None, Trigger(str(error), {}))
        except Exception as error:
            outcome = self._decision("fail", None, Trigger(cause_of(error), {}))
        else:
            assert made is not None
            outcome = self._roll_out(made)
        release_memory()
        if self._record(outcome):
            yield outcome

    def _roll_out(self, made: Manifest) -> Decision:
        self.rollout = now = self.registry.rollout()
        gate = made.gate or {}
        why = Trigger(f"the gate {gate['summary']}", gate)
        if not gate["passed"]:
            return self._decision("refuse", made.version, why)
        if now.canary or gate["against"] != now.live:
            why = Trigger("the rollout was changed during the training", gate)
            return self._decision("refuse", made.version, why)
        if now.live is None or not self.pilot.canary_share:
            return self._decision("promote", made.version, why, with_live(now, made.version, ""))
        canary = Canary(version=made.version, share=self.pilot.canary_share)
        return self._decision("canary", made.version, why, {"canary": canary})
