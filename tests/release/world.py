"""The tools, agents and embedder that the release's fixtures were written with.

The release's code runs this module too, so it uses only names that the release documented. The
fixtures hold these tools' schemas and prompts, so a change here means writing the fixtures again.
"""

import zlib
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from langchain.agents import create_agent
from langchain_core.embeddings import Embeddings
from typing_extensions import TypedDict

from bdi_plugin import BDI, BDIMiddleware, Plan, Store, declare
from bdi_plugin.testing import ScriptedModel
from bdi_training import Task

FIXTURES = Path(__file__).parent.parent / "fixtures" / "release-0.1.0"
INSTRUCTIONS = "You work at a lending desk."
RENEW = 's1 = find_loan(card="K100")\ns2 = renew(loan=s1.id)'
CLOSE = 's1 = find_loan(card="K100")\ns2 = close(loan=s1.id)'
SHELLS = ("nodes", "middleware", "host")
"""`BDI`, the middleware with a planner of its own, and the middleware whose host plans."""


class Loan(TypedDict):
    id: str
    fine: float


class Desk:
    """Tools that note their calls. As an episode, it is scored against its task's reference."""

    def __init__(self, task=None):
        self.task, self.calls = task, []
        self.tools = [self.find_loan, self.renew, self.close, self.charge]

    @declare(read_only=True)
    def find_loan(self, card: str) -> Loan:
        """Find the loan on a card."""
        self.calls.append(("find_loan", card))
        if card == "K404":
            raise LookupError("no such card")
        return {"id": f"loan-{card}", "fine": 2.5}

    def renew(self, loan: str) -> str:
        """Extend a loan."""
        self.calls.append(("renew", loan))
        return "renewed"

    def close(self, loan: str) -> str:
        """End a loan."""
        self.calls.append(("close", loan))
        return "closed"

    @declare(approval=True)
    def charge(self, loan: str, amount: float) -> str:
        """Take a fine."""
        self.calls.append(("charge", loan, amount))
        return "charged"

    def score(self, run):
        return float(self.calls[1:] == [(self.task.reference.steps[1].tool, "loan-K100")])


class Lending:
    """An environment with two kinds of request, which even a tiny adapter can learn."""

    def tasks(self, split):
        first = {"train": 100, "dev": 200, "test": 300}[split]
        for slip in range(first, first + 24):
            verb, plan = ("renew", RENEW) if slip % 2 else ("close", CLOSE)
            yield Task(f"Slip {slip}: on card K100, {verb}", reference=Plan.parse(plan))

    def start(self, task):
        return Desk(task)


class Words(Embeddings):
    """Counts hashed words. Under another name, a library cannot use the stored vectors."""

    def __init__(self, model="words"):
        self.model = model

    def embed_query(self, text):
        places = [zlib.crc32(word.encode()) % 64 for word in text.lower().split()]
        return [float(places.count(place)) for place in range(64)]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def agent(shell, model, desk, checkpointer=None, **options):
    """With a separate planner, every answer is "Done."."""
    options.setdefault("library", False)
    writer = ScriptedModel(lambda _: "Done.")
    if shell == "nodes":
        bdi = BDI(model, desk.tools, system_prompt=INSTRUCTIONS, answer_model=writer, **options)
        return bdi.compile(checkpointer)
    planner, host = (None, model) if shell == "host" else (model, writer)
    return create_agent(
        host,
        desk.tools,
        system_prompt=INSTRUCTIONS,
        middleware=[BDIMiddleware(planner, **options)],
        checkpointer=checkpointer,
    )


def ask(graph, request, **configurable):
    """Run a request, or a list of messages, and return the run from the default store."""
    messages = [("user", request)] if isinstance(request, str) else request
    result = graph.invoke({"messages": messages}, {"configurable": configurable})
    return Store().get(result["bdi_run_id"])


def described(run):
    """A run's fields, and what is worked out from them."""
    return {
        **run.model_dump(mode="json"),
        "score": run.score,
        "model_calls": run.model_calls,
        "tokens": run.tokens,
        "plan as text": run.plan and run.plan.to_text(),
        "correction": run.correction and run.correction.to_text(),
    }


def recalled(library):
    """What a library holds and finds, in each namespace."""

    def shown(examples):
        return [{"run": e.run_id, "request": e.request, "plan": e.plan.to_text()} for e in examples]

    return {
        namespace: {
            "entries": shown(library.entries(namespace=namespace)),
            "found": shown(library.search("Renew the loan on card K7", namespace=namespace, k=1)),
        }
        for namespace in ("", "branch")
    }


@contextmanager
def local_prompts():
    """Collect the text of each prompt that a local model is given, with its chat template."""
    from transformers import PreTrainedTokenizerBase

    prompts, render = [], PreTrainedTokenizerBase.apply_chat_template

    def noting(*args, **kwargs):
        prompts.append(text := render(*args, **kwargs))
        return text

    with mock.patch.object(PreTrainedTokenizerBase, "apply_chat_template", noting):
        yield prompts
