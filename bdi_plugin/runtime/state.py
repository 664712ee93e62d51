"""`RunState`: the part of a run that changes, and that a checkpoint keeps.

Its JSON is a released format, which `checkpoints.py` writes and reads.
Fields may be added with a default, and never renamed.
"""

from __future__ import annotations

from typing import Final, Literal

from pydantic import BaseModel, Field

from bdi_plugin.records.run import Call, Message, Run
from bdi_plugin.runtime.schedule import Outcome

PROGRESS: Final = "bdi_progress"
"""The field of the graph's state that holds the JSON."""

RECALL: Final = "bdi_recall"
PLAN: Final = "bdi_plan"
VERIFY: Final = "bdi_verify"
REPAIR: Final = "bdi_repair"
EXECUTE: Final = "bdi_execute"
ANSWER: Final = "bdi_answer"
RECORD: Final = "bdi_record"
BUILT_IN_NODES = (RECALL, PLAN, VERIFY, REPAIR, EXECUTE, ANSWER, RECORD)


class Draft(BaseModel):
    """A plan, revision or subgoal that has been asked of the planner and not yet accepted."""

    kind: Literal["plan", "replan", "subgoal"] = "plan"
    subgoal: str | None = None
    exchange: list[Message] = Field(default_factory=list)
    """The messages that follow the user's request in the planner's prompt."""
    attempts: int = 0
    text: str | None = None
    fault: str | None = None
    """Why the planner's latest reply is unusable, for example because it was cut off."""
    turn: int | None = None


class RunState(BaseModel):
    """Everything about a run in progress that must survive a checkpoint."""

    run: Run
    next: str = RECALL
    """The successor that the last node returned. Read it through `Session.next_node`."""
    beliefs: list[tuple[str, ...]] = Field(default_factory=list)
    goal: list[tuple[tuple[str, ...], bool]] = Field(default_factory=list)
    seen: set[str] = Field(default_factory=set)
    """The tools whose results the planning model has read."""
    examples: list[tuple[str, str]] = Field(default_factory=list)
    made_up: set[str] = Field(default_factory=set)
    motifs: list[str] = Field(default_factory=list)
    drafts: list[Draft] = Field(default_factory=lambda: [Draft()])
    outcomes: dict[str, Outcome] = Field(default_factory=dict)
    levels: dict[str, int] = Field(default_factory=dict)
    """The subgoal depth of each step. The top level is 1."""
    held: frozenset[str] = frozenset()
    """The ids of the writes that `review_writes` is holding back."""
    tried: list[str] = Field(default_factory=list)
    """The steps that remained at each failure, to detect the same plan failing twice."""
    replans: int = 0
    reasoning: str = ""
    concluded: bool = False
    staged: bool = False
    """Whether the planner is to be asked again once this plan has run."""
    handed_over: bool = False
    """In a graph with no host: whether the answer model has taken the planning over."""
    question: str | None = None
    waves: int = 0
    earlier: list[Call] = Field(default_factory=list)
    """The successful calls that another agent made for this request before this run began."""
    unfinished_loops: set[str] = Field(default_factory=set)
    """The steps of which only some calls have been made, as they could not all run at once."""
    plan_reply: str = ""
    """The result for the host's latest `submit_plan` call."""
    saved_at: str = ""
    """The id of the checkpoint from which the node that saved this state started."""
    history_until: str | None = None
    """The id of the request's message, if the run's history can be rebuilt from those before it."""
