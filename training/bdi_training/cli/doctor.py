"""`bdi doctor`, which checks the installation, the store, the live adapter and the data."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import typer

from bdi_adapters.extras import EXTRAS, is_installed
from bdi_plugin.extend import (
    DEFAULT_AGENT,
    AgentOption,
    BDIError,
    HomeOption,
    JsonOption,
    NamespaceOption,
    RegistryOption,
    StoreOption,
    format_time,
    open_store,
    print_json,
    print_table,
    store_location,
)

if TYPE_CHECKING:
    from bdi_plugin import Store

_ENOUGH, _PLENTY, _MOST_RUNS = 50, 300, 5_000


class CheckResult(NamedTuple):
    state: Literal["ok", "note", "failed"]
    detail: str


def doctor(
    namespace: NamespaceOption = None,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the setup, and whether there is enough to train on. Exit 1 if something is broken.

    Example: bdi doctor
    """
    location = store_location(store, home)
    stored = "://" in location or Path(location).exists()
    no_store = CheckResult("note", f"there is none at {location} yet; run an agent or `bdi import`")
    runs = partial(open_store, store, home, agent)
    checks: dict[str, Callable[[], CheckResult]] = {
        "extras": _extras,
        "store": lambda: _store(runs()) if stored else no_store,
        "embedder": _embedder,
        "device": _device,
        "adapter": lambda: _adapter(registry, home, agent),
        "data": lambda: _data(runs(), namespace) if stored else _verdict(0, ""),
    }
    if stored:
        checks["planning"] = lambda: _planning(runs())
        checks["tools"] = lambda: _tools(runs(), namespace)
    found = {name: _tried(check) for name, check in checks.items()}
    if as_json:
        print_json({name: finding._asdict() for name, finding in found.items()})
    else:
        print_table(("check", "state", "detail"), [(name, *one) for name, one in found.items()])
    raise typer.Exit(any(finding.state == "failed" for finding in found.values()))


def _tried(check: Callable[[], CheckResult]) -> CheckResult:
    try:
        return check()
    except Exception as error:
        return CheckResult("failed", str(error) if isinstance(error, BDIError) else repr(error))


def _extras() -> CheckResult:
    missing = [extra for extra in EXTRAS if not is_installed(extra)]
    have = f"installed: {', '.join(extra for extra in EXTRAS if extra not in missing) or 'none'}"
    if not missing:
        return CheckResult("ok", have)
    return CheckResult("note", f"{have}; not installed: {', '.join(missing)}")


def _store(opened: "Store") -> CheckResult:
    from bdi_plugin.extend import check_writable, spool_report

    name = check_writable(opened)
    newest = next(opened.runs(newest_first=True, limit=1), None)
    last = f"its last run is from {format_time(newest.created)}" if newest else "it has no runs"
    spool = spool_report(opened)
    if left := [*spool.set_aside, *spool.waiting]:
        counts = (
            f"{len(spool.set_aside):,} runs were refused and {len(spool.waiting):,} are waiting"
        )
        return CheckResult("failed", f"{name} can be written, but {counts} in {left[0].parent}")
    return CheckResult("ok", f"{name} can be written; {last}")


def _embedder() -> CheckResult:
    from importlib.metadata import distributions

    from bdi_plugin.extend import MiniLM

    embedder, effect = MiniLM(), "Agents plan without recall until this is put right."
    try:
        embedder.embed_query("hello")
    except BDIError as error:
        raise BDIError(f"{error}. {effect}") from error
    except Exception as error:
        packages = " and ".join(
            f"{name} {next((found.version for found in distributions(name=name)), '(missing)')}"
            for name in ("tokenizers", "onnxruntime")
        )
        raise BDIError(
            f"{embedder.model} does not run with {packages}: {repr(error)[:200]}. "
            f"`pip check` names any package that is missing or of an unsupported version. {effect}"
        ) from error
    return CheckResult("ok", embedder.model)


def _device() -> CheckResult:
    if not find_spec("torch"):
        return CheckResult(
            "note", "torch is not installed; only a local planner and training need it"
        )
    import torch

    if torch.cuda.is_available():
        return CheckResult(
            "ok", f"{torch.cuda.device_count()} GPUs: {torch.cuda.get_device_name()}"
        )
    return CheckResult(
        "ok", f"the CPU, with {torch.get_num_threads()} threads; enough for a small model"
    )


def _adapter(registry: str | None, home: str | None, agent: str) -> CheckResult:
    from bdi_adapters.registry import Registry

    opened = Registry(registry, home, agent)
    if (live := opened.live()) is None:
        newest = [m for m in opened.manifests() if m.gate][-1:]
        gate = "".join(f"; {m.version}: the gate {m.gate and m.gate['summary']}" for m in newest)
        return CheckResult("note", f"none is live in {opened.location}{gate}")
    opened.fetch(manifest := opened.manifest(live))
    gate = manifest.gate["summary"] if manifest.gate else "never ran"
    return CheckResult("ok", f"{live} is live and whole, for {manifest.base}; the gate {gate}")


def _data(opened: "Store", namespace: str | None) -> CheckResult:
    from bdi_training.data.dataset import collect

    newest = (
        opened.runs(namespace=namespace, scored=s, newest_first=True, limit=_MOST_RUNS)
        for s in (True, False)
    )
    runs = sorted(chain(*newest), key=lambda run: run.created)
    dataset, tenants = collect(runs, mixed=True), {run.id: run.namespace for run in runs}
    counts = dataset.describe().replace(".\n  ", "; ").replace("\n  ", "; ").rstrip(".")
    if len(runs) >= _MOST_RUNS:
        counts = f"of the newest, {counts}"
    usable = Counter(tenants[run] for run in {example.run_id for example in dataset.examples})
    if len(usable) > 1:
        counts += f"; they are of {len(usable)} namespaces, so train with --namespace"
    return _verdict(max(usable.values(), default=0), f": {counts}")


def _planning(opened: "Store") -> CheckResult:
    from bdi_plugin.extend import offers_withdrawn

    runs = opened.runs(mode="plan", newest_first=True, limit=_MOST_RUNS)
    notes = [
        f"the agent with {', '.join(tools[:3])}{', ...' * (len(tools) > 3)} has stopped offering "
        f"submit_plan to new threads, because {why}"
        for tools, why in offers_withdrawn(runs)
    ]
    if not notes:
        return CheckResult("ok", "no agent's runs show that it costs more than it saves")
    return CheckResult("note", "; ".join([*notes, "pass always_offer=True to keep offering it"]))


def _tools(opened: "Store", namespace: str | None) -> CheckResult:
    """Report what would limit an adapter: tools that take prose, or no declared reads."""
    from bdi_plugin.extend import LoggedCalls, newest_runs, read_logs

    runs = newest_runs(opened, namespace, _MOST_RUNS)
    logs = read_logs(*runs, unscored=True, mixed=True)
    logged, notes = LoggedCalls(logs.conversations, logs.catalog), []
    if prose := logged.prose_tools():
        named = ", ".join(f"{tool} ({', '.join(names)})" for tool, names in prose.items())
        notes.append(
            f"these tools take prose, so training leaves them to the host: {named}. "
            "Declare host_only=False to have one learned"
        )
    if logged.uses and all(map(logs.catalog.writes, logged.uses)):
        notes.append(
            "no tool is declared read-only in the newest runs, so every call counts as a write. "
            "Declare the reads on your agent's own tools, as well as in any --tools file"
        )
    counts = f"{len(logged.uses):,} are called, in {len(logs.conversations):,} conversations"
    return CheckResult("note" if notes else "ok", "; ".join([counts, *notes]))


def _verdict(usable: int, counts: str) -> CheckResult:
    if usable < _ENOUGH:
        return CheckResult(
            "note", f"not enough to train; score {_ENOUGH - usable} more runs as right{counts}"
        )
    better = f", though {_PLENTY} would do better" * (usable < _PLENTY)
    return CheckResult("ok", f"enough to train{better}{counts}")
