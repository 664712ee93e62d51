"""Computes the SVG geometry of a line chart."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 334, 8, 104
_MOST_POINTS, _MOST_DOTS = 300, 40


class Chart(NamedTuple):
    title: str
    headline: str
    note: str
    line: str
    area: str
    dots: list[tuple[float, float, str]]
    ticks: list[tuple[float, str]]
    ends: tuple[str, str]


def chart(
    title: str,
    headline: str,
    points: Sequence[tuple[float, float | None]],
    format_x: Callable[[float], str],
    format_y: Callable[[float], str],
    *,
    top: float | None = None,
    note: str = "",
) -> Chart:
    """Lay out a line chart. The y axis always includes 0, and a point with no y is left out."""
    known = [(x, y) for x, y in points if y is not None]
    if not known:
        return Chart(title, headline, note, "", "", [], [], ("", ""))
    known = known[::-1][:: -(-len(known) // _MOST_POINTS)][::-1]
    first, last = points[0][0], points[-1][0]
    low, high = min(0, *(y for _, y in known)), max(top or 0, *(y for _, y in known))
    high = high if high > low else low + 1

    def height(y: float) -> float:
        return round(_BOTTOM - (y - low) / (high - low) * (_BOTTOM - _TOP), 1)

    def across(x: float) -> float:
        return round(
            _LEFT + ((x - first) / (last - first) if last > first else 0.5) * (_RIGHT - _LEFT), 1
        )

    dots = [(across(x), height(y), f"{format_x(x)}: {format_y(y)}") for x, y in known]
    line = "M" + "L".join(f"{x} {y}" for x, y, _ in dots)
    return Chart(
        title,
        headline,
        note,
        line,
        f"{line}V{height(0)}H{dots[0][0]}Z",
        dots if len(dots) <= _MOST_DOTS else [],
        [(height(y), format_y(y)) for y in (low, (low + high) / 2, high)],
        (format_x(first), format_x(last) if last > first else ""),
    )
