"""A one-step world, and a tiny model that has the form of its plans but cannot make up its mind."""

import random
import tempfile
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from bdi_adapters.manifest import Manifest
from bdi_adapters.prompt_format import PromptFormat
from bdi_adapters.registry import Registry
from bdi_adapters.tokens import tokens_of
from bdi_plugin import Catalog, Run, Store
from bdi_plugin.records.run import Call, Feedback
from bdi_plugin.transcripts.format import ToolFormat, TranscriptFormat
from bdi_training import Task

RIGHT, WRONG = "s1 = heat()", "s1 = cool()"
ROOMS = "hall attic cellar study kitchen porch garage lobby".split()
REQUESTS = [f"The {room} is {how}" for room in ROOMS for how in ("cold", "icy", "chilly", "frosty")]
FORMAT = TranscriptFormat(tools={name: ToolFormat(alias=name) for name in ("heat", "cool")})


class Rooms:
    def tasks(self, split):
        part = {"train": REQUESTS[:24], "dev": REQUESTS[24:28], "test": REQUESTS[28:]}[split]
        return [Task(request, category=request.split()[-1]) for request in part]

    def start(self, task):
        return Room()


class Room:
    def __init__(self):
        self.done, self.tools = [], [self.heat, self.cool]

    def heat(self):
        """Turn the heating up."""
        self.done.append("heat")

    def cool(self):
        """Turn the heating down."""
        self.done.append("cool")

    def score(self, run):
        return float(self.done == ["heat"])


def tokens(base, request, plan):
    chat = PromptFormat().prompt({}, [{"role": "user", "content": request}])
    return tokens_of(base).prompt(chat), tokens_of(base).completion(plan)


def logprob(model, prompt, completion):
    ids = torch.tensor([prompt + completion[:-1]])
    logprobs = model(ids, logits_to_keep=len(completion)).logits[0].log_softmax(1)
    return logprobs[range(len(completion)), completion].sum()


def line_tokens(base, request, line):
    """A turn's transcript, in which the line is followed by `done`."""
    both = tokens_of(base).line(line) + tokens_of(base).line("done")
    return tokens_of(base).prompt([], f"User: {request}\n"), both


def make_undecided(tiny, folder, tokens=tokens, choices=(RIGHT, WRONG)):
    """It writes the first choice about two times in three."""
    model, rng, steps = AutoModelForCausalLM.from_pretrained(tiny), random.Random(0), 120
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - step / steps)
        request = rng.choice(REQUESTS)
        right, wrong = (logprob(model, *tokens(tiny, request, plan)) for plan in choices)
        (-2 * right - wrong).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokens_of(tiny).tokenizer.save_pretrained(folder)
    return str(folder)


def make_contrary(base, home):
    """A live adapter with which the model writes the wrong plan."""
    torch.manual_seed(0)
    lora = LoraConfig(r=4, target_modules="all-linear")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for request in REQUESTS:
        (-logprob(model, *tokens(base, request, WRONG))).backward()
        optimizer.step()
        optimizer.zero_grad()
    registry, style = Registry(home=home), PromptFormat(parameters={"heat": [], "cool": []})
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        made = registry.publish(Path(folder), Manifest(base=base, style=style))
    registry.promote(made.version, force=True)
    return home


def chance_of_right(base, adapter=None):
    model = AutoModelForCausalLM.from_pretrained(base)
    if adapter:
        model.load_adapter(str(adapter))
    with torch.no_grad():
        return sum(logprob(model, *tokens(base, r, RIGHT)).exp().item() for r in REQUESTS[28:]) / 4


def furnish(base, home, *, scored=True, transcripts=False):
    """Logs of right runs, and a live adapter that changes nothing."""
    shared = {
        "plan": RIGHT,
        "status": "completed",
        "steps": [Call(tool="heat", status="ok")],
        "tools": [tool.to_dict() for tool in Catalog(Room().tools)],
    }
    Store(home)._write(
        [Run(request=r, feedback=[Feedback(score=1)] * scored, **shared) for r in REQUESTS[:28]]
    )
    torch.manual_seed(0)
    lora, registry = LoraConfig(r=4, target_modules="all-linear"), Registry(home=home)
    with tempfile.TemporaryDirectory() as folder:
        get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora).save_pretrained(folder)
        manifest = Manifest(base=base, transcript=FORMAT if transcripts else None)
        registry.promote(registry.publish(Path(folder), manifest).version, force=True)
