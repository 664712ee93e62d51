"""Formats numbers and reasons for display. An unknown number (None) is shown as a dash."""

_UNKNOWN = "\N{EN DASH}"
_HANDOVERS = {
    "unsure": "the adapter was not confident enough",
    "unfamiliar": "the message was unlike those that the adapter was trained on",
    "left to the host": "the next call is one that the adapter leaves to the host",
    "made-up id": "the adapter wrote an id that no message or result has",
    "never seen": "the adapter referred to a result that is not there",
    "unreadable": "the adapter's line could not be read",
    "refused": "the adapter's plan failed verification",
    "failed call": "a call of this turn failed",
    "tools changed": "the tool's schema is not the one that the adapter learned",
    "repeated call": "the adapter was about to repeat a call",
    "too many calls": "the turn was longer than any that the adapter was trained on",
    "spot check": "this turn was drawn as a spot check",
    "no adapter": "no adapter was live",
    "error": "the planner raised an error",
}


def explained(handover: str) -> str:
    return _HANDOVERS.get(handover, handover)


def money(dollars: float | None) -> str:
    if dollars is None:
        return _UNKNOWN
    digits = 0 if abs(dollars) >= 100 else 2 if abs(dollars) >= 0.1 or not dollars else 4
    return f"{'-' * (dollars < 0)}${abs(dollars):,.{digits}f}"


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
