"""`Run` and its parts, as stored. Fields may be added with a default, and never removed."""

from __future__ import annotations

import copy
import secrets
import time
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from bdi_plugin.home import agent_name
from bdi_plugin.limits import Limits
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.values import Inexact

SUCCESS = 0.8
"""The lowest score at which a run counts as right, and is learned from."""

Status = Literal["running", "waiting", "crashed", "completed", "fallback", "failed"]
Privacy = Literal["full", "stand-ins", "metadata"]
CallStatus = Literal[
    "pending", "ok", "reused", "error", "timeout", "vetoed", "withheld", "rejected", "unknown"
]

_UNCOUNTED_KINDS = ("shadow", "stage")

# A plan that was accepted under the user's own limits must always be read back.
_STORED_LIMITS = Limits(plan_bytes=10**9, nesting=100, steps=10**6)
StoredPlan = Annotated[
    Plan,
    PlainValidator(lambda value: Plan.parse(value, limits=_STORED_LIMITS)),
    PlainSerializer(lambda plan: plan.to_dict()),
]


def new_id() -> str:
    """Return a random id that sorts by time, so that inserts go to the last page of an index."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(8)}"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        """Return a copy with the given fields changed. The new values are not validated."""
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
    """The index of the item, if the step is a loop."""
    revision: int = 0
    wave: int = 0
    """The number of its batch. Calls that were requested together share a wave."""
    status: CallStatus = "pending"
    result: Any = None
    inexact: list[list[str | int]] = Field(default_factory=list)
    """The paths of the parts of `result` that differ from what the tool returned."""
    source: str = ""
    """The text that `result` was decoded from, if it would not be written the same. Not stored."""
    cut: bool = False
    """Whether `result` was truncated for storage."""
    error: str | None = None
    started: float = 0.0
    seconds: float = 0.0
    reasoning: str = ""
    refused_by: list[str] = Field(default_factory=list)
    """The names of the rules, or of the hook, that vetoed the call."""
    flagged_by: list[str] = Field(default_factory=list)
    """The names of the log-only rules that the call broke."""

    @property
    def succeeded(self) -> bool:
        return self.status in ("ok", "reused")

    @property
    def attempted(self) -> bool:
        """Whether the call reached its tool, or is about to."""
        return self.status not in ("reused", "vetoed", "rejected")

    @property
    def usable(self) -> Any:
        """The result as later steps get it, with each inexact part made unusable."""
        if not self.inexact:
            return self.result
        root = [copy.deepcopy(self.result)]
        for path in sorted(self.inexact, key=len, reverse=True):
            holder: Any = root
            *inner, last = (0, *path)
            for key in inner:
                holder = holder[key]
            holder[last] = Inexact()
        return root[0]

    def same_as(self, tool: str, args: dict[str, Any]) -> bool:
        """Return whether this call has exactly the given tool name and arguments."""
        return self.tool == tool and self.args == args


class Finding(Record):
    """A verification `Problem` or a repair `Edit`, as stored."""

    code: str
    step: str | None = None
    message: str = ""
    tool: str | None = None
    rule: str | None = None


class Turn(Record):
    """One model call. Its full prompt is `briefing` followed by `prompt`."""

    kind: Literal["plan", "retry", "replan", "subgoal", "stage", "shadow", "llm", "host", "answer"]
    """A "stage" is an adapter's output, or a cascade's decision to leave the turn to the host."""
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
    """A score, comment or corrected plan for a run. A person's outranks a hook's or a model's."""

    id: str = Field(default_factory=new_id)
    created: float = Field(default_factory=time.time)
    score: Annotated[float, Field(ge=0, le=1)] | None = None
    comment: str | None = None
    plan: StoredPlan | None = None
    """The corrected plan, which the run should have followed."""
    source: Literal["user", "hook", "model"] = "user"


class PlanShape(Record):
    """The dimensions of the plan that a run executed."""

    depth: int = 0
    """The number of steps on the longest dependency chain."""
    width: int = 0
    """The most steps on one level."""
    parallelism: float = 0.0
    """The share of steps that can run in parallel with another."""
    levels: int = 1
    """The depth of subgoal nesting, which is 1 with no subgoals."""


class Shadow(Record):
    """The plan that the planner wrote in shadow mode, which was not run."""

    plan: StoredPlan | None = None
    agreement: float = 0.0
    """The calls in both this plan and the host's run, as a share of those in either."""


class Run(Record):
    """The record of one request: its model calls, plan, tool calls, answer and feedback.

    `status` says how the run ended, and `score` whether it was right.
    """

    id: str = Field(default_factory=new_id)
    created: float = Field(default_factory=time.time)
    seconds: float = 0.0
    agent: Annotated[str, AfterValidator(agent_name)] = ""
    """The name of the agent, or "" for the default one."""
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
    """Who wrote the plan. None if it was lifted from calls that the host made by itself."""
    offered_plans: bool = False
    """Whether the host's model was offered `submit_plan`."""
    offer_withdrawn: str = ""
    """Why it was not, if the agent's earlier runs showed that planning does not pay."""
    revisions: int = 0
    steps: list[Call] = Field(default_factory=list)
    answer: str = ""
    shape: PlanShape = PlanShape()
    shadow: Shadow | None = None
    feedback: list[Feedback] = Field(default_factory=list)

    @property
    def said(self) -> str:
        """The instructions, history and request: all the text that a plan can take values from."""
        texts = [self.instructions, *(message.content for message in self.history), self.request]
        return "\n".join(filter(None, texts))

    @property
    def verdict(self) -> Feedback | None:
        """The feedback that counts: a person's latest score, or else the lowest of the others."""
        scored = [one for one in self.feedback if one.score is not None]
        by_people = [one for one in scored if one.source == "user"]
        return by_people[-1] if by_people else min(scored, key=lambda f: f.score or 0, default=None)

    @property
    def score(self) -> float | None:
        """The score of `verdict`, or None if the run is unscored, which does not mean wrong."""
        return verdict.score if (verdict := self.verdict) else None

    @property
    def correction(self) -> Plan | None:
        """The latest corrected plan, or None if a person later scored the run as right."""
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
        """The number of chat model calls, not counting adapter stages and shadow plans."""
        return sum(turn.kind not in _UNCOUNTED_KINDS for turn in self.turns)

    @property
    def tokens(self) -> int:
        """The input and output tokens of the calls that `model_calls` counts."""
        return sum(
            t.input_tokens + t.output_tokens for t in self.turns if t.kind not in _UNCOUNTED_KINDS
        )
