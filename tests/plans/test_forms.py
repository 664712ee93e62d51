import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bdi_plugin import Limits, Plan, PlanSyntaxError, repair
from bdi_plugin.plans.values import Ref, UnresolvedError, resolve
from tests.plans.strategies import plans
from tests.shop import PLAN, Shop

WHOLE_LANGUAGE = """\
s1 = github.create-issue(from="a", page-size=3, tags=[1.5, None, True], **{"odd name": {"k": -2}})
s2 = [stock(sku=item.sku) for item in s1.items[0].lines if item.count > 1]
s3 = email(body=f"{s1.name} has {s2[0]} {{left}}", _after=[s2]) if s1.open and not s1.late
s4 = bdi.llm(prompt="Summarise", data=s2, fields=["gist"])
s5 = bdi.replan(_after=[s4])"""


@given(plans())
def test_both_forms_round_trip(plan):
    assert Plan.parse(plan.to_text()) == plan
    assert Plan.parse(plan.to_dict()) == plan
    assert Plan.parse(json.dumps(plan.to_dict())) == plan


def test_the_json_form_is_the_documented_one():
    plan = Plan.parse("s1 = a()\ns2 = b(x=s1, y=[s1.id], z=s1.rows[0].id)\ns3 = c(_after=[s2])")
    assert plan.to_dict()["steps"][1] == {
        "id": "s2",
        "tool": "b",
        "args": {
            "x": {"$ref": "s1"},
            "y": [{"$ref": "s1", "field": "id"}],
            "z": {"$ref": "s1", "path": ["rows", 0, "id"]},
        },
        "depends_on": ["s1"],
    }
    assert list(plan.to_networkx().edges) == [("s1", "s2"), ("s2", "s3")]


def test_nodes_and_edges_are_read():
    nodes = [{"id": "a", "tool": "t"}, {"id": "b", "tool": "t"}]
    plan = Plan.parse({"nodes": nodes, "edges": [{"source": "a", "target": "b"}]})
    assert [step.depends_on for step in plan.steps] == [(), ("a",)]


def test_a_literal_that_looks_like_a_reference_stays_one():
    plan = Plan.parse('s1 = a()\ns2 = b(x={"$ref": "s1"}, y="s1.id")')
    for again in (Plan.parse(plan.to_dict()), Plan.parse(plan.to_text())):
        assert again.steps[1].args == {"x": {"$ref": "s1"}, "y": "s1.id"}
        assert again.steps[1].depends_on == ()


def test_a_result_is_data_even_if_it_looks_like_a_reference():
    args = Plan.parse('s1 = a(x=f"{s0.a} {s0.b}", y=s0.c)').steps[0].args
    result = {"a": "{s0.b}", "b": 2, "c": {"$ref": "s0"}}
    assert resolve(args, {"s0": result}) == {"x": "{s0.b} 2", "y": {"$ref": "s0"}}
    with pytest.raises(UnresolvedError, match="no field `d`; it has a, b, c"):
        resolve(Ref("s0", ("d",)), {"s0": result})


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + PLAN,
        PLAN.replace("\n", "\r\n") + "\r\n",
        PLAN.replace("\n", "\r"),
        PLAN.replace("\n", "  \n\n\t"),
        f"# why\n{PLAN}  # done\n",
        f"```plan\n{PLAN}\n```",
        PLAN.encode("utf-8-sig"),
    ],
)
def test_ordinary_variations_read_the_same(variant):
    assert Plan.parse(variant) == Plan.parse(PLAN)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "empty"),
        ('s1 = a(x="b', "cut off"),
        ("s1 = a(x=1 << 2)", "expected a value"),
        ('s1 = a(x=__import__("os"))', "its own step"),
        ("s1 = a(x=1, x=2)", "given twice"),
        ("if s1:\n  s2 = a()", "no blocks"),
        ("s1 = a(x=" + "[" * 33 + "]" * 33 + ")", "limit of 32 levels"),
        ("s1 = a(x=" + "[" * 100_000, "limit of 32 levels"),
        ("[{" * 100_000, "quotes"),
        ("#" * 1_000_001, "limit of 1,000,000 bytes"),
        ([{"id": "a", "tool": "t"}] * 10_001, "limit of 1,000 steps"),
        ([{"id": "a", "tool": "t", "condition": "x"}], "cannot have the key"),
        (42, "must be a list"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_with_its_cause(source, cause):
    with pytest.raises(PlanSyntaxError, match=cause):
        Plan.parse(source)


def test_limits_can_be_raised():
    assert Plan.parse("s1 = a(x=" + "[" * 40 + "]" * 40 + ")", limits=Limits(nesting=40)).steps


def test_mutated_text_gives_a_plan_or_a_syntax_error():
    rng, catalog = random.Random(0), Shop().catalog
    seeds = [WHOLE_LANGUAGE, PLAN, json.dumps(Plan.parse(WHOLE_LANGUAGE).to_dict())]
    pieces = [*"()[]{}\"'\\,.=$#`*:;\n\0 -0é\ud800", "if ", " for ", "f'", "```", "$1", "null"]
    read = 0
    for _ in range(4000):
        text = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice([*pieces, ""]) + text[at + rng.choice([0, 1, 1, 9]) :]
        mended = repair(text, catalog).plan
        assert Plan.parse(mended.to_text()).steps == mended.steps
        try:
            plan = Plan.parse(text)
        except PlanSyntaxError:
            continue
        read += 1
        assert Plan.parse(plan.to_dict()).steps == plan.steps
    assert 100 < read < 3900


KEYS = "steps nodes edges id tool args depends_on when for_each $ref $op $text path field source"
keys = st.sampled_from([*KEYS.split(), "target", "s1", "=="])
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | keys,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
)


@given(data, keys)
def test_any_data_gives_a_plan_or_a_syntax_error(value, key):
    for source in (value, [{"id": "s1", "tool": "t", key: value}], {"nodes": [], "edges": [value]}):
        try:
            plan = Plan.parse(source)
        except PlanSyntaxError as error:
            assert str(error)
        else:
            assert Plan.parse(plan.to_dict()).steps == plan.steps
