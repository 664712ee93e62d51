"""Inspects the types, fields and values that a JSON Schema allows, and infers schemas from data."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bdi_plugin.catalog.dialects import Schema, lookup

_KINDS: dict[type, str] = {
    **{bool: "boolean", int: "integer", float: "number", str: "string"},
    **{list: "array", dict: "object", type(None): "null"},
}
_PYTHON = {
    **{"boolean": "bool", "integer": "int", "number": "float", "string": "str"},
    **{"array": "list", "object": "dict", "null": "None"},
}


def kind_of(value: Any) -> str:
    """Return a value's JSON type. Anything else, such as interpolated text, counts as a string."""
    return _KINDS.get(type(value), "string")


@dataclass(frozen=True, eq=False)
class Shape:
    """A view of one part of a JSON Schema. Where it is unsure, it allows a value."""

    root: Schema
    nodes: tuple[Any, ...]
    """The subschemas, of which a value must fit one. Their `$ref`s point into `root`."""

    @classmethod
    def of(cls, schema: Schema | None) -> Shape:
        return cls(schema or {}, (schema or {},))

    @cached_property
    def options(self) -> list[Schema]:
        """The alternatives, with `$ref`, `allOf`, `anyOf` and `oneOf` multiplied out."""
        return [option for node in self.nodes for option in self._expand(node, 0)]

    def _expand(self, node: Any, depth: int) -> list[Schema]:
        if not isinstance(node, dict) or depth > 12:
            return [] if node is False else [{}]
        options = [node]
        factors = [[part] for part in node.get("allOf", ())]
        factors += [node[key] for key in ("anyOf", "oneOf") if key in node]
        if "$ref" in node:
            factors.append([lookup(self.root, node["$ref"])])
        # Fields from a conditional subschema may or may not be present.
        branches = [node[key] for key in ("then", "else") if key in node]
        if branches := branches + list(node.get("dependentSchemas", {}).values()):
            factors.append([{}, *branches])
        for factor in factors:
            choices = [choice for part in factor for choice in self._expand(part, depth + 1)]
            options = [_merged(option, choice) for option in options for choice in choices]
            if len(options) > 256:
                return [{}]
        return options

    @cached_property
    def kinds(self) -> frozenset[str] | None:
        """The JSON types allowed, or None if any is."""
        each = [_kinds(option) for option in self.options]
        return None if None in each else frozenset(kind for kinds in each for kind in kinds or ())

    @cached_property
    def fields(self) -> list[str]:
        return list({name: None for o in self.options for name in o.get("properties", ())})

    @cached_property
    def required(self) -> list[str]:
        return [f for f in self.fields if all(f in o.get("required", ()) for o in self.options)]

    @cached_property
    def choices(self) -> list[Any]:
        """The values that an `enum` or `const` lists."""
        return [
            v for o in self.options for v in ([o["const"]] if "const" in o else o.get("enum", ()))
        ]

    def note(self, key: str) -> Any:
        """Return an annotation, such as `description` or `default`, or None."""
        return next((option[key] for option in self.options if key in option), None)

    def offers(self, value: Any) -> bool:
        """Whether the schema itself gives this value, as a choice or as the default."""
        return value in self.choices or bool(value == self.note("default"))

    @cached_property
    def _children(self) -> dict[str | int, Shape | None]:
        return {}

    def at(self, key: str | int) -> Shape | None:
        """The shape of a field or an item, or None if there cannot be one.

        An object that lists its fields is taken to have no others, unless it says that it has.
        """
        if key in self._children:
            return self._children[key]
        nodes = [node for o in self.options if (node := _child(o, key)) is not False]
        child = Shape(self.root, tuple(nodes)) if nodes else None
        if len(self._children) < 256:
            self._children[key] = child
        return child

    def allows(self, kind: str) -> bool:
        kinds = self.kinds
        return kinds is None or kind in kinds or (kind == "integer" and "number" in kinds)

    def describe(self, depth: int = 3) -> str:
        """Return a short, Python-like type expression, for prompts and messages."""
        return " | ".join(dict.fromkeys(self._describe(o, depth) for o in self.options)) or "Any"

    def _describe(self, option: Schema, depth: int) -> str:
        one = Shape(self.root, ({k: v for k, v in option.items() if k not in _COMBINED},))
        if one.choices:
            return " | ".join(json.dumps(value, ensure_ascii=False) for value in one.choices)
        names = []
        for kind in sorted(one.kinds or (), key=lambda kind: (kind == "null", kind)):
            if kind == "object" and one.fields and depth:
                fields = ((name, one.at(name)) for name in one.fields)
                inner = (f"{name}: {shape.describe(depth - 1)}" for name, shape in fields if shape)
                names.append(f"{{{', '.join(inner)}}}")
            elif kind == "array" and depth and (item := one.at(-1)) and item.kinds:
                names.append(f"list[{item.describe(depth - 1)}]")
            else:
                names.append(_PYTHON[kind])
        return " | ".join(names) or "Any"


_COMBINED = ("$ref", "allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas")


def _merged(first: Schema, second: Schema) -> Schema:
    merged = {**second, **first}
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        merged["properties"] = {**ours, **theirs, **shared}
    if "required" in merged:
        merged["required"] = [*first.get("required", ()), *second.get("required", ())]
    return merged


def _kinds(option: Schema) -> list[str] | None:
    if "type" in option:
        return option["type"] if isinstance(option["type"], list) else [option["type"]]
    if "enum" in option or "const" in option:
        return [kind_of(value) for value in option.get("enum") or [option["const"]]]
    return ["object"] if "properties" in option else None


def _child(option: Schema, key: str | int) -> Any:
    kinds = _kinds(option)
    if kinds is None:
        return True
    if isinstance(key, int) and "array" in kinds:
        prefix = option.get("prefixItems", ())
        if prefix and key < 0:
            return True
        return prefix[key] if 0 <= key < len(prefix) else option.get("items", True)
    if "object" not in kinds:
        return False
    if str(key) in option.get("properties", ()):
        return option["properties"][str(key)]
    if "patternProperties" in option or str(key) in option.get("required", ()):
        return True
    listed = "properties" in option
    return option.get("additionalProperties", option.get("unevaluatedProperties", not listed))


def infer(value: Any, known: Schema | None = None, depth: int = 4) -> Schema:
    """Infer a schema that fits both `value` and the values that `known` was inferred from."""
    schema = dict(known or {})
    kinds = {*schema.get("type", ()), kind_of(value)}
    schema["type"] = sorted(kinds - {"integer"} if "number" in kinds else kinds)
    if isinstance(value, dict) and depth:
        fields = dict(schema.get("properties", {}))
        for name, item in value.items():
            # Keys that look like data (ids, addresses) are not fields, and must not reach a prompt.
            if name in fields or (len(fields) < 40 and is_field_name(name)):
                fields[name] = infer(item, fields.get(name), depth - 1)
        if fields:
            schema["properties"] = fields
    elif isinstance(value, list) and depth:
        for item in value[:5]:
            schema["items"] = infer(item, schema.get("items"), depth - 1)
    return schema


def is_field_name(name: str) -> bool:
    """Whether a key of a result names a field, as opposed to being data such as an id."""
    return (
        len(name) <= 40
        and name.replace("-", "_").isidentifier()
        and sum(map(str.isdigit, name)) < 2
    )
