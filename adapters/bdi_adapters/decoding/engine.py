"""The `local` and `int8` back ends: one model in this process, shared by every caller."""

import math
import random
import threading
import time
from collections.abc import Hashable, Iterable
from concurrent.futures import CancelledError, Future
from functools import cached_property, lru_cache
from itertools import islice

import torch

from bdi_adapters.backend import Completion, Request, Weights
from bdi_adapters.decoding.architecture import context_of
from bdi_adapters.decoding.cursor import Cursor, Grammars
from bdi_adapters.decoding.drafting import Drafter
from bdi_adapters.decoding.generation import Generation
from bdi_adapters.decoding.line_drafting import LineDrafter
from bdi_adapters.decoding.paths import Layers, load_for_decoding
from bdi_adapters.decoding.weights import default_device, release_memory, release_threads
from bdi_adapters.tokens import Tokens, tokens_of
from bdi_plugin.extend import DONE, BDIError

_MOST_AT_ONCE = 64
_MOST_DRAFTERS = 16
_GATHER_SECONDS = 0.003
# The fixed cost of a forward pass, measured in tokens and split among the batch's sequences.
# A token is worth drafting if its probability of being accepted exceeds its share of the cost.
_PASS_COST = {"cpu": 16, "cuda": 200}


@lru_cache(maxsize=4)
def _grammars(tokens: Tokens, size: int, stop_tokens: frozenset[int]) -> Grammars:
    return Grammars(tokens.tokenizer, size, stop_tokens)


class Engine:
    """Decodes requests in one batch, on a worker thread.

    The thread exits when there is no work, so an engine with no references can be freed.

    Args:
        weights: The base model and the adapter to load.
        device: The torch device. By default, a GPU if there is one.
        drafts: Whether to use speculative decoding.
        cache_megabytes: The size limit of the KV cache that is kept for recent transcripts.

    Raises:
        BDIError: The model cannot be loaded.
    """

    _layers: Layers = "fastest"

    def __init__(
        self,
        weights: Weights,
        *,
        device: str | None = None,
        drafts: bool = True,
        cache_megabytes: int = 384,
    ) -> None:
        self.tokens = tokens_of(weights.base, weights.revision)
        device = device or default_device()
        self._model = model = load_for_decoding(weights, device, self._layers)
        release_memory()
        release_threads()
        ends = model.generation_config.eos_token_id
        stops = {self.tokens.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._stops = frozenset(stops - {None})
        size = model.config.get_text_config().vocab_size
        self._grammars = _grammars(self.tokens, size, self._stops)
        self._drafts, self._done = drafts, self.tokens.line(DONE)[:-1]
        self._plan_drafter = lru_cache(_MOST_DRAFTERS)(lambda namespace: Drafter())
        self._pass_cost = _PASS_COST.get(torch.device(device).type, _PASS_COST["cuda"])
        self._kept_bytes, self._context = cache_megabytes * 2**20, context_of(model.config)
        self._batch = model.new_batch(self._kept_bytes)
        self._waiting: dict[Hashable, Generation] = {}
        self._futures: dict[Generation, Future[Completion]] = {}
        self._lock = threading.Lock()
        self._working = False

    def complete(self, request: Request) -> Future[Completion]:
        return self.complete_all([request])[0]

    def complete_all(self, requests: Iterable[Request]) -> list[Future[Completion]]:
        """Queue requests. Equal ones are decoded as one sequence until their samples differ."""
        prompts: dict[Hashable, list[int]] = {}
        joining: list[tuple[Hashable, Generation, Future[Completion]]] = []
        futures = []
        for request in requests:
            chat = tuple((message["role"], message["content"]) for message in request.chat)
            key = (chat, *request._replace(seed=None)[1:])
            if key not in prompts:
                prompts[key] = self.tokens.prompt(request.chat, request.opening)
            futures.append(future := Future[Completion]())
            try:
                joining.append((key, self._generation(request, prompts[key]), future))
            except BDIError as error:
                future.set_exception(error)
        with self._lock:
            for same, sequence, future in joining:
                self._futures[sequence] = future
                if (first := self._waiting.setdefault(same, sequence)) is not sequence:
                    first.twins.append(sequence)
            if not self._working:
                self._working = True
                threading.Thread(target=self._work, name="bdi-decoder").start()
        return futures

    def _generation(self, request: Request, prompt: list[int]) -> Generation:
        if not prompt:
            raise BDIError("the prompt is empty: give a chat, or a transcript with a whole line")
        if len(prompt) >= self._context:
            raise BDIError(
                f"the prompt has {len(prompt):,} tokens; the model's context is {self._context:,}"
            )
        seed = int(torch.randint(2**62, ())) if request.seed is None else request.seed
        most = min(request.max_tokens, self._context - len(prompt))
        has_room = len(prompt) + most + len(self._done) < self._context
        cursor = Cursor(self._grammars, request.language) if request.language else None
        return Generation(
            prompt,
            most,
            self._stops if request.chat else self._stops | self.tokens.line_ends,
            request.temperature,
            cursor,
            request.chat[-1]["content"] if request.chat else "",
            request.opening,
            request.one_step,
            random.Random(seed),
            request.namespace,
            is_line=not request.chat,
            then=self._done if has_room and not request.chat else [],
            discounts=request.discounts,
        )

    def _work(self) -> None:
        # Whole plans that start together share their prefix. A transcript's line shares nothing.
        with self._lock:
            gathering = not all(sequence.is_line for sequence in self._waiting.values())
        time.sleep(_GATHER_SECONDS * gathering)
        while True:
            with self._lock:
                room = max(_MOST_AT_ONCE - len(self._batch.active), 0)
                joining = [self._waiting.pop(key) for key in [*islice(self._waiting, room)]]
                if not joining and not self._batch.active:
                    self._working = False
                    return
            try:
                if joining:
                    self._batch.add(joining)
                self._end_cancelled()
                for done in self._batch.step(self._guess):
                    self._deliver(done)
            except Exception as error:
                with self._lock:
                    waiting = self._waiting.values()
                    lost = self._futures.keys() - {s for w in waiting for s in (w, *w.twins)}
                for future in map(self._futures.pop, lost):
                    if future.set_running_or_notify_cancel():
                        future.set_exception(error)
                self._batch = self._model.new_batch(self._kept_bytes)

    def _end_cancelled(self) -> None:
        for sequence in self._batch.active:
            if all(self._futures[one].cancelled() for one in (sequence, *sequence.twins)):
                sequence.finish, sequence.error = "stop", CancelledError()

    @cached_property
    def _line_drafter(self) -> LineDrafter:
        return LineDrafter(self.tokens.line_ends)

    def _guess(self, sequence: Generation) -> list[int]:
        """Draft the sequence's next tokens for speculative decoding."""
        if not self._drafts:
            return []
        least = 1 / (1 + self._pass_cost / len(self._batch.active))
        if sequence.is_line:
            return self._line_drafter.draft(sequence, least)
        written = self.tokens.text(sequence.tokens)
        drafter = self._plan_drafter(sequence.namespace)
        draft = drafter.draft(sequence.request, sequence.opening + written, least)
        # The last token is dropped, because it might merge with the text that follows it.
        guess, count = self.tokens.encode(written + draft)[:-1], len(sequence.tokens)
        return guess[count:] if guess[:count] == sequence.tokens else []

    def _deliver(self, done: Generation) -> None:
        text, cut_off = self.tokens.text(done.tokens), done.finish == "length"
        if self._drafts and not (cut_off or done.error):
            if done.is_line:
                self._line_drafter.learn(done)
            else:
                self._plan_drafter(done.namespace).learn(done.opening + text)
        confidence = math.exp(done.free_logprob)
        made = Completion(text, done.tokens, done.logprobs, confidence, len(done.prompt), cut_off)
        for future in map(self._futures.pop, (done, *done.twins)):
            if not future.set_running_or_notify_cancel():
                continue
            if done.error is None:
                future.set_result(made)
            else:
                future.set_exception(done.error)


class Int8Engine(Engine):
    """The `int8` back end: the local one, with most of its products in 8-bit integers."""

    _layers: Layers = "int8"
