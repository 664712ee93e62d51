"""Verdicts and repairs on PlanBench's recorded plans, and speed against unified-planning."""

import statistics
from collections import Counter
from functools import partial
from typing import Any

from unified_planning.engines import SequentialPlanValidator, ValidationResultStatus
from unified_planning.io import PDDLReader

from bdi_plugin import Plan, PlanSyntaxError, repair, verify
from bdi_plugin.pddl import load_pddl
from benchmarks.harness import data_set, report, timed

Row = dict[str, Any]


def loaded(row: Row) -> tuple[Any, tuple[Any, ...]]:
    task = load_pddl(row["domain_pddl"], row["problem_pddl"])
    return task, (task.catalog, task.beliefs, task.goal)


def verdict(row: Row) -> bool:
    task, facts = loaded(row)
    try:
        return verify(task.parse_plan("\n".join(row["plan"])), *facts).ok
    except PlanSyntaxError:
        return False


def peer(row: Row, plan: str) -> tuple[float, bool]:
    """Validate with unified-planning. Return the milliseconds, less parsing, and the verdict."""
    reader = PDDLReader()
    problem = reader.parse_problem_string(row["domain_pddl"], row["problem_pddl"])
    parsed, validator = reader.parse_plan_string(problem, plan), SequentialPlanValidator()
    took, result = timed(lambda: validator.validate(problem, parsed))
    return took, result.status == ValidationResultStatus.VALID


def kept(written: list[str], plan: str) -> int:
    ours = Counter(" ".join(line.lower().strip("() ").split()) for line in written)
    return (ours & Counter(line.strip("()") for line in plan.lower().split("\n"))).total()


def repairs(rows: list[Row]) -> None:
    times, counts = [], Counter[str]()
    for number, row in enumerate(rows):
        task, facts = loaded(row)
        try:
            plan = task.parse_plan("\n".join(row["plan"]))
        except PlanSyntaxError:
            continue
        took, fixed = timed(partial(repair, plan, *facts))
        times.append(took)
        if fixed.report.ok and took <= 1000:
            text = task.format_plan(fixed.plan)
            counts.update(
                repaired=1,
                written=len(row["plan"]),
                repair=kept(row["plan"], text),
                afresh=kept(row["plan"], task.format_plan(repair(Plan(), *facts).plan)),
                reference=kept(row["plan"], "\n".join(row["reference_plan"])),
            )
            if number % 10 == 0:
                counts.update(checked=1, confirmed=peer(row, text)[1])
    report(
        "repaired within 1 s",
        plans=f"{counts['repaired']}/{len(rows)}",
        median_ms=statistics.median(times),
        slowest_ms=max(times),
        confirmed_by_peer=f"{counts['confirmed']}/{counts['checked']}",
    )
    shares = {name: counts[name] / counts["written"] for name in ("repair", "afresh", "reference")}
    report("share of the model's steps kept", **shares)


def speed(rows: list[Row]) -> None:
    ours, usable = [], []
    for row in rows:
        task, facts = loaded(row)
        plan = task.parse_plan(text := "\n".join(row["plan"]))
        took, found = timed(partial(verify, plan, *facts))
        # unified-planning raises on an unknown name or a wrong number of objects.
        if all(problem.code in ("precondition", "goal") for problem in found.problems):
            ours.append(took)
            usable.append((row, text))
    theirs = [peer(*given)[0] for given in usable]
    report(
        f"mean ms on {len(ours)} plans",
        verify=statistics.mean(ours),
        unified_planning=statistics.mean(theirs),
        ratio=sum(theirs) / sum(ours),
    )


if __name__ == "__main__":
    everything = data_set("planbench")
    report(
        "agreement", plans=f"{sum(verdict(r) == r['valid'] for r in everything)}/{len(everything)}"
    )
    speed([row for row in everything if row["audit"]["outcome"] != "malformed"][::10])
    repairs([row for row in everything if row["audit"]["outcome"] in ("precondition", "goal")])
