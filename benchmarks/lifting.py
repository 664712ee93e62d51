"""Measures how well lifting recovers the references in NesTools' plans from their bare calls.

NesTools' tools are fictional, so results are drawn at random by type. Many are small integers and
booleans, which can match an argument by chance.
"""

import random
from collections import Counter
from typing import Any

from bdi_plugin import Plan, Run
from bdi_plugin.plans.values import leaves, references, resolve
from bdi_plugin.records.lifting import lift
from bdi_plugin.records.run import Call
from benchmarks.harness import data_set, report

WORDS = "open ready north blue daily large signed local urgent basic".split()


def drawn(kind: str, rng: random.Random) -> Any:
    word, number = rng.choice(WORDS), rng.randrange(10_000)
    return {
        "string": rng.choice([word, f"{word} {number}", f"{word[:2].upper()}-{number}"]),
        "integer": rng.choice([number % 11, number % 100, number]),
        "number": number / 100,
        "boolean": number % 2 == 0,
        "array": [f"{word} {number}", rng.choice(WORDS)],
        "object": {"label": word, "count": number},
    }[kind]


def edges(plan: Plan) -> set[tuple[Any, ...]]:
    return {
        (step.id, path, ref)
        for step in plan.steps
        for path, leaf in leaves(step.args)
        for ref in references(leaf)
    }


def replay(row: dict[str, Any], rng: random.Random) -> tuple[Plan, Plan]:
    gold = Plan.parse(row["gold"])
    gold = gold.renumbered(sorted(range(len(gold.steps)), key=gold.graph.levels.__getitem__))
    fields = {tool["name"]: tool["returns"]["properties"] for tool in row["tools"]}
    results, calls = dict[str, Any](), []
    for step, wave in zip(gold.steps, gold.graph.levels, strict=True):
        args = resolve(step.args, results)
        results[step.id] = {k: drawn(v["type"], rng) for k, v in fields[step.tool].items()}
        calls.append(
            Call(tool=step.tool, args=args, result=results[step.id], status="ok", wave=wave)
        )
    return gold, lift(Run(request=row["request"], steps=calls))


if __name__ == "__main__":
    random_, counts = random.Random(0), Counter[str]()
    for one in data_set("nestools"):
        wanted, got = map(edges, replay(one, random_))
        counts.update(wanted=len(wanted), got=len(got), right=len(wanted & got))
    report(
        f"{counts['wanted']} references",
        found=counts["right"] / counts["wanted"],
        false=1 - counts["right"] / counts["got"],
    )
