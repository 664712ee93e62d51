"""The `local` back end: one model in this process, shared by every caller."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from pathlib import Path

from bdi_adapters.backend import Completion
from bdi_adapters.decoding.batch import Batch, Sequence
from bdi_adapters.decoding.tokens import Tokens
from bdi_adapters.decoding.weights import default_device, load_merged, prepare
from bdi_adapters.style import Chat
from bdi_plugin.errors import BDIError

_MOST_AT_ONCE = 64
_GATHER_SECONDS = 0.01


class Engine:
    """Its thread lives only while there is work, so an engine that nobody holds is freed."""

    def __init__(
        self, base: str, adapter: Path | None, revision: str | None, device: str | None
    ) -> None:
        self.tokens = Tokens(base, revision)
        model = prepare(load_merged(base, adapter, device or default_device(), revision))
        ends = model.generation_config.eos_token_id
        stops = {self.tokens.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._batch = Batch(model, frozenset(stops))
        self._context = getattr(model.config, "max_position_embeddings", None) or 10**9
        self._waiting: deque[Sequence] = deque()
        self._futures: dict[Sequence, Future[Completion]] = {}
        self._lock = threading.Lock()
        self._working = False

    def complete(self, chat: Chat, max_tokens: int, temperature: float) -> Future[Completion]:
        prompt = self.tokens.prompt(chat)
        if len(prompt) >= self._context:
            raise BDIError(
                f"the prompt has {len(prompt):,} tokens; the model reads {self._context:,}"
            )
        sequence = Sequence(prompt, min(max_tokens, self._context - len(prompt)), temperature)
        future: Future[Completion] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._futures[sequence] = future
            self._waiting.append(sequence)
            if not self._working:
                self._working = True
                threading.Thread(target=self._work, name="bdi-decoder").start()
        return future

    def _work(self) -> None:
        time.sleep(_GATHER_SECONDS)
        while True:
            with self._lock:
                room = min(_MOST_AT_ONCE - len(self._batch.active), len(self._waiting))
                joining = [self._waiting.popleft() for _ in range(room)]
                if not joining and not self._batch.active:
                    self._working = False
                    return
            try:
                if joining:
                    self._batch.add(joining)
                for done in self._batch.step():
                    text = self.tokens.text(done.tokens)
                    made = Completion(
                        text, done.tokens, done.logprobs, len(done.prompt), done.finish == "length"
                    )
                    self._futures.pop(done).set_result(made)
            except Exception as error:
                for sequence in {*joining, *self._batch.active} & set(self._futures):
                    self._futures.pop(sequence).set_exception(error)
                self._batch = Batch(self._batch.model, self._batch.stop_tokens)
