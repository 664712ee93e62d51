"""From logs to a live adapter: collect, train, gate, publish, promote."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from bdi_adapters.decoding.weights import release_memory
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry, fingerprint
from bdi_adapters.serving import model_name, same_model
from bdi_adapters.style import Style
from bdi_plugin import Store
from bdi_plugin.errors import BDIError
from bdi_plugin.plugins.manager import OFFLINE, choose, make_manager
from bdi_plugin.store.curves import Curves
from bdi_plugin.store.records import new_id
from bdi_plugin.transcripts.logs import newest_runs, read_logs
from bdi_training.conversations.training import TranscriptTraining
from bdi_training.examples import lists_tools
from bdi_training.learning.ranks import Ranks
from bdi_training.order import Order
from bdi_training.plan_training import PlanTraining
from bdi_training.screen import Screen
from bdi_training.trainers.job import Job, Trained
from bdi_training.trials import Contest

# The command ends within three minutes of its `minutes`, which leaves time to start and to publish.
_GATE_SECONDS, _LEAST_GATE_SECONDS = 155, 45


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
    able = getattr(trainer, "reads_transcripts", False)
    training = _prepare(order, None if order.fresh else incumbent, able, store, registry, screen)
    parent = training.parent
    with (
        tempfile.TemporaryDirectory() as scratch,
        _workshop(order, training, store, registry, ranks) as (checkpoints, name),
    ):
        curves = Curves(store)
        with screen.bar("Training") as progress:
            bare = Job(
                base=order.base,
                revision=parent.revision if parent else None,
                parent=registry.fetch(parent) if parent else None,
                examples=(),
                style=Style(),
                environment=order.environment,
                minutes=order.minutes,
                seed=order.seed,
                output=Path(scratch) / "adapter",
                say=screen.say,
                progress=progress,
                learned={run for m in registry.lineage(live if parent else None) for run in m.runs},
                settings=order.settings,
                curves=lambda *point: None if ranks.index else curves.add(name, *point),
                checkpoints=checkpoints,
                tensorboard=registry.home / "tensorboard" / name,
                wandb=order.wandb,
                vllm=order.vllm,
            )
            trained: Trained = trainer(job := training.supply(bare))
        if ranks.index:
            return None
        release_memory()  # The gate loads a model of its own.
        candidate = Manifest(
            base=model_name(order.base),
            revision=trained.revision,
            parent=parent.version if parent else None,
            method=trained.method,
            settings={**trained.settings, "training": name},
            style=trained.style or job.style,
            runs=trained.runs,
        )
        overrun = max(time.monotonic() - order.began - 60 * order.minutes, 0)
        seconds = max(_GATE_SECONDS - overrun, _LEAST_GATE_SECONDS)
        contest = Contest(job.output, incumbent, registry, screen, seconds)
        judged = training.judged(job, trained, candidate, contest)
        gate = {**(judged.gate or {}), "against": live}
        manifest = registry.publish(job.output, judged.model_copy(update={"gate": gate}))
    screen.say(f"Gate for {manifest.version} against {live or 'no adapter'}: {gate['summary']}.")
    if gate["passed"] and (order.promote or order.canary):
        registry.promote(manifest.version, share=order.canary)
        screen.say(f"{manifest.version} is {'the canary' if order.canary else 'live'}.")
    elif gate["passed"]:
        screen.say(f"To make it live: bdi adapters promote {manifest.version}")
    else:
        screen.say("What is live stays. More --minutes, or more right runs, may pass.")
    for sentence in training.outcome(manifest):
        screen.say(sentence)
    return manifest


def _prepare(
    order: Order,
    parent: Manifest | None,
    able: bool,
    store: Store,
    registry: Registry,
    screen: Screen,
) -> PlanTraining | TranscriptTraining:
    """Transcripts, unless something needs whole plans. `able` says if the method can read them."""
    wanted, possible = order.prompt_format, able and order.environment is None
    if wanted == "transcript" and not possible:
        raise BDIError(
            "only auto and sft learn from transcripts, and only from logs, without --env"
        )
    if wanted is None and possible and parent and not parent.transcript:
        screen.say(f"{parent.version} writes whole plans. With --fresh, training uses transcripts.")
    elif wanted != "plan" and possible:
        runs = newest_runs(store, order.namespace)
        logs = read_logs(*runs, unscored=order.unscored, mixed=order.all_namespaces)
        if wanted or not lists_tools(len(logs.catalog), logs.catalogs):
            kept = parent if parent and parent.transcript else None
            return TranscriptTraining(order, kept, logs, registry, screen)
        screen.say("The tools change from run to run, so they are listed in a whole plan's prompt.")
    if parent and parent.transcript:
        screen.say(f"{parent.version} reads transcripts, so this training of plans starts afresh.")
        parent = None
    return PlanTraining(order, parent, store, registry, screen)


@contextmanager
def _workshop(
    order: Order,
    training: PlanTraining | TranscriptTraining,
    store: Store,
    registry: Registry,
    ranks: Ranks,
) -> Iterator[tuple[Path, str]]:
    """The folder for checkpoints, and the training's id. The same order finds both again."""
    parent = training.parent
    environment = repr(type(order.environment))
    same = (order.method, model_name(order.base), parent and fingerprint(parent), environment)
    chosen = (order.namespace, order.all_namespaces, order.unscored, order.seed, order.settings)
    key = repr((same, chosen, order.minutes, store._location))
    if isinstance(training, TranscriptTraining):
        key += f"transcripts, with {sorted(order.host_only)} left to the host"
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
