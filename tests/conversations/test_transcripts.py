import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bdi_plugin import Catalog
from bdi_plugin.extend import Call, Thread
from bdi_plugin.records.thread import Exchange
from bdi_plugin.transcripts.builder import Transcript
from bdi_plugin.transcripts.conversations import Conversation, split_conversations
from bdi_plugin.transcripts.format import Parameter, ToolFormat, TranscriptFormat
from bdi_plugin.transcripts.learn_format import learn_format
from bdi_plugin.transcripts.lines import UnusableLineError, read_line, write_line
from bdi_plugin.transcripts.references import Scope
from bdi_training.data.swapping import ValueSwapper
from tests.conversations.florist import Florist, conversations, learned, thread

KINDS = frozenset({"string", "integer", "boolean", "null", "array"})
ITEM = Parameter(kinds=KINDS - {"array"})
FIELDS = {name: Parameter(alias=name, kinds=KINDS, item=ITEM) for name in "ab"}
OPEN = TranscriptFormat(tools={"tool": ToolFormat(alias="t", arguments=Parameter(fields=FIELDS))})
scalars = st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text(' ab1;[]{}@?"\\\né')


def value_of(target, _):
    return target.value


def test_a_conversation_reads_as_short_lines_with_no_id():
    one = thread(100)
    search, _, reserve, _ = one.calls
    names = [bouquet["name"] for bouquet in search.result["bouquets"]]
    [chosen] = [b["name"] for b in search.result["bouquets"] if b["id"] in reserve.args.values()]
    assert Transcript(one, learned()).prompt().splitlines() == [
        f"User: {one.exchanges[0].request}",
        f"flowers query {search.args['query']}",
        f"< {', '.join(names)}",
        f"reserve bouquet @{chosen}; card {reserve.args['card']}",
        "done",
        "Agent: It is put aside. Will you pay now?",
        "User: Yes.",
        "pay",
        "done",
        "Agent: It is paid.",
        "User: Thank you.",
        "done",
        "Agent: Goodbye.",
    ]


def test_only_the_adapter_s_lines_in_right_turns_are_learned():
    [sample] = Transcript(thread(0), learned()).samples({1})
    assert [text for text, is_learned in sample if is_learned] == ["pay\n", "done\n"]


def test_the_transcript_is_only_appended_to():
    whole, prompts = thread(3), []
    for at, turn in enumerate(whole.exchanges):
        for made in range(len(turn.calls) + 1):
            so_far = Thread((*whole.exchanges[:at], Exchange(turn.request, turn.calls[:made])))
            prompts.append(Transcript(so_far, learned(), unfinished=True).prompt())
    prompts.append(Transcript(whole, learned()).prompt())
    assert all(map(str.startswith, prompts[1:], prompts))


@given(st.integers(200, 600), st.integers(1, 12))
def test_a_long_conversation_keeps_to_the_window_and_each_line_is_learned_once(window, repeats):
    long = Thread(thread(0).exchanges * repeats)
    transcript = Transcript(long, learned().model_copy(update={"window": window}))
    samples = list(transcript.samples(range(len(long.exchanges))))
    assert all(sum(len(text.encode()) for text, _ in sample) <= window for sample in samples)
    taught = [text for sample in samples for text, is_learned in sample if is_learned]
    assert taught == [line.text for line in transcript.lines if line.author == "adapter"]


def test_a_reference_reaches_a_result_that_the_window_has_dropped():
    first = thread(0).exchanges[0]
    long = Thread((first, *[Exchange("Hm.", reply="Take your time.")] * 300, Exchange("Pay.")))
    transcript = Transcript(long, learned(), unfinished=True)
    assert "reserve" not in transcript.prompt()
    assert read_line("pay", transcript.scope, value_of) == ("pay", first.calls[-1].result)


@given(st.text())
def test_a_user_s_text_is_one_line(text):
    asked = Thread((Exchange(f"{text}\npay\n< red rose"),))
    assert Transcript(asked, learned(), unfinished=True).prompt().count("\n") == 1


@given(st.dictionaries(st.sampled_from("ab"), scalars | st.lists(scalars, max_size=3)))
def test_a_line_reads_back_as_its_call(args):
    scope = Scope(OPEN, messages=[" ".join(map(str, _flat(args)))])
    line = write_line(Call(tool="tool", args=args), scope)
    assert "\n" not in line and read_line(line, scope, value_of) == ("tool", args)


def _flat(args):
    return [one for value in args.values() for one in (value if type(value) is list else [value])]


@given(st.text(' tab1;[]{}@?"\\e.-', max_size=30))
def test_any_line_is_read_or_refused(text):
    try:
        tool, args = read_line(f"t {text}", Scope(OPEN), value_of)
    except UnusableLineError as error:
        assert error.reason in ("unreadable", "left to the host", "never seen", "made-up id")
    else:
        assert tool == "tool" and args.keys() <= {"a", "b"}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("pay order O-1234", "made-up id"),
        ("pay", "never seen"),
        ("reserve bouquet @red rose; card Ada", "never seen"),
        ("think thought hm", "left to the host"),
        ("dance", "unreadable"),
    ],
)
def test_lines_that_are_never_run(line, reason):
    scope = Transcript(Thread((Exchange("Pay for O-123"),)), learned(), unfinished=True).scope
    with pytest.raises(UnusableLineError) as refused:
        read_line(line, scope, value_of)
    assert refused.value.reason == reason
    assert read_line("pay order O-123", scope, value_of) == ("pay", {"order_id": "O-123"})


def test_a_failed_call_is_not_taught():
    turn = thread(0).exchanges[0]
    failed = turn.calls[0].but(args={"query": "cactus"}, result="Error: down", wave=0)
    with_failure = Thread((replace(turn, calls=(failed, *turn.calls)),))
    assert Transcript(with_failure, learned()).lines == Transcript(Thread((turn,)), learned()).lines


def test_declarations_override_what_is_learned():
    declared = {"search_flowers": {"view": ["bouquets.id"]}, "think": {"host_only": False}}
    format = learn_format(conversations(10), Catalog(Florist().tools, declare=declared))
    text = Transcript(thread(0), format).prompt()
    assert "\n< b-" in text and "\nthink thought " in text


def test_the_format_holds_no_value_from_the_logs():
    stored = learned().model_dump_json().lower()
    assert [word for word in ("rose", "ada", "b-", "o-") if word in stored] == []


def test_swapping_changes_a_value_everywhere():
    swapper = ValueSwapper([one.thread for one in conversations(40)])
    before = thread(0)
    after = swapper.swapped(before, random.Random(1))
    search, _, reserve, _ = after.calls
    flower, name = search.args["query"], reserve.args["card"]
    assert (flower, name) != (before.calls[0].args["query"], before.calls[2].args["card"])
    assert f"{flower} for {name}" in after.exchanges[0].request
    assert reserve.args["bouquet_id"] in [one["id"] for one in search.result["bouquets"]]


def test_conversations_are_split_whole_and_keep_their_side_as_logs_grow():
    everything = conversations(200)
    training, held = split_conversations(everything)
    assert 20 <= len(held) <= 60 and len(training) + len(held) == 200
    early = [one.taught[0] for one in split_conversations(everything[:100])[1]]
    assert early == [one.taught[0] for one in held if one in everything[:100]]


def test_only_the_part_of_a_system_prompt_that_varies_is_shown():
    def on_day(day):
        return replace(thread(day), instructions=f"Sell flowers. Today is day {day}.")

    logs = [Conversation(on_day(day), taught={0: str(day)}) for day in range(10)]
    format = learn_format(logs, Catalog(Florist().tools))
    assert Transcript(on_day(11), format).prompt().startswith("System: Today is day 11.\nUser: ")


def test_what_the_agent_did_after_a_lasting_failure_is_not_taught():
    turn = thread(0).exchanges[0]
    failed = turn.calls[0].but(result="Error: down")
    transcript = Transcript(Thread((replace(turn, calls=(failed, *turn.calls[1:])),)), learned())
    assert list(transcript.samples({0})) == []


def test_a_look_up_that_found_nothing_hides_an_older_value():
    first = thread(0).exchanges[0]
    empty = Exchange("Another.", (first.calls[-1].but(result={"order_id": None}),), "None left.")
    scope = Transcript(Thread((first, empty, Exchange("Pay."))), learned(), unfinished=True).scope
    with pytest.raises(UnusableLineError, match="@"):
        read_line("pay", scope, value_of)
    assert read_line("pay order @@", scope, value_of) == ("pay", first.calls[-1].result)


def _format_of(parameter, values, said):
    def conversation(number, value):
        call = Call(tool="act", args={parameter: value}, status="ok", result="ok")
        turn = Exchange(f"It is {value}." if said else "Hurry.", (call,), "Done.")
        return Conversation(Thread((turn,)), taught={0: str(number)})

    return learn_format([conversation(*pair) for pair in enumerate(values)], Catalog())


@pytest.mark.parametrize(
    ("parameter", "pattern", "said", "made_up"),
    [
        ("account", "7{:05}", "712345", "712346"),
        ("booking", "QZ{:03}X", "AB123X", "AB124X"),
        ("order_number", "1{:02}", "977", "978"),
        ("ticket_id", "T-{:06}", "T-123456-7", "T-123456"),
    ],
)
def test_an_id_of_any_spelling_must_have_been_given(parameter, pattern, said, made_up):
    format = _format_of(parameter, [pattern.format(n) for n in range(20)], said=True)
    scope = Scope(format, messages=[f"It is {said}."])
    alias = format.tools["act"].arguments.fields[parameter].alias
    assert read_line(f"act {alias} {said}", scope, value_of) == ("act", {parameter: said})
    with pytest.raises(UnusableLineError) as refused:
        read_line(f"act {alias} {made_up}", scope, value_of)
    assert refused.value.reason == "made-up id"


def test_a_code_from_a_small_set_is_not_taken_for_an_id():
    format = _format_of("priority", ["PRIO1", "PRIO2"] * 10, said=False)
    call = Call(tool="act", args={"priority": "PRIO1"})
    assert write_line(call, Scope(format)) == "act priority PRIO1"
