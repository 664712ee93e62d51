"""A step that waits for a person. What ran before it is not run again."""

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from bdi_plugin import BDI, declare
from bdi_plugin.testing import ScriptedModel


@declare(read_only=True)
def invoice(number: int) -> dict:
    """Look up an invoice."""
    return {"payee": "Roofers Ltd", "due": 1800}


@declare(approval=True)
def pay(payee: str, amount: int) -> str:
    """Pay a supplier."""
    print(f"Paid {amount} to {payee}")
    return "paid"


model = ScriptedModel(["s1 = invoice(number=7)\ns2 = pay(payee=s1.payee, amount=s1.due)", "Paid."])
agent = BDI(model, [invoice, pay]).compile(InMemorySaver())
thread = {"configurable": {"thread_id": "1"}}

paused = agent.invoke({"messages": [("user", "Pay invoice 7")]}, thread)
print("Approve?", paused["__interrupt__"][0].value)
agent.invoke(Command(resume=True), thread)
