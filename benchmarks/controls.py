"""The simpler ways to use each method's signal, which the methods are measured against."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from bdi_training.environments.imagined_turn import ImaginedTurn
from bdi_training.job import Job, Trained, Trainer
from bdi_training.methods import flow_grpo, sdpo, ttrl
from bdi_training.methods.line_vote import LineVote
from bdi_training.methods.transcript_ttrl import TranscriptTtrl
from bdi_training.optim import loop
from bdi_training.optim.online import Experience
from bdi_training.optim.samples import Rollout, Sample


def imitated(rollouts: list[Rollout], turns: int | None) -> list[Sample]:
    return [
        Sample(line.prompt, line.tokens, weight=1 / len(rollouts) / (turns or len(one.turns)))
        for one in rollouts
        for line in (turn.sample for turn in one.turns)
    ]


class OwnSuccesses(flow_grpo.FlowGrpo):
    """Spends no update on a task that it always solves, just as Flow-GRPO does."""

    def explore(self, done: float, rng: random.Random) -> Experience:
        groups = self.practise(done, rng)
        wins = [[rollout for rollout in group if rollout.score >= 1] for group in groups]
        figures = {"reward": fmean(r.score for group in groups for r in self.on_policy(group))}
        pairs = zip(wins, groups, strict=True)
        kept = [
            imitated(own, self.usual_turns) if len(own) < len(group) else [] for own, group in pairs
        ]
        return Experience(figures=figures, groups=kept)


class OwnLikeliest(ttrl.Ttrl):
    def explore(self, done: float, rng: random.Random) -> Experience:
        tasks = self.curriculum.draw(self.settings.prompts, done, rng)
        played = self.sampler.groups(self.environment, tasks, 1, rng, temperature=0, execute=False)
        groups = [[] if own[0].run.error else imitated(own, self.usual_turns) for own in played]
        return Experience(groups=groups)

    def after_step(self, figures: Any) -> None:
        return None


class OwnLikeliestLines(TranscriptTtrl):
    """Plays a turn as far as TTRL can, and imitates each of its likeliest lines."""

    def votes(self, turns: Sequence[ImaginedTurn], rng: random.Random) -> list[LineVote]:
        requests = [self.request(turn, rng)._replace(temperature=0) for turn in turns]
        made = zip(turns, self.sampler.sample_outside_episodes(requests), strict=True)
        return [LineVote([self.ballot(turn, line)]) for turn, line in made]

    def lesson(self, vote: LineVote) -> list[Sample]:
        return [vote.winner.as_lesson()] if vote.winner else []

    def rate_factor(self, figures: Any) -> float:
        """A single greedy line always agrees with itself, which says nothing about the adapter."""
        return 1.0

    def after_step(self, figures: Any) -> None:
        return None


def own_likeliest(job: Job) -> Trained:
    """Its steps may be quicker than TTRL's, so only the time limits them."""
    kind = OwnLikeliestLines if job.transcript else OwnLikeliest
    return loop.run(kind, job, ttrl.TtrlSettings.of({"steps": 10**6, **job.settings}))


def given(trainer: Trainer, job: Job, **usual: Any) -> Trained:
    return trainer(replace(job, settings={**usual, **job.settings}))


CONTROLS: dict[str, Trainer] = {
    "own-successes": lambda j: loop.run(OwnSuccesses, j, flow_grpo.FlowGrpoSettings.of(j.settings)),
    "grpo": partial(given, sdpo.train, grpo=1),
    "own-likeliest": own_likeliest,
}
