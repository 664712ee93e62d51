"""Reads the file that `--policy` names: JSON, or Python with hooks and a `policy`."""

import sys
import traceback
from pathlib import Path
from types import ModuleType

from bdi_plugin.cli.inputs import read_documents
from bdi_plugin.errors import BDIError
from bdi_plugin.files import read_text
from bdi_plugin.plugins.manager import make_manager
from bdi_plugin.policy import Policy

_MOST_BYTES = 10_000_000


def read_policy(path: str) -> tuple[Policy, list[object]]:
    """Return a file's policy and its plugins. A file whose name ends in .py is run."""
    if Path(path).suffix.lower() == ".py":
        return _from_python(path)
    match read_documents(path):
        case [dict(given)]:
            try:
                return Policy.from_dict(given), []
            except ValueError as error:
                raise BDIError(f"{path}: {error}") from None
    raise BDIError(f"{path} must hold one JSON object, with the fields of a Policy")


def _from_python(path: str) -> tuple[Policy, list[object]]:
    source, module = read_text(path, _MOST_BYTES), ModuleType(f"bdi_policy.{Path(path).stem}")
    module.__file__ = path
    # A dataclass looks its module up by name, and a script may import the modules beside it.
    sys.modules[module.__name__] = module
    sys.path.insert(0, folder := str(Path(path).resolve().parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        frames = [one for one in traceback.extract_tb(error.__traceback__) if one.filename == path]
        where = f"{path}, line {frames[-1].lineno}" if frames else path
        raise BDIError(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    manager = make_manager((), installed=False)
    manager.register(module)
    plugins: list[object] = [module] if manager.get_hookcallers(module) else []
    policy = getattr(module, "policy", Policy() if plugins else None)
    if not isinstance(policy, Policy):
        raise BDIError(f"{path} must define `policy = Policy(...)`, hooks with @hookimpl, or both")
    return policy, plugins
