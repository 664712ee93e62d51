"""A model's prices, from flags or from the tables that genai-prices ships."""

from typing import NamedTuple

from genai_prices import Usage, calc_price

from bdi_plugin.errors import BDIError

# Few enough tokens to stay in a model's first price tier.
_PROBE = 10_000


class Prices(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    cached: float
    output: float


def listed_prices(model: str) -> Prices | None:
    """Look a model up, as "gpt-4o" or "openai:gpt-4o". Writing to the cache counts as input."""
    provider, _, name = model.partition(":")
    usages = (
        Usage(input_tokens=_PROBE, cache_write_tokens=_PROBE),
        Usage(input_tokens=_PROBE, cache_read_tokens=_PROBE),
        Usage(output_tokens=_PROBE),
    )
    for known_as, offered_by in [(model, None), (name, provider), (name, None)][: 3 if name else 1]:
        try:
            costs = [calc_price(usage, known_as, provider_id=offered_by) for usage in usages]
        except LookupError:
            continue
        return Prices(*(float(cost.total_price * 10**6 / _PROBE) for cost in costs))
    return None


def given_prices(
    model: str | None, input: float | None, cached: float | None, output: float | None
) -> Prices | None:
    """Return the prices that the flags set, or None if there is no flag."""
    listed = listed_prices(model) if model else None
    if listed:
        given = zip((input, cached, output), listed, strict=True)
        return Prices(*(usual if own is None else own for own, usual in given))
    if input is not None and output is not None:
        return Prices(input, input if cached is None else cached, output)
    if model:
        raise BDIError(f"no price is known for {model}; give --input-price and --output-price")
    if (input, cached, output) != (None, None, None):
        raise BDIError("give both --input-price and --output-price, or a --model")
    return None
