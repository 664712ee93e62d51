"""`bdi import` and `bdi export`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

from bdi_plugin.cli.inputs import read_declarations
from bdi_plugin.cli.options import HomeOption, JsonOption, NamespaceOption, StoreOption, open_store
from bdi_plugin.cli.output import print_json, print_text

_LISTED = 10_000


def import_logs(
    files: Annotated[
        list[str], typer.Argument(help="JSON, JSONL or Parquet logs; - for standard input.")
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
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read OpenAI, Anthropic, LangChain, LangSmith or OpenTelemetry logs, or an export.

    Exit 1 if some lines were bad, and 2 if all were. Example: bdi import logs.jsonl --score 1
    """
    from bdi_plugin.logs.importer import Importer

    bad: list[dict[str, object]] = []

    def report(file: str, line: int, cause: str) -> None:
        print_text(f"{file}, line {line}: {cause}", error=True)
        if len(bad) < _LISTED:
            bad.append({"file": file, "line": line, "cause": cause})

    declared = read_declarations(tools)
    opened = open_store(store, home, create=True)
    importer = Importer(opened, report, namespace, score, privacy, declared)
    for file in files:
        importer.read(file)
    if as_json:
        counts = {
            "imported": importer.imported,
            "already_there": importer.known,
            "bad": importer.bad,
        }
        print_json({**counts, "formats": sorted(importer.formats), "bad_lines": bad})
    else:
        formats = f" ({', '.join(sorted(importer.formats))})" if importer.formats else ""
        print_text(
            f"Imported {importer.imported:,} runs{formats}; "
            f"{importer.known:,} were already there; {importer.bad:,} bad lines."
        )
        if importer.redeclared:
            print_text(
                f"{importer.redeclared:,} of those already there now have the tools of {tools}."
            )
    raise typer.Exit(0 if not importer.bad else 1 if importer.imported + importer.known else 2)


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
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write runs as JSONL. Example: bdi export plans.jsonl --format chat --min-score 1"""
    from bdi_plugin.logs.exporting import as_chats, as_records
    from bdi_plugin.transcripts.exporting import as_transcripts

    runs = open_store(store, home).runs(namespace=namespace, min_score=min_score)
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
