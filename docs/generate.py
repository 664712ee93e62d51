"""Writes the reference pages from the code. `make docs` runs it."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from bdi_plugin.cli.main import build
from bdi_plugin.plugins import specs

_NOTE = "Generated from the code by `make docs`."
_SHARED = ("--home", "--store", "--registry", "--json")


def commands(group: Any = None, path: Sequence[str] = ("bdi",)) -> Iterator[tuple[list[str], Any]]:
    for name, command in sorted((group or typer.main.get_command(build())).commands.items()):
        if hasattr(command, "commands"):
            yield from commands(command, [*path, name])
        else:
            yield [*path, name], command


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(c.replace('|', 'or') for c in row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def _option(option: Any) -> tuple[str, str, str]:
    names = [*option.opts, *option.secondary_opts]
    shown = ", ".join(f"`{name if name.startswith('-') else name.upper()}`" for name in names)
    unset = option.default is None or option.default is False or option.default == ""
    default = "required" if option.required else "" if unset else f"`{option.default}`"
    return shown, default, option.help or ""


def _command_line() -> Iterator[str]:
    shared = {o.opts[0]: o for _, c in commands() for o in c.params if o.opts[0] in _SHARED}
    yield "# The command line"
    yield f"{_NOTE} A mistake exits with 2 and one line; `BDI_DEBUG=1` shows its traceback."
    yield "`bdi --version` prints the installed version."
    yield _table(("Shared option", "Meaning"), (_option(shared[name])[::2] for name in _SHARED))
    for path, command in commands():
        about, _, example = inspect.cleandoc(command.help).partition("Example: ")
        yield from (f"## {' '.join(path)}", about.strip(), f"```sh\n{example.strip()}\n```")
        own = [option for option in command.params if option.opts[0] not in _SHARED]
        yield _table(("Argument", "Default", "Meaning"), map(_option, own))
        yield f"Shared: {', '.join(f'`{o.opts[0]}`' for o in command.params if o not in own)}."


def _hooks() -> Iterator[str]:
    yield from ("# Hooks", f"{_NOTE} [Plugins](plugins.md) says how to write one.")
    for name, hook in vars(specs).items():
        if name.startswith("bdi_"):
            signature = str(inspect.signature(hook)).replace("'", "")
            yield from (f"## {name}", f"`{name}{signature}`", inspect.getdoc(hook) or "")


def _settings() -> Iterator[str]:
    from bdi_training.methods.auto import SETTINGS
    from bdi_training.methods.distillation import SdpoSettings
    from bdi_training.methods.rewards import RewardWeights
    from bdi_training.methods.transcript_sdpo import TranscriptSdpoSettings
    from bdi_training.methods.transcript_sft import TranscriptSftSettings
    from bdi_training.optim.method import MethodSettings
    from bdi_training.optim.online import OnlineSettings

    def rows(kind: Any) -> list[tuple[str, str, str]]:
        return [
            (f"`{name}`", "" if f.default is None else f"`{f.default}`", f.description)
            for name, f in kind.model_fields.items()
            if name != "weights"
        ]

    yield "# Training settings"
    yield (
        f"{_NOTE} Give one as `--set group=4`, or to `auto` as `--set flow-grpo.group=4`. "
        "Each table adds to those above that apply, or overrides them. On transcripts, "
        "`srl` has only the settings of every method that samples."
    )
    kinds = {"Every method": MethodSettings, "Every method that samples": OnlineSettings}
    kinds["sft, on transcripts"] = TranscriptSftSettings
    kinds |= {**SETTINGS, "sdpo": SdpoSettings, "sdpo, on transcripts": TranscriptSdpoSettings}
    for title, kind in kinds.items():
        inherited = [] if kind is MethodSettings else rows(kind.__base__)
        own = (row for row in rows(kind) if row not in inherited)
        yield from (f"## {title}", _table(("Setting", "Default", "Meaning"), own))
    yield "## The HTDAG reward"
    yield "With `flow-grpo --set reward=htdag`, change a term as `--set weights.unneeded=-1`."
    yield _table(("Term", "Default", "When"), rows(RewardWeights))


def pages() -> dict[str, str]:
    made = {"cli.md": _command_line(), "hooks.md": _hooks(), "settings.md": _settings()}
    return {name: "\n\n".join(filter(None, parts)) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        Path(__file__).with_name(page).write_text(text, "utf-8")
