"""`BDI`: the planning loop as nodes of a LangGraph graph."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, RemoveMessage, convert_to_messages
from langchain_core.runnables import RunnableLambda
from langgraph.channels import LastValue
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, Command

from bdi_plugin.agent.state import RUN_ID, extended, field
from bdi_plugin.effects import Work, run_async, run_sync
from bdi_plugin.errors import BDIError
from bdi_plugin.langgraph_compat import set_output_schema
from bdi_plugin.plugins.node import Node
from bdi_plugin.runtime.checkpoints import load_state, parse_state, save_state
from bdi_plugin.runtime.dependencies import Dependencies
from bdi_plugin.runtime.loop import SUCCESSORS, begin, run_node, run_nodes
from bdi_plugin.runtime.nodes.record import note_handoff
from bdi_plugin.runtime.options import Options
from bdi_plugin.runtime.recovery import recover_steps, recovering
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import ANSWER, PLAN, PROGRESS, RECALL, RECORD
from bdi_plugin.runtime.user_request import read_request

_REQUEST_FIELDS = ("request", "input", "question", "query", "task")


class BDI:
    """Plans a request with one model call, verifies the plan, and runs it in parallel.

    Args:
        model: The planner: a LangChain chat model, or its name.
        tools: LangChain tools or functions.
        system_prompt: Instructions for the planner and for the answer.
        answer_model: The model for answers and `bdi.llm` steps. By default, the planner.
        request: A function from the graph's state to the request, for a state with no `messages`.
        options: The options shared with `BDIMiddleware`, which `docs/agents.md` lists.

    Raises:
        TypeError: If `model` is not a chat model or a name, or an option is unknown.
        ValueError: If an option has an invalid value.
        BDIError: If a tool cannot be called, `declare` or the policy names an unknown tool, a
            plugin is invalid, or a cascade has neither a big model nor an `answer_model`.
    """

    def __init__(
        self,
        model: BaseChatModel | str,
        tools: Iterable[Any],
        *,
        system_prompt: str = "",
        answer_model: BaseChatModel | str | None = None,
        request: Callable[[Any], str] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if model is None:
            raise TypeError("BDI needs a model to plan with; pass a chat model or its name")
        self._deps = Dependencies(model, answer_model, options)
        if answer_model is None and not getattr(model, "reads_examples", True):
            raise BDIError("a cascade with no big model needs an answer_model to hand over to")
        self._catalog = self._deps.catalogs.of(tools)
        self._system_prompt = system_prompt
        self._request = request
        for tool in self._catalog:
            if tool.runnable is None:
                raise BDIError(
                    f"`{tool.name}` is only a schema; BDI needs a tool or a function to call"
                )
        for message in self._deps.settings.misnamed(self._catalog):
            raise BDIError(message)

    def register(
        self, builder: StateGraph[Any, Any, Any, Any], after: str = START, then: str = END
    ) -> None:
        """Add the planning loop's nodes to a graph, between two of the graph's own nodes.

        The calls and their results are added to `messages`. If the state declares `bdi_results` or
        `bdi_error`, those get the results by step, and the reason if the plan did not finish.

        Args:
            builder: The graph to add the nodes to.
            after: The node that runs before the loop.
            then: The node that runs after the loop.

        Raises:
            BDIError: If the state has no field for the request, and `request=` was not given.
            TypeError: If the state is not a TypedDict, a pydantic model or a dataclass.
        """
        self._add(builder, after, then, answers=False)

    def compile(
        self, checkpointer: Checkpointer = None, **options: Any
    ) -> CompiledStateGraph[Any, Any, Any, Any]:
        """Build a complete agent, which takes messages and adds its calls and answer to them.

        Args:
            checkpointer: A LangGraph checkpointer, with which interrupted runs can resume.
            options: Further arguments for `StateGraph.compile`.

        Returns:
            The compiled graph, whose state is `MessagesState`.
        """
        builder = StateGraph(MessagesState)
        self._add(builder, START, END, answers=True)
        return builder.compile(checkpointer, **options)

    def _add(
        self, builder: StateGraph[Any, Any, Any, Any], after: str, then: str, *, answers: bool
    ) -> None:
        declared = builder.schemas[builder.state_schema]
        if self._request is None and not declared.keys() & {"messages", *_REQUEST_FIELDS}:
            raise BDIError(
                "the graph's state has no `messages` or `request`; give BDI a request= function"
            )
        schema = extended(builder.state_schema, PROGRESS)
        if (
            RUN_ID not in builder.schemas[builder.output_schema]
            and builder.output_schema is builder.state_schema
        ):
            set_output_schema(builder, extended(builder.state_schema, RUN_ID))
        for name, nodes in self._deps.nodes.items():
            for node, following in zip(nodes, [*nodes[1:], None], strict=True):
                onward = following.name if following else then if name == RECORD else None
                runner = _Runner(self, node, onward, declared, answers)
                builder.add_node(
                    node.name,
                    RunnableLambda(runner.run, runner.arun, name=node.name),
                    input_schema=schema,
                    destinations=(onward,) if onward else _destinations(name),
                )
        builder.add_edge(after, RECALL)


def _destinations(name: str) -> tuple[str, ...]:
    """Return a built-in node's successors, plus the answer node, where a run that gives up goes."""
    return SUCCESSORS[name] if name == ANSWER else tuple(dict.fromkeys([*SUCCESSORS[name], ANSWER]))


class _Runner:
    """Runs one node in a graph: loads the session from the state, runs the node, and saves it."""

    def __init__(
        self, bdi: BDI, node: Node, onward: str | None, declared: dict[str, Any], answers: bool
    ) -> None:
        self.bdi, self.node, self.onward, self.declared, self.answers = (
            bdi,
            node,
            onward,
            declared,
            answers,
        )

    def run(self, state: Any) -> Any:
        return run_sync(self._work(state))

    async def arun(self, state: Any) -> Any:
        return await run_async(self._work(state))

    def _work(self, state: Any) -> Work[Any]:
        deps = self.bdi._deps
        messages = convert_to_messages(field(state, "messages") or [])
        recovered: list[Any] = []
        if self.node.name == RECALL and field(state, PROGRESS):
            with recovering():
                messages, recovered = yield from self._recover(state, messages)
        session = yield from self._session(state, messages)
        session.graph_state, session.messages, session.answers = state, messages, self.answers
        session.system_prompt = self.bdi._system_prompt
        if not (self.node.name == RECALL and session.run.error):
            yield from run_node(self.node, session)

        if leaving := next((c for c in session.commands if c.graph == Command.PARENT), None):
            note_handoff(session)
            yield from run_nodes(RECORD, session)
            handed = {**(leaving.update or {}), "messages": [*messages, *session.new_messages]}
            return replace(leaving, update=handed) if "messages" in self.declared else leaving
        last = self.node is deps.nodes[RECORD][-1]
        update: dict[str, Any] = {PROGRESS: None if last else save_state(session.state, messages)}
        update[RUN_ID] = session.run.id
        if recovered:
            update["messages"] = recovered
        if session.new_messages and "messages" in self.declared:
            replaced = isinstance(self.declared["messages"], LastValue)
            update["messages"] = [*(messages if replaced else []), *session.new_messages]
        if last:
            outputs = {"bdi_results": session.results(), "bdi_error": session.run.error}
            update |= {name: value for name, value in outputs.items() if name in self.declared}
        onward: Command[Any] = Command(update=update, goto=self.onward or session.next_node)
        return [onward, *self._without_conflicts(session.commands)] if session.commands else onward

    def _without_conflicts(self, commands: list[Any]) -> list[Any]:
        """Keep only the last write to each field with no reducer; a superstep allows only one."""
        folded, written = [], set[str]()
        for command in reversed(commands):
            if isinstance(command.update, dict):
                update = {key: v for key, v in command.update.items() if key not in written}
                written |= {key for key in update if isinstance(self.declared.get(key), LastValue)}
                command = replace(command, update=update)
            folded.append(command)
        return folded[::-1]

    def _recover(
        self, state: Any, messages: list[BaseMessage]
    ) -> Work[tuple[list[BaseMessage], list[Any]]]:
        """Return the messages with the calls of the thread's cancelled run, and their update."""
        left = parse_state(field(state, PROGRESS), messages)
        session = Session(self.bdi._deps, left, self.bdi._catalog)
        session.messages = messages[:-1]
        found = yield from recover_steps(session)
        if not found or (channel := self.declared.get("messages")) is None:
            return messages, []
        ordered = [*messages[:-1], *found, *messages[-1:]]
        if isinstance(channel, LastValue):
            return ordered, ordered
        if getattr(channel, "operator", None) is add_messages:
            return ordered, [RemoveMessage(REMOVE_ALL_MESSAGES), *ordered]
        return [*messages, *found], found

    def _session(self, state: Any, messages: list[BaseMessage]) -> Work[Session]:
        bdi = self.bdi
        if self.node.name != RECALL:
            saved = yield from load_state(field(state, PROGRESS), messages)
            session = Session(bdi._deps, saved, bdi._catalog)
            if self.node.name == PLAN and bdi._request is None:
                session.content = read_request(messages).content
            return session
        if bdi._request is not None or not any(m.type == "human" for m in messages):
            named = (field(state, name) for name in _REQUEST_FIELDS)
            text = bdi._request(state) if bdi._request else next(filter(None, named), "")
            messages = [*([] if bdi._request else messages), HumanMessage(str(text))]
        said = read_request(messages)
        said = said._replace(
            instructions="\n\n".join(filter(None, [bdi._system_prompt, said.instructions]))
        )
        return begin(bdi._deps, said, bdi._catalog, state, "plan")
