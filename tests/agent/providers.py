"""A local server that speaks four providers' protocols, and refuses what they refuse."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise


class Provider:
    """Replies from a script, in which each item is a plan to submit, or None for an answer."""

    turns = "messages"

    def __init__(self, script, stop=None):
        self.script, self.stop, self.requests = list(script), stop, []

    def answer(self, body):
        for before in self.requests[-1:]:
            sent = before[self.turns]
            assert {**body, self.turns: body[self.turns][: len(sent)]} == before, (
                "the prefix changed"
            )
        self.check(body)
        self.requests.append(body)
        return self.reply(self.script.pop(0), body, f"{len(self.requests):09}")

    def signature(self, body, upto):
        bound = {**body, self.turns: body[self.turns][:upto]}
        return hashlib.sha256(json.dumps(bound, sort_keys=True).encode()).hexdigest()


class OpenAI(Provider):
    def check(self, body):
        waiting = []
        for message in body["messages"]:
            if message["role"] == "tool":
                waiting.remove(message["tool_call_id"])
            else:
                assert not waiting, "a call has no result"
                waiting = [call["id"] for call in message.get("tool_calls") or ()]
        assert not waiting, "a call has no result"
        if "response_format" in body:
            assert all(tool["function"].get("strict") for tool in body["tools"])

    def reply(self, plan, body, name):
        message = {"role": "assistant", "content": '{"ok": true}'}
        if plan:
            function = {"name": "submit_plan", "arguments": json.dumps({"plan": plan})}
            message["tool_calls"] = [{"id": name, "type": "function", "function": function}]
        stop = self.stop or ("tool_calls" if plan else "stop")
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        choice = {"index": 0, "message": message, "finish_reason": stop}
        return {
            "id": name,
            "model": "m",
            "object": "chat.completion",
            "usage": usage,
            "choices": [choice],
        }


class Mistral(OpenAI):
    def check(self, body):
        super().check(body)
        ids = [call["id"] for m in body["messages"] for call in m.get("tool_calls") or ()]
        assert all(re.fullmatch("[A-Za-z0-9]{9}", name) for name in ids)
        roles = [message["role"] for message in body["messages"]]
        assert ("tool", "user") not in pairwise(roles) and roles[-1] in ("user", "tool")


class Responses(Provider):
    turns = "input"

    def check(self, body):
        kinds = [item.get("type") for item in body["input"]]
        assert kinds.count("reasoning") == len(self.requests), "reasoning was dropped"
        asked, answered = (
            [item["call_id"] for item in body["input"] if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        assert asked == answered

    def reply(self, plan, body, name):
        text = [{"type": "output_text", "text": "On it.", "annotations": []}]
        output = [
            {"type": "reasoning", "id": f"rs_{name}", "summary": [], "encrypted_content": name},
            {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": text},
        ]
        if plan:
            call = {"call_id": name, "name": "submit_plan", "arguments": json.dumps({"plan": plan})}
            output.append({"type": "function_call", "id": f"fc_{name}", **call})
        ending = {"status": "completed"}
        if self.stop:
            ending = {"status": "incomplete", "incomplete_details": {"reason": self.stop}}
        return {
            "id": f"resp_{name}",
            "object": "response",
            "model": "m",
            "output": output,
            **ending,
        }


class Anthropic(Provider):
    def check(self, body):
        messages, signed = body["messages"], 0
        assert all(one["role"] != two["role"] for one, two in pairwise(messages))
        for at, message in enumerate(messages):
            for block in _blocks(message, "thinking"):
                assert block["signature"] == self.signature(body, at), "thinking is bound"
                signed += 1
            answered = _blocks(messages[at + 1], "tool_result") if at + 1 < len(messages) else []
            assert [b["id"] for b in _blocks(message, "tool_use")] == [
                b["tool_use_id"] for b in answered
            ]
        assert signed == len(self.requests), "thinking was dropped"

    def reply(self, plan, body, name):
        signature = self.signature(body, len(body["messages"]))
        blocks = [
            {"type": "thinking", "thinking": "Hm.", "signature": signature},
            {"type": "text", "text": "On it."},
        ]
        if plan:
            blocks.append(
                {"type": "tool_use", "id": name, "name": "submit_plan", "input": {"plan": plan}}
            )
        stop, usage = (
            self.stop or ("tool_use" if plan else "end_turn"),
            {"input_tokens": 1, "output_tokens": 1},
        )
        about = {"id": name, "type": "message", "role": "assistant", "model": "m"}
        return {**about, "content": blocks, "stop_reason": stop, "usage": usage}


def _blocks(message, kind):
    content = message["content"]
    return (
        [block for block in content if block["type"] == kind] if isinstance(content, list) else []
    )


class Gemini(Provider):
    turns = "contents"

    def answer(self, body):
        # The client gives this turn's planned calls the placeholder that Google documents for them.
        for part in (part for turn in body["contents"] for part in turn["parts"]):
            if part.get("thoughtSignature") == "skip_thought_signature_validator":
                del part["thoughtSignature"]
        return super().answer(body)

    def check(self, body):
        for one, two in pairwise(body["contents"]):
            asked = [part for part in one["parts"] if "functionCall" in part]
            assert (one["role"], two["role"]) != ("model", "model")
            assert len(asked) == sum("functionResponse" in part for part in two["parts"])
            for part in asked:
                assert ("thoughtSignature" in part) == (
                    part["functionCall"]["name"] == "submit_plan"
                )

    def reply(self, plan, body, name):
        parts = [{"text": "On it."}]
        if plan:
            call = {"name": "submit_plan", "args": {"plan": plan}}
            parts.append({"functionCall": call, "thoughtSignature": "c2lnbmVk"})
        content = {"role": "model", "parts": parts}
        return {"candidates": [{"content": content, "finishReason": self.stop or "STOP"}]}


@contextmanager
def served(provider):
    """Serve a provider on loopback, and yield its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            try:
                status, reply = 200, provider.answer(body)
            except (AssertionError, LookupError, ValueError) as error:
                status, reply = 400, {"error": {"message": repr(error)}}
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
