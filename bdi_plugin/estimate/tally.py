"""Adds up what logged conversations cost, and the least that they could cost."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from bdi_plugin.estimate.bill import Bill, preamble_tokens, tokens_in
from bdi_plugin.estimate.obstacles import Obstacle, for_an_adapter, for_plans
from bdi_plugin.estimate.supply import Supply
from bdi_plugin.prompts import SUBMIT_TOOL
from bdi_plugin.records.run import Run
from bdi_plugin.records.thread import Exchange, Thread

LOGGED, PLANS, ADAPTER, ADAPTER_NOW = "logged", "with_plans", "with_adapter", "with_adapter_now"
WAYS = (LOGGED, PLANS, ADAPTER, ADAPTER_NOW)
_OFFER = tokens_in(SUBMIT_TOOL)


@dataclass
class Tally:
    supply: Supply
    runs: int = 0
    conversations: int = 0
    left_out: int = 0
    """The runs that are unfinished, or that a plan or an adapter has served already."""
    models: Counter[str] = field(default_factory=Counter)
    obstacles: Counter[tuple[str, Obstacle]] = field(default_factory=Counter)
    """The model calls that each obstacle costs, with plans and with today's adapter."""
    _bills: dict[str, Bill] = field(default_factory=lambda: {way: Bill() for way in WAYS})
    _usage: Counter[str] = field(default_factory=Counter)

    def add(self, runs: list[Run]) -> None:
        """Add one conversation."""
        usable = [run for run in runs if run.finished and not run.planned_by]
        self.left_out += len(runs) - len(usable)
        if not usable:
            return
        self.runs, self.conversations = self.runs + len(usable), self.conversations + 1
        for bill in self._bills.values():
            bill.begin(usable[0])
        thread, preamble, logged = Thread(), preamble_tokens(usable[0]), self._bills[LOGGED]
        for run in usable:
            thread, read, written = thread.then(Exchange.of(run)), logged.input, logged.output
            self._add_run(run, thread, preamble)
            turns = [turn for turn in run.turns if turn.kind == "host"]
            self.models.update(turn.model for turn in turns if turn.model)
            if turns and all(turn.input_tokens for turn in turns):
                self._usage.update(
                    read=sum(turn.input_tokens for turn in turns),
                    written=sum(turn.output_tokens for turn in turns),
                    read_guess=round(logged.input - read),
                    written_guess=round(logged.output - written),
                )

    def _add_run(self, run: Run, thread: Thread, preamble: float) -> None:
        waves = [list(wave) for _, wave in groupby(run.steps, lambda call: call.wave)]
        stops = for_plans(run, thread, waves, self.supply.why_never)
        handed = for_an_adapter(waves, self.supply.why_not_yet)
        for way, found in ((PLANS, stops), (ADAPTER_NOW, handed)):
            self.obstacles.update((way, why) for why in found.values())
        bills, starts = self._bills, sorted({0, *stops})
        for start, end in pairwise([*starts, len(waves)]):
            bills[PLANS].add_plan([call for wave in waves[start + 1 : end] for call in wave])
        bills[LOGGED].add(run, preamble, waves, range(len(waves)))
        bills[PLANS].add(run, preamble + _OFFER, waves, starts)
        bills[ADAPTER].add(run, preamble, waves, for_an_adapter(waves, self.supply.why_never))
        bills[ADAPTER_NOW].add(run, preamble, waves, handed)

    @property
    def has_usage(self) -> bool:
        """Whether some runs have the provider's own token counts."""
        return bool(self._usage)

    def bills(self) -> dict[str, Bill]:
        """Return each way's bill, scaled to agree with the provider's counts if there are any."""
        used = self._usage
        factors = [
            used[key] / used[f"{key}_guess"] if used[key] else 1 for key in ("read", "written")
        ]
        return {way: bill.scaled(*factors) for way, bill in self._bills.items()}
