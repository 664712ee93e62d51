"""Plans a turn stage by stage with an adapter that reads transcripts.

A stage is as much of the turn as can be planned without seeing a result. The adapter writes it a
line at a time, and the lines become an ordinary `Plan`, which the agent verifies and runs.
"""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from bdi_adapters.backend import Completion, Request
from bdi_adapters.calibration import novelty
from bdi_adapters.line_grammar import line_grammar
from bdi_adapters.manifest import Manifest, Thresholds
from bdi_plugin import Plan
from bdi_plugin.extend import (
    DONE,
    NEXT_KEY,
    SEEN,
    Call,
    Parameter,
    PlanningRequest,
    Ref,
    Step,
    Target,
    Transcript,
    UnusableLineError,
    as_text,
    fresh_id,
    kind_of,
    read_line,
    went_through,
)

log = logging.getLogger(__name__)

_MOST_NOVELTY = 0.5


class MinConfidence(NamedTuple):
    """The minimum confidence at which the adapter makes a read, and a write."""

    reads: float = 0.0
    writes: float = 0.0
    joint: bool = False
    """Whether a write must be likely together with its turn's earlier calls, and not just alone."""

    @classmethod
    def of(cls, thresholds: Thresholds, wrong_writes: float | None = None) -> Self:
        joint = bool(thresholds.joint_writes)
        return cls(thresholds.reads, thresholds.for_writes(wrong_writes), joint)

    def allows(self, confidence: float, earlier: Iterable[float], *, writes: bool) -> bool:
        """Judge a call. A write that copies from a guessed look-up is sure of itself, and wrong."""
        if not writes:
            return confidence >= self.reads
        return confidence * (math.prod(earlier) if self.joint else 1) >= self.writes


@dataclass
class Stage:
    """The steps planned in one stage, and who acts after they have run."""

    steps: list[Step] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)
    next: Literal["stage", "answer", "host"] = "host"
    handover: str | None = None
    """Why the rest of the turn is left to the host."""
    completions: list[Completion] = field(default_factory=list)

    @property
    def plan(self) -> Plan:
        return Plan(tuple(self.steps))

    @property
    def metadata(self) -> dict[str, Any]:
        """What the planning loop reads from the `response_metadata` of a stage's reply."""
        confidences = self.confidences
        return {NEXT_KEY: self.next, "handover": self.handover, "step_confidences": confidences}


class StagePlanner:
    """Plans one stage.

    Args:
        manifest: The adapter's manifest, which must have a transcript format.
        planning: The run, its tools and its thread.
        template: A request with the decoding settings, to which each line's prompt is added.
        constrained: Whether lines are decoded under their grammar.
    """

    def __init__(
        self, manifest: Manifest, planning: PlanningRequest, template: Request, *, constrained: bool
    ) -> None:
        assert manifest.transcript is not None
        self.format, self.words = manifest.transcript, manifest.calibration.words
        self.planning, self.template, self.constrained = planning, template, constrained
        self.planned = planning.run.plan or Plan()
        thread = planning.thread()
        *earlier, turn = thread.exchanges
        # Steps run in waves, but the adapter reads them back in the order that it wrote them.
        position = self.planned.graph.position
        self.calls = sorted(turn.calls, key=lambda call: position.get(call.step or "", -1))
        self.thread = replace(thread, exchanges=(*earlier, replace(turn, calls=tuple(self.calls))))
        self.transcript = Transcript(self.thread, self.format, unfinished=True)
        self.stage = Stage()

    def plan(
        self, complete: Callable[[Request], Completion], min_confidence: MinConfidence
    ) -> Stage:
        """Plan steps until a tool with a view, the end of the turn, or a line that is untrusted."""
        try:
            self._check_turn()
            while (following := self._next_line(complete, min_confidence)) is None:
                pass
            self.stage.next = following
        except UnusableLineError as error:
            log.debug("Run %s goes to the host (%s): %s", self.planning.run.id, error.reason, error)
            self.stage.handover = error.reason
        return self.stage

    def _check_turn(self) -> None:
        """Hand over after a rejected stage or a failed call, which training never shows."""
        turns = self.planning.run.turns
        if turns and turns[-1].kind == "stage" and not turns[-1].accepted:
            raise UnusableLineError("refused", "its last stage failed verification")
        if not all(map(went_through, self.calls)):
            raise UnusableLineError("failed call", "a call of this turn did not go through")

    def _next_line(
        self, complete: Callable[[Request], Completion], min_confidence: MinConfidence
    ) -> Literal["stage", "answer"] | None:
        """Decode one line and add its step. Return who acts next, or None to keep decoding."""
        scope = self.transcript.scope
        grammar = line_grammar(scope) if self.constrained else None
        made = complete(self.template._replace(opening=self.transcript.prompt(), language=grammar))
        self.stage.completions.append(made)
        if (line := first_line(made.text)) == DONE:
            return "answer"
        if made.cut_off:
            raise UnusableLineError("unreadable", "the line is cut off")
        tool, values = read_line(line, scope, lambda target, _: target.value)
        writes = self._writes(tool)
        self._check_call(tool, values)
        confidence = made.confidence
        if writes and self._is_unfamiliar(line):
            confidence = 0.0
        before = [one for turn in self.planning.run.turns for one in turn.step_confidences or ()]
        if not min_confidence.allows(confidence, before + self.stage.confidences, writes=writes):
            raise UnusableLineError("unsure" if confidence else "unfamiliar", line)

        ids = {*self.planned.by_id, *(step.id for step in self.stage.steps)}
        # A write waits for everything before it, and a read for every write.
        after = tuple(s.id for s in self.stage.steps if writes or self._writes(s.tool))
        args = read_line(line, scope, self._reference)[1]
        self.stage.steps.append(step := Step(fresh_id(f"s{len(ids) + 1}", ids), tool, args, after))
        self.stage.confidences.append(confidence)
        self.calls.append(Call(tool=tool, args=values, step=step.id))
        self.transcript.add_call(self.calls[-1], line)
        return "stage" if self.format.tools[tool].views else None

    def _writes(self, tool: str) -> bool:
        learned = self.format.tools.get(tool)
        return self.planning.catalog.writes(tool) and not (learned and learned.read_only)

    def _check_call(self, tool: str, values: dict[str, Any]) -> None:
        offered, learned = self.planning.outline["parameters"], self.format.tools[tool]
        # Outside an agent there are no schemas to compare, and the parameters are None.
        if tool not in offered or (
            offered[tool] is not None and learned.is_outdated(self.planning.catalog[tool])
        ):
            raise UnusableLineError("tools changed", f"`{tool}` is not the tool that it learned")
        if self.planning.catalog[tool].traits.host_only:
            raise UnusableLineError("left to the host", f"`{tool}` is declared host_only")
        if len(self.calls) >= self.format.most_calls:
            raise UnusableLineError("too many calls", "no logged turn was this long")
        if is_repeated(self.calls, tool, values, self._writes):
            raise UnusableLineError("repeated call", f"`{tool}` has been called like this")

    def _is_unfamiliar(self, line: str) -> bool:
        """Whether most of the message's words are new, which makes confidence unreliable."""
        copied = '"' + line.replace('"', " ").replace("\\", " ") + '"'
        request = self.thread.last_user_message
        return bool(self.words) and novelty(self.words, request, copied) > _MOST_NOVELTY

    def _reference(self, target: Target, parameter: Parameter) -> Any:
        """Turn a line's reference into a plan `Ref`, so that the data flow can be verified.

        Where no `Ref` can express it, or its type does not fit, the value itself is returned.
        """
        call = target.result.call
        if not target.result.awaited and kind_of(target.value) not in parameter.kinds:
            return as_text(target.value) if parameter.kinds == {"string"} else target.value
        if target.result.awaited or (call.step and call.item is None):
            return Ref(call.step or "", target.path)
        earlier = replace(self.thread, exchanges=self.thread.exchanges[:-1])
        if call is earlier.latest(call.tool):
            return Ref(SEEN, (call.tool, *target.path))
        return target.value


def first_line(completion: str) -> str:
    """Return the line that the adapter wrote. With no grammar, it may have gone on after it."""
    return completion.partition("\n")[0].strip()


def is_repeated(
    calls: Sequence[Call], tool: str, args: dict[str, Any], writes: Callable[[str], bool]
) -> bool:
    """Whether a turn's `calls` include this one. A read may be made again after a write."""
    for call in reversed(calls):
        if call.same_as(tool, args):
            return True
        if writes(call.tool) and not writes(tool):
            break
    return False
