"""Writes runs as lines of JSON."""

import json
from collections.abc import Iterable, Iterator

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.planning.prompt import briefing
from bdi_plugin.store.entries import Standing, standing_of
from bdi_plugin.store.lessons import lesson
from bdi_plugin.store.records import Run

FORMAT = 1


def as_records(runs: Iterable[Run]) -> Iterator[str]:
    """Everything stored, with the catalog and feedback, so that each line stands alone."""
    for run in runs:
        yield f'{{"bdi":{FORMAT},"run":{run.model_dump_json()}}}'


def as_chats(runs: Iterable[Run]) -> Iterator[str]:
    """The planner's prompt and the right plan, for runs not known to have gone wrong."""
    tools, text = None, ""
    for run in runs:
        if standing_of(run) < Standing.UNSCORED or (plan := lesson(run)) is None:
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
