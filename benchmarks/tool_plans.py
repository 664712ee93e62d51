"""Counts the verifier's false alarms on NesTools and BFCL, and the planted faults it catches."""

import copy
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

from bdi_plugin import Catalog, Plan, verify
from benchmarks.harness import data_set, report

Steps = list[dict[str, Any]]


def accepted(options: list[Any], schema: dict[str, Any]) -> Any:
    """Pick the first of BFCL's accepted values that does not mean "left out", at every level."""
    return concrete(next((o for o in options if o not in ("", None)), options[0]), schema)


def concrete(value: Any, schema: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [concrete(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    fields, required = schema.get("properties", {}), schema.get("required", ())
    listed = {key: v if isinstance(v, list) and v else [v] for key, v in value.items()}
    return {
        key: accepted(options, fields.get(key, {}))
        for key, options in listed.items()
        if key in required or "" not in options
    }


def gold(row: dict[str, Any]) -> Steps:
    schemas = {tool["name"]: tool["parameters"] for tool in row["tools"]}
    return [
        call
        if "args" in call
        else {
            "id": f"s{number}",
            "tool": call["tool"],
            "args": concrete(call["possible_args"], schemas[call["tool"]]),
        }
        for number, call in enumerate(row["gold"], 1)
    ]


def planted(steps: Steps, tools: Steps, rng: random.Random) -> Iterator[tuple[str, Steps]]:
    """Yield copies of a plan that have one fault each, with the problem code expected for it."""
    at = rng.randrange(len(steps))
    step, by_name = steps[at], {tool["name"]: tool for tool in tools}
    schema, args = by_name[step["tool"]]["parameters"], step["args"]

    def changed(**fields: Any) -> Steps:
        return [*steps[:at], {**copy.deepcopy(step), **fields}, *steps[at + 1 :]]

    yield "unknown_tool", changed(tool=step["tool"] + "x")
    yield "unknown_argument", changed(args={**args, "surplus": 1})
    yield "duplicate_id", [*steps, step]
    yield "dangling_edge", changed(depends_on=["s99"])
    later = [other["id"] for other in steps if step["id"] in other.get("depends_on", ())]
    yield "cycle", changed(depends_on=later or [step["id"]])
    for name, value in args.items():
        wanted = schema["properties"].get(name, {})
        yield "dangling_reference", changed(args={**args, name: {"$ref": "s99"}})
        if name in schema.get("required", ()):
            yield "missing_argument", changed(args={k: v for k, v in args.items() if k != name})
        if "type" in wanted:
            wrong = 7 if wanted["type"] == "string" else "seven"
            yield "invalid_argument", changed(args={**args, name: wrong})
        if "enum" in wanted:
            yield "invalid_argument", changed(args={**args, name: "none of those"})
        if isinstance(value, dict) and "$ref" in value:
            yield "unknown_field", changed(args={**args, name: {**value, "field": "nowhere"}})
            source = next(other["tool"] for other in steps if other["id"] == value["$ref"])
            for field, given in by_name[source]["returns"]["properties"].items():
                if given["type"] != wanted["type"] and given["type"] != "integer":
                    yield "type_mismatch", changed(args={**args, name: {**value, "field": field}})


def measure(name: str) -> None:
    rows = [row for row in data_set(name) if row["gold"] and not row["gold_issues"]]
    rng, counts = random.Random(0), Counter[str]()
    for row in rows:
        catalog, steps = Catalog(row["tools"]), gold(row)
        if problems := verify(Plan.parse(steps).to_text(), catalog).problems:
            counts["alarms"] += 1
            print(f"  alarm on {row['id']}: {problems[0]}")
            continue
        for code, faulty in planted(steps, row["tools"], rng):
            caught = code in {problem.code for problem in verify(faulty, catalog).problems}
            counts.update(planted=1, caught=caught)
            if not caught:
                print(f"  missed {code} in {row['id']}")
    report(name, plans=len(rows), **{key: counts[key] for key in ("alarms", "planted", "caught")})


if __name__ == "__main__":
    measure("nestools")
    measure("bfcl")
