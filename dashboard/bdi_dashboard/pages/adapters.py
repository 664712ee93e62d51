"""The adapters page: each adapter's lineage and gate result, and which one is served."""

from datetime import datetime
from itertools import islice

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from bdi_adapters.canary import compare
from bdi_adapters.decisions import Journal
from bdi_dashboard.site import Data, Form, Scope, link, page
from bdi_plugin.extend import BDIError

router = APIRouter()

_DECISIONS = 20


@router.get("/adapters")
def adapters(request: Request, site: Data, scope: Scope) -> Response:
    registry = site.registry(scope.agent)
    rollout, manifests = registry.rollout(), registry.manifests()
    lineages: dict[str | None, list[str]] = {}
    for manifest in manifests:
        lineages[manifest.version] = [*lineages.get(manifest.parent, []), manifest.version]
    comparison = None
    if rollout.canary:
        since = datetime.fromtimestamp(rollout.canary.since)
        comparison = compare(rollout, site.store.runs(agent=scope.agent, scored=True, since=since))
    return page(
        request,
        "adapters.html",
        manifests=manifests[::-1],
        rollout=rollout,
        lineages=lineages,
        comparison=comparison,
        decisions=list(islice(Journal(registry).newest_first(), _DECISIONS)),
    )


@router.post("/adapters")
def change(request: Request, site: Data, scope: Scope, form: Form) -> Response:
    registry = site.registry(scope.agent)
    action, version = form.get("action"), form.get("version", "")
    # A second click, or an old tab, must not undo one more promotion than was meant.
    if form.get("seen") != str(registry.rollout().number):
        raise BDIError("what is served has changed since this page was shown; reload it")
    if action == "rollback":
        registry.rollback()
    elif action in ("promote", "force"):
        registry.promote(version, force=action == "force")
    elif action == "canary" and (percent := form.get("percent", "")).isdecimal():
        registry.promote(version, share=int(percent[:4]) / 100)
    else:
        raise BDIError(
            "the action must be promote, force, rollback, or canary with a whole percent"
        )
    return RedirectResponse(link(request, "/adapters"), 303)
