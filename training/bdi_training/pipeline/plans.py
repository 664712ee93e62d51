"""The data and the gate for an adapter that writes a whole plan for each request."""

from dataclasses import replace

from bdi_adapters.calibration import calibrate
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_adapters.tokens import tokens_of
from bdi_plugin import Store
from bdi_training.data.examples import prompt_format_for, token_limit_for
from bdi_training.data.references import references
from bdi_training.evaluation.gate import gate_verdict
from bdi_training.evaluation.gate_run import GateRun
from bdi_training.evaluation.heldout import HeldOut, divide
from bdi_training.job import Job, Requirements, Trained
from bdi_training.pipeline.config import TrainConfig
from bdi_training.reporter import ProgressReporter


class PlanTraining:
    """Prepares the examples for training on whole plans, and gates the trained adapter."""

    def __init__(
        self,
        config: TrainConfig,
        needs: Requirements,
        parent: Manifest | None,
        store: Store,
        registry: Registry,
        reporter: ProgressReporter,
    ) -> None:
        self.config, self.needs, self.parent = config, needs, parent
        unlabelled = needs.scored_runs == "never" or (
            needs.scored_runs == "to start" and bool(parent)
        )
        self.dataset, self.held_out, self.reserved = divide(
            config, store, registry, reporter, unlabelled=unlabelled
        )
        live = registry.live()
        if live and registry.manifest(live).transcript and not config.environment:
            # That adapter plans in stages, so only a replay of whole turns is fair to it.
            self.held_out = HeldOut.of_runs(self.dataset.held_runs, config)

    def supply(self, job: Job) -> Job:
        """Return the job with its examples added, and a prompt format that suits them."""
        config, parent, dataset = self.config, self.parent, self.dataset
        withheld = self.needs.reference_plans == "to start" and parent
        environment = None if withheld else config.environment
        given = references(environment, self.reserved) if environment else []
        return replace(
            job,
            examples=dataset.examples,
            style=prompt_format_for(
                dataset.examples,
                given,
                parent.style if parent else None,
                relearn=self.needs.chooses_prompt,
            ),
            references=given,
            fixes=dataset.fixes,
            traffic=dataset.traffic,
            reserved=self.reserved,
        )

    def judged(
        self, job: Job, trained: Trained, candidate: Manifest, gate_run: GateRun
    ) -> Manifest:
        """Run the gate, and return the candidate's manifest with the verdict and calibration."""
        known = [*job.examples, *job.references, *self.held_out.examples]
        longest = token_limit_for(known, candidate.style, tokens_of(job.base, job.revision).encode)
        new, old = gate_run.trials(candidate, self.held_out, max_tokens=longest)
        seen = set(trained.runs)
        taught = {
            e.request: e.plan.to_text() for e in job.examples if e.run_id in seen and not e.goal
        }
        calibration = calibrate(
            {**dict(trained.practised), **taught}.items(),
            self.parent.calibration.words if self.parent else frozenset(),
            [(trial.request, trial.output, trial.confidence, trial.success) for trial in new],
        )
        gate = gate_verdict(*gate_run.paired(new, old), self.config.min_success)
        return candidate.model_copy(update={"gate": gate, "calibration": calibration})

    def outcome(self, manifest: Manifest) -> list[str]:
        """Return the sentences to print after the gate's verdict. Whole plans have none."""
        return []
