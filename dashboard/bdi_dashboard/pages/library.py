"""The library page: the patterns in past successes, and a search among them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from bdi_dashboard.site import Data, Scope, page
from bdi_plugin.extend import library_overview

router = APIRouter()

_SHOWN = 12


@router.get("/library")
def library(
    request: Request,
    site: Data,
    scope: Scope,
    q: Annotated[str, Query(max_length=2000)] = "",
) -> Response:
    library, namespace, trouble = site.library(scope.agent), scope.namespace, ""
    found: dict[str, Any] = {"patterns": [], "motifs": [], "near": [], "tenants": []}
    try:
        if overview := library_overview(library, namespace, _SHOWN):
            found["tenants"], found["patterns"], found["motifs"] = overview
            found["near"] = library.search(q, namespace=namespace, k=5) if q.strip() else []
        else:
            trouble = "The library is still reading the store. Reload in a moment."
    except Exception as error:
        trouble = f"The library cannot be read: {error}. `bdi doctor` checks its embedder."
    return page(request, "library.html", q=q, trouble=trouble, **found)
