"""A goal split into subgoals, each planned and verified when its turn comes."""

from bdi_plugin import BDI, Store
from bdi_plugin.testing import ScriptedModel

PLANS = {
    "Launch the site": """
api = bdi.subgoal(goal="build the API")
page = bdi.subgoal(goal="build the page")
live = deploy(_after=[api, page])""",
    "only: build the API": 's1 = write(path="api.py")\ns2 = test(path=s1)',
    "only: build the page": 's1 = write(path="index.html")',
}


def write(path: str) -> str:
    """Write a file."""
    return path


def test(path: str) -> bool:
    """Test a file."""
    return True


def deploy() -> str:
    """Put the site live."""
    return "live"


planner = ScriptedModel(lambda said: next(p for k, p in PLANS.items() if k in said[-1].text))
bdi = BDI(planner, [write, test, deploy], answer_model=ScriptedModel(["The site is live."]))
result = bdi.compile().invoke({"messages": [("user", "Launch the site")]})

run = Store().get(result["bdi_run_id"])
print(run.plan)
print(run.shape)
