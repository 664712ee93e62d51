"""Extracts a plan from prose and code fences, never dropping what might be part of the plan."""

import re

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.json_form import decode_plan
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.steps import BasePlan
from bdi_plugin.plans.text_reader import read_data, read_text

_FENCE = re.compile(r"^[^\S\n]*+(?:`{3,}+|~{3,}+)[^\S\n]*+([\w-]*+)[^\S\n]*+$", re.MULTILINE)
_INLINE_FENCE = re.compile(r"```(?:plan|python|json)?\s(.*)```", re.DOTALL)
_THINKING = re.compile(r"\s*+<(think|thinking|reasoning)>")
_DATA = re.compile(r"\s*+(?:\{|\[\s*+[{\]])")
_DATA_IN_PROSE = re.compile(r"""(?:\[\s*+)?\{\s*+["']""")
_MARKER = r"(?:(?:[Ss]tep\s+)?[0-9]+[.):]\s+|[-*•]\s+)?"
_STEP_LINE = re.compile(
    rf"\s*+{_MARKER}(?:[$`]?\w[\w\-]*+`?\s*+=(?!=)|\[?[^\W\d][\w.\-/:]*+\(|pass\s*$)"
)
# Text that looks like part of a plan, and so must never be dropped as prose.
_CODE = re.compile(
    r"\w\s*+=\s*+\[?[\w.\-]++\(|\w\(\s*+[\w\-]++\s*+=|^\s*+(?:if|elif|else|for|while)\b.*:\s*$"
    r"|^\s*+(?:[^\W\d]+[0-9]+|\.\.\.|…)\s*$|^\s*+[\w\-]++\s*+=",
    re.MULTILINE,
)
_CODE_SPAN = re.compile(rf"^([^\S\n]*+{_MARKER})`([^`\n]+\))`[^\S\n]*$", re.MULTILINE)


_ASSIGNED = re.compile(rf"\s*+{_MARKER}[$`]?(\w[\w\-]*+)`?\s*+=\s*+\[?[\w.\-/:]++\(")
_BRANCHING = re.compile(
    r"(?i)\b(?:if|else|elif|otherwise|unless|when|while|until|assert|option|alternative(?:ly)?"
    r"|either|or|for (?:each|every|all)|foreach)\b"
)
_CUT_OFF_STEP = re.compile(r"\s*+(?:(?:[0-9]+[.)]|[-*•])\s*+[\w.\-]*+|[^\W_]++_[\w\-]*+)\s*+")


def unfenced(text: str) -> str:
    """Strip a code fence that surrounds the whole text, keeping the line numbers."""
    if not text.lstrip().startswith(("```", "~~~")):
        return text
    fences = list(_FENCE.finditer(text))
    if len(fences) == 2 and not text[fences[1].end() :].strip():
        inside = text[fences[0].end() : fences[1].start()]
        return "\n" * text.count("\n", 0, fences[0].end()) + inside if inside.strip() else "pass"
    if inline := _INLINE_FENCE.fullmatch(text.strip()):
        return inline[1]
    if len(fences) == 1:
        raise PlanSyntaxError("the plan is cut off: its ``` fence is not closed")
    return text


def bare(text: str, parsing: ParseOptions) -> BasePlan:
    """Parse a plan that has no fence or prose around it, in the JSON form or the text form."""
    if _DATA.match(text):
        return decode_plan(read_data(text, parsing), parsing)
    return read_text(text, parsing)


def among_prose(text: str, parsing: ParseOptions) -> BasePlan | None:
    """Parse the plan in a reply that has other text too. Return None if it holds no plan."""
    if thinking := _THINKING.match(text):
        _, closed, text = text.partition(f"</{thinking[1]}>")
        if not closed:
            raise PlanSyntaxError("the reply is cut off before the plan")
    fences = list(_FENCE.finditer(text))
    if len(fences) % 2:
        raise PlanSyntaxError("the plan is cut off: its ``` fence is not closed")
    if fences:
        pairs = zip(fences[::2], fences[1::2], strict=True)
        blocks = [(a[1], text[a.end() : b.start()]) for a, b in pairs]
        inside = {line.strip() for _, body in blocks for line in body.split("\n")}
        if any(_ASSIGNED.match(line) and line.strip() not in inside for line in text.split("\n")):
            raise PlanSyntaxError("a step stands outside the fence; write the whole plan in one")
        return _fenced(blocks, parsing)
    lines = _CODE_SPAN.sub(r"\1\2", text).split("\n")
    if any(_STEP_LINE.match(line) for line in lines):
        return read_text(_step_lines(lines, parsing), parsing)
    if start := _DATA_IN_PROSE.search(text):
        end = max(text.rfind("}"), text.rfind("]")) + 1
        if end > start.end() and re.search(r"[{\[]|<tool_call>", text[end:]):
            raise PlanSyntaxError("the plan is cut off in its last step")
        return bare(text[start.start() : end] if end > start.end() else start[0], parsing)
    return None


def _fenced(blocks: list[tuple[str, str]], parsing: ParseOptions) -> BasePlan | None:
    bodies = [body for tag, body in blocks if tag.lower() == "plan"] or [
        body
        for _, body in blocks
        if _DATA.match(body) or any(map(_STEP_LINE.match, body.split("\n")))
    ]
    if len({body.strip() for body in bodies}) > 1:
        raise PlanSyntaxError("the reply holds more than one plan; write only the final one")
    return bare(bodies[0].strip() or "pass", parsing) if bodies else None


def _step_lines(lines: list[str], parsing: ParseOptions) -> str:
    """Blank out the lines of prose, keeping line numbers."""
    kept = []
    open_brackets = 0
    for number, line in enumerate(lines, 1):
        if open_brackets > 0 or _STEP_LINE.match(line):
            code = re.sub(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|#.*""", "", line)
            open_brackets += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
            kept.append(line)
        elif not line.lstrip().startswith("#") and (_CODE.search(line) or _calls(line, parsing)):
            raise PlanSyntaxError(
                f"line {number}: `{line.strip()[:40]}` is not a step; write one call a line, "
                "as `s1 = tool(name=value)`, with no blocks"
            )
        else:
            kept.append("")
    _refuse_meaningful_prose(lines, kept)
    return "\n".join(kept)


def _refuse_meaningful_prose(lines: list[str], kept: list[str]) -> None:
    """Raise if a dropped line says when a step should run, or is a step that was cut off."""
    steps = [at for at, line in enumerate(kept) if line]
    ids = {found[1] for line in kept if (found := _ASSIGNED.match(line))}
    written = [at for at, line in enumerate(lines) if line.strip()]
    heading = max((at for at in written if at < steps[0]), default=None)
    for at in written:
        if kept[at] or (line := lines[at].strip()).startswith("#"):
            continue
        if at == written[-1] and at > steps[-1] and _CUT_OFF_STEP.fullmatch(line):
            raise PlanSyntaxError(f"line {at + 1}: the plan is cut off")
        governs = steps[0] < at < steps[-1] or not ids.isdisjoint(re.findall(r"\w+", line))
        if (_BRANCHING.match if at == heading else _BRANCHING.search)(line) and (
            governs or at == heading
        ):
            raise PlanSyntaxError(
                f"line {at + 1}: `{line[:40]}` is not a step; write one plan, with each condition "
                "on its call's own line, as `s2 = tool(...) if s1.field`"
            )


def _calls(line: str, parsing: ParseOptions) -> bool:
    names = re.findall(r"(?<![\w.\-])([\w.\-]++)\(", line)
    return any(parsing.parameters(name) is not None for name in names)
