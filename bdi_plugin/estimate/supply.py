"""What a store holds for an adapter to learn from, and so which calls one could make."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.records.run import Run
from bdi_plugin.records.thread import Exchange, Thread
from bdi_plugin.transcripts.conversations import Conversation, why_unusable
from bdi_plugin.transcripts.learn_format import LoggedCalls
from bdi_plugin.transcripts.results import went_through

LEAST_CALLS = 50
"""The calls of a tool that an adapter needs to learn it. This is a rule of thumb."""
LEAST_WRITES = 570
"""A fifth are held out, and showing that under 2% of writes are wrong takes 114."""

_SAMPLE = 500


class Supply:
    """Counts the runs that training could use, which are those scored right or not at all."""

    def __init__(self, conversations: Iterable[list[Run]]) -> None:
        self.calls, self.turns = Counter[str](), Counter[frozenset[str]]()
        self.unscored = 0
        declared, sample = dict[str, Any](), list[Conversation]()
        for runs in conversations:
            declared |= {tool["name"]: tool for tool in runs[-1].tools}
            if len(sample) < _SAMPLE:
                every = {at: run.id for at, run in enumerate(runs)}
                sample.append(Conversation(Thread(tuple(map(Exchange.of, runs))), taught=every))
            for run in (run for run in runs if not why_unusable(run, unscored=True)):
                self.calls.update(tools := [c.tool for c in run.steps if went_through(c)])
                self.turns[frozenset(tools)] += 1
                self.unscored += run.score is None
        self.catalog = Catalog(declared.values())
        self._prose = LoggedCalls(sample, self.catalog).prose_tools()
        writing = (n for tools, n in self.turns.items() if any(map(self.catalog.writes, tools)))
        self.writing_turns = sum(writing)

    def why_never(self, name: str) -> str | None:
        """Say why only the big model can call a tool, however much data there is."""
        tool = self.catalog.get(name)
        if (declared := tool.traits.host_only if tool else None) is not None:
            return "it is declared host_only" if declared else None
        return "an argument is prose that the model composes" if name in self._prose else None

    def why_not_yet(self, name: str) -> str | None:
        """Say why an adapter that is trained on these logs would leave a tool to the host."""
        if never := self.why_never(name):
            return never
        if self.catalog.writes(name) and self.writing_turns < LEAST_WRITES:
            return f"it writes, and trusting an adapter with that takes {LEAST_WRITES} such turns"
        if self.calls[name] < LEAST_CALLS:
            return f"it has under {LEAST_CALLS} calls to learn from"
        return None
