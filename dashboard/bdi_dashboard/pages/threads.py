"""The page that shows a conversation from top to bottom."""

from fastapi import APIRouter, Request, Response

from bdi_dashboard.site import Data, page
from bdi_plugin.extend import thread_around

router = APIRouter()

_EACH_WAY = 50


@router.get("/threads/{run_id:path}")
def thread(request: Request, site: Data, run_id: str) -> Response:
    """Show the conversation around one of its runs."""
    run = site.store.get(run_id)
    turns, skipped, left = thread_around(site.store, run, _EACH_WAY, _EACH_WAY)
    return page(request, "thread.html", run=run, turns=turns, skipped=skipped, left=left)
