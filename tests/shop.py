"""A few tools that note their calls, and helpers for agents that use them."""

import asyncio
import re
from typing import TypedDict

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage

from bdi_plugin import BDI, BDIMiddleware, Catalog, Store, declare
from bdi_plugin.testing import ScriptedModel

REQUEST = "Refund the last order of ana@acme.com"
PLAN = """\
s1 = find_customer(email="ana@acme.com")
s2 = latest_order(customer=s1.id)
s3 = refund(order=s2.id, amount=s2.total)"""
CHAIN = ["find_customer", "latest_order", "refund"]


class Customer(TypedDict):
    id: str
    name: str


class Item(TypedDict):
    sku: str
    count: int


class Order(TypedDict):
    id: str
    total: float
    status: str
    items: list[Item]


class Shop:
    def __init__(self):
        self.calls = []
        self.status = "open"
        self.broken = {}
        self.tools = [self.find_customer, self.latest_order, self.refund, self.stock, self.email]

    @property
    def called(self):
        return [name for name, *_ in self.calls]

    @property
    def catalog(self):
        return Catalog(self.tools)

    def note(self, name, *args):
        self.calls.append((name, *args))
        if self.broken.get(name):
            raise self.broken[name].pop(0)

    @declare(read_only=True)
    def find_customer(self, email: str) -> Customer:
        """Find a customer by address."""
        self.note("find_customer", email)
        return {"id": f"C-{email[:3]}", "name": "Ana Silva"}

    @declare(read_only=True)
    def latest_order(self, customer: str) -> Order:
        """Get a customer's newest order."""
        self.note("latest_order", customer)
        items = [{"sku": "MUG-1", "count": 2}, {"sku": "PEN-2", "count": 1}]
        return {"id": f"O{customer[1:]}", "total": 42.5, "status": self.status, "items": items}

    def refund(self, order: str, amount: float):
        """Pay an order back."""
        self.note("refund", order, amount)
        return {"receipt": "R-900", "amount": amount}

    @declare(read_only=True)
    def stock(self, sku: str) -> int:
        """Count a product."""
        self.note("stock", sku)
        return 37

    def email(self, to: str, body: str = "") -> str:
        """Send a message."""
        self.note("email", to, body)
        return "sent"


class Agent:
    """The same script through either shell, with or without an event loop."""

    def __init__(self, shell, driver, plans, tools, *, host=None, checkpointer=None, **options):
        self.driver = driver
        self.planner = ScriptedModel(plans)
        self.host = ScriptedModel(host or (lambda _: "Done."))
        options.setdefault("library", False)
        if shell == "nodes":
            bdi = BDI(self.planner, tools, answer_model=self.host, **options)
            self.graph = bdi.compile(checkpointer)
        else:
            middleware = [BDIMiddleware(self.planner, **options)]
            self.graph = create_agent(
                self.host, tools, middleware=middleware, checkpointer=checkpointer
            )

    def __call__(self, given=REQUEST, **configurable):
        self.result = ask(self.graph, given, self.driver, **configurable)
        return Store().get(self.result["bdi_run_id"])

    def told(self, turn=-1):
        return "\n".join(message.text for message in self.planner.prompts[turn])


def ask(graph, given=REQUEST, driver="sync", **configurable):
    given = {"messages": [("user", given)]} if isinstance(given, str) else given
    config = {"configurable": configurable}
    if driver == "async":
        result = asyncio.run(graph.ainvoke(given, config))
    else:
        result = graph.invoke(given, config)
    if "__interrupt__" not in result:
        assert_valid_history(result.get("messages", []))
    return result


def assert_valid_history(messages):
    """OpenAI and Anthropic both want each call answered once, straight away, under a unique id."""
    waiting, seen = [], set()
    for message in messages:
        if isinstance(message, ToolMessage):
            waiting.remove(message.tool_call_id)
            continue
        assert not waiting
        if isinstance(message, AIMessage):
            assert message.content or message.tool_calls
            waiting = [call["id"] for call in message.tool_calls]
            assert len(seen | set(waiting)) == len(seen) + len(waiting)
            assert all(len(name) <= 40 and re.fullmatch(r"[\w-]+", name) for name in waiting)
            seen.update(waiting)
    assert not waiting
