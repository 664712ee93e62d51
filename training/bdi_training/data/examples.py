"""Training examples for whole plans, and the choice of a prompt format for them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field

from bdi_adapters.grammar import REASON_CHARACTERS
from bdi_adapters.prompt_format import Chat, PromptFormat
from bdi_plugin import Catalog, Plan, Problem
from bdi_plugin.extend import computes, identifiers, mentions, tool_outline, write_step

_LEARNABLE_TOOLS = 100


@dataclass(frozen=True)
class PlanExample:
    """One planning turn: the conversation, the tools, and the plan that should be written."""

    run_id: str
    """The id of the logged run, or "" for an environment's reference plan."""
    said: Chat
    """The conversation's messages, ending with the request."""
    instructions: str
    catalog: Catalog
    plan: Plan
    goal: str = ""
    """The subgoal that the plan is for, if it is not for the request."""
    later: Sequence[dict[str, str]] = ()
    """Attempts that failed, each followed by what was wrong with it."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """The reasoning that was logged before each call, keyed by tool name."""
    category: str = ""
    problems: Sequence[Problem] = ()
    """What was wrong with the last of the attempts in `later`."""

    @property
    def request(self) -> str:
        return self.said[-1]["content"]

    def prompt(self, style: PromptFormat) -> Chat:
        listed = tool_outline(self.catalog) if style.tools == "listed" else {}
        parts = {**listed, "instructions": self.instructions}
        return style.prompt(parts, self.said, self.goal, self.later)

    def lines(self, style: PromptFormat) -> list[str]:
        """Return the target text of each step, or `pass` for an empty plan."""
        written = [(step.tool, write_step(step)) for step in self.plan.steps] or [("", "pass")]
        return [f"# {self._reason(t)}\n{line}" if style.reasoning else line for t, line in written]

    def text(self, style: PromptFormat) -> str:
        return "\n".join(self.lines(style))

    def _reason(self, tool: str) -> str:
        described = self.catalog[tool].description if tool in self.catalog else ""
        reason = self.reasons.get(tool) or described or tool or "No tool is needed."
        return " ".join("".join(c if c.isprintable() else " " for c in reason).split())[
            :REASON_CHARACTERS
        ]


def token_limit_for(
    examples: Sequence[PlanExample], style: PromptFormat, encode: Callable[[str], Sized]
) -> int:
    """Return a generation limit somewhat above the length of the longest example's plan.

    The limit is kept tight because a completion that rambles uses all of it.
    """
    longest = max((example.text(style) for example in examples), key=len, default=None)
    return 256 if longest is None else len(encode(longest)) * 5 // 4 + 32


def lists_tools(tools: int, catalogs: int) -> bool:
    """Whether logs have too many tools, in too many catalogs, for an adapter to learn them."""
    return tools > _LEARNABLE_TOOLS and catalogs > 3


def prompt_format_for(
    logged: Sequence[PlanExample],
    references: Sequence[PlanExample] = (),
    parent: PromptFormat | None = None,
    *,
    relearn: bool = True,
) -> PromptFormat:
    """Choose a prompt format that omits whatever is constant across the examples.

    The adapter learns the constant parts, such as the tools and the system prompt. Without
    `relearn`, those two are included or omitted just as in the parent's format.
    """
    if not (examples := logged or references):
        return parent or PromptFormat(tools="listed")
    instructions = Counter(example.instructions for example in examples)
    parameters: dict[str, list[str]] = {}
    for catalog in dict.fromkeys(example.catalog for example in examples):
        parameters |= tool_outline(catalog)["parameters"]
    catalogs = len({example.catalog.names for example in examples})
    listed = lists_tools(len(parameters), catalogs)
    varied = len(instructions) > max(3, len(examples) // 20)
    if parent and not relearn:
        listed, varied = parent.tools == "listed", parent.instructions
    described = not listed and all(len(example.catalog) for example in examples)
    parent, parts = parent or PromptFormat(), [e for e in (*logged, *references) if e.goal]
    return PromptFormat(
        tools="listed" if listed else "learned",
        parameters=parameters if described else None,
        instructions=varied,
        subgoals=("alone" if _stand_alone(parts) else "in context") if parts else parent.subgoals,
        retries=parent.retries,
        reasoning=parent.reasoning,
        computes=parent.computes or any(_computes(e.plan) for e in (*logged, *references)),
        ends=None if listed else _ends(examples) | (parent.ends or frozenset()),
    )


def _computes(plan: Plan) -> bool:
    return any(computes([step.args, step.each]) or computes(step.when) for step in plan.steps)


def _stand_alone(parts: Sequence[PlanExample]) -> bool:
    """Whether each subgoal's text determines its plan, without the rest of the conversation."""
    plans = defaultdict(set)
    for part in parts:
        plans[part.goal].add(part.plan.canonical().to_text())
        for text in (text for step in part.plan.steps for text in step.literals()):
            said = "\n".join(message["content"] for message in part.said)
            if any(mentions(said, v) and not mentions(part.goal, v) for v in identifiers(text)):
                return False
    return all(len(different) == 1 for different in plans.values())


def _ends(examples: Sequence[PlanExample]) -> frozenset[str]:
    """Return the tools that some plan calls without passing the result to another step."""
    return frozenset(
        step.tool
        for example in examples
        for step in example.plan.steps
        if not any(step.id in other.inputs for other in example.plan.steps)
    )
