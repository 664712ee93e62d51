"""Checks that an extra is installed, to give a clearer error than a failed import would."""

from importlib.util import find_spec

from bdi_plugin.extend import MissingExtraError

_LOCAL = ("torch", "transformers", "peft", "llguidance")
EXTRAS = {
    "local": _LOCAL,
    "serve": ("gguf", "transformers", "jinja2", "starlette", "uvicorn", "prometheus_client"),
    "train": (*_LOCAL, "trl", "accelerate", "datasets", "scipy"),
    "ui": ("fastapi", "uvicorn", "jinja2"),
    "postgres": ("psycopg",),
}


def is_installed(extra: str) -> bool:
    return all(map(find_spec, EXTRAS[extra]))


def require(extra: str, feature: str) -> None:
    if not is_installed(extra):
        raise MissingExtraError(feature, extra)
