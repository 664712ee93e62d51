"""Reads the newest conversations of a store, in bounded time and memory."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.errors import BDIError
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.run import Run
from bdi_plugin.store.store import Store
from bdi_plugin.transcripts.conversations import (
    Conversation,
    conversation_of,
    link_conversations,
    why_unreadable,
    why_unusable,
)
from bdi_plugin.transcripts.schemas import Schemas

MOST_RUNS, _MOST_CHARACTERS, _MOST_SECONDS = 30_000, 40_000_000, 20.0


@dataclass(frozen=True)
class Logs:
    """The conversations and tools found in some runs, with counts of why others were unusable."""

    conversations: list[Conversation]
    """The conversations that have a turn to train on, oldest first."""
    catalog: Catalog
    catalogs: int
    """How many different sets of tools the runs had."""
    unusable: Counter[str]
    complete: bool
    """False if the store has older runs than were read."""
    untaught: Sequence[Conversation] = ()
    """The conversations that have no turn to train on."""

    def describe(self) -> str:
        usable = sum(len(one.run_ids) for one in self.conversations)
        total = f"{'' if self.complete else 'the newest '}{usable + self.unusable.total():,}"
        reasons = "".join(f"\n  {count:,} {why}" for why, count in self.unusable.most_common())
        return (
            f"{usable:,} of {total} runs are usable, "
            f"in {len(self.conversations):,} conversations.{reasons}"
        )


def newest_runs(
    store: Store, namespace: str | None = None, most: int = MOST_RUNS
) -> tuple[list[Run], bool]:
    """Return the newest scored and unscored runs, oldest first, and whether none was left out.

    Reading each kind stops at `most` runs, 40 MB of text or 20 seconds, whichever comes first.
    """
    runs: list[Run] = []
    complete = True
    for scored in (True, False):
        began, size = time.monotonic(), 0
        newest = store.runs(namespace=namespace, scored=scored, newest_first=True)
        for count, run in enumerate(newest):
            if count >= most or size > _MOST_CHARACTERS or time.monotonic() - began > _MOST_SECONDS:
                complete = False
                break
            runs.append(run)
            size += sum(map(len, _texts(run)))
    runs.reverse()
    return sorted(runs, key=lambda run: (run.created, len(run.history))), complete


def _texts(run: Run) -> Iterator[str]:
    yield from (run.said, run.answer)
    yield from (message.content for turn in run.turns for message in turn.prompt)
    yield from (as_text([call.args, call.result]) for call in run.steps)


def read_logs(
    runs: list[Run], complete: bool = True, *, unscored: bool = False, mixed: bool = False
) -> Logs:
    """Join runs into conversations, and count the runs that cannot be trained on.

    Args:
        runs: The runs, oldest first.
        complete: Whether they are all that the store has.
        unscored: Also learn from unscored runs that had no error.
        mixed: Allow runs of several namespaces.

    Raises:
        BDIError: The conversations come from several namespaces, and `mixed` is not set.
    """
    reasons = {run.id: why_unusable(run, unscored=unscored) for run in runs}
    schemas = Schemas(usable := [run for run in runs if reasons[run.id] is None])
    chains = link_conversations(run for run in runs if why_unreadable(run) is None)
    for rename in [one for one in schemas.renames if one.is_plain(chains)]:
        chains = [list(map(rename.applied, chain)) for chain in chains]
    stale = {
        run.id for chain in chains for run in chain if not reasons[run.id] and schemas.misfits(run)
    }
    reasons |= dict.fromkeys(stale, "call a tool under another schema than the one to be learned")
    unusable = Counter(filter(None, reasons.values()))
    joined = [conversation_of(chain, unscored=unscored, left_out=stale) for chain in chains]
    conversations = [one for one in joined if one.run_ids]
    taught = {run for one in conversations for run in one.run_ids}
    if lost := len(runs) - unusable.total() - len(taught):
        unusable["have a correction that cannot be played against their results"] = lost
    namespaces = {one.namespace for one in conversations}
    if len(namespaces) > 1 and not mixed:
        raise BDIError(
            f"the runs come from {len(namespaces)} namespaces, and an adapter can repeat what "
            "it was trained on; choose one with --namespace, or pass --all-namespaces"
        )
    right = [run for run in usable if run.id in taught]
    catalogs = {tuple(tool["name"] for tool in run.tools) for run in right}
    untaught = [one for one in joined if not one.run_ids and (mixed or one.namespace in namespaces)]
    return Logs(conversations, schemas.catalog, len(catalogs), unusable, complete, untaught)
