import dataclasses
import socket
from typing import Annotated

import pytest
from langchain_core.tools import tool
from langgraph.prebuilt import InjectedState
from pydantic import BaseModel

from bdi_plugin import Catalog, Plan, declare, verify

SCHEMA = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}


def codes(catalog, args, name="t"):
    plan = Plan.parse([{"id": "s1", "tool": name, "args": args}])
    return [problem.code for problem in verify(plan.to_text(), catalog).problems]


def t(x: int):
    """Does something."""


@pytest.mark.parametrize(
    "source",
    [
        t,
        tool(t),
        {"name": "t", "parameters": SCHEMA},
        {"type": "function", "function": {"name": "t", "parameters": SCHEMA}},
        {"name": "t", "input_schema": SCHEMA},
        {"name": "t", "inputSchema": SCHEMA},
        {"toolSpec": {"name": "t", "inputSchema": {"json": SCHEMA}}},
    ],
)
def test_every_kind_of_tool_is_read(source):
    catalog = Catalog([source])
    assert codes(catalog, {"x": 1}) == []
    assert codes(catalog, {"x": "a"}) == ["invalid_argument"]
    assert codes(catalog, {"y": 1}) == ["unknown_argument", "missing_argument"]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "STRING", "nullable": True}, None, 1),
        ({"type": "dict", "properties": {"a": {"type": "float"}}}, {"a": 1}, {"a": "b"}),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}, ["a", 1], [1, 1]),
        ({"type": "object", "properties": {"a": {"required": True}}}, {"a": 1}, {}),
        ({"type": "string", "pattern": "(", "maxLength": 2}, "ab", "abc"),
        ({"type": "string", "pattern": r"^\p{Lu}"}, "Éa", "éa"),
        ({"type": "string", "format": "uuid"}, "anything", 1),
        ({"oneOf": [{"const": "a"}, {"type": "integer"}]}, 3, "b"),
        ({"allOf": [{"type": "integer"}, {"$ref": "#/properties/x"}]}, 3, "b"),
        ({"type": "array", "items": {"$ref": "#/properties/x"}}, [[], [[]]], [[1]]),
        ({"type": "object", "dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"type": "integer", "enum": [0, 90]}, 0, False),
    ],
)
def test_awkward_schemas_are_still_checked(schema, good, bad):
    catalog = Catalog([{"name": "t", "parameters": {"properties": {"x": schema}}}])
    assert codes(catalog, {"x": good}) == []
    assert codes(catalog, {"x": bad}) != []


def test_the_public_awkward_schemas(public_data):
    for row in public_data("tool_schemas.jsonl"):
        catalog = Catalog([row["tool"]])
        assert codes(catalog, row["good_args"], row["name"]) == [], row["id"]
        assert row["bad_args"] is None or codes(catalog, row["bad_args"], row["name"]), row["id"]


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"}
        properties = {"x": remote, "y": {"type": "integer"}}
        catalog = Catalog([{"name": "t", "parameters": {"properties": properties}}])
        assert codes(catalog, {"x": 1, "y": "a"}) == ["invalid_argument"]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_injected_arguments_cannot_be_planned():
    @tool
    def t(x: int, state: Annotated[dict, InjectedState]):
        """Does something."""

    assert codes(Catalog([t]), {"x": 1}) == []
    assert codes(Catalog([t]), {"x": 1, "state": {}}) == ["unknown_argument"]


def test_results_and_traits_are_declared_in_several_ways():
    class Row(BaseModel):
        id: int

    @declare(read_only=True)
    @tool
    def above() -> list[Row]:
        """Lists rows."""

    served = {"name": "served", "outputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}
    catalog = Catalog([above, served, t], declare={"t": {"returns": SCHEMA}})
    assert [catalog.writes(name) for name in catalog.names] == [False, False, True]
    assert [one.gives.describe() for one in catalog] == ["list[{id: int}]", "{x: int}", "{x: int}"]


@pytest.mark.parametrize(
    ("tools", "declared", "cause"),
    [
        ([t, t], None, "two tools"),
        ([{"description": "x"}], None, 'needs a "name"'),
        ([3], None, "is no tool"),
        ([t], {"tt": {}}, "did you mean `t`"),
        ([t], {"t": {"readonly": True}}, "cannot declare `readonly`"),
        ([t], {"t": {"retries": 2}}, "a repeat must be safe"),
        ([t], {"t": {"requires": ["paid({y})"]}}, "not a parameter"),
    ],
)
def test_a_bad_catalog_names_its_fault(tools, declared, cause):
    with pytest.raises(ValueError, match=cause):
        Catalog(tools, declare=declared)


def test_a_tool_from_another_catalog_takes_new_declarations_and_keeps_its_own():
    first = Catalog([t], declare={"t": {"timeout": 3, "requires": ["not paid({x})"]}})
    again = Catalog(first, declare={"t": {"approval": True}})["t"]
    assert again.traits == dataclasses.replace(first["t"].traits, approval=True)
    assert again.runnable is first["t"].runnable


@pytest.mark.parametrize("fact", ["paid({x})", "not paid({x})", "{x} != 1"])
def test_both_ways_of_writing_not_agree(fact):
    one, other = (
        Catalog([t], declare={"t": {"requires": [negated]}})["t"].traits.requires
        for negated in (("not", fact), f"not {fact}")
    )
    assert one == other
