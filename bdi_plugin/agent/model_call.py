"""Intercepts one model call of the host agent, and runs the planning loop in its place."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langgraph.errors import GraphBubbleUp

from bdi_plugin import prompts
from bdi_plugin.agent.model_steps import ModelSteps
from bdi_plugin.agent.offer import is_offered
from bdi_plugin.agent.probe import ModelInput, probe_model_input
from bdi_plugin.agent.submission import as_submission, wave_message
from bdi_plugin.agent.tools import HostTools
from bdi_plugin.effects import Work, calling
from bdi_plugin.langgraph_compat import inside_other_middleware
from bdi_plugin.plain_data import jsonable
from bdi_plugin.plans.steps import SUBMIT
from bdi_plugin.records.run import Call
from bdi_plugin.runtime.briefing import host_briefing, host_details
from bdi_plugin.runtime.execution.waves import MOST_CALLS, next_wave
from bdi_plugin.runtime.loop import advance, run_nodes
from bdi_plugin.runtime.nodes.built_in import BUILT_IN
from bdi_plugin.runtime.nodes.execute import review
from bdi_plugin.runtime.nodes.plan import skip_planning, take_host_plan
from bdi_plugin.runtime.notes import marked, marks_of, note_on_calls, notes_in, with_notes
from bdi_plugin.runtime.replies import turn_of
from bdi_plugin.runtime.savings import Savings
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import ANSWER, EXECUTE, PLAN, RECALL, REPAIR, VERIFY, Draft
from bdi_plugin.runtime.user_request import read_request

T = TypeVar("T")
Response = ModelResponse[Any]

_BYPASSED = (
    "middleware listed after BDIMiddleware replaces the model, so it cannot be seen which "
    "tools are hidden and no plan is run; put BDIMiddleware last"
)


class _HostError(BaseException):
    """Carries an exception from the host's model past the loop's `except Exception` handlers."""


class HostModelCall:
    """One intercepted model call of the host agent.

    Its response is a wave of planned calls, a question for the user, or the host's own reply. The
    host's model is asked at most once, and its reply goes into the history as it came. So whatever
    it has been sent is checkpointed before it is sent anything more.
    """

    def __init__(
        self,
        session: Session,
        request: ModelRequest[Any],
        handler: Callable[[Any], Any],
        savings: Savings | None,
    ) -> None:
        self.session, self.request, self.handler, self.savings = session, request, handler, savings
        self.host_plans = session.deps.planner is None and session.deps.nodes[PLAN][0] in BUILT_IN
        self.key = session.deps.catalogs.views(session.catalog).key
        self.briefing = ""
        self.probed = False
        self.most_calls = MOST_CALLS
        session.planner = session.deps.planner or request.model
        session.answer_model = request.model
        session.call_model = self.model_steps = ModelSteps(request, handler)

    def respond(self) -> Work[Response]:
        session = self.session
        try:
            if self.host_plans and not session.run.turns:
                offered = yield from is_offered(session, self.request, self.key, self.savings)
                session.wants_examples = offered
                session.amend(offered_plans=offered)
            if session.run.mode == "plan" and (
                response := (yield from self._safely(self._planned()))
            ):
                return response
            return (yield from self._ask_host((yield from self._note())))
        except _HostError as carrier:
            failure = carrier.args[0]
        raise failure

    def _safely(self, work: Work[T]) -> Work[T | None]:
        """Return the result of some planning, or give the plan up and return None if it raises."""
        try:
            return (yield from work)
        except GraphBubbleUp:
            raise
        except Exception as error:
            self.session.give_up(f"planning raised {type(error).__name__}: {error}")
            return None

    def _planned(self) -> Work[Response | None]:
        """Run the loop until it has a response. Return None if the host should reply instead."""
        session, state = self.session, self.session.state
        while not session.run.error:
            node, response = session.next_node, None
            if (question := state.question) is not None:
                state.question = None
                if self.request.response_format is None:
                    return ModelResponse(result=[AIMessage(question)])
                return (yield from self._ask_host(f"Stop here, and ask the user: {question}"))
            if node == ANSWER or (self.host_plans and node == PLAN and not state.drafts[0].subgoal):
                return None
            if not self.probed and not (self.host_plans and node == RECALL):
                if bypassed := (yield from self._probe()):
                    response = yield from self._host_replied(*bypassed, "")
            elif node != EXECUTE:
                yield from run_nodes(node, session)
            elif calls := (yield from next_wave(session, self.most_calls)):
                response = ModelResponse(result=[wave_message(calls, self.request.messages)])
            elif not self._may_be_retried():
                advance(session, review(session))
                yield from run_nodes(EXECUTE, session, added_only=True)
            if self._may_be_retried():
                raise _HostError(self.model_steps.errors[0])
            if response is not None:
                return response
        return None

    def _may_be_retried(self) -> bool:
        """Return whether a model step raised an error that middleware around ours should see."""
        return bool(self.model_steps.errors) and inside_other_middleware()

    def _probe(self) -> Work[tuple[Response, float] | None]:
        """Update the session with what inner middleware lets through to the model.

        If that middleware replaced the probe, a real model has replied; return its response.
        """
        session, started = self.session, time.perf_counter()
        self.probed = True
        given = yield from probe_model_input(self.request, self.handler, self._as_sent)
        if not isinstance(given, ModelInput):
            session.give_up(_BYPASSED)
            return given, time.perf_counter() - started
        session.catalog = HostTools(session.deps).catalog(given.tools)
        model: Any = self.request.model
        settings = {
            **getattr(model, "model_kwargs", {}),
            **getattr(model, "kwargs", {}),
            **given.settings,
        }
        choice = settings.get("tool_choice")
        one_only = isinstance(choice, dict) and choice.get("disable_parallel_tool_use")
        if one_only or settings.get("parallel_tool_calls") is False:
            self.most_calls = 1
        if session.next_node == RECALL and choice == "none":
            advance(session, skip_planning(session))
        elif session.next_node in (RECALL, PLAN):
            said = read_request(given.messages)
            session.content = said.content
            if not session.run.turns and said.request:
                session.amend(
                    request=said.request, history=said.history, instructions=said.instructions
                )
        return None

    def _note(self) -> Work[str]:
        """Return what the host has to be told beside the messages, or ""."""
        session = self.session
        if session.run.mode != "plan":
            return ""
        if session.run.turns or not session.run.offered_plans or session.run.error:
            return note_on_calls(session)
        for message in self.request.messages:
            session.state.made_up.update(marks_of(message).get("made_up", ()))
        details = yield from self._safely(host_details(session, notes_in(self.request.messages)))
        return "\n\n".join(filter(None, [details, note_on_calls(session)]))

    def _as_sent(self, note: str = "") -> ModelRequest[Any]:
        """Return the request as the host's model gets it, which extends the one before it."""
        request = self.request.override(messages=with_notes(self.request.messages, note))
        if not self.session.run.offered_plans:
            return request
        self.briefing = host_briefing(
            HostTools(self.session.deps).catalog(request.tools), self.session.settings
        )
        return request.override(
            tools=[*request.tools, prompts.SUBMIT_TOOL],
            system_message=_appended(request.system_message, self.briefing),
        )

    def _ask_host(self, note: str) -> Work[Response]:
        self.session.show_results()
        request, started = self._as_sent(note), time.perf_counter()
        try:
            response = yield calling(self.handler)(request)
        except Exception as error:
            raise _HostError(error) from None
        return (yield from self._host_replied(response, time.perf_counter() - started, note))

    def _host_replied(self, response: Response, seconds: float, note: str) -> Work[Response]:
        session, result = self.session, list(response.result)
        at = next((at for at, m in enumerate(result) if isinstance(m, AIMessage)), None)
        if at is None or not isinstance(reply := result[at], AIMessage):
            return response
        marks: dict[str, Any] = {"note": note}
        if self.host_plans:
            marks |= {"agent": self.key, "offered": session.run.offered_plans}
            marks["made_up"] = sorted(value for value in session.state.made_up if value in note)
        own = SUBMIT in session.catalog
        reply, fault = (reply, None) if own else as_submission(reply, session)
        result[at] = reply = marked(reply, **marks)
        submits = not own and any(call["name"] == SUBMIT for call in reply.tool_calls)
        if submits and not (reason := self._why_declined(reply)):
            result += (yield from self._safely(self._take_plan(reply, seconds, fault))) or []
            return replace(response, result=result)
        self._log_own_reply(reply, result, seconds)
        if submits:
            session.state.plan_reply = prompts.PLAN_DECLINED.format(reason)
            if (
                len(session.run.turns) > session.settings.limits.turns
                and len(reply.tool_calls) == 1
            ):
                declined = ToolMessage(
                    session.state.plan_reply, tool_call_id=reply.tool_calls[0]["id"], status="error"
                )
                result += [declined, AIMessage(f"I could not finish this: {reason}.")]
        return replace(response, result=result)

    def _why_declined(self, reply: AIMessage) -> str:
        """Return why a submitted plan is not even verified, or "" if it is."""
        session, limits = self.session, self.session.settings.limits
        if len(reply.tool_calls) + len(reply.invalid_tool_calls) > 1:
            return f"{SUBMIT} must be the only call of a reply"
        if session.run.error or session.run.mode != "plan" or not self.host_plans:
            return "no more plans are taken for this request"
        spent = (
            session.run.plan
            and not session.state.drafts
            and session.state.replans >= limits.replans
        )
        return "this request has had all the plans that it may" if spent else ""

    def _take_plan(
        self, reply: AIMessage, seconds: float, fault: str | None
    ) -> Work[list[BaseMessage]]:
        """Verify the host's plan. Return its result and first wave, if that can start at once.

        Otherwise the result is left to the tool node, which sends the agent back to its model.
        """
        session, state = self.session, self.session.state
        state.plan_reply = prompts.PLAN_DECLINED.format("planning failed")
        draft = (
            state.drafts[0]
            if state.drafts
            else Draft(kind="replan" if session.run.plan else "plan")
        )
        advance(session, take_host_plan(session, draft, reply, seconds, self.briefing))
        draft.fault = fault or draft.fault
        yield from run_nodes(PLAN, session, added_only=True)
        if not self.probed:
            yield from self._probe()
        while session.next_node in (VERIFY, REPAIR):
            yield from run_nodes(session.next_node, session)
        if session.next_node != EXECUTE:
            refusal = None if session.run.error else draft.exchange[-1].content
            state.plan_reply = refusal or prompts.PLAN_DECLINED.format(session.run.error)
            return []
        state.plan_reply = prompts.PLAN_ACCEPTED
        if inside_other_middleware():
            return []  # It may look only at a response's first message, and must see each wave.
        if not (calls := (yield from next_wave(session, self.most_calls, model_steps=False))):
            return []
        accepted = ToolMessage(
            state.plan_reply, name=SUBMIT, tool_call_id=reply.tool_calls[0]["id"]
        )
        return [accepted, wave_message(calls, [reply])]

    def _log_own_reply(self, reply: AIMessage, result: list[BaseMessage], seconds: float) -> None:
        """Log a reply in which the host answers, or calls its tools by itself."""
        session = self.session
        if session.run.mode == "plan" and not session.run.error and session.next_node == PLAN:
            if session.state.drafts[0].attempts:
                session.give_up("the host went on by itself after its plan was refused")
            advance(session, skip_planning(session))
        turn = turn_of(reply, self.request.model, seconds, kind="host")
        session.add_turn(turn)
        session.state.waves += 1
        # A call that already has its result is a structured response, not a tool call to log.
        answered = {m.tool_call_id for m in result if isinstance(m, ToolMessage)}
        session.add_calls(
            Call(
                id=c["id"] or "",
                tool=jsonable(c["name"]),
                args=jsonable(c["args"]),
                wave=session.state.waves,
                reasoning=turn.output,
            )
            for c in reply.tool_calls
            if c["id"] not in answered and (c["name"] != SUBMIT or SUBMIT in session.catalog)
        )


def _appended(system: SystemMessage | None, text: str) -> SystemMessage | None:
    if not text or system is None:
        return SystemMessage(text) if text else system
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{text}"})
    return system.model_copy(update={"content": [*system.content, {"type": "text", "text": text}]})
