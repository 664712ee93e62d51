"""The settings and the shared parts behind one `BDI` or one `BDIMiddleware`."""

from __future__ import annotations

import inspect
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, TypedDict, get_args

from langchain_core.runnables import ensure_config
from langgraph.config import get_stream_writer
from langgraph.errors import GraphBubbleUp

from bdi_plugin.catalog.catalog import Catalog, suggest
from bdi_plugin.catalog.facts import literals
from bdi_plugin.catalog.sources import read_tool
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.catalog.traits import Traits
from bdi_plugin.errors import BDIError
from bdi_plugin.execution.effects import Work
from bdi_plugin.execution.vetoes import Vetoes
from bdi_plugin.home import Location
from bdi_plugin.library.library import Library
from bdi_plugin.limits import DEFAULT_LIMITS, Limits
from bdi_plugin.planning.conversation import Conversation
from bdi_plugin.planning.narrowing import Narrower
from bdi_plugin.planning.prompt import REMAINDER, outline
from bdi_plugin.planning.session import (
    ANSWER,
    EXECUTE,
    PLAN,
    RECALL,
    RECORD,
    REPAIR,
    VERIFY,
    Progress,
    Session,
)
from bdi_plugin.plans.plan import CONTROL
from bdi_plugin.plugins.manager import RUNNING, make_manager
from bdi_plugin.recent import Recent
from bdi_plugin.store.journal import Journal
from bdi_plugin.store.records import Message, Privacy, Run, new_id
from bdi_plugin.store.rows import this_process
from bdi_plugin.store.store import Store
from bdi_plugin.verification.context import believed
from bdi_plugin.verification.policy import Policy

log = logging.getLogger(__name__)

# Where the loop goes next, unless the node says otherwise.
FOLLOWS = {
    RECALL: PLAN,
    PLAN: VERIFY,
    VERIFY: REPAIR,
    REPAIR: EXECUTE,
    EXECUTE: ANSWER,
    ANSWER: RECORD,
    RECORD: "",
}

Facts = Iterable[Any] | Callable[[Any], Iterable[Any]]


@dataclass(frozen=True)
class Node:
    """A stage of the loop. `run` takes the session; `after` places a node that is not built in."""

    name: str
    run: Callable[[Session], Any]
    after: str | None = None


class Options(TypedDict, total=False):
    """The options that `BDI` and `BDIMiddleware` share. `docs/agents.md` explains each."""

    home: Location | None
    store: Store | Location | Literal[False] | None
    privacy: Privacy
    library: bool | Library
    plugins: Sequence[object]
    beliefs: Facts
    goal: Facts
    policy: Policy | None
    declare: Mapping[str, Mapping[str, Any]]
    limits: Limits
    review_writes: bool
    stepwise: bool
    max_tools: int


class Toolbox:
    """A catalog, with what is worked out from it once."""

    def __init__(self, catalog: Catalog, library: Library | None) -> None:
        self.catalog = catalog
        self.library = library
        self.briefings: dict[tuple[bool, str], tuple[Any, str]] = {}

    @cached_property
    def stored(self) -> list[dict[str, Any]]:
        return [tool.to_dict() for tool in self.catalog]

    @cached_property
    def outline(self) -> dict[str, Any]:
        return outline(self.catalog)

    @cached_property
    def narrower(self) -> Narrower:
        return Narrower(self.catalog, self.library._embeddings if self.library else None)


class Loop:
    """`writer` is the model for model steps and answers."""

    def __init__(self, planner: Any, writer: Any, options: Options) -> None:
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"there is no option `{name}`{suggest(name, Options.__annotations__)}")
        self.planner = _chat_model(planner)
        self.writer = self.planner if writer is None else _chat_model(writer)
        self.limits = options.get("limits", DEFAULT_LIMITS)
        self.policy = options.get("policy")
        self.privacy = options.get("privacy", "full")
        if self.privacy not in get_args(Privacy):
            raise ValueError(
                f"privacy is one of {', '.join(get_args(Privacy))}; not {self.privacy!r}"
            )
        self.review_writes = options.get("review_writes", False)
        self.stepwise = options.get("stepwise", False)
        self.max_tools = options.get("max_tools", 40)
        self.declared = options.get("declare", {})
        for traits in self.declared.values():
            Traits.of(traits)
        given = (options.get("beliefs", ()), options.get("goal", ()))
        self.facts = [facts if callable(facts) else literals(facts) for facts in given]

        plugins = options.get("plugins", ())
        self.manager = make_manager(RUNNING, plugins)
        self.vetoes = Vetoes(self.manager)
        self.stages = _stages(self.manager.hook.bdi_nodes())
        store, home = options.get("store"), options.get("home")
        self.journal = (
            None if store is False else Journal(store, home, self.manager, plugins, self.limits)
        )
        library = options.get("library", store is not False)
        self.library = Library() if library is True else library or None
        if self.library and self.journal:
            self.library._agent_store = self.journal.store
        self.library_resting_until = 0.0
        self.reached: Recent[tuple[str, str], bool] = Recent()
        """By run and call, those that got to their tool, and whether each timed out."""

        self._tools: dict[int, tuple[Any, Tool]] = {}
        self._slots: dict[str, threading.Semaphore] = {}
        self._warned: set[str] = set()
        self._catalog = lru_cache(maxsize=64)(Catalog)
        self.toolbox = lru_cache(maxsize=64)(lambda catalog: Toolbox(catalog, self.library))

    def catalog(self, sources: Iterable[Any]) -> Catalog:
        """The same object for the same tools, whose schemas are read only once."""
        tools = []
        for source in sources:
            if (known := self._tools.get(id(source))) is None:
                if len(self._tools) > 10_000:
                    self._tools.clear()
                known = self._tools[id(source)] = (source, read_tool(source, self.declared))
            tools.append(known[1])
        return self._catalog(tuple(tools))

    def misnamed(self, catalog: Catalog) -> list[str]:
        """Names in the options that match no tool."""
        declared = [
            f"cannot declare `{n}`: no such tool{suggest(n, catalog.names)}"
            for n in self.declared
            if n not in catalog
        ]
        return declared + (
            self.policy.unknown_names([*catalog.names, *CONTROL]) if self.policy else []
        )

    def slots(self, tool: Tool) -> list[threading.Semaphore]:
        if tool.traits.concurrency is None:
            return []
        return [self._slots.setdefault(tool.name, threading.Semaphore(tool.traits.concurrency))]

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("%s", message)

    def begin(
        self, said: Conversation, catalog: Catalog, state: Any, mode: str, run_id: str | None = None
    ) -> Session:
        settings = ensure_config().get("configurable", {})
        thread, namespace = settings.get("thread_id"), settings.get("bdi_namespace")
        run = Run(
            id=run_id or new_id(),
            namespace="" if namespace is None else str(namespace),
            thread=None if thread is None else str(thread),
            mode=mode,
            evaluation=bool(settings.get("bdi_evaluation")),
            privacy=self.privacy,
            process=this_process(),
            request=said.request,
            history=said.history,
            instructions=said.instructions,
        )
        session = Session(self, Progress(run=run, seen=set(said.seen)), catalog)
        session.content = said.content
        if said.since:
            session.progress.earlier = list(said.calls)
            session.progress.drafts[0].exchange = [
                Message(role="assistant", content=said.since),
                Message(role="user", content=REMAINDER),
            ]
        try:
            beliefs, goal = (facts(state) if callable(facts) else facts for facts in self.facts)
            session.progress.beliefs = sorted(tuple(map(str, fact)) for fact in believed(beliefs))
            session.progress.goal = [(tuple(map(str, fact)), sign) for fact, sign in literals(goal)]
        except Exception as error:
            session.give_up(f"the beliefs or the goal could not be read: {error!r}")
        return session

    def perform(self, node: Node, session: Session) -> Work[None]:
        """Run one node. If it fails, so does the plan, and nothing more."""
        if node.name in FOLLOWS:
            session.progress.next = FOLLOWS[node.name]
        try:
            if inspect.isgenerator(work := node.run(session)):
                yield from work
        except GraphBubbleUp:
            raise
        except Exception as error:
            log.debug("%s raised", node.name, exc_info=True)
            cause = f"{node.name} raised {type(error).__name__}: {error}"
            if (node.after or node.name) in (RECALL, RECORD):
                log.warning("%s", cause)
            else:
                session.give_up(cause)
                session.progress.next = RECORD if ANSWER in (node.name, node.after) else ANSWER
        if session.progress.next == EXECUTE and session.progress.drafts:
            session.give_up(f"{node.name} left the plan unverified")

    def stage(self, name: str, session: Session) -> Work[None]:
        for node in self.stages[name]:
            yield from self.perform(node, session)


def announce(run_id: str, event: str, **details: Any) -> None:
    """Tell the `custom` stream, if there is a graph to tell."""
    try:
        write = get_stream_writer()
    except (RuntimeError, KeyError):
        return
    write({"bdi": event, "run_id": run_id, "time": time.time(), **details})


def _chat_model(model: Any) -> Any:
    if isinstance(model, str):
        from langchain.chat_models import init_chat_model

        return init_chat_model(model)
    if model is not None and not hasattr(model, "invoke"):
        raise TypeError(
            f"a model is a LangChain chat model or its name, not {type(model).__name__}"
        )
    return model


def _stages(offers: list[Iterable[Node]]) -> dict[str, list[Node]]:
    """Each built-in node or its replacement, followed by the nodes added after it."""
    nodes = {node.name: node for offer in reversed(offers) for node in offer}
    stages = {name: [nodes[name]] for name in FOLLOWS}
    for node in nodes.values():
        if inspect.iscoroutinefunction(node.run):
            raise BDIError(f"the node `{node.name}` is async; write it with `def`")
        if node.name not in FOLLOWS:
            if node.after not in FOLLOWS:
                raise BDIError(f"the node `{node.name}` must run after one of {', '.join(FOLLOWS)}")
            stages[node.after].append(node)
    return stages
