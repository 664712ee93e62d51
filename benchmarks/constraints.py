"""500 samples from the untrained model under the grammar, beside 100 without it."""

from collections import Counter

import torch

from bdi_adapters.backend import Request, Weights
from bdi_adapters.decoding.engine import Engine
from bdi_adapters.grammar import Language
from bdi_plugin import verify
from benchmarks.harness import report
from benchmarks.serving import CATALOG, DESK
from tests.models import BASE


def sample(engine: Engine, language: Language | None, count: int) -> Counter[str]:
    """The prompt names no tool, so that all the work is left to the grammar."""
    chats = [
        [
            {"role": "system", "content": "Write the calls, one a line."},
            {"role": "user", "content": t.request},
        ]
        for t in DESK.tasks("test")[: count // 10]
    ]
    futures = [engine.complete(Request(c, 48, 1.0, language)) for c in chats for _ in range(10)]
    counts = Counter[str]()
    for made in (future.result() for future in futures):
        problems = [] if made.cut_off else verify(made.text, CATALOG).problems
        kind = "no_steps" if made.text == "pass" else "valid"
        counts["cut_off" if made.cut_off else problems[0].code if problems else kind] += 1
    return counts


if __name__ == "__main__":
    torch.manual_seed(0)
    untrained = Engine(Weights(BASE))
    report("constrained", **sample(untrained, Language(CATALOG, opening=False), 500))
    report("free", **sample(untrained, None, 100))
