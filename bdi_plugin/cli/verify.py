"""`bdi verify`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from bdi_plugin.cli.inputs import read_tools
from bdi_plugin.cli.options import HomeOption, JsonOption
from bdi_plugin.cli.output import print_json, print_text
from bdi_plugin.errors import BDIError
from bdi_plugin.files import read_text
from bdi_plugin.limits import Limits

_MOST_BYTES = 50_000_000


def verify(
    plan: Annotated[str, typer.Argument(help="A file with the plan, or - for standard input.")],
    tools: Annotated[str | None, typer.Option(help="A JSON or JSONL file of tool schemas.")] = None,
    pddl: Annotated[tuple[str, str] | None, typer.Option(metavar="DOMAIN PROBLEM")] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Repair the plan and print it.")] = False,
    request: Annotated[
        str | None,
        typer.Option(help="The user's request, to flag identifiers that did not come from it."),
    ] = None,
    belief: Annotated[
        list[str] | None, typer.Option(help="A fact that holds at the start.")
    ] = None,
    goal: Annotated[
        list[str] | None, typer.Option(help="A fact that must hold at the end.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="A policy, in JSON or Python, as for `bdi audit`.")
    ] = None,
    connected: Annotated[
        bool, typer.Option("--connected", help="Refuse a plan whose graph is not connected.")
    ] = False,
    limit: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="Override a limit, such as steps=5000."),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a plan. Exit 0 if it is valid, 1 if not, 2 if the input is unusable.

    Example: bdi verify plan.txt --tools tools.json --repair
    """
    import bdi_plugin
    from bdi_plugin.cli.policy_file import read_policy
    from bdi_plugin.pddl import load_pddl
    from bdi_plugin.plugins.manager import make_manager

    if (tools is None) == (pddl is None):
        raise BDIError("give either --tools FILE or --pddl DOMAIN PROBLEM")
    limits = _limits(limit or [])
    text = read_text(plan, limits.plan_bytes)
    task = load_pddl(*(read_text(path, _MOST_BYTES) for path in pddl)) if pddl else None
    source: Any = text
    if task and text.lstrip("\ufeff \t\n")[:1] in ("(", ";", ""):
        source = task.parse_plan(text, limits=limits)
    facts = (
        task.catalog if task else bdi_plugin.Catalog(read_tools(tools or "")),
        [*(task.beliefs if task else ()), *(belief or ())],
        [*(task.goal if task else ()), *(goal or ())],
    )
    rules, plugins = read_policy(policy) if policy else (None, [])
    for message in rules.misnamed(facts[0]) if rules else ():
        raise BDIError(message)
    options: dict[str, Any] = {
        "request": request,
        "policy": rules,
        "limits": limits,
        "connected": connected,
        "plugins": [*make_manager(()).get_plugins(), *plugins],
    }
    fixed = bdi_plugin.repair(source, *facts, **options) if repair else None
    report = fixed.report if fixed else bdi_plugin.verify(source, *facts, **options)
    if unreadable := [problem for problem in report.problems if problem.code == "syntax"]:
        raise BDIError(f"{plan}: {unreadable[0].message}")

    if as_json:
        found: dict[str, Any] = {
            "problems": report.problems,
            "notices": report.notices,
            **({"edits": fixed.edits} if fixed else {}),
        }
        listed = {
            key: [{"code": i.code, "step": i.step, "message": i.message} for i in items]
            for key, items in found.items()
        }
        mended = {"plan": fixed.plan.to_dict(), "text": fixed.plan.to_text()} if fixed else {}
        print_json({"ok": report.ok, **listed, **mended})
    else:
        # With --repair only the plan goes to standard output, so that it can be sent to a file.
        lines = [f"edit [{edit.code}] {edit}" for edit in (fixed.edits if fixed else ())]
        lines += [f"problem [{problem.code}] {problem}" for problem in report.problems]
        lines += [f"notice [{notice.code}] {notice}" for notice in report.notices]
        print_text("\n".join([*lines, "valid" if report.ok else "invalid"]), error=repair)
        if fixed:
            print_text(
                task.format_plan(fixed.plan)
                if task and source is not text
                else fixed.plan.to_text()
            )
    raise typer.Exit(0 if report.ok else 1)


def _limits(given: list[str]) -> Limits:
    pairs = dict(pair.partition("=")[::2] for pair in given)
    known = asdict(Limits())
    if not all(name in known and value.isdigit() for name, value in pairs.items()):
        raise BDIError(f"--limit takes NAME=N, where NAME is one of {', '.join(known)}")
    return Limits(**{name: int(value) for name, value in pairs.items()})
