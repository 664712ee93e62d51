"""Measures an adapter's thresholds again, on the back end that will serve it.

A server's quantisation and kernels move the confidences that the gate measured in this process.
"""

from bdi_adapters.calibration import novelty, threshold
from bdi_adapters.manifest import Manifest, Recalibration
from bdi_adapters.stages import MinConfidence
from bdi_training.evaluation.figures import figures_of
from bdi_training.evaluation.thresholds import behind_cascade, calibrate_thresholds, explain
from bdi_training.evaluation.trials import Trial

_USUAL_PRECISION = 0.95


def recalibration(manifest: Manifest, trials: list[Trial]) -> tuple[Recalibration, list[str]]:
    """Return the thresholds that the trials support, and sentences that describe them."""
    if manifest.transcript:
        turns = [trial.replayed for trial in trials if trial.replayed]
        found = calibrate_thresholds(turns, manifest.thresholds.wrong_writes)
        cut = behind_cascade(turns, MinConfidence.of(found))
        figures = figures_of(turns, cut)
        alone = f"Alone, it makes just the logged calls in {figures.right} of the turns with calls."
        return Recalibration(thresholds=found, trials=[]), [
            alone,
            explain(found),
            figures.in_words(),
        ]
    known = manifest.calibration
    familiar = [
        (trial.confidence, trial.success)
        for trial in trials
        if novelty(known.words, trial.request, trial.output) <= known.novelty
    ]
    made = Recalibration(thresholds=manifest.thresholds, trials=sorted(familiar, reverse=True))
    least = threshold(made.applied(manifest).calibration, _USUAL_PRECISION)
    kept = sum(confidence >= least for confidence, _ in familiar)
    return made, [
        f"It solves {sum(trial.success for trial in trials):,} of {len(trials):,} tasks. "
        f"At a precision of {_USUAL_PRECISION}, the cascade keeps {kept:,} of its plans."
    ]
