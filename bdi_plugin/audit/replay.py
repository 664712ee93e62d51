"""`Replay`: puts stored calls to the hooks that judge a live agent's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from lru import LRU

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.plugins.context import Context
from bdi_plugin.plugins.manager import CHECKING, make_manager
from bdi_plugin.policy import Policy
from bdi_plugin.records.run import SUCCESS, Call, Run
from bdi_plugin.records.thread import Exchange, Thread
from bdi_plugin.transcripts.conversations import conversation_of
from bdi_plugin.verification.step_hooks import StepHooks, Verdict


class Judged(NamedTuple):
    """A stored call, with what was known before it and the verdict on it."""

    run: Run
    call: Call
    context: Context
    verdict: Verdict

    @property
    def right(self) -> bool | None:
        """Whether the call's run was scored right, or None if it is unscored."""
        return None if self.run.score is None else self.run.score >= SUCCESS


class Replay:
    """Judges stored calls as a live agent would have. It calls no model and no tool.

    Args:
        policy: The rules.
        plugins: Plugins whose hooks run as well as the built-in ones.
        installed: Whether installed plugins run too, as they do in an agent.
    """

    def __init__(
        self, policy: Policy | None, plugins: Sequence[object] = (), *, installed: bool = True
    ) -> None:
        self.policy = policy
        self.hooks = StepHooks(make_manager(CHECKING, plugins, installed=installed))
        self.gaps = Counter[str]()
        """How often each kind of thing that a live agent would know was missing from the store."""
        self.tools: dict[str, dict[str, Any]] = {}
        """The schema of each tool that the runs declare."""
        self._catalogs: LRU[tuple[int, bool], tuple[object, Catalog]] = LRU(64)

    def conversation(self, runs: Sequence[Run]) -> Iterator[Judged]:
        """Judge a conversation's calls in order. Later calls see a refused one as never made."""
        thread = Thread(conversation_of(runs[:1]).thread.exchanges[:-1])
        if any(message.role == "assistant" for message in runs[0].history):
            self.gaps["conversations whose earlier calls are not in the store"] += 1
        for at, run in enumerate(runs):
            if run.privacy == "metadata":
                self.gaps["runs that were stored as metadata only, and so left out"] += 1
                continue
            # A message that got no reply has no run of its own.
            said = takewhile(lambda message: message.role == "user", reversed(run.history))
            unanswered = [Exchange(message.content) for message in said][::-1] if at else []
            thread = Thread((*thread.exchanges, *unanswered), run.instructions)
            made: list[Call] = []
            for call in run.steps:
                if _reached_the_hooks(call):
                    context = self._context(run, thread, made, call)
                    yield (judged := self._judge(run, call, context))
                    call = self._as_it_would_end(judged)
                made.append(call)
            thread = thread.then(Exchange.of(run.but(steps=made)))

    def _judge(self, run: Run, call: Call, context: Context) -> Judged:
        if call.cut:
            self.gaps["results that were cut for storage, and so establish no facts"] += 1
        return Judged(run, call, context, self.hooks.before(_asked(call), context, unverified=True))

    def _as_it_would_end(self, judged: Judged) -> Call:
        call = judged.verdict.applied_to(judged.call)
        if call.status == "ok" and (reason := self.hooks.after(call, judged.context)):
            return call.but(status="withheld", result=None, error=reason)
        return call

    def _context(self, run: Run, earlier: Thread, made: list[Call], call: Call) -> Context:
        # The calls that were requested together with this one had not yet returned.
        calls = [_asked(one) if one.wave == call.wave else one for one in made]
        ended = tuple(one for one in calls if one.status != "pending")
        # A plan's author has read nothing that the same plan fetched.
        read = (one for one in ended if call.step is None or one.revision < call.revision)
        return Context(
            catalog=self._catalog(run),
            request=run.said,
            policy=self.policy,
            in_agent=True,
            calls=calls,
            seen=frozenset(one.tool for one in (*earlier.calls, *read) if one.attempted),
            read_thread=partial(earlier.then, Exchange(run.request, ended)),
        )

    def _catalog(self, run: Run) -> Catalog:
        # Runs share one list of tools. The cache holds on to it, so that its `id` is not reused.
        key = (id(run.tools) if run.tools else 0, run.mode == "import")
        if key not in self._catalogs:
            self.tools |= {tool["name"]: tool for tool in run.tools}
            # An agent's `beliefs` are not stored, so its tools' `requires` cannot be judged.
            tools = run.tools if run.mode == "import" else map(_without_requires, run.tools)
            self._catalogs[key] = (run.tools, Catalog(tools))
        return self._catalogs[key][1]


def _without_requires(tool: dict[str, Any]) -> dict[str, Any]:
    return {**tool, "bdi": {**tool.get("bdi", {}), "requires": []}}


def _asked(call: Call) -> Call:
    return call.but(status="pending", result=None, error=None, refused_by=[], flagged_by=[])


def _reached_the_hooks(call: Call) -> bool:
    """Return whether a call was judged, unlike a step that was reused or had no arguments yet."""
    skipped = call.status == "reused" or (call.status == "vetoed" and not call.refused_by)
    return call.step is None or not skipped
