"""An estimate as JSON, and in words."""

from typing import Any

from bdi_plugin.estimate.bill import Bill
from bdi_plugin.estimate.prices import Prices
from bdi_plugin.estimate.supply import LEAST_CALLS, LEAST_WRITES
from bdi_plugin.estimate.tally import ADAPTER, ADAPTER_NOW, LOGGED, PLANS, Tally

_LITTLE = 0.25
# Without prices, tokens are weighed as hosted models commonly weigh them.
_USUAL = Prices(input=1, cached=0.1, output=5)


def as_dict(tally: Tally, model: str | None, prices: Prices | None) -> dict[str, Any]:
    bills, supply = tally.bills(), tally.supply
    ways = PLANS, ADAPTER, ADAPTER_NOW
    saved = {way: _saved(bills[LOGGED], bills[way], prices) for way in ways}
    rare = sorted(tool for tool, calls in supply.calls.items() if calls < LEAST_CALLS)
    return {
        "runs": tally.runs,
        "model_calls": bills[LOGGED].calls,
        **{way: bills[way].calls for way in saved},
        "tokens": {
            way: {kind: round(getattr(bill, kind)) for kind in Prices._fields}
            for way, bill in bills.items()
        },
        "money": prices and {way: round(bill.cost(prices), 6) for way, bill in bills.items()},
        "model": model,
        "prices": prices and prices._asdict(),
        "tokens_from": "usage" if tally.has_usage else "characters",
        "saved": {way: round(share, 4) for way, share in saved.items()},
        "saves_little": max(saved[PLANS], saved[ADAPTER_NOW]) < _LITTLE,
        "obstacles": [
            {"way": way, **why._asdict(), "model_calls": calls}
            for (way, why), calls in tally.obstacles.most_common()
        ],
        "data": {
            "enough": bills[ADAPTER_NOW].calls - bills[ADAPTER].calls <= 0.05 * bills[LOGGED].calls,
            "usable_runs": supply.turns.total(),
            "unscored": supply.unscored,
            "turns_with_a_write": supply.writing_turns,
            "rare_tools": rare,
        },
        "conversations": tally.conversations,
        "left_out": tally.left_out,
    }


def _saved(logged: Bill, other: Bill, prices: Prices | None) -> float:
    weights = prices if prices and any(prices) else _USUAL
    return 1 - other.cost(weights) / logged.cost(weights) if logged.cost(weights) else 0


def advice(estimate: dict[str, Any]) -> list[str]:
    """Return paragraphs that say whether adopting the plugin pays, and whether the data will do."""
    saved, data = {way: max(one, 0) for way, one in estimate["saved"].items()}, estimate["data"]
    verdict = (
        f"{'This would save little. ' * estimate['saves_little']}At best, plans save "
        f"{saved[PLANS]:.0%} of the cost, and an adapter trained on these logs "
        f"{saved[ADAPTER_NOW]:.0%}. A real model saves less, as it is not always right or sure."
    )
    supply = f"There is {'' if data['enough'] else 'not '}enough data: {data['usable_runs']:,} "
    supply += "runs can be learned from."
    if not data["enough"] and 0 < data["turns_with_a_write"] < LEAST_WRITES:
        supply += (
            f" Writes need {LEAST_WRITES} turns with one, and {data['turns_with_a_write']} have."
        )
    if not data["enough"]:
        supply += f" With more, an adapter could save {saved[ADAPTER]:.0%}."
    if data["unscored"]:
        supply += f" {data['unscored']:,} of the runs are unscored, so train with --unscored."
    return [verdict, supply]
