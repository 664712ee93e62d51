"""From logs to a live adapter: collect, train, gate, publish, promote."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bdi_adapters.calibration import calibrate
from bdi_adapters.manifest import Manifest
from bdi_adapters.planner import LocalPlanner
from bdi_adapters.registry import Registry, fingerprint
from bdi_adapters.serving import model_name, same_model
from bdi_adapters.tokens import tokens_of
from bdi_plugin import Store
from bdi_plugin.errors import BDIError
from bdi_plugin.plugins.manager import OFFLINE, choose, make_manager
from bdi_plugin.store.curves import Curves
from bdi_plugin.store.records import new_id
from bdi_training.environments.references import references
from bdi_training.evaluation import Trial
from bdi_training.examples import room_for, style_for
from bdi_training.gate import judge
from bdi_training.heldout import HeldOut, Selection, divide
from bdi_training.learning.ranks import Ranks
from bdi_training.screen import Screen
from bdi_training.trainers.job import Job, Trained


@dataclass(frozen=True, kw_only=True)
class Order(Selection):
    """What `bdi train` was asked for."""

    method: str
    base: str
    minutes: float
    promote: bool = False
    canary: float | None = None
    fresh: bool = False
    min_success: float = 0.0
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    wandb: bool = False
    vllm: Sequence[str] = ()


def run_training(order: Order, store: Store, registry: Registry, screen: Screen) -> Manifest | None:
    """The candidate is published whatever the gate says, with the verdict in its manifest.

    Of several ranks, only the first gates and publishes. The others return None.
    """
    trainer = choose(make_manager(OFFLINE).hook.bdi_trainers(), order.method, "training method")
    if order.canary is not None and not 0 < order.canary < 1:
        raise BDIError("a canary's share is between 0 and 1")
    ranks = Ranks()
    screen.console.quiet = bool(ranks.index)
    live = ranks.first(registry.live())
    incumbent = registry.manifest(live) if live else None
    if incumbent and not order.fresh and not same_model(incumbent.base, order.base):
        raise BDIError(
            f"the live adapter is for {incumbent.base}; pass --fresh to start on {order.base}"
        )
    parent = None if order.fresh else incumbent
    unlabelled = order.method in ("ttrl", "sdpo") or (order.method == "auto" and bool(parent))
    dataset, held_out, reserved = divide(order, store, registry, screen, unlabelled=unlabelled)
    unread = order.method == "ttrl" and parent  # It must learn without them.
    given = references(order.environment, reserved) if order.environment and not unread else []
    imitates = order.method in ("sft", "auto")
    style = style_for(dataset.examples, given, parent.style if parent else None, relearn=imitates)

    with (
        tempfile.TemporaryDirectory() as scratch,
        _workshop(order, parent, store, registry, ranks) as kept,
    ):
        checkpoints, name = kept
        curves = Curves(store)
        with screen.bar("Training") as progress:
            job = Job(
                base=order.base,
                revision=parent.revision if parent else None,
                parent=registry.fetch(parent) if parent else None,
                examples=dataset.examples,
                style=style,
                environment=order.environment,
                minutes=order.minutes,
                seed=order.seed,
                output=Path(scratch) / "adapter",
                say=screen.say,
                progress=progress,
                references=given,
                fixes=dataset.fixes,
                traffic=dataset.traffic,
                learned={run for m in registry.lineage(live if parent else None) for run in m.runs},
                reserved=reserved,
                settings=order.settings,
                curves=lambda *point: None if ranks.index else curves.add(name, *point),
                checkpoints=checkpoints,
                tensorboard=registry.home / "tensorboard" / name,
                wandb=order.wandb,
                vllm=order.vllm,
            )
            trained: Trained = trainer(job)
        if ranks.index:
            return None
        candidate = Manifest(
            base=model_name(order.base),
            revision=trained.revision,
            parent=parent.version if parent else None,
            method=trained.method,
            settings={**trained.settings, "training": name},
            style=trained.style or job.style,
            runs=trained.runs,
        )
        new, old = _trials(job, candidate, incumbent, registry, held_out, screen)
        seen = set(trained.runs)
        taught = {
            e.request: e.plan.to_text() for e in job.examples if e.run_id in seen and not e.goal
        }
        calibration = calibrate(
            {**dict(trained.practised), **taught}.items(),
            parent.calibration.words if parent else frozenset(),
            [(trial.request, trial.output, trial.confidence, trial.success) for trial in new],
        )
        gate = {**judge(new, old, order.min_success), "against": live}
        judged = candidate.model_copy(update={"gate": gate, "calibration": calibration})
        manifest = registry.publish(job.output, judged)

    screen.say(
        f"Gate for {manifest.version} against {live or 'the base model'}: {gate['summary']}."
    )
    if gate["passed"] and (order.promote or order.canary):
        registry.promote(manifest.version, share=order.canary)
        screen.say(f"{manifest.version} is {'the canary' if order.canary else 'live'}.")
    elif gate["passed"]:
        screen.say(f"To make it live: bdi adapters promote {manifest.version}")
    else:
        screen.say("What is live stays. More --minutes, or more right runs, may pass.")
    return manifest


@contextmanager
def _workshop(
    order: Order, parent: Manifest | None, store: Store, registry: Registry, ranks: Ranks
) -> Iterator[tuple[Path, str]]:
    """The folder for checkpoints, and the training's id. The same order finds both again."""
    environment = repr(type(order.environment))
    same = (order.method, model_name(order.base), parent and fingerprint(parent), environment)
    chosen = (order.namespace, order.all_namespaces, order.unscored, order.seed, order.settings)
    key = repr((same, chosen, order.minutes, store._location))
    folder = registry.home / "checkpoints" / hashlib.sha256(key.encode()).hexdigest()[:12]
    if ranks.index:
        yield folder, ranks.first("")
        return
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise BDIError(
            "the same training is under way; give another --seed to run a second"
        ) from None
    try:
        if not any(folder.glob("**/*.pt")) or not (folder / "id").exists():
            (folder / "id").write_text(new_id())
        yield folder, ranks.first((folder / "id").read_text())
        shutil.rmtree(folder)
    finally:
        lock.release()


def _trials(
    job: Job,
    candidate: Manifest,
    incumbent: Manifest | None,
    registry: Registry,
    held_out: HeldOut,
    screen: Screen,
) -> list[list[Trial]]:
    """The candidate is loaded from its files, just as an agent will load it."""
    staging = Registry(job.output.with_name("staging"))
    known = [*job.examples, *job.references, *held_out.examples]
    longest = room_for(known, candidate.style, tokens_of(job.base, job.revision).encode)
    sides = {
        "the candidate": (job.base, staging, staging.publish(job.output, candidate).version),
        **(
            {incumbent.version: (incumbent.base, registry, incumbent.version)}
            if incumbent
            else {"the base model": (job.base, registry, None)}
        ),
    }
    found = []
    for title, (base, place, version) in sides.items():
        planner = LocalPlanner(
            base, registry=place.location, home=registry.home, adapter=version, max_tokens=longest
        )
        found.append(screen.gather(f"Gate: {title}", held_out.trials(planner), len(held_out)))
    return found
