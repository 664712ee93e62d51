"""Chooses between transcripts and whole plans, and reads the data for a training."""

from functools import partial

from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_plugin import Store
from bdi_plugin.extend import BDIError, Logs, newest_runs, read_logs, store_version
from bdi_training.data.examples import lists_tools
from bdi_training.job import Requirements
from bdi_training.pipeline.config import TrainConfig
from bdi_training.pipeline.plans import PlanTraining
from bdi_training.pipeline.transcripts import TranscriptTraining
from bdi_training.reporter import ProgressReporter

_LEAST_SCORED = 25


def prepare(
    config: TrainConfig,
    parent: Manifest | None,
    needs: Requirements,
    store: Store,
    registry: Registry,
    reporter: ProgressReporter,
) -> PlanTraining | TranscriptTraining:
    """Choose transcripts, unless the method, the logs or the parent adapter needs whole plans."""
    wanted, staged = config.prompt_format, parent if parent and parent.transcript else None
    if wanted == "transcript" and not needs.reads_transcripts:
        raise BDIError(
            f"an adapter cannot learn from transcripts with the method {config.method}; "
            "use --prompt-format plan"
        )
    usual = (
        needs.reads_transcripts
        and not config.environment
        and (staged or not needs.prefers_plans)
        and not any(name in config.settings for name in needs.plan_settings)
    )
    if wanted is None and usual and parent and not staged:
        reporter.say(
            f"{parent.version} writes whole plans. With --fresh, training uses transcripts."
        )
    elif wanted == "transcript" or (wanted is None and usual):
        version, logs = store_version(store), _logs(config, store)
        few = needs.scored_runs == "never" and len(logs.conversations) < _LEAST_SCORED
        if few and not wanted:
            reporter.say("Too few runs are scored to gate on transcripts; --unscored adds others.")
        elif wanted or not lists_tools(len(logs.catalog), logs.catalogs):
            newer = partial(_logs_since, version, config, store)
            return TranscriptTraining(config, needs, staged, logs, registry, reporter, newer)
        else:
            reporter.say(
                "The tools change from run to run, so they are listed in a whole plan's prompt."
            )
    if staged:
        goes_on = wanted is None and needs.reads_transcripts and config.environment
        reporter.say(
            f"{staged.version} reads transcripts, so this training of plans starts afresh."
            + " To go on training it, give --prompt-format transcript." * bool(goes_on)
        )
    return PlanTraining(config, needs, None if staged else parent, store, registry, reporter)


def _logs(config: TrainConfig, store: Store) -> Logs:
    runs = newest_runs(store, config.namespace)
    return read_logs(*runs, unscored=config.unscored, mixed=config.all_namespaces)


def _logs_since(version: object, config: TrainConfig, store: Store) -> Logs | None:
    """Read the logs again if they have changed. A store that is down must not cost a training."""
    try:
        return None if store_version(store) == version else _logs(config, store)
    except BDIError:
        return None
