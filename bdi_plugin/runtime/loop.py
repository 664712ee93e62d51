"""The planning loop: begins a run, runs one node, and moves on to the node that it returns.

The routing is written once, in the return types of the built-in nodes.
"""

import inspect
import logging
from typing import Any, Literal, get_args, get_origin, get_type_hints

from langchain_core.runnables import ensure_config
from langgraph.errors import GraphBubbleUp

from bdi_plugin import prompts
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.facts import fact_literals
from bdi_plugin.effects import Work, run_sync
from bdi_plugin.plain_data import jsonable
from bdi_plugin.plugins.context import believed
from bdi_plugin.plugins.node import Node
from bdi_plugin.records.run import Message, Run, new_id
from bdi_plugin.runtime.dependencies import Dependencies
from bdi_plugin.runtime.nodes.built_in import BUILT_IN
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import ANSWER, EXECUTE, RECALL, RECORD, RunState
from bdi_plugin.runtime.tracing import node_span
from bdi_plugin.runtime.user_request import UserRequest
from bdi_plugin.store.rows import this_process

log = logging.getLogger(__name__)


def _returned_by(node: Node) -> tuple[str, ...]:
    returned = get_type_hints(node.run)["return"]
    return get_args(returned if get_origin(returned) is Literal else get_args(returned)[-1])


SUCCESSORS = {node.name: _returned_by(node) for node in BUILT_IN}
"""The successors of each built-in node. The first is used if the node raises or is replaced."""


def begin(
    deps: Dependencies,
    said: UserRequest,
    catalog: Catalog,
    graph_state: Any,
    mode: str,
    run_id: str | None = None,
) -> Session:
    """Start a run for a user's request, in the thread and namespace of the current config."""
    config, settings = ensure_config().get("configurable", {}), deps.settings
    thread, namespace = config.get("thread_id"), config.get("bdi_namespace")
    run = Run(
        id=run_id or new_id(),
        agent=deps.agent,
        namespace="" if namespace is None else str(namespace),
        thread=None if thread is None else jsonable(str(thread)),
        mode=mode,
        evaluation=bool(config.get("bdi_evaluation")),
        privacy=settings.privacy,
        process=this_process(),
        request=said.request,
        history=said.history,
        instructions=said.instructions,
    )
    session = Session(deps, state := RunState(run=run, seen=set(said.seen)), catalog)
    session.content = said.content
    if said.since:
        state.earlier = list(said.calls)
        state.drafts[0].exchange = [
            Message(role="assistant", content=said.since),
            Message(role="user", content=prompts.REMAINDER),
        ]
    try:
        beliefs, goal = (
            facts(graph_state) if callable(facts) else facts
            for facts in (settings.beliefs, settings.goal)
        )
        state.beliefs = sorted(tuple(map(str, fact)) for fact in believed(beliefs))
        state.goal = [(tuple(map(str, fact)), sign) for fact, sign in fact_literals(goal)]
    except Exception as error:
        session.give_up(f"the beliefs or the goal could not be read: {error!r}")
    return session


def run_node(node: Node, session: Session) -> Work[None]:
    """Run one node, and advance to its successor.

    If the node raises, the run gives up its plan but the agent carries on. An exception during
    recall or recording is only logged.
    """
    successor = SUCCESSORS[node.name][0] if node.name in SUCCESSORS else session.state.next
    try:
        with node_span(node.name, session.state):
            returned = node.run(session)
            if inspect.isgenerator(returned):
                returned = yield from returned
        if node in BUILT_IN:
            successor = returned
    except GraphBubbleUp:
        raise
    except Exception as error:
        log.debug("%s raised", node.name, exc_info=True)
        cause = f"{node.name} raised {type(error).__name__}: {error}"
        if (node.after or node.name) in (RECALL, RECORD):
            log.warning("%s", cause)
        else:
            session.give_up(cause)
    advance(session, successor)
    if session.next_node == EXECUTE and session.state.drafts:
        session.give_up(f"{node.name} left the plan unverified")


def advance(session: Session, successor: str) -> None:
    """Set the node that runs next. This is the only place that assigns `RunState.next`."""
    session.state.next = successor


def run_nodes(name: str, session: Session, *, added_only: bool = False) -> Work[None]:
    """Run a built-in node, or its replacement, and then the nodes that plugins add after it.

    `added_only` is for the middleware, in which the host has done the built-in node's work.
    """
    for node in session.deps.nodes[name][added_only:]:
        yield from run_node(node, session)


def plan_only(session: Session) -> None:
    """Run the loop until it has a verified plan or gives up. No tool is called."""
    while session.next_node not in (EXECUTE, ANSWER):
        run_sync(run_nodes(session.next_node, session))
