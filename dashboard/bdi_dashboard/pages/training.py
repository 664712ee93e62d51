"""The training page, which draws the curves of each training."""

import time

from fastapi import APIRouter, Request, Response

from bdi_dashboard.figures.charts import chart
from bdi_dashboard.site import Data, page
from bdi_dashboard.wording import number, share
from bdi_plugin.extend import Curves

router = APIRouter()

_TITLES = {
    "reward": "Reward",
    "success": "Success on tasks set aside",
    "loss": "Loss",
    "kl": "KL from the start",
    "entropy": "Entropy",
    "grad_norm": "Gradient norm",
    "divergence": "Divergence from the teacher",
    "abstained": "Votes with no winner",
    "learning_rate": "Learning rate",
}
_QUIET_SECONDS = 120


@router.get("/training")
def training(request: Request, site: Data, id: str = "") -> Response:
    curves = Curves(site.store)
    trainings = curves.trainings()
    chosen = id or next((one.id for one in trainings), "")
    versions = {m.settings.get("training"): m.version for m in site.registry.manifests()}
    stages = {
        method: [
            chart(
                title,
                format_y(points[-1][1]),
                points,
                lambda step: f"step {step:,.0f}",
                format_y,
                top=1 if format_y is share else None,
            )
            for name, title in _TITLES.items()
            for format_y in [share if name in ("success", "abstained") else number]
            if (points := sorted(figures.get(name, {}).items()))
        ]
        for method, figures in curves.of(chosen).items()
    }
    recent = time.time() - _QUIET_SECONDS
    running = {one.id for one in trainings if one.updated > recent and one.id not in versions}
    return page(
        request,
        "training.html",
        stages=stages,
        trainings=trainings,
        chosen=chosen,
        versions=versions,
        running=running,
    )
