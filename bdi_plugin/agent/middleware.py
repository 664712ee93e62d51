"""`BDIMiddleware`: the planning loop inside a `create_agent` agent."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Literal, NotRequired, Unpack, get_args

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    hook_config,
)
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime
from langgraph.types import Command
from lru import LRU

from bdi_plugin.agent.model_call import HostModelCall
from bdi_plugin.agent.probe import as_given
from bdi_plugin.agent.shadow import Shadows
from bdi_plugin.agent.state import PROGRESS, RUN_ID
from bdi_plugin.agent.tools import HostTools
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.effects import Work, blocking, calling, run_async, run_sync
from bdi_plugin.langgraph_compat import MODEL_CALL_COUNTS, checkpointer
from bdi_plugin.plain_data import jsonable
from bdi_plugin.records.messages import text_of
from bdi_plugin.records.run import Call, new_id
from bdi_plugin.runtime.dependencies import Dependencies
from bdi_plugin.runtime.execution.durability import wait_for_checkpoint
from bdi_plugin.runtime.execution.guard import ToolCallGuard, replies_to
from bdi_plugin.runtime.execution.waves import collect_results
from bdi_plugin.runtime.loop import advance, begin, run_nodes
from bdi_plugin.runtime.nodes.plan import skip_planning
from bdi_plugin.runtime.options import Options
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.snapshots import write_snapshot
from bdi_plugin.runtime.state import EXECUTE, RECORD, RunState
from bdi_plugin.runtime.user_request import read_request

Mode = Literal["plan", "observe", "shadow", "off"]

_OFF = "off"
_UNPLANNED = "unplanned"


def _latest(_: str | None, new: str | None) -> str | None:
    return new


class BDIState(AgentState[Any]):
    # Parallel subagents each return their own id, so this field needs a reducer.
    bdi_run_id: NotRequired[Annotated[str | None, OmitFromInput, _latest]]
    bdi_progress: NotRequired[Annotated[str | None, PrivateStateAttr]]


class BDIMiddleware(AgentMiddleware[BDIState, Any]):
    """Plans, verifies and logs the runs of any `create_agent` agent, which is called the host.

    Args:
        model: A separate planner. Without one, the host's model plans, through a `submit_plan`
            tool.
        mode: "plan", "observe" (only log), "shadow" (plan but do not run) or "off"; or a function
            that picks one from a run's first `ModelRequest`.
        options: The options shared with `BDI`, which `docs/agents.md` lists.

    Raises:
        TypeError: If `model` is not a chat model or a name, or an option is unknown.
        ValueError: If `mode` or an option has an invalid value.
        BDIError: If a plugin is invalid.
    """

    state_schema = BDIState

    def __init__(
        self,
        model: BaseChatModel | str | None = None,
        mode: Mode | Callable[[ModelRequest[Any]], Mode] = "plan",
        **options: Unpack[Options],
    ) -> None:
        if not callable(mode) and mode not in get_args(Mode):
            raise ValueError(
                f"mode is one of {', '.join(get_args(Mode))}, or a function; not {mode!r}"
            )
        self._mode = mode
        self._deps = Dependencies(model, None, options)
        self._shadows = Shadows()
        # The catalog and model of each run's latest model call, for hooks that are not given them.
        self._last: LRU[str, tuple[Catalog, Any]] = LRU(10_000)
        self._tools = HostTools(self._deps)

    def before_agent(self, state: BDIState, runtime: Runtime[Any]) -> dict[str, Any]:
        return {RUN_ID: None if self._mode == _OFF else new_id(), PROGRESS: None}

    async def abefore_agent(self, state: BDIState, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return run_sync(self._model_call(request, handler))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        return await run_async(self._model_call(request, handler))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        return run_sync(self._tool_call(request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        return await run_async(self._tool_call(request, handler))

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: BDIState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return run_sync(self._finish(state))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: BDIState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await run_async(self._finish(state))

    def _model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Any]
    ) -> Work[ExtendedModelResponse[Any]]:
        state: Any = request.state
        mode = self._choose(request) if state.get(PROGRESS) is None else None
        if _OFF in (mode, state.get(PROGRESS)):
            response = yield calling(handler)(request)
            return ExtendedModelResponse(response, Command(update={PROGRESS: _OFF, RUN_ID: None}))

        catalog = self._tools.catalog(request.tools)
        session = self._load(state, catalog) or self._begin(request, catalog, mode or "plan")
        collect_results(session, state["messages"])
        model_calls, first_wave = session.run.model_calls, not session.run.steps
        try:
            response = yield from HostModelCall(session, request, handler).respond()
        except GraphBubbleUp:
            raise
        except Exception as error:
            yield from write_snapshot(session, "failed", error=f"the model raised {error!r}")
            raise
        if session.run.steps and session.run.steps[-1].status == "pending":
            # Only an agent with a checkpointer can pause here for approval.
            if checkpointer() is not None:
                yield from write_snapshot(session, "waiting")
            elif first_wave:
                yield from write_snapshot(session, "running")
        self._last[session.run.id] = (session.catalog, request.model)
        update = {PROGRESS: session.state.save(), RUN_ID: session.run.id}
        if session.run.model_calls == model_calls:
            update |= {name: state[name] - 1 for name in MODEL_CALL_COUNTS if state.get(name)}
        return ExtendedModelResponse(response, Command(update=update))

    def _choose(self, request: ModelRequest[Any]) -> str:
        try:
            mode = self._mode(request) if callable(self._mode) else self._mode
            if mode not in get_args(Mode):
                raise ValueError(f"it returned {mode!r}")
        except Exception as error:
            self._deps.warn_once(
                "mode", f"The mode function failed, so the host acts by itself: {error!r}"
            )
            return _UNPLANNED
        return mode

    def _begin(self, request: ModelRequest[Any], catalog: Catalog, mode: str) -> Session:
        state: Any = request.state
        said = read_request(as_given(request).messages)
        session = begin(
            self._deps,
            said,
            catalog,
            state,
            "plan" if mode == _UNPLANNED else mode,
            state.get(RUN_ID),
        )
        session.messages, session.has_host = state["messages"], True
        if mode == _UNPLANNED:
            session.give_up("the mode function failed")
        elif mode == "plan" and not len(catalog):
            advance(session, skip_planning(session))
        return session

    def _load(
        self, state: Any, catalog: Catalog | None = None, *, own: bool = True
    ) -> Session | None:
        if (saved := state.get(PROGRESS)) in (None, _OFF):
            return None
        run_state = RunState.load(saved, own=own)
        if catalog is None:
            catalog = (self._last.get(run_state.run.id) or (self._tools.everything,))[0]
        session = Session(self._deps, run_state, catalog)
        session.messages, session.has_host = state["messages"], True
        return session

    def _tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Work[Any]:
        deps, asked = self._deps, request.tool_call
        catalog, tool = self._tools.called(request)
        if (session := self._load(request.state, catalog, own=False)) is None:
            return (yield calling(handler)(request))
        if checkpointer() is not None and deps.run_writer:
            yield blocking(partial(deps.run_writer.resumed, session.run.id))

        # For budgets, only the calls before this one in its wave count as already made.
        steps = session.run.steps
        at = next(
            (at for at, c in enumerate(steps) if c.status == "pending" and c.id == asked["id"]),
            len(steps),
        )
        known = steps[at] if at < len(steps) else Call(id=asked["id"] or "", tool=asked["name"])
        call = known.but(tool=asked["name"], args=jsonable(asked["args"]))
        guard = ToolCallGuard(call, tool, slots=deps.catalogs.slots(tool), edited=call != known)
        guard.reached = partial(deps.reached.__setitem__, (session.run.id, call.id))
        if call.step is not None:
            yield from wait_for_checkpoint()
        if session.run.mode == "plan":
            context = session.context(
                calls=[c for n, c in enumerate(steps) if n < at or c.status != "pending"]
            )
            guard.before = partial(deps.step_hooks.before, context=context)
            guard.after = partial(deps.step_hooks.after, context=context)
        try:
            result = yield from guard.around(request, calling(handler))
        except ParentCommand as leaving:
            yield from self._hand_off(request, catalog, leaving.args[0])
            raise
        except GraphInterrupt:
            yield from write_snapshot(session, "waiting")
            raise
        except GraphBubbleUp:
            raise
        except Exception as error:
            if call.step is None:
                failed = [
                    *steps[:at],
                    call.but(status="error", error=repr(error)),
                    *steps[at + 1 :],
                ]
                yield from write_snapshot(
                    session, "failed", error=f"`{call.tool}` raised {error!r}", steps=failed
                )
            raise
        if isinstance(result, Command) and result.graph == Command.PARENT:
            yield from self._hand_off(request, catalog, result)
        return result

    def _hand_off(self, request: ToolCallRequest, catalog: Catalog, command: Any) -> Work[None]:
        """Record the run when a tool hands off to the parent graph, as `after_agent` won't run."""
        run_state = RunState.model_validate_json(request.state[PROGRESS])
        session, call_id = Session(self._deps, run_state, catalog), request.tool_call["id"] or ""
        session.messages = request.state["messages"]
        reply = next(replies_to(command, call_id), ToolMessage("Done", tool_call_id=call_id))
        collect_results(session, [reply])
        yield from run_nodes(RECORD, session)

    def _finish(self, state: Any) -> Work[dict[str, Any] | None]:
        if (session := self._load(state)) is None:
            return {RUN_ID: None} if state.get(RUN_ID) else None
        messages, run_state = state["messages"], session.state
        collect_results(session, messages)
        last = messages[-1] if messages else None
        # Other middleware may yet send the agent back to its model, within this same run.
        kept = run_state.model_dump_json()
        unfinished = session.next_node == EXECUTE and len(run_state.outcomes) < len(
            session.plan.steps
        )
        if session.next_node == EXECUTE and isinstance(last, ToolMessage):
            # The host stops after `return_direct` tools, even in the middle of a plan.
            if unfinished or "failed" in run_state.outcomes.values():
                return {"jump_to": "model", PROGRESS: run_state.save()}
        elif unfinished:
            session.amend(
                status="failed", error="the agent was stopped before the plan had finished"
            )
        if session.run.error and not session.run.finished:
            session.amend(status="fallback")
        session.amend(answer=text_of(last) if last and last.type != "human" else "")
        yield from run_nodes(RECORD, session)
        _, host = self._last.get(session.run.id) or (None, None)
        if session.run.mode == "shadow" and (planner := self._deps.planner or host):
            self._shadows.cast(session, planner)
        return {PROGRESS: kept, RUN_ID: session.run.id}
