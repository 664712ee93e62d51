"""The root of the command line."""

import logging
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from bdi_plugin.cli import audit, estimate, library, runs, transfer, verify
from bdi_plugin.cli.options import HomeOption, JsonOption
from bdi_plugin.cli.output import print_json, print_table, print_text
from bdi_plugin.errors import BDIError
from bdi_plugin.plugins.manager import OFFLINE, RUNNING, make_manager


def build() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        help="Verify plans, look into runs, and train your agent's planner.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (verify.verify, runs.runs, runs.show, runs.feedback, transfer.export, plugins):
        app.command()(command)
    app.command("import")(transfer.import_logs)
    app.command()(estimate.estimate)
    app.command()(audit.audit)
    app.add_typer(library.app, name="library")
    make_manager(OFFLINE).hook.bdi_commands(app=app)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print_text(f"bdi-plugin {version('bdi-plugin')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool,
        typer.Option(
            "--version", help="Show the version and exit.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Holds the options that come before a command."""


def plugins(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show the loaded plugins and their hooks. Example: bdi plugins"""
    manager = make_manager([*RUNNING, *OFFLINE])
    loaded = {
        name: sorted({c.name for c in manager.get_hookcallers(p) or ()})
        for name, p in manager.list_name_plugin()
    }
    if as_json:
        print_json(loaded)
    else:
        print_table(
            ("plugin", "hooks"), [(name, ", ".join(hooks)) for name, hooks in loaded.items()]
        )


def main() -> None:
    """Run the command line. Errors exit with 2, because 1 is a verdict, such as "invalid plan"."""
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    try:
        status = build()(prog_name="bdi", standalone_mode=False)
    except Exception as error:
        if os.environ.get("BDI_DEBUG"):
            raise
        print_text(_explained(error), error=True)
        status = 2
    sys.exit(status or 0)


def _explained(error: Exception) -> str:
    # Typer does not export the classes of its usage errors, so they are recognised by a method.
    if hasattr(error, "format_message"):
        cause, context = str(error.format_message()), getattr(error, "ctx", None)
        if cause.startswith("Usage:"):
            return cause
        cause += f" See: {context.command_path if context else 'bdi'} --help"
    elif isinstance(error, BDIError | ValueError | OSError):
        cause = str(error)
    else:
        cause = f"{error!r} (set BDI_DEBUG=1 for the traceback)"
    return f"Error: {' '.join(cause.split())}"
