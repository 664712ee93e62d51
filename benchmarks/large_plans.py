"""Times parsing and verifying as plans grow, and the refusal of oversized input."""

import random
from functools import partial

from bdi_plugin import Catalog, Limits, Plan, verify
from benchmarks.harness import medians, report

TEXT = {"type": "string"}
CATALOG = Catalog(
    [
        {
            "name": "move",
            "parameters": {"properties": {"old": TEXT, "new": TEXT, "note": TEXT}},
            "returns": {"properties": {"id": TEXT}},
        }
    ],
    declare={"move": {"requires": ["at({old})"], "effects": ["at({new})"]}},
)
LIMITS = Limits(steps=4000)


def written(size: int, reach: int) -> str:
    """Write a plan whose steps each use the result and effect of one of the last `reach` steps."""
    rng, lines = random.Random(0), ['s0 = move(old="home", new="p0")']
    for at in range(1, size):
        parent = rng.randrange(max(at - reach, 0), at)
        lines.append(f's{at} = move(old="p{parent}", new="p{at}", note=s{parent}.id)')
    return "\n".join(lines)


def check(plan: Plan) -> None:
    # A copy, so that nothing worked out in an earlier round is reused.
    assert verify(Plan(plan.steps), CATALOG, ["at(home)"], limits=LIMITS).ok


if __name__ == "__main__":
    for shape, reach in (("chain", 1), ("tree", 4000)):
        for size in (250, 1000, 4000):
            parse = partial(Plan.parse, written(size, reach), limits=LIMITS)
            works = {"parse_ms": parse, "verify_ms": partial(check, parse())}
            report(f"{shape} of {size}", **medians(works, 9))
    too_much = {"50_MB": "#" * 50_000_000, "deep": "s1 = move(old=" + "[" * 900_000}
    report(
        "ms to refuse", **medians({k: partial(verify, v, CATALOG) for k, v in too_much.items()}, 5)
    )
