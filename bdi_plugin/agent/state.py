"""Reads and extends a user's graph state, whether it is a TypedDict, a model or a dataclass."""

import dataclasses
import types
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, create_model

RUN_ID = "bdi_run_id"


def field(state: Any, name: str) -> Any:
    return state.get(name) if isinstance(state, Mapping) else getattr(state, name, None)


def extended(schema: Any, name: str) -> Any:
    """Return a subclass of a state schema with one more field, which holds a string or None."""
    kind: Any = str | None
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        fields: Any = {name: (kind, None)}
        return create_model(schema.__name__, __base__=schema, **fields)
    if dataclasses.is_dataclass(schema):
        base: Any = schema
        added = [(name, kind, dataclasses.field(default=None))]
        frozen = base.__dataclass_params__.frozen
        return dataclasses.make_dataclass(base.__name__, added, bases=(base,), frozen=frozen)
    if not hasattr(schema, "__total__"):
        raise TypeError("the graph's state must be a TypedDict, a pydantic model or a dataclass")
    body = {"__annotations__": {name: kind}, "__module__": schema.__module__}
    return types.new_class(
        schema.__name__, (schema,), {"total": False}, lambda space: space.update(body)
    )
