"""Intercepts one model call of the host agent, and runs the planning loop in its place."""

import re
import time
from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.errors import GraphBubbleUp

from bdi_plugin.agent.probe import ModelInput, probe_model_input
from bdi_plugin.agent.tools import HostTools
from bdi_plugin.effects import Work, calling
from bdi_plugin.plain_data import jsonable
from bdi_plugin.plans.text_reader import TOOL
from bdi_plugin.prompts import SUBMIT, SUBMIT_TOOL
from bdi_plugin.records.run import Call
from bdi_plugin.runtime.briefing import briefing_for, run_details
from bdi_plugin.runtime.execution.waves import next_wave
from bdi_plugin.runtime.loop import advance, run_nodes
from bdi_plugin.runtime.nodes.answer import notes_for_answer
from bdi_plugin.runtime.nodes.built_in import BUILT_IN
from bdi_plugin.runtime.nodes.execute import review
from bdi_plugin.runtime.nodes.plan import skip_planning, take_host_plan
from bdi_plugin.runtime.replies import turn_of
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import ANSWER, EXECUTE, PLAN, RECALL, Draft
from bdi_plugin.runtime.user_request import read_request

Response = ModelResponse[Any]

_BYPASSED = (
    "middleware listed after BDIMiddleware replaces the model, so it cannot be seen which "
    "tools are hidden and no plan is run; put BDIMiddleware last"
)
_OPENS_A_PLAN = re.compile(rf"\s*+(?:```\w*+\s*+)?s[0-9]+ = \[?({TOOL.pattern})\(")


class _HostError(BaseException):
    """Carries an exception from the host's model past the loop's `except Exception` handlers."""


class HostModelCall:
    """One intercepted model call of the host agent.

    Its response is a wave of planned calls, a question for the user, or the host's own reply.
    """

    def __init__(
        self, session: Session, request: ModelRequest[Any], handler: Callable[[Any], Any]
    ) -> None:
        self.session, self.request, self.handler = session, request, handler
        self.host_plans = session.deps.planner is None and session.deps.nodes[PLAN][0] in BUILT_IN
        session.planner = session.deps.planner or request.model
        session.answer_model = request.model
        self.probed = False
        self.submitted: AIMessage | None = None

    def respond(self) -> Work[Response]:
        try:
            if self.session.run.mode == "plan":
                try:
                    if response := (yield from self._planned()):
                        return response
                except GraphBubbleUp:
                    raise
                except Exception as error:
                    self.session.give_up(f"planning raised {type(error).__name__}: {error}")
            return self._host_replied(*(yield from self._call_host(self._with_notes())))
        except _HostError as carrier:
            failure = carrier.args[0]
        raise failure

    def _planned(self) -> Work[Response | None]:
        """Run the loop until it has a response. Return None if the host should reply instead."""
        session, state = self.session, self.session.state
        while not session.run.error:
            node = session.next_node
            offers = node == ANSWER or (node == PLAN and not state.drafts[0].subgoal)
            if (question := state.question) is not None:
                state.question = None
                return (yield from self._ask(question))
            if self.host_plans and offers:
                spent = session.run.plan and state.replans >= session.settings.limits.replans
                if node == ANSWER and (spent or not len(session.catalog)):
                    return None
                response = yield from self._offer()
            elif node == ANSWER:
                return None
            elif not self.probed and not (self.host_plans and node == RECALL):
                response = yield from self._probe()
            elif node == EXECUTE:
                response = yield from self._execute()
            else:
                yield from run_nodes(node, session)
                continue
            if response is not None:
                return response
        return None

    def _ask(self, question: str) -> Work[Response]:
        if self.request.response_format is None:
            return ModelResponse(result=[AIMessage(question)])
        note = HumanMessage(f"A note, not from the user: stop here, and ask them: {question}")
        request = self.request.override(messages=[*self.request.messages, note])
        return self._host_replied(*(yield from self._call_host(request)))

    def _probe(self) -> Work[Response | None]:
        """Update the session with the tools and messages that inner middleware lets through."""
        session, started = self.session, time.perf_counter()
        self.probed = True
        model_input = yield from probe_model_input(self.request, self.handler)
        if not isinstance(model_input, ModelInput):
            session.give_up(_BYPASSED)
            return self._host_replied(model_input, time.perf_counter() - started)
        session.catalog = HostTools(session.deps).catalog(model_input.tools)
        if session.next_node in (RECALL, PLAN):
            said = read_request(model_input.messages)
            session.content = said.content
            if not session.run.turns and said.request:
                session.amend(
                    request=said.request, history=said.history, instructions=said.instructions
                )
        return None

    def _execute(self) -> Work[Response | None]:
        session = self.session
        if calls := (yield from next_wave(session)):
            asked = [{"name": call.tool, "args": call.args, "id": call.id} for call in calls]
            return ModelResponse(result=_wave(asked, self.submitted))
        advance(session, review(session))
        yield from run_nodes(EXECUTE, session, added_only=True)
        return None

    def _offer(self) -> Work[Response | None]:
        """Call the host's model with the extra `submit_plan` tool, through which it may plan."""
        session, state = self.session, self.session.state
        if SUBMIT in session.catalog:
            session.give_up(f"the agent has a tool of its own named {SUBMIT}")
            return None
        draft = (
            state.drafts[0]
            if state.drafts
            else Draft(kind="replan" if session.run.plan else "plan")
        )
        briefing = yield from briefing_for(session, host=True)
        request = self._with_notes()
        response, seconds = yield from self._call_host(
            request.override(
                tools=[*request.tools, SUBMIT_TOOL],
                system_message=_appended(
                    request.system_message,
                    f"{briefing}\n\n{run_details(session, '')}",
                ),
                messages=[*request.messages, *_refusals(draft)],
            )
        )
        reply = _reply(response)
        misplaced = reply is not None and _copies_the_examples(reply, session)
        if reply is None or not (misplaced or _submits(reply)):
            if draft.attempts:
                session.give_up("the host went on by itself after its plan was refused")
            advance(session, skip_planning(session))
            return self._host_replied(response, seconds)
        self.submitted = reply
        advance(session, take_host_plan(session, draft, reply, seconds, briefing))
        if misplaced:
            draft.fault = f"it came as text, which is never run; pass it to the tool {SUBMIT}"
        yield from run_nodes(PLAN, session, added_only=True)
        return None

    def _with_notes(self) -> ModelRequest[Any]:
        notes: list[Any] = notes_for_answer(self.session)
        return (
            self.request.override(messages=[*self.request.messages, *notes])
            if notes
            else self.request
        )

    def _call_host(self, request: ModelRequest[Any]) -> Work[tuple[Response, float]]:
        self.session.show_results()
        started = time.perf_counter()
        try:
            response = yield calling(self.handler)(request)
        except Exception as error:
            raise _HostError(error) from None
        return response, time.perf_counter() - started

    def _host_replied(self, response: Response, seconds: float) -> Response:
        session = self.session
        if (reply := _reply(response)) is None:
            return response
        turn = turn_of(reply, self.request.model, seconds, kind="host")
        session.add_turn(turn)
        session.state.waves += 1
        # A call that already has its result is a structured response, not a tool call to log.
        answered = {m.tool_call_id for m in response.result if isinstance(m, ToolMessage)}
        session.add_calls(
            Call(
                id=c["id"] or "",
                tool=c["name"],
                args=jsonable(c["args"]),
                wave=session.state.waves,
                reasoning=turn.output,
            )
            for c in reply.tool_calls
            if c["id"] not in answered
        )
        return response


def _reply(response: Response) -> AIMessage | None:
    return next((message for message in response.result if isinstance(message, AIMessage)), None)


def _submits(reply: AIMessage) -> bool:
    return any(c["name"] == SUBMIT for c in [*reply.tool_calls, *reply.invalid_tool_calls])


def _copies_the_examples(reply: AIMessage, session: Session) -> bool:
    """Return whether the reply is a plan in plain text, as when a small model imitates examples."""
    found = session.examples and not reply.tool_calls and _OPENS_A_PLAN.match(reply.text)
    return bool(found and session.catalog.get(found[1]))


def _appended(system: SystemMessage | None, text: str) -> SystemMessage:
    if system is None:
        return SystemMessage(text)
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{text}"})
    return system.model_copy(update={"content": [*system.content, {"type": "text", "text": text}]})


def _refusals(draft: Draft) -> list[Any]:
    """Rebuild the refused attempts as `submit_plan` calls and errors, for the prompt only."""
    exchange = draft.exchange[len(draft.exchange) - 2 * draft.attempts :]
    messages: list[BaseMessage] = []
    for number, (attempt, problems) in enumerate(zip(exchange[::2], exchange[1::2], strict=True)):
        call = {"name": SUBMIT, "args": {"plan": attempt.content}, "id": f"bdi_refused_{number}"}
        messages.append(AIMessage("", tool_calls=[call]))
        messages.append(ToolMessage(problems.content, tool_call_id=call["id"], status="error"))
    return messages


def _wave(asked: list[Any], submitted: AIMessage | None) -> list[BaseMessage]:
    """Build the messages for a wave of calls.

    The first wave replaces the `submit_plan` message, and keeps its text, thinking and token usage.
    """
    if submitted is None:
        return [AIMessage("", tool_calls=asked)]
    blocks = submitted.content if isinstance(submitted.content, list) else []
    thinking: list[Any] = [
        b
        for b in blocks
        if isinstance(b, dict) and b.get("type") in ("thinking", "redacted_thinking")
    ]
    about: dict[str, Any] = {"name": submitted.name, "usage_metadata": submitted.usage_metadata}
    if not (text := str(submitted.text)):
        return [AIMessage(thinking or "", tool_calls=asked, **about)]
    # A stream skips a message whose id it has sent, so the text keeps that id and the calls do not.
    content = [*thinking, {"type": "text", "text": text}] if thinking else text
    return [AIMessage(content, id=submitted.id, **about), AIMessage("", tool_calls=asked)]
