"""Writes conversations as the transcripts that `bdi train` would learn from."""

import json
from collections.abc import Iterable, Iterator

from bdi_plugin.records.run import Run
from bdi_plugin.transcripts.builder import Transcript, as_messages
from bdi_plugin.transcripts.conversations import split_conversations
from bdi_plugin.transcripts.learn_format import learn_format
from bdi_plugin.transcripts.logs import read_logs


def as_transcripts(runs: Iterable[Run]) -> Iterator[str]:
    """Yield a line of JSON for each training sample. The loss is on the assistant's messages.

    `held_out` marks the conversations that the gate uses, and which are never trained on.
    """
    logs = read_logs(list(runs), unscored=True, mixed=True)
    training, held_out = split_conversations(logs.conversations)
    format = learn_format([c for one in training for c in (one, *one.corrections)], logs.catalog)
    for side, conversations in ((False, training), (True, held_out)):
        for one in (c for whole in conversations for c in (whole, *whole.corrections)):
            for sample in Transcript(one.thread, format).samples(one.taught):
                record = {"messages": as_messages(sample), "held_out": side}
                yield json.dumps(record, ensure_ascii=False)
