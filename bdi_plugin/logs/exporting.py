"""Writes runs as lines of JSON."""

import json
from collections.abc import Iterable, Iterator

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.prompts import briefing
from bdi_plugin.records.run import Run
from bdi_plugin.records.target_plan import target_plan
from bdi_plugin.store.entries import LibraryStatus, library_status

FORMAT = 1


def as_records(runs: Iterable[Run]) -> Iterator[str]:
    """Yield each run in full, with its catalog and feedback, so that each line stands alone."""
    for run in runs:
        yield f'{{"bdi":{FORMAT},"run":{run.model_dump_json()}}}'


def as_chats(runs: Iterable[Run]) -> Iterator[str]:
    """Yield the planner's prompt and the right plan as a chat, skipping runs that went wrong."""
    tools, text = None, ""
    for run in runs:
        if library_status(run) < LibraryStatus.UNSCORED or (plan := target_plan(run)) is None:
            continue
        if run.tools is not tools:
            tools, text = run.tools, briefing(Catalog(run.tools), {}, stepwise=False)
        messages = [
            {"role": "system", "content": f"{text}\n\n{run.instructions}".strip()},
            *(message.model_dump() for message in run.history),
            {"role": "user", "content": run.request},
            {"role": "assistant", "content": plan.to_text()},
        ]
        yield json.dumps({"messages": messages}, ensure_ascii=False)
