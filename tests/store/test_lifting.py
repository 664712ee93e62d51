import pytest

from bdi_plugin import Run
from bdi_plugin.extend import Call
from bdi_plugin.records.lifting import lift


def lifted(request, *waves):
    steps = [
        Call(
            tool=tool, args=args, result=result, wave=at, status="error" if result is ... else "ok"
        )
        for at, wave in enumerate(waves)
        for tool, args, result in wave
    ]
    tools = [{"name": "read", "bdi": {"read_only": True}}]
    return lift(Run(request=request, steps=steps, tools=tools)).to_text().split("\n")


@pytest.mark.parametrize(
    ("request_", "result", "args", "written"),
    [
        ("", {"rows": [{"id": "K-7"}]}, {"x": ["K-7"]}, "x=[s1.rows[0].id]"),
        ("", {"id": "K-7", "sum": 9.25}, {"x": "K-7 owes 9.25."}, 'x=f"{s1.id} owes {s1.sum}."'),
        ("", {"tags": ["a", "b"]}, {"x": ["a", "b"]}, "x=s1.tags"),
        ("Use K-7", {"id": "K-7"}, {"x": "K-7"}, 'x="K-7", _after=[s1]'),
        ("", {"id": "K-7"}, {"x": "K-77"}, 'x="K-77", _after=[s1]'),
        ("", {"ok": True, "n": 1}, {"force": True, "page": 1}, "force=True, page=1, _after=[s1]"),
        ("", {"user_id": 1}, {"user_id": 1}, "user_id=s1.user_id"),
    ],
)
def test_references(request_, result, args, written):
    assert lifted(request_, [("a", {}, result)], [("b", args, None)])[1] == f"s2 = b({written})"


def test_failed_attempts_are_dropped():
    assert lifted("", [("a", {"x": 1}, ...)], [("a", {"x": 2}, "")]) == ["s1 = a(x=2)"]


def test_reads_run_side_by_side_but_not_past_a_write():
    waves = ([(tool, {}, None)] for tool in ("read", "read", "write", "read"))
    assert lifted("", *waves) == [
        "s1 = read()",
        "s2 = read()",
        "s3 = write(_after=[s1, s2])",
        "s4 = read(_after=[s3])",
    ]


def test_a_call_made_as_early_as_it_could_be_gets_no_edge():
    first = [("a", {}, "K-1"), ("a", {}, "K-2")]
    second = [("b", {"x": "K-1"}, None), ("b", {"x": "K-2"}, None)]
    assert lifted("", first, second)[2:] == ["s3 = b(x=s1)", "s4 = b(x=s2)"]
