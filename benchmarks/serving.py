"""What the benchmarks of the local planner share.

They use the adapter that `bdi demo --prompt-format plan` leaves.
"""

import argparse
from pathlib import Path

from transformers.utils.logging import disable_progress_bar

from bdi_adapters.backend import Weights
from bdi_adapters.registry import Registry
from bdi_plugin import Catalog
from bdi_training.environments.desk.environment import SupportDesk

DESK = SupportDesk()
CATALOG = Catalog(DESK.start(DESK.tasks("dev")[0]).tools)


def demo_adapter() -> tuple[Registry, Weights]:
    parser = argparse.ArgumentParser()
    parser.add_argument("--home", type=Path, default=".bdi-demo", help="the demo's folder")
    registry = Registry(home=parser.parse_args().home)
    if (live := registry.live()) is None or registry.manifest(live).transcript:
        parser.error("no adapter of whole plans is live; run `bdi demo --prompt-format plan` first")
    disable_progress_bar()
    manifest = registry.manifest(live)
    return registry, Weights(manifest.base, manifest.revision, registry.fetch(manifest), live)
