"""The cascade's coverage and precision, on familiar, rephrased and off-topic requests."""

import logging
import random
from dataclasses import replace

from bdi_adapters import LocalPlanner
from bdi_adapters.calibration import novelty, threshold
from bdi_training.evaluation import in_environment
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
    mixed = [
        *(replace(task, category="familiar") for task in DESK.tasks("test")),
        *(replace(task, category="rephrased") for task in DESK.tasks("unseen")[:100]),
        *(
            replace(chat, request=t.format(**v), category="off_topic")
            for t in OFF_TOPIC
            for v in values
        ),
    ]
    trials = list(
        in_environment(LocalPlanner(weights.base, registry=registry.location), DESK, mixed)
    )
    seen = registry.manifest(weights.name).calibration
    familiar = [t for t in trials if novelty(seen.words, t.request, t.output) <= seen.novelty]

    def line(title: str, kept: list) -> None:
        kinds = {
            k: sum(t.category == k for t in kept) for k in ("familiar", "rephrased", "off_topic")
        }
        precision = sum(t.success for t in kept) / max(len(kept), 1)
        report(title, coverage=len(kept) / len(trials), precision=precision, **kinds)

    line("no cascade", trials)
    for least in (0.5, 0.8, 0.95, 0.99):
        line(f"confidence {least} alone", [t for t in trials if t.confidence >= least])
    for wanted in (0.8, 0.9, 0.95, 0.97, 0.99):
        line(
            f"cascade at {wanted}", [t for t in familiar if t.confidence >= threshold(seen, wanted)]
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    measure()
