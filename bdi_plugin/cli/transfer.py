"""`bdi import` and `bdi export`."""

import gc
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bdi_plugin.cli.inputs import read_declarations
from bdi_plugin.cli.options import (
    AnyAgentOption,
    HomeOption,
    JsonOption,
    NamespaceOption,
    StoreOption,
    open_store,
)
from bdi_plugin.cli.output import print_json, print_text
from bdi_plugin.errors import BDIError
from bdi_plugin.home import DEFAULT_AGENT

if TYPE_CHECKING:
    from bdi_plugin.logs.importer import Track
    from bdi_plugin.logs.summary import ImportSummary

_LISTED = 10_000


def import_logs(
    files: Annotated[
        list[str],
        typer.Argument(
            help="JSON, JSONL, CSV, Parquet or SqliteSaver files; - for standard input."
        ),
    ],
    namespace: Annotated[
        str | None, typer.Option(help="The tenant to store the runs under.")
    ] = None,
    score: Annotated[
        float | None, typer.Option(min=0, max=1, help="Give every run this score.")
    ] = None,
    privacy: Annotated[
        Literal["full", "stand-ins", "metadata"],
        typer.Option(help="Store all but secrets, also replace personal data, or store no text."),
    ] = "full",
    tools: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The logged tools' schemas, marking those that only read."
        ),
    ] = None,
    messages: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Where a record keeps its messages, such as data.turns."),
    ] = None,
    score_field: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where a record keeps its score, from 0 to 1."),
    ] = None,
    thread_field: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where a record keeps its conversation's id."),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Store nothing; show the counts and one conversation."),
    ] = False,
    agent: Annotated[str | None, typer.Option(help="The agent to store the runs under.")] = None,
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read the logs of a provider, gateway, tracer or agent, or an export, as runs.

    Exit 1 if some lines were bad, and 2 if none was a run. Example: bdi import logs.jsonl --score 1
    """
    from bdi_plugin.logs.importer import Importer, scratch_store
    from bdi_plugin.logs.reading import Fields

    bad: list[dict[str, object]] = []

    def report(file: str, line: int, cause: str) -> None:
        print_text(f"{file}, line {line}: {cause}" if line else f"{file}: {cause}", error=True)
        if len(bad) < _LISTED:
            bad.append({"file": file, "line": line, "cause": cause})

    declared, fields = read_declarations(tools), Fields(messages, score_field, thread_field)
    target = (
        scratch_store() if dry_run else nullcontext(open_store(store, home, agent, create=True))
    )
    with target as opened, _progress_bar() as track, _rare_collections():
        importer = Importer(opened, report, namespace, score, privacy, declared, fields)
        importer.read(files, track)
    summary = importer.summary
    if as_json:
        print_json({**_counts(summary, dry_run), "bad_lines": bad})
    else:
        print_text("\n".join(_described(summary, dry_run, tools)))
    if not summary.imported + summary.known:
        raise BDIError(
            f"there is no run in {', '.join(files)}; if a record keeps its messages in a field "
            "that was not found, name it with --messages"
        )
    raise typer.Exit(1 if summary.bad else 0)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Collect garbage less often. An import makes millions of objects, and hardly any cycles."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def _progress_bar() -> Iterator["Track"]:
    """Show each stage's progress on standard error, if that is a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    title = progress.TextColumn("{task.description}", markup=False)
    counts = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    bar = progress.Progress(title, *counts, console=console, transient=True)

    def track(items: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
        task = bar.add_task(description, total=total)
        for item in items:
            yield item
            bar.advance(task)
        bar.remove_task(task)

    with bar:
        yield track


def _counts(summary: "ImportSummary", dry_run: bool) -> dict[str, Any]:
    sample = [run.model_dump(mode="json") for run in summary.sample]
    return {
        "imported": summary.imported,
        "already_there": summary.known,
        "calls": summary.calls,
        "repeated": summary.repeated,
        "bad": summary.bad,
        "skipped": dict(summary.skipped.most_common()),
        "formats": sorted(summary.formats),
        **({"dry_run": True, "sample": sample} if dry_run else {}),
    }


def _described(summary: "ImportSummary", dry_run: bool, tools: str | None) -> Iterator[str]:
    formats = f" ({', '.join(sorted(summary.formats))})" if summary.formats else ""
    yield (
        f"{'Would import' if dry_run else 'Imported'} {summary.imported:,} runs{formats}; "
        f"{summary.known:,} {'are duplicates' if dry_run else 'were already there'}; "
        f"{summary.bad:,} bad lines."
    )
    if summary.redeclared:
        yield f"{summary.redeclared:,} of those already there now have the tools of {tools}."
    if summary.repeated:
        yield f"{summary.repeated:,} records were joined to later ones that repeat them."
    if summary.skipped:
        yield "Left out:"
        yield from (f"{count:>9,}  {what}" for what, count in summary.skipped.most_common())
    if dry_run and summary.sample:
        offered = ", ".join(tool["name"] for tool in summary.sample[0].tools) or "none logged"
        yield f"The runs have {summary.calls:,} tool calls. One conversation, as it was read:"
        yield f"\n  tools: {offered}"
        for run in summary.sample:
            yield f"  user: {_brief(run.request)}"
            for call in run.steps:
                outcome = call.result if call.error is None else call.error
                yield f"    {call.tool}({_brief(call.args)}) -> {call.status}: {_brief(outcome)}"
            yield f"  assistant: {_brief(run.answer)}"
            yield from [] if run.score is None else [f"  score: {run.score:g}"]


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text := " ".join(text.split())) <= 200 else f"{text[:200]} [cut]"


def export(
    file: Annotated[str, typer.Argument(help="Where to write; - for standard output.")] = "-",
    form: Annotated[
        Literal["bdi", "chat", "transcript"],
        typer.Option(
            "--format",
            help="bdi is lossless, chat has each run's prompt and plan, "
            "and transcript is what adapters train on.",
        ),
    ] = "bdi",
    namespace: NamespaceOption = None,
    min_score: Annotated[float | None, typer.Option(help="Only runs scored at least this.")] = None,
    agent: AnyAgentOption = None,
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write runs as JSONL. Example: bdi export plans.jsonl --format chat --min-score 1"""
    from bdi_plugin.logs.exporting import as_chats, as_records
    from bdi_plugin.transcripts.exporting import as_transcripts

    if form == "transcript" and agent is None:
        agent = DEFAULT_AGENT  # A transcript format is learned for one agent's tools.
    runs = open_store(store, home, agent).runs(namespace=namespace, min_score=min_score)
    count = 0
    with nullcontext(sys.stdout.buffer) if file == "-" else Path(file).open("wb") as output:
        for line in {"bdi": as_records, "chat": as_chats, "transcript": as_transcripts}[form](runs):
            output.write(f"{line}\n".encode())
            count += 1
    if as_json and file != "-":
        print_json({"exported": count, "file": file})
    else:
        print_text(
            f"Exported {count:,} {'transcripts' if form == 'transcript' else 'runs'}.",
            error=file == "-",
        )
