"""The records that `bdi export` writes."""

from typing import Any

from bdi_plugin.logs import exporting
from bdi_plugin.logs.items import LogFormat
from bdi_plugin.records.run import Run


def _read(record: dict[str, Any]) -> list[Run] | None:
    if "bdi" not in record or "run" not in record:
        return None
    if record["bdi"] != exporting.FORMAT:
        raise ValueError(f"export format {record['bdi']} is too new; upgrade bdi-plugin")
    return [Run.model_validate(record["run"])]


FORMAT = LogFormat("bdi", _read)
