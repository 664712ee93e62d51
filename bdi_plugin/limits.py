"""The bounds on a plan and on a run."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Past one of these, the answer is a quick error that names it."""

    plan_bytes: int = 1_000_000
    nesting: int = 32
    steps: int = 1_000
    depth: int = 5
    replans: int = 3
    retries: int = 2
    turns: int = 100
    result_bytes: int = 256_000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 0:
                raise ValueError(f"Limits.{field.name} must be a whole number >= 0, not {value!r}")


DEFAULT_LIMITS = Limits()
