"""SmolLM2-1.7B-Instruct on `llama-server`, set up for tool calls as its model card says."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from huggingface_hub import hf_hub_download

from bdi_adapters.servers.gguf_export import cached_base
from tests.servers import free_port

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

# The model's own template knows nothing of tools. The agent's system prompt follows the card's, so
# that the long part of every prompt is the same and stays in the cache. Results are put as
# prose, because the model only echoes them if they are in tags.
_TEMPLATE = r"""
{%- set system = messages[0].content if messages[0].role == 'system' else '' -%}
{{- '<|im_start|>system\n' -}}
{%- if tools -%}
  {{- BEFORE + (tools | tojson) + AFTER + ('\n\n' if system else '') -}}
{%- endif -%}
{{- system + '<|im_end|>\n' -}}
{%- for message in messages -%}
  {%- if message.role == 'tool' -%}
    {{- '' if messages[loop.index0 - 1].role == 'tool' else '<|im_start|>user\n' -}}
    {{- 'The call returned: ' + message.content + '\n' -}}
    {%- if loop.last or messages[loop.index0 + 1].role != 'tool' -%}
      {{- 'Make the next call if the request needs one, or else answer.<|im_end|>\n' -}}
    {%- endif -%}
  {%- elif message.role != 'system' or not loop.first -%}
    {{- '<|im_start|>' + message.role + '\n' + (message.content or '') -}}
    {%- if message.tool_calls -%}
      {{- '<tool_call>[' -}}
      {%- for call in message.tool_calls -%}
        {{- '{"name": "' + call.function.name + '", "arguments": ' -}}
        {{- (call.function.arguments | tojson) + '}' + ('' if loop.last else ', ') -}}
      {%- endfor -%}
      {{- ']</tool_call>' -}}
    {%- endif -%}
    {{- '<|im_end|>\n' -}}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\n' -}}{%- endif -%}
"""


def chat_template() -> str:
    card = Path(hf_hub_download(MODEL, "README.md")).read_text("utf-8")
    found = re.search(r'system_prompt = Template\("""(.*?)\{\{ tools \}\}(.*?)"""', card, re.DOTALL)
    before, after = map(json.dumps, found.groups())
    return _TEMPLATE.replace("BEFORE", before).replace("AFTER", after)


@contextmanager
def served() -> Iterator[str]:
    """Run `llama-server` on loopback, and yield its base URL.

    It has two slots, so that the planner and the host each keep their prompt cache.
    """
    model = _four_bits()
    with tempfile.TemporaryDirectory() as folder:
        template, port = Path(folder, "chat.jinja"), free_port()
        template.write_text(chat_template(), "utf-8")
        options = (
            f"--host 127.0.0.1 --port {port} --jinja --parallel 2 --ctx-size 16384 "
            "--flash-attn off --override-kv tokenizer.ggml.pre=str:smollm --log-disable "
            "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 7"
        )
        command = ["llama-server", "--model", model, *options.split()]
        with subprocess.Popen([*command, "--chat-template-file", template]) as server:
            try:
                while server.poll() is None and not _is_up(port):
                    time.sleep(0.2)
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                server.kill()


def _four_bits() -> Path:
    source = cached_base(MODEL, None)
    if not (target := source.with_suffix(".q4.gguf")).exists():
        command = ["llama-quantize", "--allow-requantize", source, f"{target}.part", "Q4_0"]
        subprocess.run(command, check=True, capture_output=True)
        Path(f"{target}.part").replace(target)
    return target


def _is_up(port: int) -> bool:
    with suppress(httpx.HTTPError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False
