"""Converts schemas in older JSON Schema drafts and OpenAPI's dialect to JSON Schema 2020-12.

What cannot be understood is left unchecked, and the rest is still checked. Nothing is fetched.
"""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

Schema = dict[str, Any]

# The keywords that hold one subschema, a list of them, and a map of them by name.
_ONE = (
    *("items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems"),
    *("contains", "propertyNames", "not", "if", "then", "else"),
)
_LISTED = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_IGNORED = frozenset({"$schema", "$id", "id", "$vocabulary", "$dynamicRef", "contentEncoding"})
_TYPES = {
    **{
        name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")
    },
    **{"str": "string", "int": "integer", "long": "integer", "float": "number", "double": "number"},
    **{"bool": "boolean", "list": "array", "tuple": "array", "dict": "object", "none": "null"},
}


def normalise(schema: object) -> Schema:
    """Return a copy of a schema as JSON Schema 2020-12, without any part that does not compile."""
    root = _rewrite(schema) if isinstance(schema, Mapping) else {}
    nodes = list(_nodes(root))
    for node in nodes:
        # OpenAPI keeps its definitions under keys that JSON Schema knows nothing of.
        if (target := lookup(root, node.get("$ref"))) and not any(target is n for n in nodes):
            rewritten = _rewrite(target)
            target.clear()
            target.update(rewritten)
            nodes.extend(_nodes(target))
    for node in nodes:
        if "$ref" in node and (lookup(root, node["$ref"]) is None or _loops(root, node)):
            del node["$ref"]
    for node in nodes[1:]:
        if node.get("properties") == {} and "type" in node:
            del node["properties"]
    if not _compiles(root):
        for node in reversed(nodes):
            _drop_broken(node)
    return root if _compiles(root) else {}


def compile_schema(schema: Schema) -> Any:
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=False, retriever=_no_fetch)


def _no_fetch(uri: str) -> Any:
    raise ValueError(f"a schema is never fetched, so {uri} cannot be resolved")


def lookup(root: Schema, ref: object) -> Schema | None:
    """Return the schema that a local `$ref` points to, or None."""
    if not isinstance(ref, str) or not ref.startswith("#"):
        return None
    if ref != "#" and not ref.startswith("#/"):
        return next((node for node in _nodes(root) if node.get("$anchor") == ref[1:]), None)
    node: Any = root
    for part in unquote(ref).split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        if isinstance(node, list) and key.isdigit() and int(key) < len(node):
            node = node[int(key)]
        else:
            node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else None


def _rewrite(schema: Any) -> Any:
    if not isinstance(schema, Mapping):
        if isinstance(schema, str) and schema.lower() in _TYPES:
            return {"type": _TYPES[schema.lower()]}
        return schema if isinstance(schema, bool) else {}
    node = {key: _copy(value) for key, value in schema.items() if key not in _IGNORED}
    if "$recursiveRef" in node:
        node["$ref"] = node.pop("$recursiveRef")
    _modernise(node)
    for key in _ONE:
        if key in node:
            node[key] = _rewrite(node[key])
    for key in _LISTED:
        if isinstance(listed := node.pop(key, None), list) and listed:
            node[key] = [_rewrite(item) for item in listed]
    for key in _NAMED:
        if isinstance(named := node.pop(key, None), dict):
            node[key] = {name: _rewrite(item) for name, item in named.items()}
    return _with_null(node) if node.pop("nullable", node.get("x-nullable")) is True else node


def _copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list | tuple) else value


def _modernise(node: Schema) -> None:
    kinds = node.pop("type", None)
    names = [
        _TYPES.get(str(kind).lower()) for kind in (kinds if isinstance(kinds, list) else [kinds])
    ]
    if kinds and all(names):
        node["type"] = list(dict.fromkeys(names)) if isinstance(kinds, list) else names[0]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    if isinstance(dependencies := node.pop("dependencies", None), dict):
        for name, needs in dependencies.items():
            key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            node.setdefault(key, {})[name] = needs
    if not isinstance(node.get("enum"), list) or not node["enum"]:
        node.pop("enum", None)
    elif node.get("type") == "array" and not any(isinstance(v, list) for v in node["enum"]):
        items = node.get("items")
        node["items"] = {**(items if isinstance(items, dict) else {}), "enum": node.pop("enum")}
    listed = node.pop("required", None)
    required = (
        [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
    )
    if isinstance(properties := node.get("properties"), dict):
        required += [
            name
            for name, p in properties.items()
            if isinstance(p, dict) and p.get("required") is True
        ]
    if required:
        node["required"] = list(dict.fromkeys(required))


def _with_null(node: Schema) -> Schema:
    if node.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const"}:
        outer: Schema = {
            key: node.pop(key) for key in ("$defs", "definitions", "description") if key in node
        }
        return {**outer, "anyOf": [node, {"type": "null"}]}
    if "type" in node:
        kinds = node["type"] if isinstance(node["type"], list) else [node["type"]]
        node["type"] = list(dict.fromkeys([*kinds, "null"]))
    if "enum" in node and None not in node["enum"]:
        node["enum"].append(None)
    return node


def _nodes(node: Any) -> Iterator[Schema]:
    if isinstance(node, dict):
        yield node
        for key in _ONE:
            yield from _nodes(node.get(key))
        for key in (*_LISTED, *_NAMED):
            group = node.get(key, ())
            for item in group.values() if isinstance(group, dict) else group:
                yield from _nodes(item)


def _loops(root: Schema, start: Schema) -> bool:
    """Return whether a `$ref` leads back to itself without descending into a field or an item."""
    todo, seen = [lookup(root, start["$ref"])], set()
    while todo:
        node = todo.pop()
        if node is start:
            return True
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            todo.append(lookup(root, node.get("$ref")))
            todo += [item for key in ("allOf", "anyOf", "oneOf") for item in node.get(key, ())]
    return False


def _drop_broken(node: Schema) -> None:
    for key in [key for key in node if key not in (*_ONE, *_LISTED, *_NAMED, "$ref")]:
        if not _compiles({key: node[key]}):
            del node[key]
    if any(not _compiles({"pattern": name}) for name in node.get("patternProperties", ())):
        del node["patternProperties"]
        node.pop("additionalProperties", None)


def _compiles(schema: Schema) -> bool:
    try:
        compile_schema(schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
    return True
