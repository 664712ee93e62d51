"""The overview page: charts of how the agent is doing over time, and its commonest problems."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import Literal, NamedTuple

from fastapi import APIRouter, Request, Response

from bdi_dashboard.figures.charts import Chart, chart
from bdi_dashboard.figures.refusals import refusals_by_rule
from bdi_dashboard.site import Data, page
from bdi_dashboard.wording import duration, number, share
from bdi_plugin import Run, Store
from bdi_plugin.extend import RunCounts, count_runs, sample_runs, time_span

router = APIRouter()

_PERIODS = {"day": 86_400, "week": 7 * 86_400, "month": 30 * 86_400, "all": float("inf")}
_SLICES, _READ_WHOLE, _SAMPLED = 20, 1_000, 40


class Slice(NamedTuple):
    """The runs of one time interval, which is one point on each chart."""

    start: float
    tally: RunCounts
    runs: list[Run]
    """All the interval's runs, or a sample of them. `scale` is how many runs each stands for."""

    @property
    def scale(self) -> float:
        return self.tally.runs / max(len(self.runs), 1)


@router.get("/")
def overview(
    request: Request, site: Data, period: Literal["day", "week", "month", "all"] = "all"
) -> Response:
    span = time_span(site.store)
    slices = (
        _slices(site.store, max(span[0], time.time() - _PERIODS[period]), span[1]) if span else []
    )
    total = sum(one.tally.runs for one in slices)
    return page(
        request,
        "overview.html",
        period=period,
        periods=_PERIODS,
        any_runs=span is not None,
        total=total,
        read=sum(len(one.runs) for one in slices),
        charts=_charts(slices) if total else [],
        problems=_problems(slices),
        rules=refusals_by_rule((one.scale, one.runs) for one in slices),
    )


def _slices(store: Store, first: float, last: float) -> list[Slice]:
    if last < first:
        return []
    width = (last - first + 0.001) / _SLICES
    edges = [first + n * width for n in range(_SLICES + 1)]
    tallies = [count_runs(store, *pair) for pair in pairwise(edges)]
    most = _READ_WHOLE if sum(one.runs for one in tallies) <= _READ_WHOLE else _SAMPLED
    return [
        Slice(start, tally, sample_runs(store, start, end, tally.runs, most))
        for (start, end), tally in zip(pairwise(edges), tallies, strict=True)
    ]


def savings(run: Run, tokens_per_call: float | None) -> tuple[int, float]:
    """Estimate the big-model calls and tokens that a run saved, against a plain agent.

    A plain agent makes one model call for each level of the plan, and one to answer. Each is taken
    to cost `tokens_per_call`, the mean of observed runs, or else what this run's last big-model
    call did.
    """
    if run.mode != "plan":
        return 0, 0
    big = [turn for turn in run.turns if turn.kind not in ("shadow", "stage") and not turn.adapter]
    spent = [turn.input_tokens + turn.output_tokens for turn in big]
    hosted = sum(turn.kind in ("host", "answer") for turn in big)
    plain = max(hosted, (run.shape.depth + 1) * (run.status == "completed"))
    return plain - len(big), plain * (tokens_per_call or (spent or [0])[-1]) - sum(spent)


def _charts(slices: Sequence[Slice]) -> list[Chart]:
    runs = [run for one in slices for run in one.runs]
    observed = [run.tokens / run.model_calls for run in runs if run.mode != "plan" and run.tokens]
    cost, days = fmean(observed) if observed else None, slices[-1].start - slices[0].start > 86_400

    def drawn(
        title: str,
        figure: Callable[[Sequence[Slice]], float | None],
        format_y: Callable[[float | None], str],
        note: str,
    ) -> Chart:
        return chart(
            title,
            format_y(figure(slices)),
            [(one.start, figure([one])) for one in slices],
            lambda at: time.strftime("%d %b" if days else "%H:%M", time.localtime(at)),
            format_y,
            top=1 if format_y is share else None,
            note=note,
        )

    def total(some: Sequence[Slice], each: Callable[[Run], float]) -> float:
        return sum(one.scale * sum(map(each, one.runs)) for one in some)

    def success(some: Sequence[Slice]) -> float | None:
        scored = sum(one.tally.scored for one in some)
        return sum(one.tally.right for one in some) / scored if scored else None

    def latency(some: Sequence[Slice]) -> float | None:
        times = [run.seconds for one in some for run in one.runs if run.finished and run.seconds]
        return median(times) if times else None

    def adapted(some: Sequence[Slice]) -> float | None:
        count = sum(one.tally.runs for one in some)
        return total(some, lambda run: run.planned_by == "adapter") / count if count else None

    scored = f"of {sum(one.tally.scored for one in slices):,} scored runs"
    plain = "estimated, against a plain agent"
    return [
        drawn("Success", success, share, scored),
        drawn(
            "Model calls saved",
            lambda s: round(total(s, lambda r: savings(r, cost)[0])),
            number,
            plain,
        ),
        drawn(
            "Tokens saved", lambda s: round(total(s, lambda r: savings(r, cost)[1])), number, plain
        ),
        drawn("Latency", latency, duration, "median of a whole run"),
        drawn("Planned by the adapter", adapted, share, "of all runs"),
        drawn("Runs", lambda some: sum(one.tally.runs for one in some), number, "in every mode"),
    ]


def _problems(slices: Sequence[Slice]) -> list[tuple[str, int, list[float], Run, str]]:
    """List the six commonest problem codes.

    Each row has the code, the estimated number of runs with it, their share of each slice, and the
    latest such run with its message.
    """
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    latest: dict[str, tuple[Run, str]] = {}
    for at, one in enumerate(slices):
        for run in reversed(one.runs):
            found = {p.code: p.message for turn in run.turns for p in turn.problems}
            found |= {f"tool {c.status}": f"{c.tool}: {c.error}" for c in run.steps if c.error}
            for code, message in found.items():
                counts[code][at] += 1
                latest[code] = (run, message)
    rows = [
        (
            code,
            round(sum(slices[at].scale * count for at, count in by_slice.items())),
            [by_slice[at] / max(len(one.runs), 1) for at, one in enumerate(slices)],
            *latest[code],
        )
        for code, by_slice in counts.items()
    ]
    return sorted(rows, key=lambda row: -row[1])[:6]
