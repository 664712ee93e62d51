"""`bdi eval --logs`: replays a file of conversations with each planner, and prints the figures."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from bdi_adapters import Cascade
from bdi_plugin import Catalog
from bdi_plugin.extend import (
    BDIError,
    Conversation,
    Logs,
    print_table,
    print_text,
    read_declarations,
    read_logs,
    read_runs,
)
from bdi_training.environments.replay import open_tools
from bdi_training.evaluation.figures import Figures, Share, figures_of
from bdi_training.evaluation.planners import NamedPlanner
from bdi_training.evaluation.replay import AT_ONCE, ReplayAgent, ReplayedTurn
from bdi_training.reporter import ProgressReporter

_TIMED_TURNS = 100
_COLUMNS = ("planner", "right", "quiet", "wrong writes", "big calls", "floor", "seconds a turn")


def evaluate_logs(
    entered: Sequence[NamedPlanner],
    files: Sequence[str],
    tools: str | None,
    most: int | None,
    at_once: int,
    reporter: ProgressReporter,
) -> dict[str, Any]:
    """Return each planner's metrics. An adapter is replayed both alone and behind its cascade."""
    logs = read_files(files, tools, reporter)
    conversations, at_once = logs.conversations[:most], min(at_once, AT_ONCE)
    catalog = logs.catalog if tools else _with_learned_reads(logs, entered)
    # Concurrent turns wait for each other, so the first conversations are timed one at a time.
    turns = [len(one.taught) for one in conversations]
    first = next((n for n in range(len(turns)) if sum(turns[:n]) >= _TIMED_TURNS), len(turns))

    def replayed(
        agent: ReplayAgent, title: str, some: Sequence[Conversation], together: int
    ) -> Any:
        made = reporter.gather(title, agent.replay(some, together), len(some))
        return [turn for conversation in made for turn in conversation]

    results = {}
    for one in entered:
        planner = one.load()
        agent = ReplayAgent(Cascade(planner) if one.manifest else planner, catalog, conversations)
        timed: list[ReplayedTurn] = replayed(agent, f"{one.name}, timed", conversations[:first], 1)
        alone = cascade = timed + replayed(agent, one.name, conversations[first:], at_once)
        if one.manifest:
            agent = ReplayAgent(planner, catalog, conversations)
            alone = replayed(agent, f"{one.name}, alone", conversations, at_once)
        if not any(turn.kind != "host" for replay in alone for turn in replay.run.turns):
            raise BDIError(f"the planner replied to no turn: {alone[0].run.error}")
        results[one.name] = {
            **figures_of(alone, cascade).as_dict(),
            "seconds": median(turn.planner_seconds for turn in timed),
            "conversations": len(conversations),
            "adapter": one.manifest and one.manifest.version,
        }
    return results


def read_files(files: Sequence[str], tools: str | None, reporter: ProgressReporter) -> Logs:
    """Read the conversations in log files, and report the lines that cannot be used."""

    def report(file: str, line: int, cause: str) -> None:
        reporter.say(f"{file}, line {line}: {cause}")

    logs = read_logs(read_runs(files, read_declarations(tools), report), mixed=True)
    if not logs.conversations:
        raise BDIError(f"there is no conversation to replay in {', '.join(files)}")
    reporter.say(logs.describe())
    return logs


def _with_learned_reads(logs: Logs, entered: Iterable[NamedPlanner]) -> Catalog:
    """Build a catalog whose read-only marks come from the adapters, since chat logs have none."""
    formats = [one.manifest.transcript for one in entered if one.manifest]
    learned = {name: tool for f in formats if f for name, tool in f.tools.items()}
    schemas = [tool.to_dict() for tool in logs.catalog]
    called = [call.tool for one in logs.conversations for call in one.thread.calls]
    for schema in open_tools(n for n in [*called, *learned] if n not in logs.catalog):
        if (known := learned.get(schema["name"])) and known.parameters is not None:
            schema["parameters"]["properties"] = dict.fromkeys(known.parameters, True)
        schemas += [schema] if schema["name"] in called or not len(logs.catalog) else []
    names = {schema["name"] for schema in schemas}
    reads = {n: {"read_only": True} for n, tool in learned.items() if tool.read_only and n in names}
    return Catalog(schemas, declare=reads)


def print_figures(results: dict[str, Any]) -> None:
    figures = {
        name: Figures(**{key: Share(*pair) for key, pair in result["counts"].items()})
        for name, result in results.items()
    }
    rows = [
        (
            name,
            *own[:3],
            *(f"{share.rate:.3f}" for share in own[3:]),
            f"{results[name]['seconds']:.2f}",
        )
        for name, own in figures.items()
    ]
    print_table(_COLUMNS, rows)
    for name, own in figures.items():
        if results[name]["adapter"]:
            print_text(f"{name}: {own.in_words()}")
