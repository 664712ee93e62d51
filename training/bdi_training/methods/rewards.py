"""The HTDAG reward: the outcome, shaped by how the run was decomposed and what it cost."""

from pydantic import BaseModel, ConfigDict, Field

from bdi_plugin import Plan, PlanSyntaxError, Run

_BOUND = 2.0
_MOST_UNNEEDED = 3


class RewardWeights(BaseModel):
    """The value of each term of the HTDAG reward. A description says when its term applies."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    completed: float = Field(default=1.0, description="The environment scores the run 1.")
    failed: float = Field(default=-1.0, lt=0, description="Sets how far failures rank below.")
    depth_1: float = Field(default=-0.2, description="One level of decomposition.")
    depth_2_to_4: float = Field(default=0.5, description="Two to four levels.")
    depth_5: float = Field(default=0.0, description="Five levels.")
    deeper: float = Field(default=-0.3, description="More than five levels.")
    parallel_30: float = Field(default=0.3, description="30% of the steps can run beside another.")
    parallel_20: float = Field(default=0.2, description="20% can, but under 30%.")
    calls_10: float = Field(default=0.2, description="At most 10 model calls.")
    calls_15: float = Field(default=0.1, description="11 to 15 model calls.")
    more_calls: float = Field(default=-0.1, description="More than 15 model calls.")
    seconds_10: float = Field(default=0.2, description="The tools took at most 10 seconds.")
    seconds_20: float = Field(default=0.1, description="The tools took 10 to 20 seconds.")
    cycle: float = Field(default=-0.5, description="A plan had a cycle.")
    invalid: float = Field(default=-1.0, description="A plan had another problem.")
    unneeded: float = Field(
        default=-0.3, description="Each needless step or one-step subgoal, up to 3."
    )
    decomposition: float = Field(default=-0.01, description="Each planning turn for a subgoal.")


def htdag_reward(run: Run, success: bool, unneeded: int, weights: RewardWeights) -> float:
    """Sum the reward's terms, clipped to ±2. `unneeded` counts steps that the goal did not need."""
    w, levels, beside = weights, run.shape.levels, run.shape.parallelism
    codes = {problem.code for turn in run.turns for problem in turn.problems}
    splits = [turn for turn in run.turns if turn.subgoal]
    lone = sum(turn.accepted and _size(turn.output) == 1 for turn in splits)
    # Only tool time counts, because the run's own time includes waiting for batched sampling.
    seconds = sum(call.seconds for call in run.steps)
    terms = (
        w.completed if success else w.failed,
        _first(
            (levels <= 1, w.depth_1),
            (levels <= 4, w.depth_2_to_4),
            (levels == 5, w.depth_5),
            (True, w.deeper),
        ),
        _first((beside >= 0.3, w.parallel_30), (beside >= 0.2, w.parallel_20)),
        _first(
            (run.model_calls <= 10, w.calls_10),
            (run.model_calls <= 15, w.calls_15),
            (True, w.more_calls),
        ),
        _first((seconds <= 10, w.seconds_10), (seconds <= 20, w.seconds_20)),
        w.cycle * ("cycle" in codes),
        w.invalid * bool(codes - {"cycle"}),
        w.unneeded * min(lone + unneeded, _MOST_UNNEEDED),
        w.decomposition * len(splits),
    )
    return max(-_BOUND, min(sum(terms), _BOUND))


def training_reward(run: Run, score: float, unneeded: int, weights: RewardWeights) -> float:
    """Return the shaped reward for a success. A failure is ranked by score, below every success."""
    if score >= 1:
        return htdag_reward(run, True, unneeded, weights)
    return -_BOUND + 2 * _BOUND * weights.failed * (1 - score)


def _first(*cases: tuple[bool, float]) -> float:
    return next((value for holds, value in cases if holds), 0.0)


def _size(text: str) -> int:
    try:
        return len(Plan.parse(text).steps)
    except PlanSyntaxError:
        return 0
