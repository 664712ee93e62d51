"""Registers the built-in training methods, environments and commands through hooks."""

from typing import Any

from bdi_plugin import hookimpl


@hookimpl
def bdi_trainers() -> dict[str, str]:
    methods = ("auto", "sft", "srl", "sdpo", "ttrl", "flow-grpo")
    return {name: f"bdi_training.methods.{name.replace('-', '_')}:train" for name in methods}


@hookimpl
def bdi_environments() -> dict[str, str]:
    return {
        "support-desk": "bdi_training.environments.desk.environment:SupportDesk",
        "support-desk-drifted": "bdi_training.environments.desk.environment:DriftedDesk",
        "support-desk-conversations": (
            "bdi_training.environments.desk.conversations:DeskConversations"
        ),
        "htdag": "bdi_training.environments.htdag.environment:Htdag",
    }


@hookimpl
def bdi_commands(app: Any) -> None:
    # Importing `adding` puts its command in the group `bdi adapters`.
    from bdi_training.cli import adding, autopilot, calibrate, commands, doctor  # noqa: F401

    app.command()(commands.demo)
    app.command()(commands.train)
    app.command()(autopilot.autopilot)
    app.command("eval")(commands.evaluate)
    app.command()(calibrate.calibrate)
    app.command()(doctor.doctor)
