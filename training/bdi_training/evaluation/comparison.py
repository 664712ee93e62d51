"""Sums up planners' trials on the same tasks."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from statistics import fmean
from typing import Any

from bdi_training.evaluation.gate import mcnemar_pvalue, success_rate, with_calls, within
from bdi_training.evaluation.trials import Trial

COLUMNS = (
    "planner",
    "category",
    "tasks",
    "success",
    "95% interval",
    "p",
    "depth",
    "width",
    "parallelism",
    "cycles",
    "calls",
    "tokens",
    "seconds",
)


def compare(trials: Mapping[str, Sequence[Trial]], seconds: Mapping[str, float]) -> dict[str, Any]:
    """Summarise each planner's trials, overall and by category.

    `p` is McNemar's two-sided p-value against the first planner. `seconds` holds each planner's
    total time. Logged turns that called no tool have their own category, and are left out of the
    overall figures.
    """
    first = next(iter(trials.values()))

    def summary(own: Sequence[Trial], category: str | None) -> dict[str, Any]:
        ours, theirs = (with_calls(within(side, category)) for side in (own, first))
        shapes = ("depth", "width", "parallelism", "levels")
        return {
            **success_rate(ours),
            "p": None if own is first else mcnemar_pvalue(ours, theirs, "two-sided"),
            **{name: fmean(getattr(trial.shape, name) for trial in ours) for name in shapes},
            "cycles": fmean(trial.cycle for trial in ours),
            "model_calls": fmean(trial.model_calls for trial in ours),
            "tokens": fmean(trial.tokens for trial in ours),
        }

    categories = sorted({trial.category for trial in first} - {""})
    return {
        name: {
            **summary(own, None),
            "seconds": seconds[name] / len(own),
            "categories": {category: summary(own, category) for category in categories},
        }
        for name, own in trials.items()
    }


def rows(results: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """Format the results of `compare` as table rows that match `COLUMNS`."""
    return [
        (
            name,
            category,
            one["tasks"],
            f"{one['success']:.0%}",
            f"{one['low']:.0%} to {one['high']:.0%}",
            None if one["p"] is None else f"{one['p']:.2g}",
            f"{one['depth']:.1f}",
            f"{one['width']:.1f}",
            f"{one['parallelism']:.0%}",
            f"{one['cycles']:.0%}",
            f"{one['model_calls']:.1f}",
            f"{one['tokens']:,.0f}",
            f"{one['seconds']:.2f}" if "seconds" in one else None,
        )
        for name, result in results.items()
        for category, one in [("all", result), *result["categories"].items()]
    ]


def as_html(results: Mapping[str, Any], source: str) -> str:
    from jinja2 import Template

    page: Template = Template(
        files(__package__).joinpath("comparison.html").read_text("utf-8"), autoescape=True
    )
    return page.render(results=results, columns=COLUMNS, rows=rows(results), source=source)
