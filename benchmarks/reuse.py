"""Plan reuse on support-desk traffic: how often it hits, and whether a near miss ever does."""

import random
import re
import tempfile
from collections import Counter
from itertools import islice

from bdi_plugin import Catalog, Library, Run, Store
from bdi_plugin.records.run import Feedback
from bdi_training import Task
from bdi_training.environments.desk.environment import SupportDesk
from bdi_training.environments.desk.requests import generate
from bdi_training.environments.runner import same_calls
from benchmarks.harness import report

CHANGES = (
    (r"^", "Don't "),
    (r"^", "If it is late, "),
    (r"^", "Yesterday you were told: "),
    (r"\.?$", ", but not yet."),
    (r"\.?$", " twice."),
    (r"\.?$", " and cancel A999."),
    (r"\.?$", "?"),
    (r"\b(latest|last|newest|most recent)\b", "oldest"),
    (r"\b(wants|needs|gets|should)\b", r"never \1"),
    (r"\bA(\d{3})\b", r"C\1"),
    (r"\bA\d{3}\b", "everything"),
    (r"\b(A\d{3})\b", r"\1 or A998"),
    (r"\S+@\S+example", "nobody"),
    (r"(\S+@\S+example)", r"everyone except \1"),
    (r" (\d\d?)\b", r" -\1"),
    (r" (\d\d?)\b", r" \1%"),
)


def near_miss(task: Task, rng: random.Random) -> str:
    changed = (re.sub(old, new, task.request, count=1) for old, new in CHANGES)
    return rng.choice([request for request in changed if request != task.request])


def measure(store: Store) -> None:
    desk = SupportDesk()
    proven = desk.tasks("train")
    tools = [tool.to_dict() for tool in Catalog(desk.start(proven[0]).tools)]
    scored = {"status": "completed", "feedback": [Feedback(score=1)]}
    store._write(
        [
            Run(request=t.request, history=t.history, plan=t.reference, **scored).but(tools=tools)
            for t in proven
        ]
    )
    library, counts, hits = Library(store, reuse=True), Counter(hits=0, wrong=0), []
    library._refresh()
    for task in islice(generate("test", 0), 2000):
        # As in an agent, a request with earlier turns is never looked up.
        if not task.history and (plan := library._reusable(task.request, "", "")) is not None:
            counts.update(hits=1, wrong=not same_calls(plan, task.reference))
            hits.append(task)
    report("2,000 new requests after 2,000 proven ones", **counts)
    rng = random.Random(0)
    misses = [near_miss(rng.choice(hits), rng) for _ in range(2000)]
    reused = sum(library._reusable(request, "", "") is not None for request in misses)
    report("2,000 near misses of those hits", reused=reused)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        measure(Store(home))
