"""The conversation builder: cuts messages from any log format into runs, one for each request."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterator
from itertools import accumulate, groupby, pairwise

from bdi_plugin.logs.messages.tags import without_thinking
from bdi_plugin.logs.messages.types import LoggedMessage
from bdi_plugin.logs.pairing import as_reported, paired_calls
from bdi_plugin.plans.values import as_text
from bdi_plugin.prompts import MOST_MESSAGES, past_call, past_result
from bdi_plugin.records.run import Call, Feedback, Message, Run, Turn

_WITHHELD = re.compile(
    r"[\W_]*(?:content[ _])?(?:redacted|withheld)(?:[- ]by[- ]\w+)?[\W_]*|\*{3,}"
    r"|[<\[](?:\w+ )?(?:masked|hidden|filtered|omitted|scrubbed|redacted)\b[^<>\[\]]{0,60}[>\]]",
    re.I,
)


def runs_in(messages: list[LoggedMessage], skip: Callable[[str], None]) -> Iterator[Run]:
    """Yield one run for each user request that the assistant replied to.

    A run's id is a hash of the conversation up to the run's end, so the same conversation gets the
    same ids in any log format. `skip` is told of everything that is left out.

    Raises:
        ValueError: No user speaks, or the logger withheld what was said.
    """
    _check_content(messages)
    for skipped in (skipped for message in messages for skipped in message.skipped):
        skip(skipped.what)
    instructions = "\n\n".join(m.text for m in messages if m.role == "system")
    messages = [message for message in messages if message.role not in ("system", "")]
    starts = [at for at, message in enumerate(messages) if message.opens_turn]
    for _ in messages[: starts[0]]:
        skip("message before the first request")
    turns = [messages[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    history: list[Message] = []
    hasher = hashlib.sha256(instructions.encode())
    for (opening, *replies), created in zip(turns, _times(turns), strict=True):
        calls = paired_calls(replies, skip)
        spoken = [reply for reply in replies if reply.role == "assistant"]
        answer = spoken[-1].text if spoken and not spoken[-1].calls else ""
        facts = [opening.text, answer, [[c.tool, c.args, c.result, c.status] for c in calls]]
        hasher.update(json.dumps(facts, sort_keys=True).encode())
        answer = without_thinking(answer)
        if opening.role == "summary":
            skip("turn whose request a summary replaced" if spoken else "summary")
        elif not spoken:
            skip("request with no reply")
        elif not calls and any(a.is_answer and b.results for a, b in pairwise(replies)):
            skip("turn whose calls are written in an unknown form")
        else:
            failed = calls[-1].error if calls and calls[-1].status == "error" else None
            yield Run(
                id=hasher.hexdigest()[:28],
                created=created,
                mode="import",
                status="failed" if failed else "completed",
                error=failed,
                request=opening.text,
                history=history[-MOST_MESSAGES:],
                instructions=instructions,
                turns=[_model_call(reply) for reply in spoken],
                steps=[as_reported(call) for call in calls],
                answer=answer,
                feedback=imported_score(spoken[-1].score),
            )
        history.append(Message(role="user", content=opening.text))
        if spoken:
            history.append(Message(role="assistant", content=_recap(calls, answer)))


def imported_score(score: float | None) -> list[Feedback]:
    """Return a score as feedback. Its id is fixed, so that importing twice adds nothing."""
    return [] if score is None else [Feedback(id=f"import-{score}", score=score)]


def _check_content(messages: list[LoggedMessage]) -> None:
    requests = [message for message in messages if message.opens_turn]
    answers = [message for message in messages if message.is_answer]
    if not requests:
        raise ValueError("the conversation has no message from a user")
    if all(_WITHHELD.fullmatch(m.text) or not (m.text or m.skipped) for m in requests) or (
        answers and _WITHHELD.fullmatch(answers[-1].text)
    ):
        raise ValueError("the logger withheld the content; turn on its logging of messages")


def _times(turns: list[list[LoggedMessage]]) -> Iterator[float]:
    """Give each turn its own time, or else the next one's. Runs are read back in time order."""
    own = [next((message.time for message in turn if message.time), 0.0) for turn in turns]
    filled = accumulate(reversed(own), lambda later, one: one or later, initial=time.time())
    return accumulate(list(filled)[:0:-1], max)


def _model_call(reply: LoggedMessage) -> Turn:
    read, written = reply.usage
    return Turn(
        kind="host", output=reply.text, model=reply.model, input_tokens=read, output_tokens=written
    )


def _recap(calls: list[Call], answer: str) -> str:
    """Write a turn's calls and answer as the history of a live run has them."""
    lines = []
    for wave in (list(same) for _, same in groupby(calls, lambda call: call.wave)):
        lines += [past_call(call.tool, call.args) for call in wave]
        lines += [past_result(call.error or as_text(call.result)) for call in wave]
    return "\n".join([*lines, answer]).strip()
