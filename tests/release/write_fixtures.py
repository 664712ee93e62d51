"""Writes tests/fixtures/release-0.1.0 with the code of the release, commit c8f319c.

From the root of a checkout that has that commit, and with the development extras installed:

    .venv/bin/python -m tests.release.write_fixtures

It exports the commit to a temporary folder, and runs itself there with the export's five package
roots first on PYTHONPATH, so that later edits cannot leak in. Ids and times differ on each run.
Run it only to pin more of the release. A failing pin is a fault in the code, not in the fixtures.
"""

import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

COMMIT = "c8f319c"
ROOT = Path(__file__).resolve().parent.parent.parent
GREETING = [("user", "Hello"), ("assistant", "Hello.")]
TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def main():
    target = ROOT / "tests" / "fixtures" / "release-0.1.0"
    with tempfile.TemporaryDirectory() as scratch:
        release, made = Path(scratch, "release"), Path(scratch, "made")
        release.mkdir()
        made.mkdir()
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
        shutil.copytree(Path(__file__).parent, release / "tests" / "release")
        roots = [release / name for name in ("", "hooks", "adapters", "training", "dashboard")]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("BDI_")}
        environment["PYTHONPATH"] = os.pathsep.join(map(str, roots))
        command = [sys.executable, "-c", f"from {__spec__.name} import write; write()"]
        subprocess.run(command, cwd=made, env=environment, check=True)
        refuse_private(made, [scratch, str(ROOT), sys.prefix, f"{Path.home()}/"])
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(made, target, copy_function=shutil.copyfile)


def refuse_private(folder, paths):
    """Stop if a file holds one of these paths, or this machine's name."""
    patterns = [*map(re.escape, paths), rf"\b{re.escape(socket.gethostname())}\b"]
    for file in filter(Path.is_file, folder.rglob("*")):
        content = file.read_bytes()
        if file.suffix == ".safetensors":  # A short name occurs among the weights by chance.
            content = content[: 8 + int.from_bytes(content[:8], "little")]
        if found := re.search("|".join(patterns).encode(), content):
            sys.exit(f"{file.relative_to(folder)} holds {found[0]}, which is this machine's")


def write():
    """Write everything into the current folder. This runs under the release's code."""
    from tests.release import surface

    # A run names the machine that made it, and the fixtures must not.
    with mock.patch("bdi_plugin.store.rows._machine", lambda: "release"):
        write_base()
        write_registry()
        served = write_served_runs()
        write_runs()
        paused = write_paused_runs()
        write_expected(served, paused)
    save("surface.json", surface.describe())
    for name, module in list(sys.modules.items()):
        if name.startswith("bdi_") and not Path(module.__file__).is_relative_to(ROOT):
            sys.exit(f"{name} was imported from outside the release")
    os.renames(".bdi/adapters", "home/adapters")
    for source, target in [(".bdi/store.db", "home/store.db"), ("open.db", "checkpoints.db")]:
        with closing(sqlite3.connect(source)) as database:
            database.execute("VACUUM INTO ?", [target])
    shutil.rmtree(".bdi")
    for leftover in Path().glob("open.db*"):
        leftover.unlink()


def save(name, value):
    Path(name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8")


def write_base():
    """A random two-layer Llama, with a tokenizer that is fitted to the desk's few words."""
    import torch
    from bdi_plugin.planning.prompt import outline
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    from bdi_plugin import Catalog
    from tests.release.world import CLOSE, INSTRUCTIONS, RENEW, Desk

    texts = [RENEW, CLOSE, INSTRUCTIONS, *outline(Catalog(Desk().tools))["signatures"]]
    texts.append("Slip: on card, renew, close")
    special = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
    fitted = ByteLevelBPETokenizer()
    fitted.train_from_iterator(texts, 500, 1, show_progress=False, special_tokens=special)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(fitted.to_str()),
        eos_token=special[0],
        chat_template=TEMPLATE,
    )
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config)
    # LoRA leaves the output layer alone, so its scale decides how sure an adapter can become.
    torch.nn.init.normal_(model.lm_head.weight, std=0.6)
    model.save_pretrained("base")
    tokenizer.save_pretrained("base")


def memorise(job):
    """A trainer for a base that knows nothing. A second adapter gets a style of format 2."""
    import torch
    from peft import LoraConfig, PeftModel, get_peft_model
    from transformers import AutoModelForCausalLM

    from bdi_adapters.tokens import Tokens
    from bdi_training.trainers.job import Trained
    from tests.release.world import INSTRUCTIONS

    richer = {"reasoning": True, "subgoals": "in context", "tools": "listed", "instructions": True}
    style = job.style.model_copy(update=richer if job.parent else {})
    tokens, rows = Tokens(job.base), []
    greeting = [{"role": role, "content": text} for role, text in GREETING]
    for lesson in job.lessons:
        # The gate gives no instructions and no history, and the pinned agents do.
        told = replace(lesson, instructions=INSTRUCTIONS)
        for variant in (lesson, told, replace(told, said=[*greeting, *told.said])):
            prompt = tokens.prompt(variant.prompt(style))
            plan = tokens.completion(variant.text(style))
            rows.append((torch.tensor(prompt + plan), torch.tensor([-100] * len(prompt) + plan)))
    torch.manual_seed(0)
    lora = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = AutoModelForCausalLM.from_pretrained(job.base)
    if job.parent:
        model = PeftModel.from_pretrained(model, job.parent, is_trainable=True)
    else:
        model = get_peft_model(model, lora)
    optimizer, steps = torch.optim.Adam(model.parameters(), 0.01), 500
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, steps)
    pad = torch.nn.utils.rnn.pad_sequence
    for step in range(steps):
        inputs, labels = zip(*(rows[at] for at in torch.randperm(len(rows))[:8]), strict=True)
        loss = model(input_ids=pad(inputs, True), labels=pad(labels, True, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 100 == 99:
            job.curves("sft", step + 1, {"loss": loss.item(), "rate": schedule.get_last_lr()[0]})
    model.save_pretrained(job.output)
    practised = [(lesson.request, lesson.plan.to_text()) for lesson in job.lessons]
    runs = [example.run_id for example in job.examples]
    return Trained("sft", {"steps": steps, "rank": 8}, runs, None, style, practised)


def write_registry():
    """The release gates, calibrates and publishes. v0001 ends as live, and v0002 as the canary."""
    import torch
    from bdi_training.screen import Screen

    from bdi_adapters.registry import Registry
    from bdi_plugin import Store
    from bdi_training import pipeline
    from tests.release.world import Lending

    torch.set_num_threads(1)
    # The base stays a relative path, so that the fixtures work from any folder that holds them.
    with mock.patch.multiple(pipeline, choose=lambda *_: memorise, model_name=str):
        for rollout in ({"promote": True}, {"canary": 0.25}):
            order = pipeline.Order(
                method="sft", base="base", minutes=1, environment=Lending(), **rollout
            )
            manifest = pipeline.run_training(order, Store(), Registry(), Screen())
            assert manifest.gate["passed"], manifest.gate


def write_served_runs():
    """Each adapter plans a first request and a follow-up. Returns what it read and wrote."""
    from bdi_adapters import Cascade, LocalPlanner
    from bdi_plugin.testing import ScriptedModel
    from tests.release.world import CLOSE, RENEW, Desk, agent, ask, local_prompts

    first = [("user", "Slip 302: on card K100, close")]
    later = [*GREETING, ("user", "Slip 301: on card K100, renew")]
    served = {}
    for version in ("v0001", "v0002"):
        small, served[version] = LocalPlanner("base", adapter=version), []
        for messages, plan in ((first, CLOSE), (later, RENEW)):
            with local_prompts() as prompts:
                run = ask(agent("nodes", small, Desk()), messages, bdi_evaluation=True)
            [prompt], turn = prompts, run.turns[0]
            assert run.plan.to_text() == plan, turn.output
            kept = {"output", "token_ids", "input_tokens", "adapter", "logprobs", "confidence"}
            turn = turn.model_dump(include=kept)
            served[version].append({"messages": messages, "prompt": prompt, "turn": turn})
    cascade = Cascade(LocalPlanner("base", adapter="v0001"), ScriptedModel([RENEW]))
    run = ask(agent("middleware", cascade, Desk()), "Might somebody prolong my borrowing of K100?")
    assert run.turns[0].handover == "unfamiliar"
    return served


def write_runs():
    from bdi_hooks.judge import ModelJudge
    from bdi_plugin import Library, Store
    from bdi_plugin.testing import ScriptedModel, calls, submits
    from tests.release.world import CLOSE, RENEW, Desk, Words, agent, ask

    store, request = Store(), "Renew the loan on card K100"

    def run(shell, replies, request=request, configurable=(), **options):
        graph = agent(shell, ScriptedModel(replies), Desk(), **options)
        return ask(graph, request, **dict(configurable))

    store.feedback(run("nodes", [RENEW]).id, 1, "Right, and quick ✓")
    run("nodes", [], library=Library(embeddings=Words(), reuse=True))

    refused_then_repaired = ['s1 = lookup(card="K100")', CLOSE.replace("close", "Close")]
    branch = {"bdi_namespace": "branch", "thread_id": "branch-1"}
    run("middleware", refused_then_repaired, "Check in card K100", branch)
    store.feedback(thread="branch-1", score=0.9)

    wrong = run("host", [submits(RENEW), "Done."], "The book of card K100 is back")
    store.feedback(wrong.id, comment="It should have been closed.", plan=CLOSE)

    acts = [calls(("find_loan", {"card": "K100"}), text="First the loan.")]
    acts += [calls(("renew", {"loan": "loan-K100"})), "Done."]
    judge = ModelJudge(ScriptedModel(['{"reason": "It was renewed.", "score": 0.7}']))
    run("host", acts, "Card K100 needs more time", mode="observe", plugins=[judge])
    shadowed = run("middleware", [RENEW], mode="shadow")
    while store.get(shadowed.id).shadow is None:
        time.sleep(0.05)

    rich = (
        '# Both cards are named.\ns1 = [find_loan(card=c) for c in ["K100", "K101"]]\n'
        's2 = bdi.llm(prompt="Sum this up", data=f"First {s1[0].id}")\n'
        "s3 = renew(loan=s1[0].id, _after=[s2]) if s1[0].fine < 5\n"
        's4 = bdi.subgoal(goal="Close the second loan", data=s1[1])'
    )
    run("nodes", [rich, 't1 = close(loan="loan-K101")'], "Renew K100 and close K101")
    missing = RENEW.replace("K100", "K404")
    run("nodes", [missing, RENEW], "Renew card K404, or else K100")
    run("nodes", [RuntimeError("the model is down")])
    run("middleware", ["s1 = ("] * 3)
    run("nodes", [RENEW], f"{request} for reader@example.com", privacy="stand-ins")
    run("nodes", [RENEW], privacy="metadata")
    import_conversation()


def import_conversation():
    from typer.testing import CliRunner

    from bdi_plugin.cli.main import build

    def call(name, arguments, result):
        function = {"name": name, "arguments": json.dumps(arguments)}
        asked = {"id": f"call_{name}", "type": "function", "function": function}
        yield {"role": "assistant", "content": None, "tool_calls": [asked]}
        yield {"role": "tool", "tool_call_id": asked["id"], "content": json.dumps(result)}

    messages = [
        {"role": "system", "content": "You work at a lending desk."},
        {"role": "user", "content": "What is owed on card K300?"},
        *call("find_loan", {"card": "K300"}, {"id": "loan-K300", "fine": 2.5}),
        {"role": "assistant", "content": "2.50 is owed on loan-K300."},
        {"role": "user", "content": "Then give it another month"},
        *call("renew", {"loan": "loan-K300"}, "renewed"),
        {"role": "assistant", "content": "It is renewed."},
    ]
    Path("conversation.jsonl").write_text(json.dumps({"messages": messages}) + "\n")
    done = CliRunner().invoke(build(), ["import", "conversation.jsonl", "--score", "1"])
    assert done.exit_code == 0, done.output


def write_paused_runs():
    """Each run has made one write, and waits for approval of the next. Returns their ids."""
    from langgraph.checkpoint.sqlite import SqliteSaver

    from bdi_plugin.testing import ScriptedModel, submits
    from tests.release.world import RENEW, SHELLS, Desk, agent, ask

    plan = f"{RENEW}\ns3 = charge(loan=s1.id, amount=s1.fine, _after=[s2])"
    plan += "\ns4 = close(loan=s1.id, _after=[s3])"
    paused = {}
    with SqliteSaver.from_conn_string("open.db") as saver:
        for shell in SHELLS:
            model, desk = ScriptedModel([submits(plan) if shell == "host" else plan]), Desk()
            run = ask(agent(shell, model, desk, saver), "Settle card K100", thread_id=shell)
            assert run.status == "waiting" and desk.calls[1:] == [("renew", "loan-K100")]
            paused[shell] = run.id
    return paused


def write_expected(served, paused):
    """What the release itself reads back."""
    from bdi_plugin import Library, Store
    from bdi_plugin.store.curves import Curves
    from tests.release.world import Words, described, recalled

    curves = Curves(Store())
    expected = {
        "library": recalled(Library(".bdi", embeddings=Words())),
        "curves": [{**one._asdict(), "points": curves.of(one.id)} for one in curves.trainings()],
        "served": served,
        "paused": paused,
    }
    save("expected.json", expected)
    lines = (json.dumps(described(run)) + "\n" for run in Store().runs())
    Path("runs.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
