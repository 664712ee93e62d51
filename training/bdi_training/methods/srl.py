"""SRL (arXiv 2510.25992): rewards the next step of a plan by its similarity to an expert's."""

import difflib
import random
from dataclasses import replace
from statistics import fmean

from pydantic import Field

from bdi_adapters.backend import Request
from bdi_adapters.grammar import GrammarState
from bdi_plugin import Plan, PlanSyntaxError
from bdi_plugin.extend import BDIError, Step, normalized, write_step
from bdi_training.data.examples import PlanExample
from bdi_training.data.splits import same_request
from bdi_training.environments.categories import category_by_tool
from bdi_training.environments.runner import same_calls
from bdi_training.job import NO_EXAMPLES, Job, Requirements, Trained
from bdi_training.methods.chain import from_a_warm_start
from bdi_training.methods.transcript_srl import TranscriptSrl
from bdi_training.optim.curriculum import Curriculum
from bdi_training.optim.objectives import credited
from bdi_training.optim.online import Experience, Online, OnlineSettings
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.samples import SampledTurn

_BAD_FORMAT = -1.0
_WRONG_ENDING = 0.5
_MOST_PREFIXES = 6


class SrlSettings(OnlineSettings):
    prompts: int = Field(
        4, ge=1, le=64, description="Expert plans sampled from at once. Each prefix is a group."
    )
    reasoning: bool = Field(
        False, description="Write a comment before each step, also when served."
    )
    step_weight: float = Field(
        1.0, ge=0, description="The reward's weight on similarity to the expert's step."
    )
    outcome_weight: float = Field(
        0.0, ge=0, description="The reward's weight on completing the expert's whole plan."
    )


def step_reward(expert: Plan, done: int, written: str) -> float:
    """Score the first step in `written`, which follows the first `done` steps of the expert.

    The reward is its text similarity to the closest expert step whose dependencies are met. It is
    halved if the plan ends too soon or too late, and is -1 if the step cannot be parsed.
    """
    lines = [line for line in written.split("\n") if not line.startswith("#")]
    try:
        steps = Plan.parse(lines[0]).steps if lines and lines[0].strip() else None
    except PlanSyntaxError:
        steps = None
    if steps is None or len(steps) > 1:
        return _BAD_FORMAT
    finished = {step.id for step in expert.steps[:done]}
    ready = [step for step in expert.steps[done:] if finished.issuperset(step.depends_on)]
    if not steps or not ready:
        return float(not steps and not ready)
    likeness = max(
        difflib.SequenceMatcher(None, _action(steps[0]), _action(step), autojunk=False).ratio()
        for step in ready
    )
    goes_on, should = len(lines) > 1, done + 1 < len(expert.steps)
    return likeness * (1 if goes_on == should else _WRONG_ENDING)


def _action(step: Step) -> str:
    bare = replace(step, id="_", args=normalized(step.args), after=tuple(sorted(step.after)))
    return write_step(bare).partition(" = ")[2]


class Srl(Online[SrlSettings]):
    name = "srl"

    def __init__(self, job: Job, settings: SrlSettings) -> None:
        super().__init__(job, settings)
        if not (job.examples or job.references):
            raise BDIError(f"srl has no expert to follow: {NO_EXAMPLES}")
        if settings.search:
            raise BDIError("srl can `search` only on transcripts")
        taught = {
            "reasoning": settings.reasoning or self.style.reasoning,
            "retries": bool(job.fixes) or self.style.retries,
        }
        self.style = self.style.model_copy(update=taught)
        self.gather_tasks(self.proven_runs(), NO_EXAMPLES)
        aside = {same_request(task.request) for task in self.watched}
        every = (*job.examples, *job.references, *job.fixes)
        self.experts = [e for e in every if same_request(e.request) not in aside] or list(every)
        job.say(f"srl follows {len(self.experts):,} plans, {len(job.fixes):,} of them fixes.")

    def begin(self, policy: LoraPolicy) -> None:
        super().begin(policy)
        failing = self.state["failing"]
        self.expert_curriculum = Curriculum(
            self.experts, lambda e: len(e.plan.steps), _category, failing
        )

    def explore(self, done: float, rng: random.Random) -> Experience:
        size, batch = self.settings.group, Experience()
        cuts = [
            (expert, at)
            for expert in self.expert_curriculum.draw(self.settings.prompts, done, rng)
            if self.sample_of(expert)
            for count in [max(len(expert.plan.steps), 1)]
            for at in rng.sample(range(count), min(count, _MOST_PREFIXES))
        ]
        requests = [self._request(*cut) for cut in cuts]
        self.sampler.refresh()
        sampled = self.sampler.sample_outside_episodes(
            [one._replace(seed=rng.getrandbits(48)) for one in requests for _ in range(size)]
        )
        means = []
        for number, (expert, at) in enumerate(cuts):
            group = sampled[number * size : (number + 1) * size]
            rewards = [self._reward(expert, at, one) for one in group]
            batch.groups.append(credited([[one.sample] for one in group], rewards, 1))
            best = self.settings.step_weight + self.settings.outcome_weight
            self.expert_curriculum.note(expert, fmean(reward >= best for reward in rewards))
            means.append(fmean(rewards))
            batch.runs.add(expert.run_id)
            if not expert.goal:
                batch.practised[expert.request] = expert.plan.to_text()
        batch.figures = {"reward": fmean(means or [0])}
        return batch

    def _request(self, expert: PlanExample, done: int) -> Request:
        language = GrammarState(
            expert.catalog,
            opening=not done,
            reasoning=self.style.reasoning,
            computes=self.style.computes,
        )
        return Request(
            expert.prompt(self.style),
            self.sampler.max_tokens,
            self.settings.temperature,
            language.knowing(expert.plan.steps[:done]) if len(expert.catalog) else None,
            opening="".join(f"{line}\n" for line in expert.lines(self.style)[:done]),
            one_step=not self.settings.outcome_weight and bool(len(expert.catalog)),
        )

    def _reward(self, expert: PlanExample, done: int, sampled: SampledTurn) -> float:
        settings = self.settings
        reward = settings.step_weight * step_reward(expert.plan, done, sampled.text)
        if settings.outcome_weight and not sampled.cut_off:
            reward += settings.outcome_weight * _finishes(
                expert, sampled.request.opening + sampled.text
            )
        return reward


def _finishes(expert: PlanExample, text: str) -> bool:
    try:
        return same_calls(Plan.parse(text), expert.plan)
    except PlanSyntaxError:
        return False


def _category(expert: PlanExample) -> str:
    return expert.category or category_by_tool(expert.plan)


@Requirements(
    reads_transcripts=True,
    prefers_plans=True,
    plan_settings=("reasoning", "step_weight", "outcome_weight"),
)
def train(job: Job) -> Trained:
    if job.transcript:
        return from_a_warm_start(TranscriptSrl, job, OnlineSettings.of(job.settings))
    settings = SrlSettings.of(job.settings)
    if settings.reasoning and not job.parent:
        job = replace(job, style=job.style.model_copy(update={"reasoning": True}))
    return from_a_warm_start(Srl, job, settings)
