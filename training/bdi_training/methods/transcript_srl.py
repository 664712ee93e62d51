"""SRL on transcripts: each sampled line is rewarded by its similarity to the logged one."""

import random
from itertools import zip_longest
from statistics import fmean

from bdi_adapters.backend import Request
from bdi_adapters.line_grammar import line_grammar
from bdi_plugin.extend import BDIError, Conversation
from bdi_training.data.expert_lines import ExpertLine, expert_lines
from bdi_training.environments.logged_turns import LoggedTurn
from bdi_training.job import NO_EXAMPLES, Job
from bdi_training.optim.curriculum import Curriculum
from bdi_training.optim.objectives import credited
from bdi_training.optim.online import Experience, Online, OnlineSettings
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.samples import Sample

# A turn has about three lines, so it weighs as much as an episode does in the other methods.
_LINE_WEIGHT = 1 / 3


class TranscriptSrl(Online[OnlineSettings]):
    name = "srl"

    def __init__(self, job: Job, settings: OnlineSettings) -> None:
        super().__init__(job, settings)
        if self.settings.watched:
            self.gather_tasks((), NO_EXAMPLES)
        aside = {task.data.run_id for task in self.watched if isinstance(task.data, LoggedTurn)}
        self.turns = [
            (one, at)
            for one in job.conversations
            for at, run in one.taught.items()
            if run not in aside
        ]
        if not self.turns:
            raise BDIError(f"srl has no expert to follow: {NO_EXAMPLES}")
        random.Random(job.seed).shuffle(self.turns)
        job.say(f"srl follows {len(self.turns):,} turns.")

    def begin(self, policy: LoraPolicy) -> None:
        super().begin(policy)
        self.experts = Curriculum(self.turns, lambda _: 0, _category, self.state["failing"])

    def explore(self, done: float, rng: random.Random) -> Experience:
        assert self.job.transcript is not None
        size, batch = self.settings.group, Experience()
        cuts = [
            [
                (expert, line)
                for line in expert_lines(expert[0].thread, expert[1], self.job.transcript)
            ]
            for expert in self.experts.draw(self.settings.prompts, done, rng)
        ]
        waves = [[cut for cut in wave if cut] for wave in zip_longest(*cuts)]
        requests = ([r for _, line in wave for r in self._requests(line, rng)] for wave in waves)
        sampled, means = iter(self.sampler.sample_outside_episodes(*requests)), []
        by_turn = {id(own[0][0]): list[Sample]() for own in cuts if own}
        for expert, line in (cut for wave in waves for cut in wave):
            group = [next(sampled) for _ in range(size)]
            rewards = [line.reward(one.text) for one in group]
            # A turn's lines stay together, so that the update reads their transcript once.
            by_turn[id(expert)] += credited([[one.sample] for one in group], rewards, _LINE_WEIGHT)
            self.experts.note(expert, fmean(reward == 1 for reward in rewards))
            batch.runs.add(expert[0].taught[expert[1]])
            means.append(fmean(rewards))
        batch.groups, batch.figures = list(by_turn.values()), {"reward": fmean(means or [0])}
        return batch

    def _requests(self, line: ExpertLine, rng: random.Random) -> list[Request]:
        most, temperature = self.sampler.max_tokens, self.settings.temperature
        asked = Request([], most, temperature, line_grammar(line.scope), opening=line.prompt)
        return [asked._replace(seed=rng.getrandbits(48)) for _ in range(self.settings.group)]


def _category(expert: tuple[Conversation, int]) -> str:
    conversation, turn = expert
    return " ".join(sorted({call.tool for call in conversation.thread.exchanges[turn].calls}))
