import json
from pathlib import Path

import pytest

from tests.logs.samples import CHAT
from tests.logs.test_conversations import AGAIN, FIRST, OTHER, SECOND, gateway
from tests.store.logs import DONE, USER, openai

THANKS = ("Thanks", "pass", "Welcome.")


def sent(messages, reply, at):
    response = {"choices": [{"message": reply}]}
    return {"request": {"messages": messages}, "response": response, "timestamp": 2e9 + at}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("second", "third"),
    [([USER, DONE], [USER, DONE, *OTHER]), (CHAT, OTHER), (CHAT, [*CHAT[3:], *OTHER])],
)
def test_a_shortened_history_is_restored(load, second, third, order):
    records = [*gateway(CHAT), sent([*second, OTHER[0]], OTHER[1], 0)]
    records += [sent([*third, *AGAIN[:at]], AGAIN[at], at) for at in (1, 3)]
    imported = load(records[::order])
    assert imported.story == [FIRST, THANKS, SECOND]
    assert len({run.thread for run in imported.runs}) == 1


def test_each_turn_keeps_the_score_of_its_own_model_call(load):
    records = gateway([*CHAT, *AGAIN, *OTHER])
    records[2]["ok"], records[-1]["ok"] = 0, 1
    assert [run.score for run in load(records, score="ok").runs] == [0, 1, 1]


def test_an_abandoned_attempt_is_no_run(load):
    attempt = sent([USER], next(openai("x", "find", {"plant": "fern"}, "")), 0)
    assert load([attempt, *gateway(CHAT)]).story == [FIRST]


@pytest.mark.parametrize(
    ("outcome", "fault"),
    [
        ({"response": "Bad Gateway", "status_code": 502}, "failed"),
        ({"response": {"error": {"message": "Slow down"}}}, "failed"),
        ({"response": None, "status": "failure"}, "failed"),
        ({"response": 'data: {"choices": []}\n\n'}, "is logged as a raw stream"),
        ({"response": [{"type": "message_start", "message": DONE}]}, "is logged as a raw stream"),
    ],
)
def test_a_turn_whose_last_call_has_no_reply_is_no_run(load, outcome, fault):
    last = {"request": {"messages": [*OTHER, *CHAT[:3]]}, **outcome, "timestamp": 2e9}
    imported = load([*gateway([*OTHER, *CHAT])[:2], last])
    assert (imported.story, imported.causes) == ([THANKS], [])
    assert imported.summary.skipped == {f"turn whose last model call {fault}": 1}


def test_a_call_in_an_unknown_form_is_not_a_turn_without_tools(load):
    call = {"role": "assistant", "content": "[TOOL_CALLS]find{}"}
    imported = load([[USER, call, {"role": "tool", "content": "4"}, DONE, *OTHER]])
    assert imported.story == [THANKS]
    assert imported.summary.skipped["turn whose calls are written in an unknown form"] == 1


def test_a_call_that_is_only_thought_of_is_not_made(load):
    said = '<think><tool_call>{"name": "find", "arguments": {}}</tool_call></think>Welcome.'
    assert load([[OTHER[0], {"role": "assistant", "content": said}]]).story == [THANKS]


def test_the_output_of_a_swe_agent_command_is_no_request(load):
    command = {"role": "assistant", "content": "```ls```", "thought": "", "action": "ls\n"}
    demo, output = {**OTHER[0], "is_demo": True}, {"role": "user", "content": "a.py"}
    [run] = load([{"history": [demo, USER, command, output, DONE]}]).runs
    assert run.request == FIRST[0]
    assert [(call.args, call.result) for call in run.steps] == [({"command": "ls"}, "a.py")]


def test_tau2_results_are_paired_by_their_own_ids(load):
    asked = {"role": "assistant", "tool_calls": [{"id": name, "name": name} for name in "ab"]}
    results = [{"role": "tool", "id": n, "content": n, "requestor": "assistant"} for n in "ba"]
    [run] = load([[USER, asked, *results, DONE]]).runs
    assert [(call.tool, call.result) for call in run.steps] == [("a", "a"), ("b", "b")]


def test_an_image_that_follows_a_result_opens_no_turn(load):
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {}}]}
    assert load([[*CHAT[:3], image, *CHAT[3:]]]).story == [FIRST]


@pytest.mark.parametrize(
    "result",
    [
        "{'bed': 'B-17', 'tags': {'a'}, 'wet': np.True_, 'low': -inf}",
        "{'bed': <Bed.B17: 'B-17'>, 'lock': <a.Lock object at 0x7f>, 'note': '<b>'}",
        "OrderedDict([('bed', 'B-17')])",
        "defaultdict(<class 'str'>, {'bed': 'B-17'})",
        json.dumps('{"bed": "B-17"}'),
        json.dumps({"type": "text", "text": '{"bed": "B-17"}', "annotations": None}),
        json.dumps({"content": [{"type": "text", "text": '{"bed": "B-17"}'}], "isError": False}),
    ],
)
def test_a_printed_or_wrapped_result_is_data(load, result):
    assert load([[*CHAT[:2], {**CHAT[2], "content": result}, *CHAT[3:]]]).story == [FIRST]


@pytest.mark.parametrize("mask", ["***", "[MASKED]", "<fully masked due to failed mask function>"])
def test_masked_content_is_no_run(load, mask):
    assert not load([[{**USER, "content": mask}, {**DONE, "content": mask}]]).runs


def test_half_an_emoji_does_not_lose_the_conversation(load):
    Path("cut.json").write_text(json.dumps([{**USER, "content": "Hi \ud83d"}, DONE]))
    [run] = load("cut.json").runs
    assert run.request == "Hi ?"


@pytest.mark.parametrize(("key", "options"), [("chat_id", {}), ("case", {"thread": "case"})])
def test_a_table_of_messages_is_read_by_conversation_and_time(load, key, options):
    rows = [
        {**message, key: name, "created_at": 1e9 + at}
        for name, chat in (("a", CHAT), ("b", OTHER))
        for at, message in enumerate(chat, 10 * (name == "b"))
    ]
    assert load([rows[::-1]], **options).story == [FIRST, THANKS]
