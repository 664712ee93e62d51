"""`bdi estimate`."""

import math
import textwrap
from typing import Annotated, Any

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

_LABELS = {
    "logged": "as logged",
    "with_plans": "with plans",
    "with_adapter_now": "with an adapter, on these logs",
    "with_adapter": "with an adapter, on enough logs",
}
_MOST_OBSTACLES = 8


def _price(tokens: str) -> Any:
    return typer.Option(min=0, metavar="USD", help=f"The price of a million {tokens} tokens.")


def estimate(
    model: Annotated[
        str | None, typer.Option(help="The model whose prices to use. Default: the logs' own.")
    ] = None,
    input_price: Annotated[float | None, _price("input")] = None,
    cached_price: Annotated[float | None, _price("cached input")] = None,
    output_price: Annotated[float | None, _price("output")] = None,
    namespace: NamespaceOption = None,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate from stored runs what plans or an adapter could save. No model is called.

    Example: bdi estimate --model gpt-4o
    """
    from bdi_plugin.audit.reading import conversations_in
    from bdi_plugin.estimate.prices import given_prices, listed_prices
    from bdi_plugin.estimate.report import advice, as_dict
    from bdi_plugin.estimate.supply import Supply
    from bdi_plugin.estimate.tally import Tally

    flags = input_price, cached_price, output_price
    if not all(math.isfinite(price or 0) for price in flags):
        raise BDIError("a price must be a finite number")
    prices, opened = given_prices(model, *flags), open_store(store, home, agent)
    tally = Tally(Supply(conversations_in(opened, namespace)))
    for runs in conversations_in(opened, namespace):
        tally.add(runs)
    if not tally.runs:
        raise BDIError("there are no imported or observed runs; see `bdi import --help`")
    if prices is None and tally.models:
        prices = listed_prices(model := tally.models.most_common(1)[0][0])
    if tally.supply.calls and not tally.supply.catalog.names:
        unmarked = "the runs declare no tools, so every call is a write; see `bdi import --tools`"
        print_text(f"Warning: {unmarked}", error=True)
    found = as_dict(tally, model, prices)
    if as_json:
        print_json(found)
        return
    _print_costs(found)
    for paragraph in advice(found):
        print_text(f"\n{textwrap.fill(paragraph, 100, break_on_hyphens=False)}")
    if obstacles := found["obstacles"][:_MOST_OBSTACLES]:
        print_text("")
        way = {"with_plans": "plans", "with_adapter_now": "an adapter"}
        rows = ((o["tool"], way[o["way"]], o["model_calls"], o["reason"]) for o in obstacles)
        print_table(("tool", "in the way of", "model calls", "because"), rows)


def _print_costs(found: dict[str, Any]) -> None:
    print_text(f"{found['runs']:,} runs in {found['conversations']:,} conversations.")
    if found["left_out"]:
        print_text(f"{found['left_out']:,} more are unfinished, or were planned already.")
    print_text("")
    money, calls = found["money"], {**found, "logged": found["model_calls"]}
    rows = [
        (
            label,
            *(f"{count:,}" for count in (calls[way], *found["tokens"][way].values())),
            f"${money[way]:,.{2 if money['logged'] >= 1 else 4}f}" if money else None,
        )
        for way, label in _LABELS.items()
    ]
    print_table(("", "model calls", "input tokens", "of those, cached", "output", "cost"), rows)
    print_text("")
    if found["tokens_from"] == "characters":
        print_text("The logs have no token counts, so these are estimated from characters.")
    if prices := found["prices"]:
        listed = ", ".join(f"${price:g} {kind}" for kind, price in prices.items())
        print_text(f"A million tokens of {found['model'] or 'the model'} cost {listed}.")
    else:
        print_text("No price is known; give --model, or --input-price and --output-price.")
