"""The three routes of vLLM that the back end uses, written from its documented protocol."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bdi_adapters.tokens import tokens_of


class Replica(ThreadingHTTPServer):
    def __init__(self, base):
        super().__init__(("127.0.0.1", 0), Routes)
        self.base, self.adapters, self.served, self.bodies = base, {}, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def load_lora_adapter(self, lora_name, lora_path):
        if lora_name in self.adapters:
            return 400, f"The lora adapter '{lora_name}' has already been loaded."
        if not Path(lora_path, "adapter_config.json").exists():
            return 404, f"No adapter found for {lora_path}"
        self.adapters[lora_name] = lora_path
        return 200, "Success"

    def unload_lora_adapter(self, lora_name):
        return (200, "Success") if self.adapters.pop(lora_name, None) else (404, "Not found")

    def completions(self, model, **body):
        if model != self.base and model not in self.adapters:
            return 404, f"The model `{model}` does not exist."
        self.served.append(model)
        self.bodies.append(body)
        ids = tokens_of(self.base).completion("pass")
        choice = {"text": "pass", "finish_reason": "stop", "token_ids": ids}
        logprobs = {"token_logprobs": [-0.5] * len(ids)}
        return 200, json.dumps({"choices": [{**choice, "logprobs": logprobs}]})


class Routes(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, text = getattr(self.server, self.path.removeprefix("/v1/"))(**body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())
