"""The grammar of computed values, as `write_value` spells them, in llguidance's Lark dialect.

Terminals cannot recurse, so each level of nesting has its own. They do not track scope either: a
variable that nothing binds is read as a reference to a missing step, which the verifier reports.
"""

_LEVELS = 3
_SHARED = r"""
VARIABLE: /[xyz]|x[4-9]/
TARGETS: VARIABLE (", " VARIABLE){0,3}
ARITHMETIC: " + " | " - " | " * " | " / " | " // " | " % " | " ** "
INFIX: ARITHMETIC | OPERATOR | " and " | " or "
SLICE: "[" WHOLE? ":" WHOLE? (":" WHOLE)? "]"
VIEW: ".items()" | ".keys()" | ".values()"
CONSTANT: NUMBER | STRING | "True" | "False" | "None" | "[]"
NAMED: OPERAND | (VARIABLE | "item") PATH
VALUE0: NAMED (VIEW | SLICE)? | CONSTANT
"""
# `{v}` is a value of the level below. A `CALL` always computes, and an `ATOM` need not.
_LEVEL = r"""
CLAUSE{n}: " for " TARGETS " in " {v} (" if " {v})?
KEY{n}: (", key=lambda " VARIABLE ": " {v})?
CALL{n}: (("len" | "sum" | "abs" | "any" | "all" | "list") "(" {v} ")" \
| ("round" | "sum" | "format") "(" {v} (", " {v})? ")" \
| ("min(" | "max(") {v} KEY{n} (", default=" {v})? ")" \
| "sorted(" {v} KEY{n} ", reverse=True"? ")" \
| "[" {v} CLAUSE{n}+ "]" \
| NAMED (VIEW | SLICE | "[" NAMED "]" | ".get(" {v} (", " {v})? ")")) SLICE? PATH
ATOM{n}: "-"? (VALUE0 | CALL{n} | "(" {v} ")" | "[" {v} (", " {v})* "]")
TEST{n}: "not "? ATOM{n} (INFIX ATOM{n})*
VALUE{n}: TEST{n} (" if " TEST{n} " else " TEST{n})?
""".replace("\\\n", "")


def computation_terminals(references: str) -> str:
    """Return the terminal `COMPUTED` and its parts. `references` is the terminal of references."""
    levels = (_LEVEL.format(n=n, v=f"VALUE{n - 1}") for n in range(1, _LEVELS + 1))
    atom = f"ATOM{_LEVELS}"
    computed = f'CALL{_LEVELS} | "-" NAMED | {atom} (ARITHMETIC {atom})+'
    return f"\nOPERAND: {references}\nCOMPUTED: {computed}{_SHARED}{''.join(levels)}"
