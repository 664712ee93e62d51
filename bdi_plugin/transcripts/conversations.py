"""Joins stored runs into conversations, and splits those into training and held-out sets."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import CONTROL
from bdi_plugin.plans.values import SEEN, Ref, UnresolvedError, as_text, resolve
from bdi_plugin.prompts import past_call
from bdi_plugin.records.authors import author_of, is_write
from bdi_plugin.records.run import SUCCESS, Call, Run
from bdi_plugin.records.thread import Exchange, Thread
from bdi_plugin.store.entries import LibraryStatus, library_status
from bdi_plugin.transcripts.redone import without_redone_reads
from bdi_plugin.transcripts.results import went_through

OWN_WORK = "were the adapter's own work, and are unscored"

_HELD_OUT_SHARE, _MOST_HELD_OUT, _MOST_SAME_OPENINGS = 0.2, 400, 3
_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class Conversation:
    """A thread from the store. Every turn is context, and only those in `taught` are trained on."""

    thread: Thread
    namespace: str = ""
    taught: dict[int, str] = field(default_factory=dict)
    """The run id of each turn that is trained on, by the turn's index."""
    corrections: tuple["Conversation", ...] = ()
    """For each corrected turn, the conversation up to that turn with the correction applied."""
    unjudged: dict[int, str] = field(default_factory=dict)
    """The run id of each turn whose right calls are unknown, by the turn's index."""
    handed_over: bool = False
    """Whether a taught turn is one that an adapter could not finish, or that was corrected."""

    @property
    def run_ids(self) -> set[str]:
        return {run for one in (self, *self.corrections) for run in one.taught.values()}


def why_unreadable(run: Run) -> str | None:
    """Return why training must not read a run even as context, or None if it may.

    The reason completes a sentence about several runs, as in "12 never finished".
    """
    if run.evaluation:
        return "are evaluation tasks"
    if run.privacy == "metadata":
        return "were stored as metadata only"
    if not run.finished:
        return "never finished"
    return None if run.request.strip() else "have no request"


def why_unusable(run: Run, *, unscored: bool = False) -> str | None:
    """Return why a run's calls cannot be trained on, worded as in `why_unreadable`, or None."""
    if reason := why_unreadable(run):
        return reason
    status = library_status(run)
    if status == LibraryStatus.PROVEN or (unscored and status == LibraryStatus.UNSCORED):
        worked = [went_through(call) for call in run.steps if call.tool not in CONTROL]
        hopeless = worked and not any(worked) and run.correction is None
        if status == LibraryStatus.UNSCORED and _is_adapters_work(run):
            return OWN_WORK
        return "made only calls that failed" if hopeless else None
    if status == LibraryStatus.UNSCORED:
        return "are unscored (score them with `bdi feedback`, or pass --unscored)"
    if status == LibraryStatus.REFUTED:
        return "were scored as wrong" if (run.score or 0) < SUCCESS else "ended in an error"
    return "had errors and no feedback"


def _is_adapters_work(run: Run) -> bool:
    """Whether an adapter's stages made a write, or all of the calls.

    Training on those with no score would only make it surer of its mistakes.
    """
    if not any(turn.step_confidences for turn in run.turns):
        return False
    own = [call for call in run.steps if author_of(call, run) == "adapter"]
    return bool(own) and (len(own) == len(run.steps) or any(is_write(call, run) for call in own))


def link_conversations(runs: Iterable[Run]) -> list[list[Run]]:
    """Group runs, given oldest first, into one list for each conversation.

    A run continues the last run of its thread. With no thread, as for an agent that has no
    checkpointer, it continues the run whose request, calls and answer end its history.
    """
    chains: list[list[Run]] = []
    by_thread: dict[tuple[str, str], list[Run]] = {}
    by_request: dict[tuple[str, ...], list[list[Run]]] = defaultdict(list)
    for run in runs:
        asked = [message.content for message in run.history if message.role == "user"]
        chain = None
        if run.thread is not None:
            chain = by_thread.get((run.namespace, run.thread)) if asked else None
        elif asked:
            waiting = by_request.get((run.namespace, *asked[-3:]), [])
            recent = range(len(waiting) - 1, max(len(waiting) - 200, -1), -1)
            found = next((at for at in recent if _ends(run, waiting[at][-1])), None)
            chain = None if found is None else waiting.pop(found)
        if chain is None:
            chains.append(chain := [])
        chain.append(run)
        if run.thread is not None:
            by_thread[run.namespace, run.thread] = chain
        else:
            by_request[run.namespace, *[*asked, run.request][-3:]].append(chain)
    return chains


def _ends(run: Run, earlier: Run) -> bool:
    """Whether `run`'s history ends with the calls and the answer of `earlier`."""
    last = run.history[-1].content if run.history[-1].role == "assistant" else ""
    made = (call for call in earlier.steps if call.succeeded and call.tool not in CONTROL)
    return last.endswith(earlier.answer.strip()) and all(
        past_call(call.tool, call.args) in last for call in made
    )


def conversation_of(
    runs: Sequence[Run], *, unscored: bool = False, left_out: Container[str] = ()
) -> Conversation:
    """Build a conversation from its runs in order. Turns before the first run have only text.

    `left_out` has the ids of runs that are only context, even if they are usable.
    """
    thread = Thread(tuple(_unlogged(runs[0])), runs[0].instructions)
    taught, unjudged, corrections, handed_over = {}, {}, [], False
    for run in runs:
        turn = len(thread.exchanges)
        usable = run.id not in left_out and why_unusable(run, unscored=unscored) is None
        if usable and run.correction is not None:
            if (right := _as_corrected(run, run.correction, thread)) is not None:
                fixed = Conversation(thread.then(right), run.namespace, {turn: run.id})
                corrections.append(replace(fixed, handed_over=True))
        elif usable:
            taught[turn] = run.id
            handed_over |= any(one.adapter and one.handover for one in run.turns)
        else:
            unjudged[turn] = run.id
        exchange = without_redone_reads(run)
        # A turn that has neither calls nor a reply would read as one that never ended.
        thread = thread.then(replace(exchange, reply=exchange.reply or " " * run.finished))
    return Conversation(
        thread, runs[0].namespace, taught, tuple(corrections), unjudged, handed_over
    )


def _unlogged(first: Run) -> Iterator[Exchange]:
    """Yield the turns in a run's history, taking an assistant message's last line as the reply."""
    for message, following in zip(first.history, [*first.history[1:], None], strict=False):
        if message.role == "user":
            reply = following.content if following and following.role == "assistant" else ""
            yield Exchange(message.content, reply=reply.rpartition("\n")[2])


def _as_corrected(run: Run, plan: Plan, before: Thread) -> Exchange | None:
    """Replay a corrected plan against the run's recorded results. Return None if that fails."""
    results: dict[str, Any] = {SEEN: before.then(Exchange("")).seen}
    calls: list[Call] = []
    for step in (plan.steps[at] for at in plan.graph.order):
        if step.tool in CONTROL:
            continue
        try:
            if step.each is not None or step.when is not None:
                return None
            args = resolve(step.args, results)
        except UnresolvedError:
            return None
        made = next((c for c in run.steps if c.succeeded and c.same_as(step.tool, args)), None)
        results[step.id] = made.result if made else _placeholder(step.id, plan, run.id)
        calls.append(
            Call(tool=step.tool, args=args, result=results[step.id], status="ok", wave=len(calls))
        )
    return Exchange(run.request, tuple(calls), run.answer or " ")


def _placeholder(name: str, plan: Plan, salt: str) -> Any:
    """Make up the result of a call that never ran, with a distinct value at each field in use."""
    whole: dict[Any, Any] = {}
    for ref in (ref for step in plan.steps for ref in step.references() if ref.step == name):
        place, path = whole, ("", *map(str, ref.path))
        for key in path[:-1]:
            inner = place.setdefault(key, {})
            place = inner if isinstance(inner, dict) else {}
        place.setdefault(path[-1], f"r{_hash(salt, as_text(Ref(name, ref.path))).hex()[:8]}")
    return whole.get("")


def split_conversations(
    conversations: Sequence[Conversation],
) -> tuple[list[Conversation], list[Conversation]]:
    """Return the training and the held-out conversations. A fifth are held out, up to 400.

    Conversations that open with the same words stay on one side, so that the held-out ones are as
    unfamiliar as future ones. A common opening, such as a greeting, says little, so from its fourth
    use on a conversation is assigned by its first two turns. The split is by hash, so it is stable
    as the logs grow.
    """
    openings: Counter[bytes] = Counter()
    ranks = []
    for conversation in conversations:
        first = conversation.thread.exchanges[:2]
        openings[opening := _hash(*_WORD.findall(first[0].request.casefold()))] += 1
        whole = [as_text([one.request, one.reply, [c.args for c in one.calls]]) for one in first]
        key = opening if openings[opening] <= _MOST_SAME_OPENINGS else _hash(*whole)
        ranks.append(int.from_bytes(key) / 256 ** len(key))
    bound = min([_HELD_OUT_SHARE, *sorted(ranks)[_MOST_HELD_OUT:][:1]])
    # However few there are, one is held out.
    bound = max([bound, *sorted(set(ranks))[1:2]])
    ranked = list(zip(conversations, ranks, strict=True))
    held = sorted((pair for pair in ranked if pair[1] < bound), key=lambda pair: pair[1])
    return [one for one, rank in ranked if rank >= bound], [one for one, _ in held]


def _hash(*parts: str) -> bytes:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).digest()[:8]
