"""`bdi audit`."""

import json
import sys
from dataclasses import asdict
from functools import partial
from typing import IO, TYPE_CHECKING, Annotated

import typer

from bdi_plugin.cli.options import (
    AgentOption,
    HomeOption,
    JsonOption,
    NamespaceOption,
    StoreOption,
    open_store,
)
from bdi_plugin.cli.output import print_json, print_table, print_text
from bdi_plugin.errors import BDIError
from bdi_plugin.home import DEFAULT_AGENT

if TYPE_CHECKING:
    from bdi_plugin.audit.replay import Replay
    from bdi_plugin.audit.tally import Tally
    from bdi_plugin.policy import Policy


def audit(
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="JSON with the fields of a Policy, or Python with hooks and a `policy`.",
        ),
    ] = None,
    suggest: Annotated[
        bool,
        typer.Option("--suggest", help="Print a policy that the runs scored right keep."),
    ] = False,
    namespace: NamespaceOption = None,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay the stored calls under rules. Exit 0, or 1 if any call is refused.

    No model and no tool is called. Example: bdi audit --policy rules.json
    """
    if suggest == (policy is not None):
        raise BDIError("give either --policy FILE or --suggest")

    import tempfile

    from bdi_plugin.audit.reading import conversations_in
    from bdi_plugin.audit.replay import Replay
    from bdi_plugin.audit.suggest import suggest_policy
    from bdi_plugin.audit.tally import Tally, describe
    from bdi_plugin.cli.policy_file import read_policy

    if policy is None:
        print_json(
            suggest_policy(partial(conversations_in, open_store(store, home, agent), namespace))
        )
        return
    rules, plugins = read_policy(policy)
    replay, tally, called = Replay(rules, plugins), Tally(rules), set[str]()
    # The refused calls wait on the disk, so that memory does not grow with the store.
    with tempfile.TemporaryFile("w+", encoding="ascii") as refused:
        for runs in conversations_in(open_store(store, home, agent), namespace):
            for judged in replay.conversation(runs):
                tally.add(judged)
                called.add(judged.call.tool)
                if as_json and judged.verdict.reason:
                    refused.write(
                        f"{',' * (tally.refused > 1)}\n    {json.dumps(describe(judged))}"
                    )
        _check_names(rules, replay, called)
        if not called:
            where = f"the namespace `{namespace}`" if namespace else "the store"
            print_text(f"Warning: {where} has no calls to replay", error=True)
        for gap, count in replay.gaps.items():
            print_text(f"Warning: {gap}: {count:,}", error=True)
        if as_json:
            _print_as_json(tally, refused)
        else:
            _print_by_rule(tally)
    raise typer.Exit(1 if tally.refused else 0)


def _check_names(policy: "Policy", replay: "Replay", called: set[str]) -> None:
    """Refuse a misspelt name. If the runs declare no tools, it may be one that was never called."""
    from bdi_plugin.catalog.catalog import Catalog
    from bdi_plugin.plans.steps import CONTROL

    undeclared = sorted(called - replay.tools.keys() - set(CONTROL))
    faults = policy.misnamed(Catalog(replay.tools.values()), undeclared)
    if faults and replay.tools:
        raise BDIError(faults[0])
    if called and not replay.tools:
        unmarked = "the runs declare no tools, so every call is a write; see `bdi import --tools`"
        for warning in (*faults, unmarked):
            print_text(f"Warning: {warning}", error=True)


def _print_as_json(tally: "Tally", refused: IO[str]) -> None:
    counts = {"calls": tally.calls, "rules": [asdict(count) for count in tally.rules.values()]}
    sys.stdout.write(json.dumps(counts, indent=2).removesuffix("\n}") + ',\n  "refused": [')
    refused.seek(0)
    sys.stdout.writelines(refused)
    sys.stdout.write("\n  ]\n}\n")


def _print_by_rule(tally: "Tally") -> None:
    counts = sorted(tally.rules.values(), key=lambda count: -count.calls)
    print_text(f"{tally.refused:,} of {tally.calls:,} calls would have been refused.")
    if counts:
        print_text("")
        rows = (
            (c.rule + " (log only)" * c.log_only, c.calls, c.in_right_runs, c.in_wrong_runs)
            for c in counts
        )
        print_table(("rule", "calls", "in right runs", "in wrong runs"), rows)
    for count in (count for count in counts if count.examples):
        print_text(f"\n{count.rule}")
        for one in count.examples:
            call = f"{one['tool']}({json.dumps(one['args'], ensure_ascii=False)})"
            print_text(f"  run {one['run']}{', scored right' * bool(one['right'])}: {call[:200]}")
            print_text(f"    {' '.join(one['reason'].split())[:400]}")
