"""A run and its parts, as stored. Fields may be added with a default, and never taken away."""

from __future__ import annotations

import secrets
import time
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from bdi_plugin.limits import Limits
from bdi_plugin.plans.plan import Plan

SUCCESS = 0.8
"""A run scored this high or higher is learned from."""

Status = Literal["running", "waiting", "crashed", "completed", "fallback", "failed"]
Privacy = Literal["full", "stand-ins", "metadata"]
CallStatus = Literal[
    "pending", "ok", "reused", "error", "timeout", "vetoed", "withheld", "rejected", "unknown"
]

_FREE = ("shadow", "stage")

# A plan that was accepted under the user's own limits must always be read back.
_STORED = Limits(plan_bytes=10**9, nesting=100, steps=10**6)
StoredPlan = Annotated[
    Plan,
    PlainValidator(lambda value: Plan.parse(value, limits=_STORED)),
    PlainSerializer(lambda plan: plan.to_dict()),
]


def new_id() -> str:
    """Ids sort by time, which keeps an index's writes on its last page."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(8)}"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return self.model_copy(update=changes)


class Message(Record):
    role: Literal["system", "user", "assistant"]
    content: str


class Call(Record):
    """One call of a tool. `step` is None if the host agent made it by itself."""

    id: str = ""
    tool: str
    args: dict[str, Any] = Field(default_factory=dict)
    step: str | None = None
    item: int | None = None
    revision: int = 0
    wave: int = 0
    """Calls that were asked for together share a wave."""
    status: CallStatus = "pending"
    result: Any = None
    cut: bool = False
    error: str | None = None
    started: float = 0.0
    seconds: float = 0.0
    reasoning: str = ""

    @property
    def succeeded(self) -> bool:
        return self.status in ("ok", "reused")

    @property
    def attempted(self) -> bool:
        """Whether it reached its tool, or is about to."""
        return self.status not in ("reused", "vetoed", "rejected")

    def same_as(self, tool: str, args: dict[str, Any]) -> bool:
        return self.tool == tool and self.args == args


class Finding(Record):
    """A problem or an edit."""

    code: str
    step: str | None = None
    message: str = ""
    tool: str | None = None


class Turn(Record):
    """One model call. Its whole prompt is `briefing` put in front of `prompt`."""

    kind: Literal["plan", "retry", "replan", "subgoal", "stage", "shadow", "llm", "host", "answer"]
    """A `stage` is an adapter's, or a cascade's decision to leave the turn to the host."""
    subgoal: str | None = None
    briefing: str = ""
    prompt: list[Message] = Field(default_factory=list)
    output: str = ""
    problems: list[Finding] = Field(default_factory=list)
    """What was wrong with the model's own output, before any repair."""
    edits: list[Finding] = Field(default_factory=list)
    accepted: bool = False
    model: str = ""
    adapter: str | None = None
    token_ids: list[int] | None = None
    logprobs: list[float] | None = None
    confidence: float | None = None
    step_confidences: list[float] | None = None
    """For a stage, the adapter's confidence in each of its steps."""
    handover: str | None = None
    """Why a cascade gave this turn to its big model, or to the host."""
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0


class Feedback(Record):
    """A judgement of a run. A person's outranks a hook's or a model's."""

    id: str = Field(default_factory=new_id)
    created: float = Field(default_factory=time.time)
    score: Annotated[float, Field(ge=0, le=1)] | None = None
    comment: str | None = None
    plan: StoredPlan | None = None
    """What should have been done."""
    source: Literal["user", "hook", "model"] = "user"


class PlanShape(Record):
    """The size of what ran."""

    depth: int = 0
    """Steps on the longest chain."""
    width: int = 0
    """The most steps on one level."""
    parallelism: float = 0.0
    """The share of steps that can run beside another."""
    levels: int = 1
    """Levels of decomposition."""


class Shadow(Record):
    """What the planner would have done."""

    plan: StoredPlan | None = None
    agreement: float = 0.0
    """The calls that both would make, as a share of those that either would."""


class Run(Record):
    """One request and its answer. `status` says how it ran; `score`, whether it was right."""

    id: str = Field(default_factory=new_id)
    created: float = Field(default_factory=time.time)
    seconds: float = 0.0
    namespace: str = ""
    thread: str | None = None
    mode: str = "plan"
    evaluation: bool = False
    privacy: Privacy = "full"
    process: str = ""
    status: Status = "running"
    error: str | None = None
    """Why the run failed, or why the host took over."""

    request: str = ""
    history: list[Message] = Field(default_factory=list)
    instructions: str = ""
    tools: list[dict[str, Any]] = Field(default_factory=list)

    turns: list[Turn] = Field(default_factory=list)
    plan: StoredPlan | None = None
    planned_by: Literal["planner", "adapter", "host", "library"] | None = None
    """None if the plan was lifted from calls that the host made by itself."""
    revisions: int = 0
    steps: list[Call] = Field(default_factory=list)
    answer: str = ""
    shape: PlanShape = PlanShape()
    shadow: Shadow | None = None
    feedback: list[Feedback] = Field(default_factory=list)

    @property
    def said(self) -> str:
        """All the text that its plan can have taken values from."""
        texts = [self.instructions, *(message.content for message in self.history), self.request]
        return "\n".join(filter(None, texts))

    @property
    def verdict(self) -> Feedback | None:
        """The latest score from a person, or else the lowest from a scorer."""
        scored = [one for one in self.feedback if one.score is not None]
        by_people = [one for one in scored if one.source == "user"]
        return by_people[-1] if by_people else min(scored, key=lambda f: f.score or 0, default=None)

    @property
    def score(self) -> float | None:
        """None until it is scored. Unscored is not failed."""
        return verdict.score if (verdict := self.verdict) else None

    @property
    def correction(self) -> Plan | None:
        """The latest corrected plan, unless the run was found right after all."""
        for one in reversed(self.feedback):
            if one.plan is not None or (one.source == "user" and (one.score or 0) >= SUCCESS):
                return one.plan
        return None

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "fallback", "failed")

    @property
    def adapter(self) -> str | None:
        return next((turn.adapter for turn in self.turns if turn.adapter), None)

    @property
    def model_calls(self) -> int:
        """Calls of a chat model. An adapter's stages and a shadow's plans are not among them."""
        return sum(turn.kind not in _FREE for turn in self.turns)

    @property
    def tokens(self) -> int:
        return sum(t.input_tokens + t.output_tokens for t in self.turns if t.kind not in _FREE)
