import random
from collections import Counter
from concurrent.futures import Future

import pytest

from bdi_adapters.backend import Completion
from bdi_adapters.prompt_format import PromptFormat
from bdi_adapters.tokens import tokens_of
from bdi_plugin import Limits
from bdi_plugin.runtime.planning_request import planning_request_of
from bdi_plugin.testing import ScriptedModel
from bdi_training.data.examples import prompt_format_for
from bdi_training.data.references import references
from bdi_training.environments.htdag.environment import Htdag
from bdi_training.environments.htdag.parts import decompose
from bdi_training.evaluation.trials import in_environment
from bdi_training.optim.rollouts import Sampler

HTDAG = Htdag()
TASKS = HTDAG.tasks("test")
PLANS = {task.request: task.reference.to_text() for task in TASKS}


def solver(change=lambda text: text):
    def reply(messages):
        goal = planning_request_of(messages).subgoal
        return change(decompose(goal).to_text() if goal else PLANS[messages[-1].text])

    return ScriptedModel(reply)


class ScriptedDecoder:
    constrained = False

    def __init__(self, base, reply):
        self.tokens, self.reply = tokens_of(base), reply

    def current(self):
        return self

    def complete(self, request):
        ids, future = self.tokens.completion(text := self.reply(request.chat)), Future()
        future.set_result(Completion(text, ids, [0.0] * len(ids), 1.0, 0, False))
        return future


def test_the_tasks_are_fixed_and_the_splits_disjoint():
    edges = {"cycle-prone": 4, "ambiguous": 3, "parallel": 3}
    counts = Counter(task.category for task in TASKS)
    assert counts == {"simple": 25, "medium": 35, "complex": 30, **edges}
    assert Htdag().tasks("test") == TASKS
    assert not PLANS.keys() & {t.request for split in ("train", "dev") for t in HTDAG.tasks(split)}


def test_the_references_solve_their_tasks_level_by_level():
    tasks = list({task.category: task for task in TASKS}.values()) + TASKS[:10]
    trials = list(in_environment(solver(), HTDAG, tasks))
    assert all(trial.success for trial in trials)
    assert {trial.shape.levels for trial in trials} == {1, 2, 3}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("content=s1.url", 'content="none"'),
        ('goal="receipts"', 'goal="chat"'),
        ('goal="payments", _after=[s1]', 'goal="payments"'),
    ],
)
def test_success_is_judged_from_the_sandbox(old, new):
    task = next(task for task in TASKS if "receipts" in task.data)
    [trial] = in_environment(solver(lambda text: text.replace(old, new)), HTDAG, [task])
    assert not trial.success


def test_each_subgoal_is_an_example_that_stands_alone():
    examples = references(HTDAG)
    style = prompt_format_for(examples)
    app = next(example for example in examples if example.goal == "app")
    assert app.prompt(style)[1:] == [{"role": "user", "content": "Subgoal: app"}]
    assert app.plan == decompose("app")


def test_an_episode_keeps_each_of_the_planner_s_turns(tiny):
    task = next(task for task in TASKS if task.data == ("spec", "docs", *task.data[2:]))

    def reply(chat):
        said = chat[-1]["content"]
        if said.startswith("Subgoal: "):
            return decompose(said.removeprefix("Subgoal: ")).to_text()
        return "s1 = nope()" if said == task.request else PLANS[task.request]

    decoder, style = ScriptedDecoder(tiny, reply), PromptFormat(subgoals="alone", retries=True)
    sampler = Sampler(decoder, decoder.tokens, style, 99, Limits(retries=1))
    [group] = sampler.groups(HTDAG, [task], 2, random.Random(0))
    for rollout in group:
        kinds = [turn.kind for turn in rollout.run.turns]
        assert kinds == ["plan", "retry", *["subgoal"] * len(task.data)]
        assert (rollout.score, len(rollout.turns)) == (1, len(kinds))


def test_a_plan_that_needed_a_repair_earns_nothing(tiny):
    task = next(task for task in TASKS if task.category == "simple")

    def reply(chat):
        goal = chat[-1]["content"].removeprefix("Subgoal: ")
        text = PLANS.get(goal) or decompose(goal).to_text()
        return text.replace("file_write", "FileWrite")

    mended = solver(lambda text: text.replace("file_write", "FileWrite"))
    assert next(in_environment(mended, HTDAG, [task])).success
    decoder = ScriptedDecoder(tiny, reply)
    sampler = Sampler(
        decoder, decoder.tokens, PromptFormat(subgoals="alone"), 99, Limits(retries=0)
    )
    assert sampler.groups(HTDAG, [task], 1, random.Random(0))[0][0].score == 0
