"""`BDIMiddleware`: the planning loop inside a `create_agent` agent."""

from collections.abc import Awaitable, Callable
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
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime
from langgraph.types import Command
from lru import LRU

from bdi_plugin.agent.model_call import HostModelCall
from bdi_plugin.agent.probe import as_given
from bdi_plugin.agent.shadow import Shadows
from bdi_plugin.agent.state import RUN_ID
from bdi_plugin.agent.tool_call import call_tool
from bdi_plugin.agent.tools import HostTools
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.effects import CANCELLED, Work, calling, run_async, run_sync
from bdi_plugin.langgraph_compat import MODEL_CALL_COUNTS, checkpointer
from bdi_plugin.records.messages import text_of
from bdi_plugin.records.run import new_id
from bdi_plugin.runtime.checkpoints import load_state, parse_state, save_state
from bdi_plugin.runtime.dependencies import Dependencies
from bdi_plugin.runtime.execution.waves import collect_results, ready_calls
from bdi_plugin.runtime.loop import advance, begin, run_nodes
from bdi_plugin.runtime.nodes.plan import skip_planning
from bdi_plugin.runtime.options import Options
from bdi_plugin.runtime.recovery import recover_wave, recovering
from bdi_plugin.runtime.savings import Savings
from bdi_plugin.runtime.schedule import SETTLED
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.snapshots import write_interrupted, write_snapshot
from bdi_plugin.runtime.state import EXECUTE, PROGRESS, RECORD, RunState
from bdi_plugin.runtime.user_request import read_request

Mode = Literal["plan", "observe", "shadow", "off"]

_OFF = "off"
_FINISHED = "finished"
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
        always_offer: Keep offering `submit_plan` even if its runs show that it does not pay.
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
        *,
        always_offer: bool = False,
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
        store = self._deps.run_writer.store if self._deps.run_writer else None
        self._savings = None if always_offer else Savings(store, self._deps.agent)
        # Other middleware may send the agent back to its model after our `after_agent`.
        self._finished: LRU[str, RunState] = LRU(256)
        self._new_ids: LRU[str, str] = LRU(10_000)

    def before_agent(self, state: BDIState, runtime: Runtime[Any]) -> dict[str, Any]:
        return run_sync(self._start(state))

    async def abefore_agent(self, state: BDIState, runtime: Runtime[Any]) -> dict[str, Any]:
        return await run_async(self._start(state))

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

    def _start(self, state: Any) -> Work[dict[str, Any]]:
        if self._mode == _OFF:
            return {RUN_ID: None, PROGRESS: None}
        run_id = new_id()
        self._new_ids[run_id] = run_id
        update: dict[str, Any] = {RUN_ID: run_id, PROGRESS: None}
        if (saved := state.get(PROGRESS)) not in (None, _OFF, _FINISHED):
            with recovering():
                progress = parse_state(saved, state["messages"])
                left = Session(self._deps, progress, self._tools.everything)
                left.messages = state["messages"]
                update |= yield from recover_wave(left)
        return update

    def _model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Any]
    ) -> Work[ExtendedModelResponse[Any]]:
        state: Any = request.state
        saved = state.get(PROGRESS)
        is_new = saved is None or (saved == _FINISHED and state.get(RUN_ID) not in self._finished)
        mode = self._choose(request) if is_new else saved
        if mode == _OFF:
            response = yield calling(handler)(request)
            return ExtendedModelResponse(response, Command(update={PROGRESS: _OFF, RUN_ID: None}))

        catalog = self._tools.catalog(request.tools)
        session = yield from self._load(state, catalog)
        session = session or self._begin(request, catalog, mode)
        collect_results(session, state["messages"])
        self._deps.returned.pop(session.run.id, None)
        model_calls, first_wave = session.run.model_calls, not session.run.steps
        try:
            response = yield from HostModelCall(session, request, handler, self._savings).respond()
        except CANCELLED:
            yield from write_interrupted(session, session.run.steps)
            raise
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
        update = {PROGRESS: save_state(session.state, session.messages), RUN_ID: session.run.id}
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
        # An id that was read back from a checkpoint is another object, and a fork may have used it.
        run_id = state.get(RUN_ID)
        run_id = run_id if self._new_ids.get(run_id) is run_id and not state.get(PROGRESS) else None
        recorded = "plan" if mode == _UNPLANNED else mode
        session = begin(self._deps, said, catalog, state, recorded, run_id)
        session.messages, session.has_host = state["messages"], True
        if mode == _UNPLANNED:
            session.give_up("the mode function failed")
        elif mode == "plan" and not len(catalog):
            advance(session, skip_planning(session))
        return session

    def _load(
        self, state: Any, catalog: Catalog | None = None, *, own: bool = True
    ) -> Work[Session | None]:
        if (saved := state.get(PROGRESS)) in (None, _OFF):
            return None
        if saved != _FINISHED:
            run_state = yield from load_state(saved, state["messages"], own=own)
        elif finished := self._finished.get(state.get(RUN_ID)):
            run_state = finished.model_copy(deep=True)
        else:
            return None
        if catalog is None:
            catalog = (self._last.get(run_state.run.id) or (self._tools.everything,))[0]
        session = Session(self._deps, run_state, catalog)
        session.messages, session.has_host = state["messages"], True
        return session

    def _tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Work[Any]:
        catalog, tool = self._tools.called(request)
        if (session := (yield from self._load(request.state, catalog, own=False))) is None:
            return (yield calling(handler)(request))
        return (yield from call_tool(session, tool, request, handler))

    def _finish(self, state: Any) -> Work[dict[str, Any] | None]:
        if (session := (yield from self._load(state))) is None:
            return {RUN_ID: None} if state.get(RUN_ID) else None
        messages, run_state = state["messages"], session.state
        collect_results(session, messages)
        self._deps.returned.pop(session.run.id, None)
        last = messages[-1] if messages else None
        # The host stops after `return_direct` tools, even in the middle of a plan.
        stopped = session.next_node == EXECUTE and isinstance(last, ToolMessage)
        if stopped and (ready_calls(session) or set(run_state.outcomes.values()) - set(SETTLED)):
            return {"jump_to": "model", PROGRESS: save_state(run_state, messages)}
        self._finished[session.run.id] = run_state.model_copy()
        if session.next_node == EXECUTE and session.steps_left:
            session.amend(
                status="failed", error="the agent was stopped before the plan had finished"
            )
        if session.run.error and not session.run.finished:
            session.amend(status="fallback")
        session.amend(answer=text_of(last) if last and last.type != "human" else "")
        yield from run_nodes(RECORD, session)
        if self._savings:
            self._savings.add(session.run)
        _, host = self._last.get(session.run.id) or (None, None)
        if session.run.mode == "shadow" and (planner := self._deps.planner or host):
            self._shadows.cast(session, planner)
        return {PROGRESS: _FINISHED, RUN_ID: session.run.id}
