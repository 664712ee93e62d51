"""Says which extra is missing, before a deep import says it less clearly."""

from importlib.util import find_spec

from bdi_plugin.errors import MissingExtraError

_LOCAL = ("torch", "transformers", "peft", "llguidance")
_MODULES = {
    "local": _LOCAL,
    "serve": ("httpx", "gguf", "transformers", "jinja2"),
    "train": (*_LOCAL, "trl", "accelerate", "datasets", "scipy"),
}


def require(extra: str, feature: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise MissingExtraError(feature, extra)
