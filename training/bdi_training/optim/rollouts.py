"""Samples groups of episodes through the agent's own planning loop."""

import random
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable

from bdi_adapters.backend import Completion, Request, complete_all
from bdi_adapters.manifest import Manifest
from bdi_adapters.prompt_format import PromptFormat
from bdi_adapters.prompting import as_chat, planning_prompt
from bdi_adapters.stages import MinConfidence, StagePlanner
from bdi_adapters.tokens import Tokens
from bdi_plugin import Limits
from bdi_plugin.extend import TranscriptFormat, planning_request_of
from bdi_training.environments.episodes import run_episodes
from bdi_training.environments.runner import EpisodeRunner, NoRepairs, score_of
from bdi_training.environments.types import Environment, Episode, Task
from bdi_training.optim.decoders import LocalDecoder, VllmDecoder
from bdi_training.optim.samples import Rollout, Sample, SampledTurn
from bdi_training.optim.search import avoiding, until_solved

_BATCH_WAIT_SECONDS = 5.0
_CURRENT: ContextVar[Rollout] = ContextVar("bdi_rollout")
_Slot = Future[list[Future[Completion]]]


class Sampler(Runnable[Any, BaseMessage]):
    """The planner during rollouts. It samples from the policy and records every turn.

    It holds each request until every episode has made one or has ended. A group then reaches the
    decoder as one batch, so its prompt and the tokens that its samples share are computed once.
    """

    def __init__(
        self,
        decoder: LocalDecoder | VllmDecoder,
        tokens: Tokens,
        style: PromptFormat,
        max_tokens: int,
        limits: Limits,
    ) -> None:
        self.decoder, self.tokens, self.style, self.max_tokens = decoder, tokens, style, max_tokens
        self.runner = EpisodeRunner(self, limits, plugins=[NoRepairs()])
        self._waiting: list[tuple[list[Request], _Slot]] = []
        self._failure: Exception | None = None
        self._lock, self._playing, self._temperature = threading.Lock(), 0, 1.0

    def refresh(self, temperature: float = 1.0) -> None:
        """Sample from the policy as it is now. This empties the decoder's cache."""
        self._backend, self._temperature = self.decoder.current(), temperature

    def groups(
        self,
        environment: Environment,
        tasks: Sequence[Task],
        size: int,
        rng: random.Random,
        *,
        temperature: float = 1.0,
        execute: bool = True,
    ) -> list[list[Rollout]]:
        """Roll out `size` episodes for each task. Without `execute`, they plan but run no tool."""
        rollouts = [Rollout(task, rng.getrandbits(48)) for task in tasks for _ in range(size)]
        self.refresh(temperature)
        self._play(environment, rollouts, execute=execute)
        return self._checked([rollouts[at : at + size] for at in range(0, len(rollouts), size)])

    def search(
        self,
        environment: Environment,
        tasks: Sequence[Task],
        size: int,
        rng: random.Random,
        *,
        temperature: float = 1.0,
    ) -> list[list[Rollout]]:
        """Roll out episodes for each task until one succeeds, or there are `size` of them."""
        self.refresh(temperature)

        def attempt(unsolved: list[tuple[Task, list[Rollout]]]) -> list[Rollout]:
            rollouts = [Rollout(t, rng.getrandbits(48), failures=failed) for t, failed in unsolved]
            self._play(environment, rollouts, execute=True)
            return rollouts

        return self._checked(until_solved(tasks, size, attempt))

    def _play(self, environment: Environment, rollouts: list[Rollout], *, execute: bool) -> None:
        self._playing = len(rollouts)
        unplayed = {id(one.task): [r for r in rollouts if r.task is one.task] for one in rollouts}

        def act(task: Task, episode: Episode) -> None:
            _CURRENT.set(rollout := unplayed[id(task)].pop())
            try:
                rollout.run = run = (self.runner.act if execute else self.runner.draft)(
                    task, episode
                )
            finally:
                with self._lock:
                    self._playing -= 1
                    self._release()
            rollout.episode = episode
            if execute and not any(turn.edits or turn.handover for turn in run.turns):
                rollout.score = score_of(episode, run)

        list(run_episodes(environment, [r.task for r in rollouts], act, max(len(rollouts), 1)))

    def _checked(self, groups: list[list[Rollout]]) -> list[list[Rollout]]:
        """Raise the decoder's error if it wrote nothing at all."""
        failure, self._failure = self._failure, None
        if failure and not any(rollout.turns for group in groups for rollout in group):
            raise failure
        return groups

    def sample_outside_episodes(self, *waves: Sequence[Request]) -> list[SampledTurn]:
        """Sample a completion for each request directly, with the weights of the last `refresh`.

        Each wave begins when the last has ended, so it finds that one's transcripts in the cache.
        """
        made = list[SampledTurn]()
        for wave in waves:
            requests = [self._as_decoded(request) for request in wave]
            done = (future.result() for future in complete_all(self._backend, requests))
            made += map(self._sampled_turn, requests, done)
        return made

    def invoke(self, input: Any, config: Any = None, **_: Any) -> BaseMessage:
        return self.batch([input])[0]

    def batch(self, inputs: list[Any], config: Any = None, **_: Any) -> list[BaseMessage]:
        rollout = _CURRENT.get()
        requests = [
            self._request(m, rollout, len(rollout.turns) + at) for at, m in enumerate(inputs)
        ]
        made = self._complete(requests)
        for messages, request, one in zip(inputs, requests, made, strict=True):
            if planning_request_of(messages):  # Only the planner learns, not a model step.
                rollout.turns.append(self._sampled_turn(request, one))
        reasons = ({"finish_reason": "length" if one.cut_off else "stop"} for one in made)
        return [AIMessage(m.text, response_metadata=r) for m, r in zip(made, reasons, strict=True)]

    def _request(self, messages: list[BaseMessage], rollout: Rollout, turn: int) -> Request:
        chat, language = as_chat(messages), None
        if planning := planning_request_of(messages):
            chat, language = planning_prompt(chat, planning, self.style)
        request = Request(chat, self.max_tokens, self._temperature, language, rollout.seed + turn)
        return self._as_decoded(avoiding(request, rollout.failures))

    def _as_decoded(self, request: Request) -> Request:
        return request if self.decoder.constrained else request._replace(language=None)

    def _sampled_turn(self, request: Request, made: Completion) -> SampledTurn:
        prompt = tuple(self.tokens.prompt(request.chat, request.opening))
        sample = Sample(prompt, tuple(made.token_ids), tuple(made.logprobs), request.language)
        return SampledTurn(request, made.text, made.cut_off, sample)

    def _complete(self, requests: list[Request]) -> list[Completion]:
        try:
            return [future.result() for future in self._complete_batched(requests)]
        except Exception as error:
            # The planning loop turns this error into a failed run, which would hide a dead server.
            self._failure = error
            raise

    def _complete_batched(self, requests: list[Request]) -> list[Future[Completion]]:
        slot: _Slot = Future()
        with self._lock:
            self._waiting.append((requests, slot))
            self._release()
        if not wait([slot], _BATCH_WAIT_SECONDS).done:  # Some episode's tool is slow.
            with self._lock:
                self._release(now=True)
        return slot.result()

    def _release(self, *, now: bool = False) -> None:
        """Send the waiting requests to the decoder, once every running episode has one or `now`."""
        if not self._waiting or (len(self._waiting) < self._playing and not now):
            return
        waiting, self._waiting = self._waiting, []
        try:
            futures = iter(complete_all(self._backend, [r for some, _ in waiting for r in some]))
        except Exception as error:
            for _, slot in waiting:
                slot.set_exception(error)
            return
        for requests, slot in waiting:
            slot.set_result([next(futures) for _ in requests])


class StageSampler(Sampler):
    """The sampler for an adapter that reads transcripts. It records each line as a turn."""

    def __init__(
        self,
        decoder: LocalDecoder | VllmDecoder,
        tokens: Tokens,
        transcript: TranscriptFormat,
        max_tokens: int,
        limits: Limits,
    ) -> None:
        super().__init__(decoder, tokens, PromptFormat(), max_tokens, limits)
        self._manifest = Manifest(base="", transcript=transcript)

    def batch(self, inputs: list[Any], config: Any = None, **_: Any) -> list[BaseMessage]:
        rollout, planning = _CURRENT.get(), planning_request_of(inputs[0])
        assert planning is not None

        def line(request: Request) -> Completion:
            request = request._replace(seed=rollout.seed + len(rollout.turns))
            request = avoiding(request, rollout.failures)
            [made] = self._complete([request])
            rollout.turns.append(self._sampled_turn(request, made))
            return made

        template, constrained = (
            Request([], self.max_tokens, self._temperature),
            self.decoder.constrained,
        )
        planner = StagePlanner(self._manifest, planning, template, constrained=constrained)
        stage = planner.plan(line, MinConfidence())
        return [AIMessage(stage.plan.to_text(), response_metadata=stage.metadata)]
