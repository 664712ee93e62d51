"""Tools whose schemas change after an adapter has learned them."""

import pytest

from bdi_plugin import Catalog, Run
from bdi_plugin.extend import Call, read_logs
from bdi_plugin.transcripts.learn_format import learn_format

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def fields(**properties):
    return {"type": "object", "properties": properties}


def tool(schema):
    return {"name": "book", "parameters": schema}


def runs(count, schema, **args):
    tools, call = [tool(schema)], Call(tool="book", args=args, status="ok")
    return [
        Run(request="Book", status="completed", tools=tools, steps=[call]) for _ in range(count)
    ]


def learned(logged, parent=None):
    logs = read_logs(logged, unscored=True)
    return len(logs.conversations), learn_format(logs.conversations, logs.catalog, parent)


@pytest.mark.parametrize(
    ("now", "changed"),
    [
        (fields(nights=NUMBER, guest=fields(name=TEXT)), False),
        (fields(nights={"type": ["number", "null"], "description": "New"}, guest={}), False),
        (fields(nights=TEXT, guest=fields(name=TEXT)), True),
        (fields(nights=NUMBER, guest=fields(surname=TEXT)), True),
        (fields(days=NUMBER, guest=fields(name=TEXT)), True),
        (fields(), True),
    ],
)
def test_what_counts_as_a_change(now, changed):
    before = runs(3, fields(nights=NUMBER, guest=fields(name=TEXT)), nights=2)
    assert learned(before)[1].tools["book"].is_outdated(Catalog([tool(now)])["book"]) == changed


def test_a_renamed_parameter_is_learned_once_it_has_been_used_enough():
    old, schema = runs(30, fields(nights=NUMBER), nights=2), fields(stay=NUMBER)
    parent, now = learned(old)[1], Catalog([tool(schema)])["book"]
    count, early = learned([*old, *runs(19, schema, stay=2)], parent)
    assert count == 30 and early.tools["book"].is_outdated(now)
    count, later = learned([*old, *runs(20, schema, stay=2)], parent)
    assert count == 50 and not later.tools["book"].is_outdated(now)
    assert {n: p.alias for n, p in later.tools["book"].arguments.fields.items()} == {
        "stay": "nights"
    }


def test_old_calls_that_still_fit_are_kept():
    old, wider = runs(30, fields(nights=NUMBER), nights=2), fields(nights=NUMBER, note=TEXT)
    assert learned([*old, *runs(20, wider, nights=1)])[0] == 50


@pytest.mark.parametrize(("since", "parameters"), [(1, ["stay"]), (200, ["nights"])])
def test_of_two_schemas_the_later_is_learned_until_it_is_withdrawn(since, parameters):
    old, new = runs(230, fields(nights=NUMBER), nights=2), runs(20, fields(stay=NUMBER), stay=2)
    assert learned([*old[:30], *new, *old[-since:]])[1].tools["book"].parameters == parameters


def bookings(name, value, numbers):
    """Each looks up a room, and books with a value that depends on the conversation's number."""
    tools = [tool(fields(**{name: {}})), {"name": "find", "parameters": fields()}]
    for n in numbers:
        found = {"room": f"R-{n}", "hotel": f"H-{n}", "dollars": 100 + n}
        steps = [
            Call(tool="find", result=found, status="ok"),
            Call(tool="book", args={name: value(n)}, status="ok"),
        ]
        yield Run(request=f"Book for Guest{n}", status="completed", tools=tools, steps=steps)


@pytest.mark.parametrize(
    ("before", "now", "kept"),
    [
        ("R-{}".format, "R-{}".format, True),
        ("Guest{}".format, "Guest{}".format, True),
        (lambda n: 1 + n % 2, lambda n: 1 + n % 2, True),
        ("R-{}".format, "H-{}".format, False),
        (lambda n: 100 + n, lambda n: 100 * (100 + n), False),
        (lambda n: 1 + n % 2, lambda n: 2 + n % 2, False),
        ("made up {}".format, "made up {}".format, False),
    ],
)
def test_old_calls_take_a_new_name_only_if_its_values_come_from_the_same_place(before, now, kept):
    logged = [*bookings("old", before, range(30)), *bookings("new", now, range(30, 50))]
    logs = read_logs(logged, unscored=True)
    booked = [one.thread.calls[-1].args for one in logs.conversations]
    carried = [{"new": before(n)} for n in range(30)] * kept
    assert booked == carried + [{"new": now(n)} for n in range(30, 50)]
    assert list(logged[0].steps[-1].args) == ["old"]
