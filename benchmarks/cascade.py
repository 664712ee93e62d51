"""The cascade's coverage and precision, on familiar, rephrased and off-topic requests."""

import logging
import random
from dataclasses import replace

from bdi_adapters import LocalPlanner
from bdi_adapters.calibration import novelty, threshold
from bdi_training.evaluation.trials import in_environment
from benchmarks.harness import report
from benchmarks.serving import DESK, demo_adapter

# Model-written. The desk has no tool for any of them, so every plan with a step is wrong.
OFF_TOPIC = (
    "Delete the account of {email}",
    "Write a poem about order {order}",
    "Do not refund {order}",
    "What is the capital of Peru?",
    "Change the password for {email}",
    "Translate the invoice for {order} into French",
    "Book me a flight to Oslo",
    "Why was {order} so late?",
    "Merge {email} with the other account",
    "Give the money to the team",
)


def measure() -> None:
    registry, weights = demo_adapter()
    chat, rng = next(t for t in DESK.tasks("test") if t.category == "no-tool"), random.Random(0)
    values = [
        {"email": rng.choice([*chat.data.customers]), "order": rng.choice([*chat.data.orders])}
        for _ in range(5)
    ]
    mixed = {
        "familiar": DESK.tasks("test"),
        "rephrased": DESK.tasks("unseen")[:100],
        "off_topic": [replace(chat, request=t.format(**v)) for t in OFF_TOPIC for v in values],
    }
    planner = LocalPlanner(weights.base, registry=registry.location)
    trials = [
        trial._replace(category=kind)
        for kind, tasks in mixed.items()
        for trial in in_environment(planner, DESK, tasks)
    ]
    calibration = registry.manifest(weights.name).calibration
    familiar = [
        t for t in trials if novelty(calibration.words, t.request, t.output) <= calibration.novelty
    ]

    def line(title: str, kept: list) -> None:
        kinds = {kind: sum(t.category == kind for t in kept) for kind in mixed}
        precision = sum(t.success for t in kept) / max(len(kept), 1)
        report(title, coverage=len(kept) / len(trials), precision=precision, **kinds)

    line("no cascade", trials)
    for least in (0.8, 0.95):
        line(f"confidence {least} alone", [t for t in trials if t.confidence >= least])
    for wanted in (0.8, 0.9, 0.95, 0.97):
        line(
            f"cascade at {wanted}",
            [t for t in familiar if t.confidence >= threshold(calibration, wanted)],
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    measure()
