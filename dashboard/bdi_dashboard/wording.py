"""Formats numbers for display. An unknown number (None) is shown as a dash."""

_UNKNOWN = "\N{EN DASH}"


def share(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{value:.0%}"


def number(value: float | None) -> str:
    if value is None:
        return _UNKNOWN
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if unit == 'k' else size):,.1f}{unit}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return _UNKNOWN
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"
