"""TTRL (arXiv 2504.16084): with no labels, the plan that most samples agree on is rewarded."""

import random
from collections import Counter
from statistics import fmean

from bdi_adapters import voting
from bdi_plugin import Plan
from bdi_plugin.extend import BDIError
from bdi_training.environments.types import Task
from bdi_training.job import Job, Requirements, Trained
from bdi_training.methods.chain import from_a_warm_start
from bdi_training.methods.self_voting import SelfVoting, TtrlSettings, extremes
from bdi_training.methods.transcript_ttrl import TranscriptTtrl
from bdi_training.optim.objectives import credited
from bdi_training.optim.online import Experience
from bdi_training.optim.samples import Rollout


class Ttrl(SelfVoting):
    def __init__(self, job: Job, settings: TtrlSettings) -> None:
        if settings.search:
            raise BDIError("ttrl has no scores, so on plans it cannot `search` for a success")
        super().__init__(job, settings)

    def category(self, task: Task) -> str:
        return ""

    def explore(self, done: float, rng: random.Random) -> Experience:
        settings, batch = self.settings, Experience()
        tasks = self.curriculum.draw(settings.prompts, done, rng)
        size = max(settings.votes, settings.group)
        polls, shapes = [], Counter[tuple[str, ...]]()
        for group in self.sampler.groups(
            self.environment, tasks, size, rng, temperature=settings.temperature, execute=False
        ):
            polls.append(poll := self._poll(group))
            if poll.winner is None:
                batch.groups.append([])
                continue
            kept = extremes(poll.agreement, settings.group)
            episodes = [[turn.sample for turn in group[at].turns] for at in kept]
            rewards = [poll.agreement[at] for at in kept]
            batch.groups.append(credited(episodes, rewards, 1))
            self.note(batch, group[0].task, group[poll.winner])
            shapes[tuple(step.tool for step in (poll.plans[poll.winner] or Plan()).steps)] += 1
        batch.figures = {
            "reward": fmean(fmean(poll.agreement) for poll in polls),
            "abstained": fmean(poll.winner is None for poll in polls),
            "sameness": max(shapes.values(), default=0) / len(polls),
        }
        return batch

    def _poll(self, group: list[Rollout]) -> voting.PlanVote:
        likeness = voting.identical if self.settings.vote == "exact" else voting.similarity
        texts = [r.turns[0].text if r.turns and not r.turns[0].cut_off else None for r in group]
        assert group[0].episode is not None
        catalog = self.sampler.runner.catalog(group[0].episode)
        return voting.PlanVote(texts, group[0].run, catalog, self.style.ends, likeness)


@Requirements(
    reads_transcripts=True, prefers_plans=True, scored_runs="never", reference_plans="to start"
)
def train(job: Job) -> Trained:
    kind = TranscriptTtrl if job.transcript else Ttrl
    return from_a_warm_start(kind, job, TtrlSettings.of(job.settings))
