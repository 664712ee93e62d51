"""The page that lists runs, and the page that shows one run."""

from typing import Annotated, get_args

from fastapi import APIRouter, Query, Request, Response

from bdi_dashboard.figures.graph import states_of
from bdi_dashboard.figures.timeline import timeline
from bdi_dashboard.site import Data, link, page
from bdi_plugin.extend import RunFilter, Status, search_runs, thread_around

router = APIRouter()

_CHOICES = {
    "score": ("right", "wrong", "unscored"),
    # A crashed run is stored as running.
    "status": [status for status in get_args(Status) if status != "crashed"],
    "mode": ("plan", "observe", "shadow", "import"),
}


@router.get("/runs")
def listing(request: Request, site: Data, wanted: Annotated[RunFilter, Query()]) -> Response:
    runs, before = search_runs(site.store, wanted)
    given = wanted.model_dump(exclude_defaults=True, exclude={"agent"})
    return page(
        request,
        "runs.html",
        runs=runs,
        wanted=wanted.model_dump(),
        filtered=bool(given),
        choices=_CHOICES,
        older=before is not None and link(request, "/runs", **given | {"before": before}),
    )


@router.get("/runs/{run_id:path}")
def one(request: Request, site: Data, run_id: str) -> Response:
    run = site.store.get(run_id)
    bars, length = timeline(run)
    first = next((turn for turn in run.turns if turn.kind in ("plan", "stage")), None)
    turns, skipped, left = thread_around(site.store, run, 1, 1)
    at = next((at for at, turn in enumerate(turns) if turn.id == run.id), 0)
    return page(
        request,
        "run.html",
        run=run,
        states=states_of(run),
        bars=bars,
        length=length,
        first=first,
        earlier=turns[:at],
        later=turns[at + 1 :],
        place=(skipped + at + 1, skipped + len(turns) + left),
    )
