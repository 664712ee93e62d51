"""From logs to a live adapter: collect, train, gate, publish, promote."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from bdi_adapters.decoding.weights import release_memory
from bdi_adapters.manifest import Manifest
from bdi_adapters.prompt_format import PromptFormat
from bdi_adapters.registry import Registry, fingerprint
from bdi_adapters.serving import model_name, same_model
from bdi_plugin import Store
from bdi_plugin.extend import (
    OFFLINE,
    BDIError,
    Curves,
    choose_offer,
    location_of,
    make_manager,
    new_id,
)
from bdi_training.evaluation.gate_run import GateRun
from bdi_training.job import Job, Requirements, Trained, Trainer
from bdi_training.optim.ranks import Ranks
from bdi_training.pipeline.config import OutdatedError, TrainConfig
from bdi_training.pipeline.plans import PlanTraining
from bdi_training.pipeline.preparing import prepare
from bdi_training.pipeline.status import Status
from bdi_training.pipeline.transcripts import TranscriptTraining
from bdi_training.reporter import ProgressReporter

_LEAST_GATE_SECONDS = 45


def run_training(
    config: TrainConfig,
    store: Store,
    registry: Registry,
    reporter: ProgressReporter,
    trainer: Trainer | None = None,
) -> Manifest | None:
    """Train an adapter, gate it, publish it and, if it passes and `config` asks, promote it.

    The adapter is published even if the gate refuses it, and its manifest holds the verdict. With
    several ranks, only the first gates, publishes and returns the manifest. The others return None.
    By default, the `trainer` is the one that `config.method` names.
    """
    ranks = Ranks()
    reporter.console.quiet = bool(ranks.index)
    status = Status(Curves(store, registry.agent), stored=not ranks.index)
    with status.following(reporter):
        offers = make_manager(OFFLINE).hook.bdi_trainers()
        trainer = trainer or choose_offer(offers, config.method, "training method")
        return _run(config, trainer, store, registry, reporter, status, ranks)


def _run(
    config: TrainConfig,
    trainer: Trainer,
    store: Store,
    registry: Registry,
    reporter: ProgressReporter,
    status: Status,
    ranks: Ranks,
) -> Manifest | None:
    if config.canary is not None and not 0 < config.canary < 1:
        raise BDIError("a canary's share is between 0 and 1")
    live = ranks.first(registry.live())
    incumbent = registry.manifest(live) if live else None
    if incumbent and not config.fresh and not same_model(incumbent.base, config.base):
        raise BDIError(
            f"the live adapter is for {incumbent.base}; pass --fresh to start on {config.base}"
        )
    needs = Requirements.of(trainer)
    training = prepare(
        config, None if config.fresh else incumbent, needs, store, registry, reporter
    )
    parent = training.parent
    with (
        tempfile.TemporaryDirectory() as scratch,
        _checkpoint_folder(config, training, store, registry, ranks) as (checkpoints, name),
    ):
        curves, status.training = status.curves, name
        status.update("Training", 0, 60 * config.minutes)
        with reporter.bar("Training") as bar:

            def progress(done: float, words: str) -> None:
                bar(done, words)
                config.each_step()

            bare = Job(
                base=config.base,
                revision=parent.revision if parent else None,
                parent=registry.fetch(parent) if parent else None,
                examples=(),
                style=PromptFormat(),
                environment=config.environment,
                minutes=config.minutes,
                seed=config.seed,
                output=Path(scratch) / "adapter",
                say=reporter.say,
                progress=progress,
                learned={run for m in registry.lineage(live if parent else None) for run in m.runs},
                settings=config.settings,
                curves=lambda *point: None if ranks.index else curves.add(name, *point),
                checkpoints=checkpoints,
                tensorboard=registry.home / "tensorboard" / name,
                wandb=config.wandb,
                vllm=config.vllm,
            )
            trained: Trained = trainer(job := training.supply(bare))
        if ranks.index:
            return None
        job = replace(job, transcript=trained.transcript or job.transcript)
        release_memory()  # The gate loads a model of its own.
        candidate = Manifest(
            base=model_name(config.base),
            revision=trained.revision,
            parent=parent.version if parent else None,
            method=trained.method,
            settings={**trained.settings, "training": name, **config.labels},
            style=trained.style or job.style,
            runs=trained.runs,
        )
        overrun = max(time.monotonic() - config.began - 60 * config.minutes, 0)
        seconds = max(config.gate_seconds - overrun, _LEAST_GATE_SECONDS)
        gate_run = GateRun(job.output, incumbent, registry, reporter, seconds)
        judged = training.judged(job, trained, candidate, gate_run)
        gate = {**(judged.gate or {}), "against": live}
        manifest = registry.publish(job.output, judged.model_copy(update={"gate": gate}))
    reporter.say(f"Gate for {manifest.version} against {live or 'no adapter'}: {gate['summary']}.")
    if gate["passed"] and (config.promote or config.canary):
        registry.promote(manifest.version, share=config.canary)
        reporter.say(f"{manifest.version} is {'the canary' if config.canary else 'live'}.")
    for sentence in training.outcome(manifest):
        reporter.say(sentence)
    return manifest


@contextmanager
def _checkpoint_folder(
    config: TrainConfig,
    training: PlanTraining | TranscriptTraining,
    store: Store,
    registry: Registry,
    ranks: Ranks,
) -> Iterator[tuple[Path, str]]:
    """Lock and yield the checkpoint folder, with the training's id.

    The folder is named by a hash of the configuration, so the same command resumes with the same
    folder and id. It is deleted when the training ends without an error, or is outdated.
    """
    parent = training.parent
    environment = repr(type(config.environment))
    same = (config.method, model_name(config.base), parent and fingerprint(parent), environment)
    chosen = (
        config.namespace,
        config.all_namespaces,
        config.unscored,
        config.seed,
        config.settings,
    )
    key = repr((same, chosen, config.minutes, location_of(store))) + registry.agent
    if isinstance(training, TranscriptTraining):
        key += f"transcripts, with {sorted(config.host_only)} left to the host"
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
    except OutdatedError:
        shutil.rmtree(folder)
        raise
    finally:
        lock.release()
