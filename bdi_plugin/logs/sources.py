"""Streams the records of a log file: JSON, CSV, Parquet or a LangGraph checkpoint database."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from bdi_plugin.documents import LONGEST, documents
from bdi_plugin.errors import MissingExtraError
from bdi_plugin.files import open_text
from bdi_plugin.logs.checkpoints import saved_threads
from bdi_plugin.logs.payloads import without_nulls
from bdi_plugin.logs.python_repr import decoded
from bdi_plugin.plain_data import jsonable

_DELIMITERS = ",;\t|"
# These cells are what someone said, even if that looks like data.
_TEXT_COLUMNS = ("content", "value", "text")


def records_in(path: str) -> Iterator[tuple[int, Any]]:
    """Yield each record with its line or row. One that cannot be read is yielded as an error."""
    magic = b""
    if Path(path).is_file():
        with Path(path).open("rb") as raw:
            magic = raw.read(15)
    if magic == b"SQLite format 3":
        yield from enumerate(saved_threads(path), 1)
    elif magic.startswith(b"PAR1"):
        yield from enumerate(_parquet_rows(path), 1)
    else:
        tabular = re.search(r"\.[ct]sv(\.(gz|bz2|xz|zst))?$", path, re.I)
        with open_text(path) as file:
            yield from _csv_rows(file) if tabular else documents(file)


def _parquet_rows(path: str) -> Iterator[Any]:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError as error:
        raise MissingExtraError("Reading Parquet", "train") from error
    with ParquetFile(path) as file:
        for batch in file.iter_batches(200):
            for row in batch.to_pylist(maps_as_pydicts="lossy"):
                yield without_nulls(jsonable(row))


def _csv_rows(file: TextIO) -> Iterator[tuple[int, Any]]:
    csv.field_size_limit(LONGEST)
    lines = enumerate(iter(lambda: file.readline(LONGEST), ""))
    # Excel may name the delimiter on a line of its own.
    headers = (
        (at, line)
        for at, line in lines
        if line.strip() and not line.startswith(("sep=", "#", "```"))
    )
    before, header = next(headers, (0, ""))
    delimiter = max(_DELIMITERS, key=header.count)
    rest = (line.rstrip("\x1a") for _, line in lines)
    rows = csv.reader(chain([header], rest), delimiter=delimiter, skipinitialspace=True)
    names = [name.strip() for name in next(rows, [])]
    # Spreadsheets capitalise headers, but a name such as `traceId` needs its case.
    names = [name.lower() if name.istitle() or name.isupper() else name for name in names]
    line = before + 2
    for row in rows:
        cells = {name: cell for name, cell in zip(names, row, strict=False) if cell.strip()}
        if any(cell.strip() for cell in row[len(names) :]):
            yield line, ValueError(f"the row has {len(row)} cells, but the header has {len(names)}")
        elif cells:
            yield line, {name: _cell(name, cell) for name, cell in cells.items()}
        line = before + rows.line_num + 1


def _cell(name: str, cell: str) -> Any:
    if name in _TEXT_COLUMNS:
        return cell
    if cell.strip() in ("null", "NULL", "None", "NaN", "\\N"):
        return None
    return decoded(cell.strip()) if cell.lstrip()[0] in "[{" else cell.strip()
