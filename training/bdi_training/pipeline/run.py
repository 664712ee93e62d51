"""From logs to a live adapter: collect, train, gate, publish, promote."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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
    Logs,
    choose_offer,
    location_of,
    make_manager,
    new_id,
    newest_runs,
    read_logs,
    store_version,
)
from bdi_training.data.examples import lists_tools
from bdi_training.evaluation.gate_run import GateRun
from bdi_training.job import Job, Requirements, Trained
from bdi_training.optim.ranks import Ranks
from bdi_training.pipeline.config import TrainConfig
from bdi_training.pipeline.plans import PlanTraining
from bdi_training.pipeline.status import Status
from bdi_training.pipeline.transcripts import TranscriptTraining
from bdi_training.reporter import ProgressReporter

_LEAST_GATE_SECONDS = 45


def run_training(
    config: TrainConfig, store: Store, registry: Registry, reporter: ProgressReporter
) -> Manifest | None:
    """Train an adapter, gate it, publish it and, if it passes and `config` asks, promote it.

    The adapter is published even if the gate refuses it, and its manifest holds the verdict. With
    several ranks, only the first gates, publishes and returns the manifest. The others return None.
    """
    ranks = Ranks()
    reporter.console.quiet = bool(ranks.index)
    status = Status(Curves(store, registry.agent), stored=not ranks.index)
    with status.following(reporter):
        return _run(config, store, registry, reporter, status, ranks)


def _run(
    config: TrainConfig,
    store: Store,
    registry: Registry,
    reporter: ProgressReporter,
    status: Status,
    ranks: Ranks,
) -> Manifest | None:
    trainer = choose_offer(
        make_manager(OFFLINE).hook.bdi_trainers(), config.method, "training method"
    )
    if config.canary is not None and not 0 < config.canary < 1:
        raise BDIError("a canary's share is between 0 and 1")
    live = ranks.first(registry.live())
    incumbent = registry.manifest(live) if live else None
    if incumbent and not config.fresh and not same_model(incumbent.base, config.base):
        raise BDIError(
            f"the live adapter is for {incumbent.base}; pass --fresh to start on {config.base}"
        )
    needs = Requirements.of(trainer)
    training = _prepare(
        config, None if config.fresh else incumbent, needs, store, registry, reporter
    )
    parent = training.parent
    with (
        tempfile.TemporaryDirectory() as scratch,
        _checkpoint_folder(config, training, store, registry, ranks) as (checkpoints, name),
    ):
        curves, status.training = status.curves, name
        status.update("Training", 0, 60 * config.minutes)
        with reporter.bar("Training") as progress:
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
    elif gate["passed"]:
        reporter.say(f"To make it live: bdi adapters promote {manifest.version}")
    else:
        reporter.say("What is live stays. More --minutes, or more right runs, may pass.")
    for sentence in training.outcome(manifest):
        reporter.say(sentence)
    return manifest


def _prepare(
    config: TrainConfig,
    parent: Manifest | None,
    needs: Requirements,
    store: Store,
    registry: Registry,
    reporter: ProgressReporter,
) -> PlanTraining | TranscriptTraining:
    """Choose transcripts, unless the method, the logs or the parent adapter needs whole plans."""
    wanted, possible = config.prompt_format, needs.reads_transcripts and config.environment is None
    if wanted == "transcript" and not possible:
        cause = "with --env" if needs.reads_transcripts else f"with the method {config.method}"
        raise BDIError(
            f"an adapter cannot learn from transcripts {cause}; use --prompt-format plan"
        )
    if wanted is None and possible and parent and not parent.transcript:
        reporter.say(
            f"{parent.version} writes whole plans. With --fresh, training uses transcripts."
        )
    elif wanted != "plan" and possible:
        version, runs = store_version(store), newest_runs(store, config.namespace)
        logs = read_logs(*runs, unscored=config.unscored, mixed=config.all_namespaces)
        if wanted or not lists_tools(len(logs.catalog), logs.catalogs):
            kept = parent if parent and parent.transcript else None
            newer = partial(_logs_since, version, config, store)
            return TranscriptTraining(config, kept, logs, registry, reporter, newer)
        reporter.say(
            "The tools change from run to run, so they are listed in a whole plan's prompt."
        )
    if parent and parent.transcript:
        reporter.say(
            f"{parent.version} reads transcripts, so this training of plans starts afresh."
        )
        parent = None
    return PlanTraining(config, needs, parent, store, registry, reporter)


def _logs_since(version: object, config: TrainConfig, store: Store) -> Logs | None:
    """Read the logs again if they have changed. A store that is down must not cost a training."""
    try:
        if store_version(store) == version:
            return None
        runs = newest_runs(store, config.namespace)
        return read_logs(*runs, unscored=config.unscored, mixed=config.all_namespaces)
    except BDIError:
        return None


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
    folder and id. It is deleted when the training ends without an error.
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
    finally:
        lock.release()
