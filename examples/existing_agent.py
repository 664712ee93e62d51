"""One line in an existing agent. The scripted model stands in for yours."""

from langchain.agents import create_agent

from bdi_plugin import BDIMiddleware, Store
from bdi_plugin.testing import ScriptedModel, submits


def find_book(title: str) -> dict:
    """Find a book in the catalogue."""
    return {"id": "B-204", "title": title}


def renew(book: str) -> str:
    """Extend the loan of a book."""
    return f"{book} is renewed"


model = ScriptedModel(
    [submits('s1 = find_book(title="Emma")\ns2 = renew(book=s1.id)'), "Emma is renewed."]
)
agent = create_agent(model, [find_book, renew], middleware=[BDIMiddleware()])
result = agent.invoke({"messages": [("user", "Renew Emma")]})

store = Store()
run = store.get(result["bdi_run_id"])
print(f"{len(run.steps)} tool calls from {run.model_calls} model calls: {run.answer}")
store.feedback(run.id, score=1)
