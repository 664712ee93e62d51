"""Registers this package's back ends and commands through the plugin hooks."""

from typing import Any

from bdi_plugin import hookimpl


@hookimpl
def bdi_backends() -> dict[str, str]:
    return {
        "local": "bdi_adapters.decoding.engine:Engine",
        "int8": "bdi_adapters.decoding.engine:Int8Engine",
        "remote": "bdi_adapters.remote.client:RemoteServing",
        "vllm": "bdi_adapters.servers.vllm:Replicas",
        "llama.cpp": "bdi_adapters.servers.llama_cpp:Server",
    }


@hookimpl
def bdi_commands(app: Any) -> None:
    from bdi_adapters import commands
    from bdi_adapters.remote.command import serve

    app.add_typer(commands.adapters, name="adapters")
    app.command()(commands.forget)
    app.command()(serve)
