"""SRL on transcripts: each sampled line is rewarded by its similarity to the logged one."""

import random
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import ClassVar, NamedTuple

from bdi_adapters.backend import Request
from bdi_plugin.extend import BDIError, Conversation
from bdi_training.data.expert_lines import ExpertLine, expert_lines
from bdi_training.environments.logged_turns import LoggedTurn
from bdi_training.environments.types import Task
from bdi_training.job import NO_EXAMPLES, Job
from bdi_training.optim.objectives import credited
from bdi_training.optim.online import USUAL_LINES, Experience, Online, OnlineSettings
from bdi_training.optim.samples import Sample, SampledTurn
from bdi_training.optim.search import attempt_groups, avoiding


class _Cut(NamedTuple):
    turn: int
    """The index of its turn in the batch."""
    depth: int
    line: ExpertLine


class _Attempt(NamedTuple):
    """One sampled line, with its similarity to the expert's."""

    turns: list[SampledTurn]
    score: float


class TranscriptSrl(Online[OnlineSettings]):
    name = "srl"
    on_transcripts: ClassVar = {**Online.on_transcripts, "prompts": 24, "group": 8}

    def __init__(self, job: Job, settings: OnlineSettings) -> None:
        super().__init__(job, settings)
        if self.settings.watched:
            self.gather_tasks((), NO_EXAMPLES)
        aside = {task.data.run_id for task in self.watched if isinstance(task.data, LoggedTurn)}
        self.tasks = tasks = [
            _task(one, at)
            for one in job.conversations
            for at, run in one.taught.items()
            if run not in aside
        ]
        if not tasks:
            raise BDIError(f"srl has no expert to follow: {NO_EXAMPLES}")
        random.Random(job.seed).shuffle(tasks)
        job.say(f"srl follows {len(tasks):,} turns.")

    def explore(self, done: float, rng: random.Random) -> Experience:
        assert self.job.transcript is not None
        batch, tasks = Experience(), self.next_tasks(done, rng)
        cuts = [
            _Cut(number, depth, line)
            for number, (one, at) in enumerate(task.data for task in tasks)
            for depth, line in enumerate(expert_lines(one.thread, at, self.job.transcript))
        ]
        cuts.sort(key=lambda cut: cut.depth)
        # A turn's lines stay together, so that the update reads their transcript once.
        by_turn: list[list[list[_Attempt]]] = [[] for _ in tasks]
        for cut, group in zip(cuts, self._groups(cuts, rng), strict=True):
            by_turn[cut.turn].append(group)
        for task, groups in zip(tasks, by_turn, strict=True):
            conversation, turn = task.data
            batch.runs.add(conversation.taught[turn])
            batch.groups.append([sample for group in groups for sample in _credited(group)])
            self._note_turn(task, groups)
        means = [fmean(one.score for one in self.on_policy(g)) for own in by_turn for g in own]
        batch.figures = {"reward": fmean(means or [0])}
        return batch

    def _note_turn(self, task: Task, groups: list[list[_Attempt]]) -> None:
        """Note how a turn's lines went. The turn is solved only if each of them is."""
        for group in groups:
            self.curriculum.note(task, fmean(one.score == 1 for one in self.on_policy(group)))
        if self.sweep:
            at_first = all(group[0].score == 1 for group in groups)
            at_all = all(any(one.score == 1 for one in group) for group in groups)
            self.sweep.note(task, [at_first, at_all])

    def _groups(self, cuts: Sequence[_Cut], rng: random.Random) -> list[list[_Attempt]]:
        """Sample a group for each cut. They come in order of depth."""
        self.sampler.refresh()

        def request(line: ExpertLine, failures: list[_Attempt]) -> Request:
            return avoiding(self.line_request(line.prompt, line.scope, rng), failures)

        def attempt(wanted: list[tuple[_Cut, list[_Attempt]]]) -> list[_Attempt]:
            # At first, a line waits for the one before it, and then finds its transcript cached.
            waves = groupby(wanted, key=lambda pair: 0 if pair[1] else pair[0].depth)
            requests = ([request(cut.line, failed) for cut, failed in wave] for _, wave in waves)
            made = zip(wanted, self.sampler.sample_outside_episodes(*requests), strict=True)
            return [_Attempt([one], cut.line.reward(one.text)) for (cut, _), one in made]

        return attempt_groups(cuts, self.settings.group, attempt, search=self.settings.search)


def _credited(group: list[_Attempt]) -> list[Sample]:
    samples = [[one.turns[0].sample] for one in group]
    return credited(samples, [one.score for one in group], 1, USUAL_LINES)


def _task(conversation: Conversation, turn: int) -> Task:
    """Make a task of a right turn. It is never played, so its history is only the user's words."""
    *before, exchange = conversation.thread.exchanges[: turn + 1]
    tools = " ".join(sorted({call.tool for call in exchange.calls}))
    return Task(exchange.request, [one.request for one in before], tools, data=(conversation, turn))
