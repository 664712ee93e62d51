"""The data and the gate for an adapter that reads transcripts."""

import random
from collections.abc import Callable
from dataclasses import replace

from transformers import AutoConfig

from bdi_adapters.calibration import calibrate
from bdi_adapters.decoding.architecture import context_of
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_adapters.stages import MinConfidence
from bdi_plugin.extend import (
    OWN_WORK,
    BDIError,
    Conversation,
    Logs,
    TranscriptFormat,
    learn_format,
    suggest,
)
from bdi_training.data.splits import same_request
from bdi_training.evaluation.figures import Figures, figures_of
from bdi_training.evaluation.gate import gate_verdict
from bdi_training.evaluation.gate_run import GateRun
from bdi_training.evaluation.heldout import (
    HeldOut,
    divide_conversations,
    learned_by,
    reserved_requests,
)
from bdi_training.evaluation.thresholds import (
    behind_cascade,
    calibrate_thresholds,
    explain,
    with_parent,
)
from bdi_training.job import Job, Requirements, Trained
from bdi_training.pipeline.config import TrainConfig
from bdi_training.reporter import ProgressReporter


class TranscriptTraining:
    """Prepares the conversations for training on transcripts, and gates the trained adapter."""

    def __init__(
        self,
        config: TrainConfig,
        needs: Requirements,
        parent: Manifest | None,
        logs: Logs,
        registry: Registry,
        reporter: ProgressReporter,
        newer: Callable[[], Logs | None],
    ) -> None:
        """`newer` reads the logs again, and returns None if they have not changed."""
        self.config, self.needs, self.parent, self.reporter = config, needs, parent, reporter
        self.catalog, self.newer = logs.catalog, newer
        reporter.say(logs.describe())
        self.live_runs, self.reserved = learned_by(registry), reserved_requests(config.environment)
        training, held = divide_conversations(config, logs, self.live_runs if parent else set())
        openings = {_opening(one) for one in held}
        others = (one for one in logs.untaught if _opening(one) not in openings)
        usable = [_without(self.reserved, one) for one in (*training, *others)]
        self.conversations = [c for one in usable for c in (one, *one.corrections) if c.taught]
        self.unjudged = [one for one in usable if one.unjudged]
        self.known = {run for one in logs.conversations for run in one.run_ids}
        self.known |= {run for one in self.unjudged for run in one.unjudged.values()}
        self.known |= self.live_runs | config.trained_on
        sandbox = config.environment
        self.tasks = HeldOut.of_environment(sandbox, "dev", config.gate_tasks) if sandbox else None
        self.held_out = HeldOut(None, known=logs.catalog, conversations=held)
        self.lacks_easy_turns = logs.unusable[OWN_WORK] > 0
        self.figures: Figures | None = None

    def supply(self, job: Job) -> Job:
        """Return the job with its conversations, and a transcript format learned from them."""
        return replace(
            job,
            transcript=self._format(job),
            conversations=self.conversations,
            unjudged=self.unjudged,
            catalog=self.catalog,
            reserved=self.reserved,
        )

    def _format(self, job: Job) -> TranscriptFormat:
        config, before = self.config, self.parent.transcript if self.parent else None
        # A method that learns from its own samples could not get used to a new format.
        if before and self.needs.prefers_plans and not config.host_only:
            self._report(before)
            return before
        learned = learn_format(self.conversations, self.catalog, before, config.host_only)
        for name in (name for name in config.host_only if name not in learned.tools):
            raise BDIError(f"no right run calls `{name}`{suggest(name, learned.tools)}")
        if not learned.tools:
            raise BDIError("no right run calls a tool, so an adapter would have nothing to do")
        self._report(learned)
        window = min(learned.window, _context_length(job) * 3 // 4)
        return learned.model_copy(update={"window": window})

    def _report(self, learned: TranscriptFormat) -> None:
        held = len(self.held_out.conversations)
        self.reporter.say(f"{held:,} conversations are held out for the gate and the thresholds.")
        if left := [name for name, tool in learned.tools.items() if tool.host_only]:
            self.reporter.say(f"These tools are left to the host: {', '.join(left)}.")
        if not any(tool.read_only for tool in learned.tools.values()):
            self.reporter.say(
                "No tool is declared read-only, so every call counts as a write. Declare the reads "
                "in your agent, or give `bdi import` a --tools file that marks them."
            )

    def judged(
        self, job: Job, trained: Trained, candidate: Manifest, gate_run: GateRun
    ) -> Manifest:
        """Run the gate, and return the candidate's manifest with the verdict and thresholds."""
        seen = set(trained.runs)
        requests = [
            (one.thread.exchanges[turn].request, "")
            for one in self.conversations
            for turn, run in one.taught.items()
            if run in seen
        ]
        words = calibrate(
            requests, self.parent.calibration.words if self.parent else frozenset(), []
        )
        candidate = candidate.model_copy(
            update={"transcript": job.transcript, "calibration": words}
        )
        on_logs = gate_run
        if self.tasks:  # The sandbox gives the verdict, and the logs only set the thresholds.
            gate_run = replace(gate_run, seconds=gate_run.seconds / 2)
            on_logs = replace(gate_run, incumbent=None)
        new, old = on_logs.trials(candidate, self._with_arrivals(job))
        turns = [trial.replayed for trial in new if trial.replayed]
        thresholds = calibrate_thresholds(turns, self.config.wrong_writes)
        if self.parent and self.lacks_easy_turns:
            thresholds = with_parent(thresholds, self.parent.thresholds)
        self.figures = figures_of(turns, behind_cascade(turns, MinConfidence.of(thresholds)))
        # If the candidate has no parent, the live adapter may have trained on held-out turns.
        old = old and ([trial for trial in old if trial.task not in self.live_runs] or old)
        if self.tasks:
            new, old = gate_run.trials(candidate, self.tasks)
        gate = gate_verdict(*gate_run.paired(new, old), self.config.min_success)
        gate["figures"] = self.figures.as_dict()
        return candidate.model_copy(update={"gate": gate, "thresholds": thresholds})

    def _with_arrivals(self, job: Job) -> HeldOut:
        """Add the conversations that began during the training to the held-out ones.

        No adapter has seen them, and the threshold for writes needs hundreds of turns.
        """
        assert job.transcript is not None
        if (logs := self.newer()) is None:
            return self.held_out
        learned = job.transcript.tools
        if any(learned[t.name].is_outdated(t) for t in logs.catalog if t.name in learned):
            return self.held_out
        arrived = [c for c in logs.conversations if c.taught and self.known.isdisjoint(c.run_ids)]
        if not arrived:
            return self.held_out
        self.reporter.say(f"{len(arrived):,} conversations that began meanwhile are held out too.")
        both = [*self.held_out.conversations, *arrived]
        random.Random(0).shuffle(both)  # The gate's time may end before all are replayed.
        return HeldOut(None, known=logs.catalog, conversations=both[: self.config.gate_tasks])

    def outcome(self, manifest: Manifest) -> list[str]:
        """Return the sentences to print after the gate's verdict."""
        assert self.figures is not None
        right, quiet = self.figures.right, self.figures.quiet
        alone = f"Alone, it makes just the logged calls in {right} of the held-out turns with calls"
        rest = f", and rightly makes no call in {quiet} of the others." if quiet.of else "."
        return [alone + rest, explain(manifest.thresholds), self.figures.in_words()]


def _opening(conversation: Conversation) -> str:
    return same_request(conversation.thread.exchanges[0].request)


def _without(reserved: set[str], conversation: Conversation) -> Conversation:
    """Leave the turns whose requests are reserved as context only."""

    def kept(turns: dict[int, str]) -> dict[int, str]:
        said = conversation.thread.exchanges
        return {
            at: run for at, run in turns.items() if same_request(said[at].request) not in reserved
        }

    corrections = tuple(_without(reserved, one) for one in conversation.corrections)
    taught, unjudged = kept(conversation.taught), kept(conversation.unjudged)
    return replace(conversation, taught=taught, unjudged=unjudged, corrections=corrections)


def _context_length(job: Job) -> int:
    try:
        config = AutoConfig.from_pretrained(job.base, revision=job.revision)
    except (OSError, ValueError) as error:
        raise BDIError(f"cannot load the model {job.base}: {str(error).splitlines()[0]}") from error
    return context_of(config)
