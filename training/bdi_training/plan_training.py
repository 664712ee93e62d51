"""The data and the gate for an adapter that writes a whole plan for each request."""

from dataclasses import replace

from bdi_adapters.calibration import calibrate
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_adapters.tokens import tokens_of
from bdi_plugin import Store
from bdi_training.environments.references import references
from bdi_training.examples import room_for, style_for
from bdi_training.gate import judge
from bdi_training.heldout import HeldOut, divide
from bdi_training.order import Order
from bdi_training.screen import Screen
from bdi_training.trainers.job import Job, Trained
from bdi_training.trials import Contest


class PlanTraining:
    def __init__(
        self,
        order: Order,
        parent: Manifest | None,
        store: Store,
        registry: Registry,
        screen: Screen,
    ) -> None:
        self.order, self.parent = order, parent
        unlabelled = order.method in ("ttrl", "sdpo") or (order.method == "auto" and bool(parent))
        self.dataset, self.held_out, self.reserved = divide(
            order, store, registry, screen, unlabelled=unlabelled
        )
        live = registry.live()
        if live and registry.manifest(live).transcript and not order.environment:
            # That adapter plans in stages, so only a replay of whole turns is fair to it.
            self.held_out = HeldOut.of_runs(self.dataset.held_runs, order)

    def supply(self, job: Job) -> Job:
        """The job with its examples, and the prompt style that suits them."""
        order, parent, dataset = self.order, self.parent, self.dataset
        unread = order.method == "ttrl" and parent  # It must learn without them.
        environment = None if unread else order.environment
        given = references(environment, self.reserved) if environment else []
        imitates = order.method in ("sft", "auto")
        return replace(
            job,
            examples=dataset.examples,
            style=style_for(
                dataset.examples, given, parent.style if parent else None, relearn=imitates
            ),
            references=given,
            fixes=dataset.fixes,
            traffic=dataset.traffic,
            reserved=self.reserved,
        )

    def judged(self, job: Job, trained: Trained, candidate: Manifest, contest: Contest) -> Manifest:
        """The candidate with its gate's verdict and its calibration."""
        known = [*job.examples, *job.references, *self.held_out.examples]
        longest = room_for(known, candidate.style, tokens_of(job.base, job.revision).encode)
        new, old = contest.trials(candidate, self.held_out, max_tokens=longest)
        seen = set(trained.runs)
        taught = {
            e.request: e.plan.to_text() for e in job.examples if e.run_id in seen and not e.goal
        }
        calibration = calibrate(
            {**dict(trained.practised), **taught}.items(),
            self.parent.calibration.words if self.parent else frozenset(),
            [(trial.request, trial.output, trial.confidence, trial.success) for trial in new],
        )
        gate = judge(*contest.paired(new, old), self.order.min_success)
        return candidate.model_copy(update={"gate": gate, "calibration": calibration})

    def outcome(self, manifest: Manifest) -> list[str]:
        """What to tell the user beside the gate's verdict."""
        return []
