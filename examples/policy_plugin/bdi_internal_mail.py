"""No call may have a `to` outside the company. Once installed, it applies to every agent."""

from collections.abc import Iterator

from bdi_plugin import Plan, Problem, hookimpl
from bdi_plugin.extend import Call

DOMAIN = "@acme.com"


def refusal(to: object) -> str | None:
    if isinstance(to, str) and not (to.endswith(DOMAIN) and to.count("@") == 1):
        return f"mail goes only to {DOMAIN} addresses, not to {to}"
    return None


@hookimpl
def bdi_check(plan: Plan) -> Iterator[Problem]:
    """An address that is written in the plan is refused before anything runs."""
    for step in plan.steps:
        if reason := refusal(step.args.get("to")):
            yield Problem("outside_address", step.id, reason)


@hookimpl
def bdi_before_step(call: Call) -> str | None:
    """One that comes out of a result is known only now."""
    return refusal(call.args.get("to"))
