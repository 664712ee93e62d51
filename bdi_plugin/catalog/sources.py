"""Reads tools from LangChain tools, plain functions and providers' schema dicts."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import typing
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bdi_plugin.catalog.dialects import Schema, normalise
from bdi_plugin.catalog.steering import tool_function
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.catalog.traits import ATTRIBUTE, Traits

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

_PARAMETERS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
)
_RETURNS = ("returns", "outputSchema", "output_schema")


def read_tool(source: Any, by_name: Mapping[str, Mapping[str, Any]]) -> Tool:
    """Convert a LangChain tool, a function or a schema dict to a `Tool`.

    `by_name` holds declarations by tool name, which override the tool's own.
    """
    if isinstance(source, Tool):
        return _redeclared(source, by_name[source.name]) if source.name in by_name else source
    runnable = None
    if isinstance(source, Mapping):
        spec = _unwrapped(source)
    elif hasattr(source, "model_dump") and not hasattr(source, "tool_call_schema"):
        spec = _unwrapped(source.model_dump(by_alias=True, exclude_none=True, mode="json"))
    else:
        runnable = as_runnable(source)
        spec = _spec_of(runnable)
    name = spec.get("name")
    if not isinstance(name, str) or not name:
        raise ValueError(f'a tool needs a "name": {str(source)[:80]}')
    try:
        declared = {
            **_hints(spec.get("annotations")),
            **spec.get("bdi", {}),
            **by_name.get(name, {}),
        }
        traits = Traits.of(declared)
        parameters: Any = next((spec[key] for key in _PARAMETERS if spec.get(key) is not None), {})
        parameters = json.loads(parameters) if isinstance(parameters, str) else parameters
        if not isinstance(parameters, Mapping):
            raise ValueError("its parameters must be a JSON Schema object")
        returns = traits.returns or next((spec[key] for key in _RETURNS if spec.get(key)), None)
        tool = Tool(
            name,
            str(spec.get("description") or ""),
            normalise(parameters or {"type": "object", "properties": {}}),
            _open_if_empty(normalise(returns)) or None,
            traits,
            runnable,
        )
        _check(tool)
    except RecursionError:
        raise ValueError(f"tool `{name}`: its schema is nested too deeply") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"tool `{name}`: {error}") from None
    return tool


def _redeclared(tool: Tool, declared: Mapping[str, Any]) -> Tool:
    """Return a tool of another catalog with these declarations on top of its own."""
    read = read_tool({**tool.to_dict(), "bdi": vars(tool.traits)}, {tool.name: declared})
    return dataclasses.replace(read, runnable=tool.runnable)


def _open_if_empty(returns: Schema) -> Schema:
    """Drop empty `properties` from a result schema, where it means unknown fields, not none."""
    return {key: value for key, value in returns.items() if (key, value) != ("properties", {})}


def _check(tool: Tool) -> None:
    if tool.traits.retries and not (tool.traits.read_only or tool.traits.idempotent):
        raise ValueError("`retries` needs `read_only` or `idempotent`: a repeat must be safe")
    if unknown := sorted(name for name in tool.slots if tool.takes.at(name) is None):
        raise ValueError(f"a declared fact mentions {{{unknown[0]}}}, which is not a parameter")


def _unwrapped(spec: Mapping[str, Any]) -> Mapping[str, Any]:
    """Flatten the wrappers that OpenAI and Bedrock put around a tool's schema."""
    for key in ("function", "toolSpec"):
        if isinstance(spec.get(key), Mapping):
            spec = {**spec, **spec[key]}
    schema = spec.get("inputSchema")
    if isinstance(schema, Mapping) and set(schema) == {"json"}:
        return {**spec, "inputSchema": schema["json"]}
    return spec


def _hints(annotations: object) -> dict[str, bool]:
    """Return the traits that MCP's annotations declare, in camel case or snake case."""
    given = annotations if isinstance(annotations, Mapping) else {}
    spellings = {
        "read_only": ("readOnlyHint", "read_only_hint"),
        "idempotent": ("idempotentHint", "idempotent_hint"),
    }
    return {
        trait: True for trait, keys in spellings.items() if any(given.get(k) is True for k in keys)
    }


def as_runnable(source: Any) -> BaseTool:
    from langchain_core.tools import BaseTool, StructuredTool

    if isinstance(source, BaseTool):
        return source
    if not callable(source) or not hasattr(source, "__name__"):
        raise ValueError(
            f"{str(source)[:80]!r} is no tool; give a LangChain tool, a function or a schema dict"
        )
    asynchronous = inspect.iscoroutinefunction(source)
    return StructuredTool.from_function(
        func=None if asynchronous else source,
        coroutine=source if asynchronous else None,
        description=inspect.getdoc(source) or source.__name__.replace("_", " "),
    )


def own_declaration(tool: BaseTool) -> dict[str, Any]:
    """Return what is declared about a tool on its function or in its `metadata["bdi"]`."""
    return {**getattr(tool_function(tool), ATTRIBUTE, {}), **(tool.metadata or {}).get("bdi", {})}


def _spec_of(tool: BaseTool) -> dict[str, Any]:
    function, metadata = tool_function(tool), tool.metadata or {}
    schema: Any = tool.tool_call_schema
    if not isinstance(schema, dict):
        schema = (
            schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema.schema()
        )
    if tool.args_schema is None and not schema.get("properties", {}).keys() - {
        "args",
        "kwargs",
        "config",
    }:
        schema = {"type": "object", "properties": tool.args, "additionalProperties": True}
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": {key: value for key, value in schema.items() if key != "description"},
        "returns": _return_schema(function) if tool.response_format == "content" else None,
        "annotations": metadata.get("mcp", {}).get("tool", {}).get("annotations", metadata),
        "bdi": own_declaration(tool),
    }


def _return_schema(function: Any) -> Any:
    try:
        return _schema_of(typing.get_type_hints(function, include_extras=True)["return"])
    except Exception:  # An annotation that cannot be read declares nothing.
        return None


@functools.lru_cache(maxsize=1024)
def _schema_of(annotation: Any) -> Any:
    from langchain_core.messages.tool import ToolOutputMixin
    from pydantic import TypeAdapter

    options = [typing.get_origin(o) or o for o in (annotation, *typing.get_args(annotation))]
    if any(isinstance(o, type) and issubclass(o, ToolOutputMixin) for o in options):
        return None
    return TypeAdapter(_for_pydantic(annotation)).json_schema(mode="serialization")


def _for_pydantic(annotation: Any, inside: tuple[Any, ...] = ()) -> Any:
    """Replace each `typing.TypedDict`, which pydantic refuses before Python 3.12, in a type."""
    import typing_extensions

    if annotation in inside:
        return dict
    if typing.is_typeddict(annotation):
        hints = typing.get_type_hints(annotation).items()
        fields = {name: _for_pydantic(hint, (*inside, annotation)) for name, hint in hints}
        make: Any = typing_extensions.TypedDict
        return make(annotation.__name__, fields, total=False)
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    readable = args if origin is typing.Literal else tuple(_for_pydantic(a, inside) for a in args)
    if readable == args:
        return annotation
    union = origin in (typing.Union, type(int | str))
    return functools.reduce(lambda a, b: a | b, readable) if union else origin[readable]
