"""Reads the JSON files that commands are given."""

from typing import Any

from bdi_plugin.documents import documents
from bdi_plugin.errors import BDIError
from bdi_plugin.files import open_text


def read_documents(path: str) -> list[Any]:
    """Return every JSON value in a JSON or JSONL file."""
    found = []
    with open_text(path) as file:
        for line, value in documents(file):
            if isinstance(value, Exception):
                raise BDIError(f"{path}, line {line}: {value}")
            found.append(value)
    return found


def read_tools(path: str) -> list[Any]:
    """Return the tool schemas in a file, unwrapping a provider's or an MCP server's envelope."""

    def unwrapped(value: Any) -> list[Any]:
        if isinstance(value, list):
            return [tool for item in value for tool in unwrapped(item)]
        for key in ("tools", "result", "functions", "functionDeclarations", "tool"):
            if isinstance(value, dict) and isinstance(value.get(key), list | dict):
                return unwrapped(value[key])
        return [value]

    if not (tools := unwrapped(read_documents(path))):
        raise BDIError(f"{path} holds no tools")
    return tools


def read_declarations(path: str | None) -> list[dict[str, Any]]:
    """Validate the tools in a file, and return them in the form that `Run.tools` holds."""
    from bdi_plugin.catalog.catalog import Catalog

    try:
        return [tool.to_dict() for tool in Catalog(read_tools(path) if path else ())]
    except ValueError as error:
        raise BDIError(f"{path}: {error}") from None
