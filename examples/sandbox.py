"""An environment of your own. In this folder: bdi train auto --base MODEL --env sandbox:Loans"""

import random
from collections.abc import Iterator

from bdi_plugin import Plan, Run, declare
from bdi_training import Task

FIND = 's1 = find_loan(card="{card}")\n'
REQUESTS = {
    "Renew the loan on card {card}": FIND + "s2 = renew(loan=s1.id)",
    "Card {card} needs more time": FIND + "s2 = renew(loan=s1.id)",
    "Card {card} brought the book back": FIND + "s2 = close(loan=s1.id)",
    "Check in the loan of {card}": FIND + "s2 = close(loan=s1.id)",
}
CARDS = {"train": range(100, 700), "dev": range(700, 760), "test": range(760, 820)}


class Loans:
    def tasks(self, split: str) -> Iterator[Task]:
        rng = random.Random(split)
        for number in rng.sample(CARDS[split], len(CARDS[split])):
            request, plan = (t.format(card=f"K{number}") for t in rng.choice([*REQUESTS.items()]))
            yield Task(request, reference=Plan.parse(plan), data=f"K{number}")

    def start(self, task: Task) -> "Visit":
        return Visit(task)


class Visit:
    """One task's world: a single loan."""

    def __init__(self, task: Task) -> None:
        self.task, self.done = task, list[tuple[str, str]]()
        self.tools = [self.find_loan, self.renew, self.close]

    @declare(read_only=True)
    def find_loan(self, card: str) -> dict:
        """Find the loan on a library card."""
        return {"id": f"loan-{card[::-1]}"}

    def renew(self, loan: str) -> None:
        """Extend a loan."""
        self.done.append(("renew", loan))

    def close(self, loan: str) -> None:
        """End a loan."""
        self.done.append(("close", loan))

    def score(self, run: Run) -> float:
        wanted = (self.task.reference.steps[1].tool, self.find_loan(self.task.data)["id"])
        return float(self.done == [wanted])
