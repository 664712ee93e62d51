"""One conversation, as each logger writes it."""

import json

from langchain_core.load import dumpd
from langchain_core.messages import convert_to_messages, messages_to_dict

REQUEST = "Water the roses in Zürich"
PLAN = 's1 = find(plant="roses")\ns2 = water(bed=s1.bed)'
CALLS = [
    ("c1", "find", {"plant": "roses"}, {"bed": "B-17"}),
    ("c2", "water", {"bed": "B-17"}, "ok"),
]
USER, DONE = {"role": "user", "content": REQUEST}, {"role": "assistant", "content": "Done."}


def text(value):
    return value if isinstance(value, str) else json.dumps(value)


def chat(exchange):
    return [USER, *(message for call in CALLS for message in exchange(*call)), DONE]


def openai(key, name, args, result, encode=json.dumps):
    call = {"id": key, "type": "function", "function": {"name": name, "arguments": encode(args)}}
    yield {"role": "assistant", "content": None, "tool_calls": [call]}
    yield {"role": "tool", "tool_call_id": key, "content": text(result)}


def streamed_twice(*call):
    asked, answered = openai(*call)
    return [{**asked, "tool_calls": asked["tool_calls"] * 2}, answered]


def legacy(key, name, args, result):
    yield {"role": "assistant", "function_call": {"name": name, "arguments": json.dumps(args)}}
    yield {"role": "function", "name": name, "content": text(result)}


def responses(key, name, args, result):
    yield {"type": "reasoning", "id": "r", "summary": []}
    yield {
        "type": "function_call",
        "id": "f",
        "call_id": key,
        "name": name,
        "arguments": text(args),
    }
    yield {"type": "function_call_output", "call_id": key, "output": text(result)}


def anthropic(key, name, args, result):
    use = {"type": "tool_use", "id": key, "name": name, "input": args}
    yield {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, use]}
    inner = [{"type": "text", "text": text(result)}]
    yield {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": key, "content": inner}],
    }


def bedrock(key, name, args, result):
    use = {"toolUseId": key, "name": name, "input": args}
    yield {"role": "assistant", "content": [{"toolUse": use}]}
    yield {
        "role": "user",
        "content": [{"toolResult": {"toolUseId": key, "content": [{"json": result}]}}],
    }


def hosted(key, name, args, result):
    yield {
        "type": "mcp_call",
        "id": key,
        "name": name,
        "arguments": text(args),
        "output": text(result),
    }


def parts(key, name, args, result):
    asked = {"type": "tool_call", "id": key, "name": name, "arguments": args}
    yield {"role": "assistant", "parts": [asked]}
    yield {"role": "tool", "parts": [{"type": "tool_call_response", "id": key, "result": result}]}


def langsmith(id_key, with_model):
    def run(at, kind, inputs, outputs, name="agent"):
        times = {"start_time": f"2026-01-01T00:00:0{at}", "end_time": f"2026-01-01T00:00:0{at}.5"}
        parent = {"parent_run_id": "r0" if at else None, "trace_id": "r0", id_key: f"r{at}"}
        return dict(name=name, run_type=kind, inputs=inputs, outputs=outputs, **times, **parent)

    for at, (_, name, args, result) in enumerate(CALLS, 1):
        yield run(at, "tool", args, {"output": result}, name)
    if with_model:
        *given, reply = map(dumpd, LANGCHAIN)
        yield run(3, "llm", {"messages": [given]}, {"generations": [[{"message": reply}]]})
    yield run(0, "chain", {"input": REQUEST}, {"output": "Done."})


def span(at, attributes):
    pairs = [
        {"key": f"gen_ai.{k}", "value": {"stringValue": text(v)}} for k, v in attributes.items()
    ]
    return {
        "traceId": "t",
        "spanId": f"s{at}",
        "startTimeUnixNano": f"{17 * 10**17 + at * 10**9}",
        "attributes": pairs,
    }


def otlp(*attributes):
    spans = [span(at, given) for at, given in enumerate(attributes)]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}]


LANGCHAIN = convert_to_messages(chat(openai))
FORMATS = {
    "openai": [{"messages": chat(openai)}],
    "object arguments": [{"messages": chat(lambda *call: openai(*call, encode=dict))}],
    "empty ids": [{"messages": chat(lambda _, *call: openai("", *call))}],
    "recurring ids": [{"messages": chat(lambda _, *call: openai("same", *call))}],
    "duplicated calls": [{"messages": chat(streamed_twice)}],
    "legacy": [{"messages": chat(legacy)}],
    "responses": [{"input": chat(responses)}],
    "anthropic": [{"messages": chat(anthropic)}],
    "bedrock": [{"messages": chat(bedrock)}],
    "hosted mcp": [{"input": chat(hosted)}],
    "transcript": [{"sessionId": "s", "message": message} for message in chat(anthropic)],
    "messages_to_dict": [messages_to_dict(LANGCHAIN)],
    "dumpd": [{"messages": dumpd(LANGCHAIN)}],
    "langsmith": list(langsmith("id", True)),
    "langsmith cli": list(langsmith("run_id", False)),
    "otel chat": otlp(
        {"operation.name": "chat", "input.messages": chat(parts)[:-1], "output.messages": [DONE]}
    ),
    "otel tools": otlp(
        {"operation.name": "invoke_agent", "input.messages": [USER], "output.messages": [DONE]},
        *(
            {"tool.name": n, "tool.call.arguments": a, "tool.call.result": r}
            for _, n, a, r in CALLS
        ),
    ),
    "otel deprecated": otlp({"prompt": chat(openai)[:-1], "completion": "Done."}),
}


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
