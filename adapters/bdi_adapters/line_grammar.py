"""The grammar of a transcript's next line, in llguidance's Lark dialect.

It allows the tools and parameters that the adapter has learned, the references that exist at this
point, and only those literal ids that occur in a message. `?` is allowed everywhere, so that the
grammar never forces the adapter to write a value that it would not have chosen.
"""

import json
from dataclasses import dataclass

from bdi_plugin.extend import BARE, DONE, QUOTED, SCALAR, UNKNOWN, Parameter, Scope


@dataclass(frozen=True)
class LineGrammar:
    """A line's grammar as Lark text. It is hashable, so equal grammars are compiled once."""

    text: str

    def lark(self) -> str:
        return self.text


def line_grammar(scope: Scope) -> LineGrammar:
    writer = _Writer(scope)
    lines = [_literal(DONE), _literal(UNKNOWN)]
    for tool in scope.format.tools.values():
        rest = writer.either(_literal(UNKNOWN), writer.members(tool.arguments))
        lines.append(f'{_literal(tool.alias)} (" " {rest})?')
    line = writer.either(*lines)
    patterns = {"BARE": BARE, "QUOTED": QUOTED.replace("/", r"\/"), "SCALAR": SCALAR}
    return LineGrammar(
        "\n".join(
            [
                f'start: LINE\nLINE: {line} "\\n"',
                *(f"{name}: {body}" for body, name in writer.terminals.items()),
                *(f"{name}: /{pattern}/" for name, pattern in patterns.items()),
            ]
        )
    )


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class _Writer:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.said_ids = scope, scope.said_ids()
        self.terminals: dict[str, str] = {}

    def either(self, *options: str) -> str:
        """Return the name of a terminal that matches any option, or "" if there are none."""
        body = " | ".join(dict.fromkeys(filter(None, options)))
        return body and self.terminals.setdefault(body, f"T{len(self.terminals)}")

    def members(self, parameter: Parameter) -> str:
        """Return the grammar of one or more of the parameter's fields, in their order."""
        first = rest = ""
        for inner in reversed(parameter.fields.values()):
            entry = self.either(f"{_literal(inner.alias + ' ')} {self.value(inner)}")
            first = self.either(f"{entry} {rest}", first)
            rest = self.either(f'("; " {entry})? {rest}')
        return first

    def value(self, parameter: Parameter) -> str:
        options = [_literal(text) for text in (UNKNOWN, *self.scope.references(parameter))]
        if "object" in parameter.kinds:
            members = self.members(parameter)
            options.append(f'"{{" {members}? "}}"' if members else '"{}"')
        if "array" in parameter.kinds:
            item = self.value(parameter.item or Parameter())
            options.append(f'"[" ({item} ("; " {item})*)? "]"')
        if parameter.verbatim and parameter.kinds == {"string"}:
            options += map(_literal, self.said_ids)
        elif "string" in parameter.kinds:
            options += ["BARE", "QUOTED"]
        if parameter.kinds - {"string", "object", "array"}:
            options.append("SCALAR")
        return self.either(*options)
