"""The bounds on a plan and on a run."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Size limits for plans and runs. Exceeding one gives a quick error that names it.

    Args:
        plan_bytes: The size of a plan's text.
        nesting: The levels of nesting in one argument.
        steps: The steps in a plan, after for-each steps and subgoals are expanded.
        depth: The levels of decomposition into subgoals.
        replans: The revisions of the plan in one run.
        retries: The further attempts that the planner gets after a plan is refused.
        turns: The model calls in one run, after which there is no more planning.
        result_bytes: The size of a stored tool result. A longer one is truncated in the store
            without an error, and later steps still get all of it.
        planner_seconds: The wait for one reply of a separate planner. 0 means no limit.
        operations: The work of one step's computations, in operations and items visited.
        value_size: The items and characters in one computed value.
        digits: The digits of a whole number in a computation.

    Raises:
        ValueError: A limit is not a whole number >= 0.
    """

    plan_bytes: int = 1_000_000
    nesting: int = 32
    steps: int = 1_000
    depth: int = 5
    replans: int = 3
    retries: int = 2
    turns: int = 100
    result_bytes: int = 256_000
    planner_seconds: int = 300
    operations: int = 1_000_000
    value_size: int = 1_000_000
    digits: int = 300

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 0:
                raise ValueError(f"Limits.{field.name} must be a whole number >= 0, not {value!r}")


DEFAULT_LIMITS = Limits()
