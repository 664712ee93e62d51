"""What this package adds through hooks."""

from typing import Any

from bdi_plugin import hookimpl

DEMO_ENVIRONMENT = "support-desk"


@hookimpl
def bdi_trainers() -> dict[str, str]:
    return {"sft": "bdi_training.trainers.sft:train", "auto": "bdi_training.trainers.auto:train"}


@hookimpl
def bdi_environments() -> dict[str, str]:
    return {DEMO_ENVIRONMENT: "bdi_training.environments.desk.environment:SupportDesk"}


@hookimpl
def bdi_commands(app: Any) -> None:
    from bdi_training import commands

    app.command()(commands.demo)
    app.command()(commands.train)
    app.command("eval")(commands.evaluate)
