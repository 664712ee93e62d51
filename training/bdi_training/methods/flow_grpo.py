"""Flow-GRPO (arXiv 2510.05592): GRPO on whole episodes; each turn gets its episode's advantage."""

import random
from statistics import fmean
from typing import Literal

from pydantic import Field

from bdi_plugin import Limits
from bdi_plugin.extend import SCORING, BDIError, make_manager
from bdi_training.job import NO_EXAMPLES, Job, Requirements, Trained
from bdi_training.methods.chain import from_a_warm_start
from bdi_training.methods.rewards import RewardWeights, training_reward
from bdi_training.optim.objectives import credited
from bdi_training.optim.online import Experience, Online, OnlineSettings
from bdi_training.optim.samples import Rollout

_RETRY_DISCOUNT, _GRAPH_WEIGHT = 0.75, 0.1


class FlowGrpoSettings(OnlineSettings):
    reward: Literal["outcome", "htdag"] = Field(
        "outcome", description="The `outcome` alone, or the shaped `htdag` reward."
    )
    weights: RewardWeights = Field(RewardWeights(), description="The terms of the HTDAG reward.")
    graph: float | None = Field(
        None,
        ge=0,
        description="The weight of a success's graph score. Default: 0.1 with `htdag`, else 0.",
    )
    retries: int | None = Field(
        None,
        ge=0,
        description="Retries after a refusal or failure. Default: 1 if trained on any, else 0.",
    )


class FlowGrpo(Online[FlowGrpoSettings]):
    name = "flow-grpo"

    def __init__(self, job: Job, settings: FlowGrpoSettings) -> None:
        super().__init__(job, settings)
        self.gather_tasks(self.proven_runs(), f"give --env, or {NO_EXAMPLES}")
        if job.transcript and settings.retries:
            raise BDIError("an adapter that reads transcripts hands over, so it has no `retries`")
        usual = _GRAPH_WEIGHT if settings.reward == "htdag" else 0.0
        self.graph_weight = usual if settings.graph is None else settings.graph
        self.hooks = make_manager(SCORING).hook
        # An adapter that has never read a refusal rambles after one, at a great cost in time.
        retries = int(self.style.retries) if settings.retries is None else settings.retries
        # A replay's errors say only that a call was not logged, which is nothing to replan on.
        self.limits = Limits(retries=retries, replans=retries if job.environment else 0)
        self.style = self.style.model_copy(update={"retries": self.style.retries or retries > 0})

    def explore(self, done: float, rng: random.Random) -> Experience:
        groups, batch = self.practise(done, rng), Experience()
        for group in groups:
            episodes = [[turn.sample for turn in rollout.turns] for rollout in group]
            rewards = [self.reward(rollout) for rollout in group]
            batch.groups.append(credited(episodes, rewards, 1, self.usual_turns))
            self.note(batch, group[0].task, next((r for r in group if r.score >= 1), None))
        rollouts = [rollout for group in groups for rollout in self.on_policy(group)]
        batch.figures = {
            "reward": fmean(map(self.reward, rollouts)),
            "turns": fmean(len(rollout.turns) for rollout in rollouts),
            "solved": fmean(any(rollout.score >= 1 for rollout in group) for group in groups),
        }
        return batch

    def _graph_reward(self, rollout: Rollout) -> float:
        """Score the graph of a success. A failure gets nothing, or trivial plans would win."""
        if not self.graph_weight or rollout.score < 1 or (plan := rollout.run.plan) is None:
            return 0.0
        # A success has as many independent parts as its request asked for.
        score: float = self.hooks.bdi_graph_score(plan=plan, parts=len(plan.graph.parts()))
        return self.graph_weight * score

    def reward(self, rollout: Rollout) -> float:
        return self._outcome_reward(rollout) + self._graph_reward(rollout)

    def _outcome_reward(self, rollout: Rollout) -> float:
        if self.settings.reward == "outcome":
            # Without a discount, a wrong first plan that is fixed later would score as a right one.
            mended = any(turn.kind in ("retry", "replan") for turn in rollout.run.turns)
            return rollout.score * (_RETRY_DISCOUNT if mended else 1)
        count = getattr(rollout.episode, "unneeded_steps", lambda _: 0)
        return training_reward(
            rollout.run, rollout.score, count(rollout.run), self.settings.weights
        )


@Requirements(reads_transcripts=True, prefers_plans=True, plan_settings=("retries",))
def train(job: Job) -> Trained:
    return from_a_warm_start(FlowGrpo, job, FlowGrpoSettings.of(job.settings))
