"""From logs to a live adapter: collect, train, gate, publish, promote."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from bdi_adapters.calibration import calibrate
from bdi_adapters.manifest import Manifest
from bdi_adapters.planner import LocalPlanner
from bdi_adapters.registry import Registry
from bdi_adapters.serving import model_name, same_model
from bdi_plugin import Store
from bdi_plugin.errors import BDIError
from bdi_plugin.plugins.manager import OFFLINE, choose, make_manager
from bdi_training.dataset import Example, collect, is_held_out, style_for
from bdi_training.environments.types import Environment
from bdi_training.gate import judge
from bdi_training.heldout import HeldOut, reserved_requests
from bdi_training.screen import Screen
from bdi_training.trainers.job import Job


@dataclass(frozen=True, kw_only=True)
class Order:
    """What `bdi train` was asked for."""

    method: str
    base: str
    minutes: float
    environment: Environment | None = None
    promote: bool = False
    canary: float | None = None
    fresh: bool = False
    namespace: str | None = None
    all_namespaces: bool = False
    unscored: bool = False
    min_success: float = 0.0
    gate_tasks: int = 200
    seed: int = 0


def run_training(order: Order, store: Store, registry: Registry, screen: Screen) -> Manifest:
    """The candidate is published whatever the gate says, with the verdict in its manifest."""
    trainer = choose(make_manager(OFFLINE).hook.bdi_trainers(), order.method, "training method")
    if order.canary is not None and not 0 < order.canary < 1:
        raise BDIError("a canary's share is between 0 and 1")
    live = registry.live()
    incumbent = registry.manifest(live) if live else None
    if incumbent and not order.fresh and not same_model(incumbent.base, order.base):
        raise BDIError(
            f"the live adapter is for {incumbent.base}; pass --fresh to start on {order.base}"
        )
    parent = None if order.fresh else incumbent
    examples, held_out = prepare(order, store, registry, screen)
    style = style_for(examples)

    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "adapter"
        with screen.bar("Training") as progress:
            trained = trainer(
                Job(
                    base=order.base,
                    revision=parent.revision if parent else None,
                    parent=registry.fetch(parent) if parent else None,
                    examples=examples,
                    style=style,
                    environment=order.environment,
                    minutes=order.minutes,
                    seed=order.seed,
                    output=output,
                    say=screen.say,
                    progress=progress,
                )
            )
        manifest = Manifest(
            base=model_name(order.base),
            parent=parent.version if parent else None,
            style=style,
            **trained._asdict(),
        )
        # The candidate is loaded from its files, just as an agent will load it.
        staging = Registry(Path(scratch) / "staging")
        staged = staging.publish(output, manifest).version
        longest = max(len(example.plan.to_text()) for example in examples) // 2 + 32
        planners = {
            "the candidate": LocalPlanner(
                order.base, registry=staging.location, adapter=staged, max_tokens=longest
            ),
            live or "the base model": LocalPlanner(
                incumbent.base if incumbent else order.base,
                registry=registry.location,
                home=registry.home,
                adapter=live,
                max_tokens=longest,
            ),
        }
        new, old = (
            screen.gather(f"Gate: {name}", held_out.trials(planners.pop(name)), len(held_out))
            for name in list(planners)
        )
        gate = {**judge(new, old, order.min_success), "against": live}
        seen = set(trained.runs)
        calibration = calibrate(
            ((e.request, e.plan.to_text()) for e in examples if e.run_id in seen),
            parent.calibration.words if parent else frozenset(),
            [(trial.request, trial.output, trial.confidence, trial.success) for trial in new],
        )
        judged = manifest.model_copy(update={"gate": gate, "calibration": calibration})
        manifest = registry.publish(output, judged)

    screen.say(f"Gate for {manifest.version}: {gate['summary']}.")
    if gate["passed"] and (order.promote or order.canary):
        registry.promote(manifest.version, share=order.canary)
        screen.say(f"{manifest.version} is {'the canary' if order.canary else 'live'}.")
    elif gate["passed"]:
        screen.say(f"To make it live: bdi adapters promote {manifest.version}")
    return manifest


def prepare(
    order: Order, store: Store, registry: Registry, screen: Screen
) -> tuple[list[Example], HeldOut]:
    """The examples to train on, and the tasks for the gate. No request is in both."""
    dataset = collect(
        store.runs(namespace=order.namespace),
        reserved=reserved_requests(order.environment),
        unscored=order.unscored,
        mixed=order.all_namespaces,
    )
    screen.say(dataset.describe())
    if not dataset.examples:
        raise BDIError(
            'there is nothing to train on; log runs with BDIMiddleware(mode="observe") '
            "or `bdi import`, then score the right ones with `bdi feedback`"
        )
    if order.environment is not None:
        return dataset.examples, HeldOut.of_environment(order.environment, "dev", order.gate_tasks)
    learned = {run for manifest in registry.lineage(registry.live()) for run in manifest.runs}
    held = [e for e in dataset.examples if is_held_out(e) and e.run_id not in learned]
    examples = [example for example in dataset.examples if not is_held_out(example)]
    return examples, HeldOut.of_logs(held if examples else [], dataset.examples, order.gate_tasks)
