"""Draws a plan's graph in a terminal, with one lane for each result that is still needed."""

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.text_writer import write_step


def draw_plan(plan: Plan) -> str:
    graph = plan.graph
    if not plan.steps or not graph.acyclic:
        return plan.to_text()
    lanes: list[int | None] = []
    waiting = [len(children) for children in graph.children]
    rows = []
    for index in graph.order:
        feeding = [lanes.index(parent) for parent in graph.parents[index]]
        for parent in graph.parents[index]:
            waiting[parent] -= 1
        ending = [at for at in feeding if not waiting[lanes[at] or 0]]
        if not ending and None not in lanes:
            lanes.append(None)
        own = min(ending) if ending else lanes.index(None)
        low, high = min([own, *feeding]), max([own, *feeding])
        row = ""
        for at, lane in enumerate(lanes):
            if at == own:
                row += "●"
            elif at in feeding:
                row += ("╰╯┴" if at in ending else "├┤┼")[
                    0 if at == low else 1 if at == high else 2
                ]
            else:
                row += "│" if lane is not None else "─" if low < at < high else " "
            row += "─" if low <= at < high else " "
        rows.append((row, write_step(plan.steps[index])))
        for at in ending:
            lanes[at] = None
        lanes[own] = index if waiting[index] else None
        if index != graph.order[-1]:
            rows.append(("".join("  " if lane is None else "│ " for lane in lanes), ""))
    return "\n".join(f"  {row.ljust(2 * len(lanes))} {text}".rstrip() for row, text in rows)
