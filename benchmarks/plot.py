"""Draws a share over time as a small SVG, which reads on a light page and on a dark one."""

from collections.abc import Sequence

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 700, 44, 236
_INK = 'fill="#7d8590" font-family="sans-serif" font-size="13"'


def line_plot(
    points: Sequence[tuple[int, float]], title: str, x_title: str, event: tuple[int, str]
) -> str:
    last, highest = points[-1][0], max(1, *(y for _, y in points))

    def across(x: float) -> float:
        return round(_LEFT + x / last * (_RIGHT - _LEFT), 1)

    def up(y: float) -> float:
        return round(_BOTTOM - y / highest * (_BOTTOM - _TOP), 1)

    def text(x: float, y: float, words: object, anchor: str = "middle") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {_INK}>{words}</text>'

    rule = '<path d="{}" stroke="#7d8590" stroke-opacity=".3"/>'.format
    line = "L".join(f"{across(x)} {up(y)}" for x, y in points)
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 284" width="720">',
        text(_LEFT, 20, title, "start"),
        *(rule(f"M{_LEFT} {up(y / 4)}H{_RIGHT}") for y in range(5)),
        *(text(_LEFT - 6, up(y / 4) + 4, y / 4, "end") for y in range(5)),
        *(text(across(x), _BOTTOM + 18, f"{x:,}") for x in range(0, last + 1, 500)),
        text((_LEFT + _RIGHT) / 2, _BOTTOM + 40, x_title),
        rule(f"M{across(event[0])} {_TOP}V{_BOTTOM}"),
        text(across(event[0]) + 6, _BOTTOM - 8, event[1], "start"),
        f'<path d="M{line}" fill="none" stroke="#5b6ee8" stroke-width="2.5"/>',
        "</svg>\n",
    ]
    return "\n".join(parts)
