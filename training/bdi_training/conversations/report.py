"""`bdi eval --logs`: replays a file of conversations with each planner, and prints the figures."""

import tempfile
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from bdi_adapters import Cascade
from bdi_plugin import Catalog, Store
from bdi_plugin.cli.inputs import read_declarations
from bdi_plugin.cli.output import print_table, say
from bdi_plugin.errors import BDIError
from bdi_plugin.store.importing.importer import Importer
from bdi_plugin.transcripts.conversations import Conversation
from bdi_plugin.transcripts.logs import Logs, read_logs
from bdi_training.contestants import Contestant
from bdi_training.conversations.figures import Figures, Share, figures_of
from bdi_training.conversations.replay import AT_ONCE, ReplayAgent, ReplayedTurn
from bdi_training.environments.replay import open_tools
from bdi_training.screen import Screen

_TIMED_TURNS = 100
_COLUMNS = ("planner", "right", "quiet", "wrong writes", "big calls", "floor", "seconds a turn")


def evaluate_logs(
    entered: Sequence[Contestant],
    files: Sequence[str],
    tools: str | None,
    most: int | None,
    at_once: int,
    screen: Screen,
) -> dict[str, Any]:
    """Each planner's figures. An adapter is replayed twice: alone, and behind its cascade."""
    logs = read_files(files, tools, screen)
    conversations, at_once = logs.conversations[:most], min(at_once, AT_ONCE)
    catalog = logs.catalog if tools else _with_learned_reads(logs, entered)
    # Turns that are replayed together wait for each other, so only those of the first are timed.
    turns = [len(one.taught) for one in conversations]
    first = next((n for n in range(len(turns)) if sum(turns[:n]) >= _TIMED_TURNS), len(turns))

    def replayed(
        agent: ReplayAgent, title: str, some: Sequence[Conversation], together: int
    ) -> Any:
        made = screen.gather(title, agent.replay(some, together), len(some))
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


def read_files(files: Sequence[str], tools: str | None, screen: Screen) -> Logs:
    """Through a store of its own, so that the turns are just those that an import would give."""

    def report(file: str, line: int, cause: str) -> None:
        screen.say(f"{file}, line {line}: {cause}")

    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        importer = Importer(store, report, score=1, tools=read_declarations(tools))
        for file in files:
            importer.read(file)
        logs = read_logs(list(store.runs()), mixed=True)
        store._database.engine.dispose()
    if not logs.conversations:
        raise BDIError(f"there is no conversation to replay in {', '.join(files)}")
    screen.say(logs.describe())
    return logs


def _with_learned_reads(logs: Logs, entered: Iterable[Contestant]) -> Catalog:
    """A chat log does not say which tools only read, but an adapter's training did."""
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
            say(f"{name}: {own.in_words()}")
