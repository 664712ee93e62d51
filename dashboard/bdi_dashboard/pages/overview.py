"""The overview page: charts of how the agent is doing over time, and its commonest problems."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from bdi_adapters.decisions import Journal
from bdi_dashboard.figures.charts import Chart, chart
from bdi_dashboard.figures.refusals import refusals_by_rule
from bdi_dashboard.figures.savings import Savings
from bdi_dashboard.site import Data, Scope, page
from bdi_dashboard.wording import duration, money, number, share
from bdi_plugin import Run, Store
from bdi_plugin.extend import (
    SUCCESS,
    RunCounts,
    RunScope,
    author_of,
    count_runs,
    is_write,
    sample_runs,
    time_span,
)

router = APIRouter()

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
def overview(request: Request, site: Data, scope: Scope) -> Response:
    span = time_span(site.store, scope)
    slices = _slices(site.store, scope, *span) if span else []
    total = sum(one.tally.runs for one in slices)
    savings = Savings([run for one in slices for run in one.runs], site.prices)
    return page(
        request,
        "overview.html",
        total=total,
        read=sum(len(one.runs) for one in slices),
        charts=_charts(slices, savings) if total else [],
        problems=_problems(slices),
        rules=refusals_by_rule((one.scale, one.runs) for one in slices),
        decision=next(Journal(site.registry(scope.agent)).newest_first(), None),
    )


def _slices(store: Store, scope: RunScope, first: float, last: float) -> list[Slice]:
    width = (last - first + 0.001) / _SLICES
    edges = [first + n * width for n in range(_SLICES + 1)]
    tallies = [count_runs(store, scope, *pair) for pair in pairwise(edges)]
    most = _READ_WHOLE if sum(one.runs for one in tallies) <= _READ_WHOLE else _SAMPLED
    return [
        Slice(start, tally, sample_runs(store, scope, start, end, tally.runs, most))
        for (start, end), tally in zip(pairwise(edges), tallies, strict=True)
    ]


def _is_adapted(run: Run) -> bool:
    return run.planned_by == "adapter" or any(author_of(c, run) == "adapter" for c in run.steps)


def _is_wrong_write(run: Run) -> bool:
    """Whether a run made a write, and was scored as wrong."""
    wrong = run.score is not None and run.score < SUCCESS
    return wrong and any(call.succeeded and is_write(call, run) for call in run.steps)


def _refused_writes(run: Run) -> int:
    """Count the writes that were vetoed or rejected, and the plans that a rule refused."""
    plans = (t for t in run.turns if not t.accepted and any(p.rule for p in t.problems))
    calls = (c for c in run.steps if c.status in ("vetoed", "rejected") and is_write(c, run))
    return len([*plans, *calls])


def _charts(slices: Sequence[Slice], savings: Savings) -> list[Chart]:
    days = slices[-1].start - slices[0].start > 86_400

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
        return total(some, _is_adapted) / count if count else None

    def counted(each: Callable[[Run], float]) -> Callable[[Sequence[Slice]], float]:
        return lambda some: round(total(some, each))

    def dollars(some: Sequence[Slice]) -> float | None:
        return total(some, lambda run: savings.of(run).dollars) if savings.prices else None

    scored = f"of {sum(one.tally.scored for one in slices):,} scored runs"
    plain = "estimated, against a plain agent"
    priced = "estimated, at cached prices" if savings.prices else "needs bdi ui --model NAME"
    return [
        drawn("Model calls saved", counted(lambda run: savings.of(run).calls), number, plain),
        drawn("Money saved", dollars, money, priced),
        drawn("Tokens saved", counted(lambda run: savings.of(run).tokens), number, plain),
        drawn("Wrong writes", counted(_is_wrong_write), number, "runs that wrote, scored as wrong"),
        drawn("Writes refused", counted(_refused_writes), number, "by a rule, a hook or a person"),
        drawn("Success", success, share, scored),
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
