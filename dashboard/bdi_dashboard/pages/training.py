"""The training page, which shows the progress and the curves of each training."""

import time

from fastapi import APIRouter, Request, Response

from bdi_dashboard.figures.charts import chart
from bdi_dashboard.site import Data, Scope, page
from bdi_dashboard.wording import number, share
from bdi_plugin.extend import Curves, Progress, Training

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
def training(request: Request, site: Data, scope: Scope, id: str = "") -> Response:
    curves = Curves(site.store, scope.agent)
    trainings = [one for one in curves.trainings() if one.updated >= scope.since or one.id == id]
    chosen = id or next((one.id for one in trainings), "")
    made = {m.settings.get("training"): m for m in site.registry(scope.agent).manifests()}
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
    progress = curves.progress()
    states = {one.id: _state(one, progress.get(one.id), one.id in made) for one in trainings}
    return page(
        request,
        "training.html",
        stages=stages,
        trainings=trainings,
        chosen=chosen,
        made=made,
        states=states,
        progress=progress.get(chosen),
    )


def _state(training: Training, progress: Progress | None, published: bool) -> str:
    if progress and progress.error:
        return "failed"
    if published:
        return "completed"
    return "running" if training.updated > time.time() - _QUIET_SECONDS else "stopped"
