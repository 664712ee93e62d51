"""The data and rewards of `bdi train`, in the forms that TRL's stock trainers take."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from datasets import Dataset

from bdi_adapters.manifest import Manifest
from bdi_adapters.prompt_format import PromptFormat
from bdi_adapters.registry import Registry
from bdi_adapters.serving import model_name
from bdi_adapters.tokens import tokens_of
from bdi_plugin import Store
from bdi_plugin.extend import DEFAULT_AGENT, Location, Transcript
from bdi_training.data.expert_lines import ExpertLine, expert_lines
from bdi_training.data.splits import same_request
from bdi_training.environments.one_turn import OneTurn
from bdi_training.environments.replay import Replay
from bdi_training.environments.types import Environment, Task
from bdi_training.job import Job, Requirements, right_runs
from bdi_training.optim.online import MOST_TASKS
from bdi_training.optim.samples import supervised_sample, transcript_sample
from bdi_training.pipeline.adding import MANIFEST
from bdi_training.pipeline.config import TrainConfig
from bdi_training.pipeline.preparing import prepare
from bdi_training.reporter import ProgressReporter

__all__ = ["TrainingData"]


class TrainingData:
    """What `bdi train` would learn from, without the runs that its gate holds out.

    Args:
        base: A Hugging Face model's name, or a folder.
        env: A sandbox, whose training tasks and scores are used for whole plans.
        prompt_format: "transcript" or "plan". By default, as for `bdi train sft`.
        namespace: The tenant whose runs are used.
        unscored: Whether unscored runs that had no error are used too.
        agent: The agent whose runs are used.
        home: The folder that holds the store and the registry.
        store: The store's own folder or URL, if it is elsewhere.

    Raises:
        BDIError: There is too little to train on, or the model cannot be loaded.
    """

    def __init__(
        self,
        base: Location,
        *,
        env: Environment | None = None,
        prompt_format: Literal["transcript", "plan"] | None = None,
        namespace: str | None = None,
        unscored: bool = False,
        agent: str = DEFAULT_AGENT,
        home: Location | None = None,
        store: Location | None = None,
    ) -> None:
        name, reporter = os.fspath(base), ProgressReporter(stderr=True)
        config = TrainConfig(
            method="trl",
            base=name,
            minutes=0,
            environment=env,
            prompt_format=prompt_format,
            namespace=namespace,
            unscored=unscored,
        )
        runs, registry = Store(store, home=home, agent=agent), Registry(None, home, agent)
        needs = Requirements(reads_transcripts=True, chooses_prompt=True)
        bare = Job(
            base=name,
            revision=None,
            parent=None,
            examples=(),
            style=PromptFormat(),
            environment=env,
            minutes=0,
            seed=0,
            output=Path(),
            say=reporter.say,
            progress=lambda *_: None,
        )
        self._job = prepare(config, None, needs, runs, registry, reporter).supply(bare)
        self._tokens = tokens_of(name)

    def sft_dataset(self) -> Dataset:
        """Tokenise the right runs for `SFTTrainer`, which needs `completion_only_loss=True`.

        Returns:
            Rows of `input_ids`, with a `completion_mask` that marks the tokens with a loss.
        """
        job, tokens = self._job, self._tokens
        if form := job.transcript:
            windows = (
                w for c in job.conversations for w in Transcript(c.thread, form).samples(c.taught)
            )
            samples = [transcript_sample(tokens, lines) for lines in windows]
        else:
            samples = [
                supervised_sample(tokens, e.prompt(job.style), e.text(job.style))
                for e in job.lessons
            ]
        rows = []
        for one in samples:
            learned = set(one.learned or range(len(one.tokens)))
            mask = [0] * len(one.prompt) + [int(at in learned) for at in range(len(one.tokens))]
            rows.append({"input_ids": [*one.prompt, *one.tokens], "completion_mask": mask})
        return Dataset.from_list(rows)

    def grpo_dataset(self) -> Dataset:
        """List the prompts for `GRPOTrainer`: one for each task, or for each line of a transcript.

        Returns:
            Rows with a `prompt`, and a `task` number that the trainer passes on to `reward`.
        """
        prompts: list[Any]
        if self._job.transcript:
            tokenizer = self._tokens.tokenizer
            added = tokenizer.encode("")[:1] == self._tokens.start
            start = "" if added else tokenizer.decode(self._tokens.start)
            prompts = [start + line.prompt for line in self._lines]
        else:
            prompts = [self._sandbox.prompt(task, self._job.style) for task in self._tasks]
        return Dataset.from_dict({"prompt": prompts, "task": range(len(prompts))})

    def reward(
        self,
        completions: Sequence[str | Sequence[Mapping[str, str]]],
        task: Sequence[int],
        **_: Any,
    ) -> list[float]:
        """Score completions, as one of `GRPOTrainer`'s `reward_funcs`.

        Args:
            completions: What the model wrote, as text or as messages.
            task: Each completion's number in `grpo_dataset`.
            **_: The trainer's other arguments, which are not used.

        Returns:
            For a whole plan, its episode's score. For a line, its similarity to the logged one.
        """
        texts = [one if isinstance(one, str) else one[-1]["content"] for one in completions]
        pairs = zip(task, texts, strict=True)
        if self._job.transcript:
            return [self._lines[at].reward(text) for at, text in pairs]
        return self._sandbox.scores([(self._tasks[at], text) for at, text in pairs])

    def describe(self, folder: Location) -> None:
        """Write the manifest from which `bdi adapters add` learns how to prompt the adapter.

        Args:
            folder: The folder in which the trainer has saved the adapter.
        """
        job = self._job
        known = {"style": job.style, "transcript": job.transcript, "runs": right_runs(job)}
        manifest = Manifest(base=model_name(job.base)).model_copy(update=known)
        Path(folder, MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")

    @cached_property
    def _lines(self) -> list[ExpertLine]:
        form = self._job.transcript
        assert form is not None
        turns = ((one.thread, turn) for one in self._job.conversations for turn in one.taught)
        return [line for turn in turns for line in expert_lines(*turn, form)]

    @cached_property
    def _sandbox(self) -> OneTurn:
        job, right = self._job, {example.run_id for example in self._job.examples}
        return OneTurn(job.environment or Replay([r for r in job.traffic if r.id in right], right))

    @cached_property
    def _tasks(self) -> list[Task]:
        offered = islice(self._sandbox.environment.tasks("train"), MOST_TASKS)
        return [task for task in offered if same_request(task.request) not in self._job.reserved]
