"""The conversation of `tests.store.logs`, in more layouts of message and more envelopes."""

import json

from google.genai import types

from tests.store.logs import CALLS, DONE, REQUEST, USER, anthropic, bedrock, chat, openai, text

SCHEMAS = [
    {"name": name, "parameters": {"type": "object", "properties": {key: {"type": "string"}}}}
    for _, name, args, _ in CALLS
    for key in args
]
TOOLS = [{"type": "function", "function": schema} for schema in SCHEMAS]
CHAT = chat(openai)


def completion(message):
    return {
        "choices": [{"message": message}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 1},
    }


def model_calls(messages=CHAT):
    """Yield the request and the response of each model call in a conversation."""
    for at, message in enumerate(messages):
        if message["role"] == "assistant":
            yield {"model": "m", "messages": messages[:at], "tools": TOOLS}, completion(message)


def gemini(**dump):
    contents = [types.UserContent(REQUEST)]
    for _, name, args, result in CALLS:
        asked = types.Part.from_function_call(name=name, args=args)
        contents.append(types.ModelContent([types.Part(text="Hm", thought=True), asked]))
        answered = types.Part.from_function_response(name=name, response={"result": result})
        contents.append(types.UserContent([answered]))
    declared = [types.FunctionDeclaration(**schema) for schema in SCHEMAS]
    config = types.GenerateContentConfig(tools=[types.Tool(function_declarations=declared)])
    reply = types.Candidate(content=types.ModelContent("Done."))
    return {
        "contents": [content.model_dump(mode="json", **dump) for content in contents],
        "config": config.model_dump(mode="json", **dump),
        "response": types.GenerateContentResponse(candidates=[reply]).model_dump(
            mode="json", **dump
        ),
    }


def vercel(key, name, args, result):
    ids = {"toolCallId": key, "toolName": name}
    yield {"role": "assistant", "content": [{"type": "tool-call", **ids, "input": args}]}
    output = {"type": "json", "value": result}
    yield {"role": "tool", "content": [{"type": "tool-result", **ids, "output": output}]}


def vercel_4(key, name, args, result):
    ids = {"toolCallId": key, "toolName": name}
    yield {"role": "assistant", "content": [{"type": "tool-call", **ids, "args": args}]}
    yield {"role": "tool", "content": [{"type": "tool-result", **ids, "result": result}]}


def vercel_ui():
    parts = []
    for key, name, args, result in CALLS:
        call = {"type": f"tool-{name}", "toolCallId": key, "state": "output-available"}
        parts += [{"type": "step-start"}, {**call, "input": args, "output": result}]
    parts += [{"type": "step-start"}, {"type": "text", "text": "Done."}]
    asked = {"role": "user", "parts": [{"type": "text", "text": REQUEST}]}
    return [asked, {"id": "m", "role": "assistant", "parts": parts}]


def pydantic_ai():
    def message(kind, part_kind, **part):
        return {"kind": kind, "parts": [{"part_kind": part_kind, **part}]}

    yield message("request", "user-prompt", content=REQUEST)
    for key, name, args, result in CALLS:
        ids = {"tool_name": name, "tool_call_id": key}
        yield message("response", "tool-call", **ids, args="{}")
        yield message("request", "retry-prompt", **ids, content=[{"type": "missing"}])
        yield message("response", "tool-call", **ids, args=json.dumps(args))
        yield message("request", "tool-return", **ids, content=result)
    yield message("response", "text", content="Done.")


def sharegpt(_, name, args, result):
    yield {"from": "function_call", "value": json.dumps({"name": name, "arguments": args})}
    yield {"from": "observation", "value": text(result)}


def hermes(_, name, args, result):
    asked, answered = {"name": name, "arguments": args}, {"name": name, "content": result}
    yield {"from": "gpt", "value": f"<tool_call>\n{asked}\n</tool_call>"}
    yield {"from": "tool", "value": f"<tool_response>\n{json.dumps(answered)}\n</tool_response>"}


def qwen(_, name, args, result):
    given = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in args.items())
    call = f"<tool_call>\n<function={name}>\n{given}</function>\n</tool_call>"
    yield {"role": "assistant", "content": f"<think>Hm</think>\n{call}"}
    yield {"role": "user", "content": f"<tool_response>\n{text(result)}\n</tool_response>"}


def glaive(_, name, args, result):
    call = f"""{{"name": "{name}", "arguments": '{json.dumps(args)}'}}"""
    yield {"from": "gpt", "value": f"<functioncall> {call} <|endoftext|>"}
    yield {"from": "function-response", "value": text(result)}


def swe_agent(key, *call):
    asked, answered = openai(key, *call)
    return [asked, {"role": "tool", "content": answered["content"], "tool_call_ids": [key]}]


def printed(key, name, args, result):
    return openai(key, name, args, str(result), encode=str)


def steps():
    """Yield the kind, name, input and output of each span of the conversation's trace."""
    yield "agent", "gardener", REQUEST, "Done."
    for (request, response), call in zip(model_calls(), [*CALLS, None], strict=True):
        yield "llm", "chat", request, response
        if call:
            yield "tool", *call[1:]


def spans(span):
    return [span(at, *step) for at, step in enumerate(steps())]


def langfuse(at, kind, name, given, made):
    kind = {"agent": "SPAN", "llm": "GENERATION", "tool": "TOOL"}[kind]
    ids = {"id": f"o{at}", "traceId": "t", "parentObservationId": "o0" if at else None}
    start = f"2026-01-01T00:00:0{at}Z"
    return {**ids, "type": kind, "name": name, "startTime": start, "input": given, "output": made}


def braintrust(at, kind, name, given, made):
    ids = {"span_id": f"s{at}", "root_span_id": "s0", "span_parents": ["s0"] if at else None}
    about = {"span_attributes": {"name": name, "type": kind}, "metrics": {"start": 1e9 + at}}
    if kind == "llm":
        about["metadata"], given, made = {"tools": TOOLS}, given["messages"], made["choices"]
    return {**ids, **about, "input": given, "output": made}


def weave(at, kind, name, given, made):
    ids = {"id": f"s{at}", "trace_id": "t", "parent_id": "s0" if at else None}
    about = {"op_name": f"weave:///team/app/op/{name}:abc", "started_at": 1e9 + at}
    return {**ids, **about, "inputs": {"q": given} if kind == "agent" else given, "output": made}


def agents_sdk(at, kind, name, given, made):
    data = {
        "agent": {"type": "agent", "name": name, "tools": ["find"]},
        "llm": {"type": "response", "input": given, "response": made},
        "tool": {"type": "function", "name": name, "input": text(given), "output": str(made)},
    }
    ids = {"object": "trace.span", "id": f"s{at}", "trace_id": "t", "parent_id": at and "s0"}
    return {**ids, "started_at": f"2026-01-01T00:00:0{at}", "span_data": data[kind]}


def mlflow(at, kind, name, given, made):
    said = {"spanType": kind.upper(), "spanInputs": given, "spanOutputs": made}
    attributes = {f"mlflow.{key}": json.dumps(value) for key, value in said.items()}
    ids = {"trace_id": "t", "span_id": f"s{at}", "parent_span_id": "s0" if at else None}
    return {
        **ids,
        "name": name,
        "start_time_unix_nano": 10**18 + at * 10**9,
        "attributes": attributes,
    }


def flattened(value, prefix):
    if not isinstance(value, dict | list):
        return {} if value is None else {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in flattened(item, f"{prefix}.{key}").items()}


def openinference(at, kind, name, given, made):
    def wrapped(message):
        calls = [{"tool_call": call} for call in message.get("tool_calls", ())]
        return {"message": {**message, "tool_calls": calls}}

    attributes = {"openinference.span.kind": kind.upper()}
    if kind == "llm":
        llm = {
            "input_messages": [wrapped(message) for message in given["messages"]],
            "output_messages": [wrapped(made["choices"][0]["message"])],
            "tools": [{"tool": {"json_schema": json.dumps(tool)}} for tool in TOOLS],
        }
        attributes |= flattened(llm, "llm")
    else:
        attributes |= {"input.value": text(given), "output.value": text(made)}
    context = {"trace_id": "t", "span_id": f"s{at}"}
    return {"name": name, "context": context, "start_time": 1e9 + at, "attributes": attributes}


def as_columns(span):
    inner = {f"{key}.{k}": v for key in ("context", "attributes") for k, v in span[key].items()}
    return {"name": span["name"], "start_time": span["start_time"], **inner}


def log_event(message):
    body = {**message, "id": message.get("tool_call_id")}
    name = "choice" if message is DONE else f"{message['role']}.message"
    return {"traceId": "t", "spanId": "s", "eventName": f"gen_ai.{name}", "body": body}


INDEXED = flattened({"prompt": CHAT[:-1], "completion": [DONE]}, "gen_ai")
JAEGER = {
    "traceID": "t",
    "spanID": "s",
    "tags": [{"key": k, "value": v} for k, v in INDEXED.items()],
}
LISTED = {"from": "system", "value": f"Use <tools></tools>:\n<tools>\n{TOOLS}\n</tools>"}
CONVERSE = {
    "messages": chat(bedrock)[:-1],
    "toolConfig": {"tools": [{"toolSpec": s} for s in SCHEMAS]},
}

WITH_TOOLS = {
    "gemini sdk": [gemini()],
    "gemini rest": [gemini(by_alias=True, exclude_none=True)],
    "bedrock invocation log": [
        {
            "input": {"inputBodyJson": CONVERSE},
            "output": {"outputBodyJson": {"output": {"message": DONE}}},
        }
    ],
    "anthropic gateway": [
        {
            "request": {"messages": chat(anthropic)[:-1], "tools": SCHEMAS},
            "response": {"role": "assistant", "content": [{"type": "text", "text": "Done."}]},
        }
    ],
    "vercel": [
        {
            "messages": chat(vercel),
            "tools": {s["name"]: {"inputSchema": s["parameters"]} for s in SCHEMAS},
        }
    ],
    "sharegpt": [{"conversations": chat(sharegpt), "tools": json.dumps(SCHEMAS)}],
    "hermes": [{"conversations": [LISTED, *chat(hermes)]}],
    "litellm": [
        {
            "trace_id": id(r),
            "messages": q["messages"],
            "response": r,
            "model_parameters": {"tools": TOOLS},
        }
        for q, r in model_calls()
    ],
    "helicone": [{"data": [{"request_body": q, "response_body": r} for q, r in model_calls()]}],
    "an unknown gateway": [{"log": {"sent": text(q), "got": text(r)}} for q, r in model_calls()],
    "langfuse observations": spans(langfuse),
    "langfuse trace": [{"id": "t", "input": REQUEST, "observations": spans(langfuse)[1:]}],
    "only the first call traced": [s for s in spans(langfuse) if s["id"] not in ("o3", "o5")],
    "braintrust": [{"events": spans(braintrust)}],
    "weave": spans(weave),
    "agents sdk": spans(agents_sdk),
    "mlflow": [{"info": {}, "data": {"spans": spans(mlflow)}}],
    "mlflow table": [
        {"request": {"messages": [USER]}, "response": "Done.", "spans": spans(mlflow)}
    ],
    "openinference": spans(openinference),
    "phoenix table": [as_columns(span) for span in spans(openinference)],
}
WITHOUT_TOOLS = {
    "vercel 4": [{"messages": chat(vercel_4)}],
    "vercel ui": [vercel_ui()],
    "pydantic-ai": [list(pydantic_ai())],
    "qwen": [{"messages": [*chat(qwen)[:-1], {**DONE, "content": "<think>\n</think>\nDone."}]}],
    "glaive": [{"conversations": chat(glaive)}],
    "swe-agent": [{"history": chat(swe_agent), "trajectory": [{"action": "ls"}]}],
    "tau-bench": [[{"task_id": 0, "traj": CHAT, "info": {"task": {"actions": []}}}]],
    "printed by python": [{"messages": chat(printed)}],
    "prompt and completion": [{"prompt": [USER], "completion": CHAT[1:]}],
    "the answer twice": [{"messages": CHAT, "response": completion({**DONE, "refusal": None})}],
    "another model's answer": [{"messages": CHAT, "judge_output": {**DONE, "content": "Good."}}],
    "server thread": [[{"thread_id": "t", "values": {"messages": CHAT}}]],
    "a graph's result": [{"result": {"messages": CHAT}}],
    "jaeger": [{"data": [{"traceID": "t", "spans": [JAEGER]}]}],
    "zipkin": [[{"traceId": "t", "id": "s", "tags": INDEXED}]],
    "log events": [{"resourceLogs": [{"scopeLogs": [{"logRecords": list(map(log_event, CHAT))}]}]}],
    "only tools traced": [s for s in spans(langfuse) if s["type"] != "GENERATION"],
}
SAMPLES = WITH_TOOLS | WITHOUT_TOOLS
