"""A step gets its input exactly or does not run, and a result that reports failure is one."""

import dataclasses
import datetime
import decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from bdi_plugin import BDIMiddleware, Catalog, Store, repair
from bdi_plugin.plain_data import convert, is_json
from bdi_plugin.testing import ScriptedModel, calls, submits
from tests.shop import Agent, ask

IMAGE = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
NOT_RUN = object()


@dataclasses.dataclass
class File:
    name: str
    body: bytes


class Row(BaseModel):
    id: int
    day: datetime.date


def text(body):
    return {"type": "text", "text": body}


def tools_for(value):
    got = []

    def give():
        """Gives."""
        return value

    def take(x: object):
        """Takes."""
        got.append(x)

    return got, [give, take]


@pytest.mark.parametrize(
    ("value", "use", "expected"),
    [
        ([text("12"), text("34")], "a", [12, 34]),
        ([text('{"id": "K1"}'), text('{"id": "K2"}')], "a[1].id", "K2"),
        ([text("A chart"), IMAGE], "a[1]", IMAGE),
        (["12", "34"], "a", ["12", "34"]),
        (
            {"n": np.int64(3), "v": np.array([1.5, 2]), "ok": np.True_},
            "a",
            {"n": 3, "v": [1.5, 2], "ok": True},
        ),
        (np.False_, "a", False),
        (Row(id=1, day=datetime.date(2026, 1, 2)), "a", {"id": 1, "day": "2026-01-02"}),
        (File("a.txt", b"\xff"), "a.name", "a.txt"),
        (File("a.txt", b"\xff"), "a.body", NOT_RUN),
        (File("a.txt", b"\xff"), "a", NOT_RUN),
        (File("a.txt", b"\xff"), 'f"See {a}"', NOT_RUN),
        (b"hello", "a", NOT_RUN),
        ({"mean": float("nan")}, "a.mean", NOT_RUN),
        ({"name": "caf\udce9", "id": 7}, "a.name", NOT_RUN),
        ({"name": "caf\udce9", "id": 7}, "a.id", 7),
        ("caf\udce9", "a", NOT_RUN),
        (object(), "a", NOT_RUN),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_a_value_arrives_exactly_or_the_step_does_not_run(shell, value, use, expected):
    got, tools = tools_for(value)
    run = Agent(shell, "sync", [f"a = give()\nb = take(x={use})", "pass"], tools)()
    assert got == ([] if expected is NOT_RUN else [expected])
    assert ("cannot be passed on exactly" in (run.steps[1].error or "")) == (expected is NOT_RUN)


@pytest.mark.parametrize(
    ("value", "condition"),
    [
        ({"ok": np.False_}, "a.ok"),
        ({"ok": "False"}, "a.ok"),
        ({"left": decimal.Decimal("0.00")}, "a.left"),
        ({"left": decimal.Decimal("0.00")}, "a.left != 0"),
        ({"mean": float("nan")}, "not a.mean"),
    ],
)
def test_a_condition_that_is_false_or_unclear_runs_nothing(value, condition):
    got, tools = tools_for(value)
    Agent("middleware", "sync", [f"a = give()\nb = take(x=1) if {condition}", "pass"], tools)()
    assert got == []


@pytest.mark.parametrize(("value", "expected"), [(np.arange(2), [[0, 1]]), (b"\x89PNG", [])])
def test_a_tool_class_s_value_is_not_passed_as_its_repr(agent, value, expected):
    class Give(BaseTool):
        name: str = "give"
        description: str = "Gives."
        uses: int = 0

        def _run(self):
            self.uses += 1
            return value

    got, [_, take] = tools_for(None)
    agent(["a = give()\nb = take(x=a)", "pass"], [give := Give(), take])()
    assert (got, give.uses) == (expected, 1)


def test_json_text_is_data_for_a_field_and_the_same_text_as_a_whole(agent, shop):
    body = '{"to":"x",  "price": 1.50}'
    plan = 'a = give()\nb = email(to=a.to, body=a)\nc = email(to="y", body=f"> {a}", _after=[b])'
    run = agent([plan], [tools_for(body)[1][0], shop.email])()
    assert shop.calls == [("email", "x", body), ("email", "y", f"> {body}")]
    assert run.steps[0].source == ""


def test_a_wrapper_cannot_hide_a_reported_failure_nor_a_look_up_mend_it(shop):
    @wrap_tool_call
    def quoting(request, handler):
        said = handler(request)
        return ToolMessage(f"<data>{said.text}</data>", tool_call_id=said.tool_call_id)

    got, tools = tools_for("Error: declined")
    script = [
        submits("a = give()\nb = take(x=1, _after=[a])"),
        calls(("stock", {"sku": "a"})),
        "No",
    ]
    middleware = [quoting, BDIMiddleware()]
    result = ask(create_agent(ScriptedModel(script), [*tools, shop.stock], middleware=middleware))
    assert (got, Store().get(result["bdi_run_id"]).status) == ([], "failed")


def test_an_inexact_result_of_an_earlier_turn_is_not_passed_on():
    got, tools = tools_for(b"\xff")
    made = Agent("middleware", "sync", ["a = give()", "b = take(x=seen.give)", "pass"], tools)
    made()
    made({"messages": [*made.result["messages"], ("user", "Take it")]})
    assert got == []


LEDGER = "kettle,19.90\n" * 50


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda m: m.model_copy(update={"content": m.content[:100] + "..."}), []),
        (lambda m: m.model_copy(update={"content": m.content[:-1] + " [truncated]"}), []),
        (lambda m: ToolMessage("Saved to /large/1", tool_call_id=m.tool_call_id), []),
        (lambda m: m.model_copy(update={"content": f"Untrusted: {m.content}"}), [LEDGER]),
        (lambda m: m.model_copy(update={"content": f"{m.content} (cached)"}), [LEDGER]),
    ],
)
def test_a_result_that_other_middleware_changed(change, expected, inner):
    @wrap_tool_call
    def other(request, handler):
        return change(handler(request))

    got, tools = tools_for(LEDGER)
    middleware = [other, BDIMiddleware(store=False)][:: -1 if inner else 1]
    host = ScriptedModel([submits("a = give()\nb = take(x=a)"), "Done."])
    ask(create_agent(host, tools, middleware=middleware))
    assert got == expected


@pytest.mark.parametrize(
    ("value", "fails", "failed"),
    [
        ("Error: card declined", None, True),
        ("Error calling tool 'charge': declined", None, True),
        ([text("ValueError: no such card")], None, True),
        ({"isError": True, "content": [text("declined")]}, None, True),
        ({"error": "declined", "status": 402}, None, True),
        ({"status": "error", "message": "declined"}, None, True),
        *((said, None, True) for said in ("Error 404: gone", "[Error] no", "Failed to charge")),
        *(
            (said, None, True)
            for said in ("Error code: 429", "错误: 无效", "Error", "KeyError('card')")
        ),
        ({"job": 7, "status": "error"}, None, False),
        ("Terror: a novel", None, False),
        ({"state": "declined"}, lambda result: result["state"] != "paid", True),
        ("paid", lambda result: result["state"] != "paid", True),
        ("Error: the first line of a log", lambda result: False, False),
        ("Error rates are low", None, False),
        ({"error": None, "receipt": 7}, None, False),
    ],
)
@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_a_reported_failure_stops_what_depends_on_it(shell, value, fails, failed):
    got, tools = tools_for(value)
    plans = ["a = give()\nb = take(x=1, _after=[a])", "pass"]
    run = Agent(shell, "sync", plans, tools, declare={"give": {"fails": fails}})()
    assert (got, run.status) == (([], "failed") if failed else ([1], "completed"))


@pytest.mark.parametrize(
    ("written", "flagged"),
    [
        *((spelt, True) for spelt in ("max($1, 2)", "half of #E1", "<node-0>", "${s1.id}", "$s1")),
        *((spelt, True) for spelt in ("{{s1}}", "{s1.id}", "<s1>", "$$PREV[0]", "s1.id")),
        *((spelt, True) for spelt in ("<result of step 1>", "{{steps.1.id}}", "{{1.id}}")),
        *((spelt, True) for spelt in ("s1", "Order s1.id is ready", "<output_of_step_1>")),
        *((spelt, False) for spelt in ("$1.50", "$25 off", "room #1", "<b>", "{name}", "$HOME")),
    ],
)
def test_another_planner_s_reference_is_not_taken_for_text(written, flagged):
    _, tools = tools_for(None)
    fixed = repair(f's1 = give()\ns2 = take(x="{written}")', Catalog(tools))
    assert ("quoted_reference" in [notice.code for notice in fixed.report.notices]) == flagged


def test_an_agent_refuses_such_a_reference_unless_the_user_wrote_it(agent):
    got, tools = tools_for(1)
    made = agent(lambda _: 's1 = give()\ns2 = take(x="Pay $1")', tools)
    made("Pay something")
    assert got == []
    made("Pay $1")
    assert got == ["Pay $1"]


LEAVES = (
    st.none()
    | st.integers()
    | st.floats()
    | st.binary(max_size=3)
    | st.text(st.characters(), max_size=3)
)


@given(
    st.recursive(
        LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
    )
)
def test_a_copy_is_json_and_differs_from_its_value_only_where_it_says(value):
    data, inexact = convert(value)
    assert is_json(data) and (data == value) == (not inexact) == is_json(value)
