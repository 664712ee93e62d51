"""What this package adds through hooks."""

from typing import Any

from bdi_plugin import hookimpl

DEMO_ENVIRONMENT = "support-desk"


@hookimpl
def bdi_trainers() -> dict[str, str]:
    methods = ("auto", "sft", "srl", "sdpo", "ttrl", "flow-grpo")
    return {name: f"bdi_training.trainers.{name.replace('-', '_')}:train" for name in methods}


@hookimpl
def bdi_environments() -> dict[str, str]:
    return {
        DEMO_ENVIRONMENT: "bdi_training.environments.desk.environment:SupportDesk",
        f"{DEMO_ENVIRONMENT}-drifted": "bdi_training.environments.desk.environment:DriftedDesk",
        f"{DEMO_ENVIRONMENT}-conversations": (
            "bdi_training.environments.desk.conversations:DeskConversations"
        ),
        "htdag": "bdi_training.environments.htdag.environment:Htdag",
    }


@hookimpl
def bdi_commands(app: Any) -> None:
    from bdi_training import commands, doctor

    app.command()(commands.demo)
    app.command()(commands.train)
    app.command("eval")(commands.evaluate)
    app.command()(doctor.doctor)
