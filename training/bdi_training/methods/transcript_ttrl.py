"""TTRL on transcripts: a turn is played line by line, and each line is put to a vote."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import ClassVar, NamedTuple

from bdi_adapters.backend import Request
from bdi_training.data.wording import Wording
from bdi_training.environments.imagined_turn import ImaginedTurn, Recollection
from bdi_training.environments.logged_turns import LoggedTurn, comparable
from bdi_training.environments.types import Task
from bdi_training.job import Job
from bdi_training.methods.line_vote import Ballot, LineVote
from bdi_training.methods.self_voting import SelfVoting, TtrlSettings, extremes
from bdi_training.optim.objectives import credited
from bdi_training.optim.online import USUAL_LINES, Experience
from bdi_training.optim.samples import Sample, SampledTurn
from bdi_training.optim.search import attempt_groups, avoiding

_MOST_LESSONS = 3_000
_NEARLY_ALL, _CAUTIOUS_RATE = 0.95, 0.2


class _Attempt(NamedTuple):
    """One sampled line. Its score is 1 if the vote was decided with it."""

    ballot: Ballot
    score: float

    @property
    def turns(self) -> list[SampledTurn]:
        return [self.ballot.sampled]


class TranscriptTtrl(SelfVoting):
    most_steps = 240
    on_transcripts: ClassVar = {
        "prompts": 48,
        "votes": 8,
        "search": True,
        "watched": 0,
        "learning_rate": 5e-4,
    }

    def __init__(self, job: Job, settings: TtrlSettings) -> None:
        super().__init__(job, settings)
        assert job.transcript is not None
        lessons = job.conversations[-_MOST_LESSONS:]
        self.wording = Wording(lessons, job.transcript)
        self.recollection = Recollection((one.thread for one in lessons), job.transcript)

    def category(self, task: Task) -> str:
        # A logged turn's category says only how far its conversation had come.
        return task.category if isinstance(task.data, LoggedTurn) else ""

    def explore(self, done: float, rng: random.Random) -> Experience:
        tasks = self.next_tasks(done, rng)
        turns = going = [ImaginedTurn(task, self.recollection) for task in tasks]
        held: dict[ImaginedTurn, list[LineVote]] = {turn: [] for turn in turns}
        self.sampler.refresh()
        while going:
            asked, going = going, []
            for turn, vote in zip(asked, self.votes(asked, rng), strict=True):
                held[turn].append(vote)
                if vote.winner and turn.advance(vote.winner.sampled.text):
                    going.append(turn)
        batch, agreed = Experience(), []
        for turn, votes in held.items():
            batch.groups.append([sample for vote in votes for sample in self.lesson(vote)])
            agreed.append(all(vote.decided and len(vote.support) == 1 for vote in votes))
            self.curriculum.note(turn.task, agreed[-1])
            self.note(batch, turn.task, None)
        shapes = Counter(tuple(call.tool for call in turn.calls) for turn in turns)
        batch.figures = {
            "reward": fmean(agreed),
            "abstained": fmean(not all(v.decided for v in votes) for votes in held.values()),
            "sameness": max(shapes.values()) / len(turns),
        }
        return batch

    def rate_factor(self, figures: Mapping[str, float]) -> float:
        """Take smaller steps while the samples have agreed on nearly all turns so far.

        The few doubtful lines then decide each step, and their winners are often wrong. Muon
        would make a full step of them, however small their gradient.
        """
        agreed = [*(reward for reward, _ in self.state.get("history", ())), figures["reward"]]
        return _CAUTIOUS_RATE if fmean(agreed) > _NEARLY_ALL else 1.0

    def lesson(self, vote: LineVote) -> list[Sample]:
        """Imitate the winner of a decided vote, and push down the lines that it corrects.

        A search contrasts the lines only where the winner is better grounded than the first sample.
        """
        if not vote.winner or not vote.decided:
            return []
        imitated = [vote.winner.as_lesson()] if self.settings.search else []
        if self.settings.search and vote.winner.faults >= vote.ballots[0].faults:
            return imitated
        rewards = vote.agreement(exact=self.settings.vote == "exact")
        kept = extremes(rewards, min(self.settings.group, len(rewards)))
        lines = [[vote.ballots[at].sampled.sample] for at in kept]
        return imitated + credited(lines, [rewards[at] for at in kept], 1, USUAL_LINES)

    def votes(self, turns: Sequence[ImaginedTurn], rng: random.Random) -> list[LineVote]:
        """Vote on each turn's next line. With `search`, a vote ends as soon as it is decided."""

        def attempt(wanted: list[tuple[ImaginedTurn, list[_Attempt]]]) -> list[_Attempt]:
            requests = [avoiding(self.request(turn, rng), before) for turn, before in wanted]
            made = zip(wanted, self.sampler.sample_outside_episodes(requests), strict=True)
            cast = [([a.ballot for a in old], self.ballot(turn, one)) for (turn, old), one in made]
            return [_Attempt(new, LineVote([*old, new]).decided) for old, new in cast]

        groups = attempt_groups(turns, self.settings.votes, attempt, search=self.settings.search)
        return [LineVote([one.ballot for one in group]) for group in groups]

    def request(self, turn: ImaginedTurn, rng: random.Random) -> Request:
        return self.line_request(turn.transcript.prompt(), turn.transcript.scope, rng)

    def ballot(self, turn: ImaginedTurn, sampled: SampledTurn) -> Ballot:
        if sampled.cut_off or (call := turn.read(sampled.text)) is None:
            return Ballot(sampled, "", 0)
        before = [(line.author, line.text) for line in turn.transcript.lines]
        faults = self.wording.faults(before, sampled.text)
        return Ballot(sampled, comparable(call.tool, call.args), faults)
