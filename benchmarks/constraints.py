"""Counts the untrained model's faulty plans: 500 samples with the grammar, and 50 without."""

from collections import Counter

import torch

from bdi_adapters.backend import Request, Weights
from bdi_adapters.decoding.engine import Engine
from bdi_adapters.grammar import GrammarState
from bdi_plugin import verify
from bdi_plugin.prompts import briefing
from benchmarks.harness import report
from benchmarks.serving import CATALOG, DESK
from tests.models import BASE


def sample(engine: Engine, grammar: GrammarState | None, count: int) -> Counter[str]:
    """Sample plans and count their problems. If one is cut off, its whole lines are checked."""
    system = {"role": "system", "content": briefing(CATALOG, {}, stepwise=False)}
    chats = [
        [system, {"role": "user", "content": t.request}] for t in DESK.tasks("test")[: count // 10]
    ]
    futures = [engine.complete(Request(c, 64, 1.0, grammar)) for c in chats for _ in range(10)]
    counts = Counter(whole=0, cut_off=0, lines_checked=0, faulty=0)
    for made in (future.result() for future in futures):
        text = made.text.rpartition("\n")[0] if made.cut_off else made.text
        problems = verify(text, CATALOG).problems if text else []
        counts.update({"cut_off" if made.cut_off else "whole": 1}, faulty=bool(problems))
        counts.update({problem.code for problem in problems}, lines_checked=len(text.splitlines()))
    return counts


if __name__ == "__main__":
    torch.manual_seed(0)
    untrained = Engine(Weights(BASE))
    report("constrained", **sample(untrained, GrammarState(CATALOG), 500))
    report("free", **sample(untrained, None, 50))
