"""Takes in a PEFT adapter that was trained elsewhere, as if a trainer had just made it."""

import json
import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from bdi_adapters.decoding.weights import cached_revision
from bdi_adapters.manifest import Manifest, readable
from bdi_adapters.registry import FILES
from bdi_plugin.extend import BDIError
from bdi_training.job import Job, Requirements, Trained, right_runs

MANIFEST = "manifest.json"
_UNPORTABLE = ("use_rslora", "use_dora", "rank_pattern", "alpha_pattern")


class ForeignAdapter:
    """A folder with plain LoRA weights, and perhaps a manifest that says how to prompt them.

    Called with a job, it is a trainer that copies the weights.
    """

    requirements = Requirements(reads_transcripts=True)

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for name in (name for name in FILES if not (folder / name).is_file()):
            raise BDIError(
                f"{folder} has no {name}; give a folder that PEFT's save_pretrained wrote"
            )
        self._config = self._read_config()
        self._check_weights()
        self.manifest = self._read_manifest()

    @property
    def base(self) -> str | None:
        named = self._config.get("base_model_name_or_path")
        return self.manifest.base if self.manifest else named if isinstance(named, str) else None

    def __call__(self, job: Job) -> Trained:
        job.output.mkdir(parents=True)
        for name in FILES:
            shutil.copyfile(self.folder / name, job.output / name)
        if known := self.manifest:
            revision = known.revision or cached_revision(job.base)
            return Trained("added", {}, known.runs, revision, known.style, (), known.transcript)
        job.say(
            f"{self.folder} has no {MANIFEST}, so it is taken to have learned all of the store's "
            f"training runs, as {'transcripts' if job.transcript else 'whole plans'}."
        )
        taught = [(e.request, e.plan.to_text()) for e in job.references if not e.goal]
        return Trained("added", {}, right_runs(job), cached_revision(job.base), None, taught)

    def _read_config(self) -> dict[str, Any]:
        path = self.folder / FILES[0]
        try:
            config = json.loads(path.read_text("utf-8"))
        except ValueError as error:
            raise BDIError(f"{path} is not the JSON that PEFT writes: {error}") from None
        if not isinstance(config, dict) or config.get("peft_type") != "LORA":
            raise BDIError(f"{path} does not describe a LoRA adapter")
        for option in (option for option in _UNPORTABLE if config.get(option)):
            raise BDIError(f"the adapter has `{option}`; only plain LoRA runs on every back end")
        return config

    def _check_weights(self) -> None:
        path = self.folder / FILES[1]
        try:
            with safe_open(path, "pt") as opened:
                names = list(opened.keys())
        except SafetensorError as error:
            raise BDIError(f"{path} is damaged: {error}") from None
        for name in names:
            if not name.endswith(("lora_A.weight", "lora_B.weight")) or "lm_head" in name:
                raise BDIError(
                    f"the adapter changes {name}; only LoRA on the linear layers before lm_head "
                    "runs on every back end"
                )

    def _read_manifest(self) -> Manifest | None:
        if not (path := self.folder / MANIFEST).exists():
            return None
        try:
            return readable(Manifest.model_validate_json(path.read_bytes()), str(path))
        except ValueError as error:
            raise BDIError(f"{path} is not an adapter's manifest; restore or delete it") from error
