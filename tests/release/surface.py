"""Describes the documented interface of whichever bdi-plugin is imported.

Under the release's code, this wrote surface.json. Under today's, it gives what that is compared
with. If an internal module that is imported here moves, change the import, and not the list.
"""

import ast
import inspect
import pkgutil
import typing
from inspect import Parameter

import typer
from pydantic import BaseModel

# What the manual names, beyond each module's `__all__`.
EXPORTING = (
    "bdi_plugin",
    "bdi_plugin.extend",
    "bdi_plugin.pddl",
    "bdi_plugin.testing",
    "bdi_adapters",
    "bdi_hooks.judge",
    "bdi_training",
)
OTHERS = {
    "bdi_adapters.backend": "Backend Completion Request Weights",
    "bdi_hooks.scores": "graph_scores",
    "bdi_training.trainers.job": "Job Requirements Trained",
}
MEMBERS = {
    "bdi_plugin:BDI": "compile register",
    "bdi_plugin:Library": "entries motifs search",
    "bdi_plugin:Plan": "canonical parse to_dict to_networkx to_text",
    "bdi_plugin:Run": "but correction model_calls score tokens",
    "bdi_plugin:Store": "feedback forget get runs",
    "bdi_plugin.extend:Context": "facts_now",
    "bdi_plugin.extend:Report": "ok",
    "bdi_plugin.extend:Session": "examples give_up propose run",
    "bdi_plugin.extend:Step": "depends_on",
    "bdi_adapters:Cascade": "ainvoke invoke",
    "bdi_adapters.backend:Backend": "complete",
    "bdi_training.trainers.job:Job": "lessons",
}
# Users are given a session, and never make one. `hookimpl` is pluggy's.
_NOT_CALLED = ("bdi_plugin.extend:Session", "bdi_plugin:hookimpl")


def describe():
    return {
        "names": {name: signature_of(name) for name in _names()},
        "fields": fields(),
        "hooks": hooks(),
        "offers": offers(),
        "commands": commands(),
        "settings": settings(),
        "routes": routes(),
    }


def _names():
    modules = {name: pkgutil.resolve_name(name).__all__ for name in EXPORTING}
    for module, names in {**modules, **{k: v.split() for k, v in OTHERS.items()}}.items():
        for name in (f"{module}:{name}" for name in names):
            yield name
            yield from (f"{name}.{member}" for member in MEMBERS.get(name, "").split())


def signature_of(name):
    """The parameters as they are written in Python, or None for what users do not call."""
    owner, _, member = name.rpartition(".")
    if ":" in owner and member in _own_fields(pkgutil.resolve_name(owner)):
        return None
    found = pkgutil.resolve_name(name)
    is_error = inspect.isclass(found) and issubclass(found, Exception)
    if name in _NOT_CALLED or is_error or not callable(found):
        return None
    is_model = inspect.isclass(found) and issubclass(found, BaseModel)
    own_init = inspect.isclass(found) and "__init__" in vars(found)
    function = found.__init__ if own_init else found
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    if listed and listed[-1].kind is Parameter.VAR_KEYWORD:
        # Options and a model's fields are keywords like any other, wherever they are declared.
        keywords = _own_fields(found) if is_model else []
        if "Unpack" in str(typing.get_origin(listed[-1].annotation) or listed[-1].annotation):
            options = typing.get_type_hints(function)[listed[-1].name]
            keywords = _own_fields(*typing.get_args(options))
        if keywords:
            taken = {parameter.name for parameter in listed}
            listed[-1:] = [_keyword(name) for name in keywords if name not in taken]
    return _written(listed)


def _own_fields(kind):
    """The fields that this project declares, without those of LangChain's base classes."""
    ours = [base for base in kind.__mro__[::-1] if base.__module__.startswith("bdi_")]
    names = (name for base in ours for name in inspect.get_annotations(base))
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def _keyword(name):
    return Parameter(name, Parameter.KEYWORD_ONLY, default=...)


def _written(parameters):
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in parameters
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def broken_calls(old, new):
    """The ways in which a call that fits the old signature may not fit the new one."""
    before, after = (ast.parse(f"def f{text}: ...").body[0].args for text in (old, new))

    def positional(given):
        return [one.arg for one in (*given.posonlyargs, *given.args)]

    def named(given):
        return {one.arg for one in (*given.args, *given.kwonlyargs)}

    def required(given):
        keywords = zip(given.kwonlyargs, given.kw_defaults, strict=True)
        leading = positional(given)[: len(positional(given)) - len(given.defaults)]
        return {*leading, *(one.arg for one, default in keywords if default is None)}

    faults = [f"`{name}` is no longer a keyword" for name in named(before) - named(after)]
    faults += [f"`{name}` is now required" for name in required(after) - required(before)]
    for place, name in enumerate(positional(before)):
        if positional(after)[place : place + 1] != [name]:
            faults.append(f"`{name}` is no longer at position {place}")
    if before.vararg and (not after.vararg or positional(after) != positional(before)):
        faults.append(f"`*{before.vararg.arg}` has gone or moved")
    if before.kwarg and not after.kwarg:
        faults.append(f"`**{before.kwarg.arg}` has gone")
    return sorted(faults)


def fields():
    """The fields of a run and of the records in it, and the attributes of documented results."""
    from bdi_hooks.scores import graph_scores
    from bdi_plugin import Catalog, Plan, Run, repair
    from bdi_plugin.pddl import load_pddl

    def nested(path, annotation):
        if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
            yield path, list(annotation.model_fields)
            for name, field in annotation.model_fields.items():
                yield from nested(f"{path}.{name}", field.annotation)
        for argument in typing.get_args(annotation):
            yield from nested(path, argument)

    task = load_pddl(
        "(define (domain d) (:predicates (p)) (:action a :parameters () :effect (p)))",
        "(define (problem q) (:domain d) (:init) (:goal (p)))",
    )
    results = {
        "repair()": (repair("pass", Catalog([])), "plan edits report proposal"),
        "load_pddl()": (task, "catalog beliefs goal parse_plan format_plan"),
    }
    return {
        **dict(nested("Run", Run)),
        **{k: [n for n in names.split() if hasattr(v, n)] for k, (v, names) in results.items()},
        "graph_scores()": _own_fields(type(graph_scores(Plan.parse("s1 = a()")))),
    }


def hooks():
    from bdi_plugin.plugins import specs

    return {
        name: list(inspect.signature(hook).parameters)
        for name, hook in vars(specs).items()
        if hasattr(hook, "bdi_plugin_spec")
    }


def offers():
    """The names that `bdi train`, `--env` and `backend=` take."""
    from bdi_plugin.plugins.manager import OFFLINE, make_manager

    hook = make_manager(OFFLINE, installed=False).hook
    kinds = ("bdi_trainers", "bdi_environments", "bdi_backends")
    return {kind: [name for offer in getattr(hook, kind)() for name in offer] for kind in kinds}


def commands():
    """Each command's arguments in order, its flags, and which of those must be given."""
    from bdi_plugin.cli.main import build

    def walk(path, command):
        for name, inner in sorted(getattr(command, "commands", {}).items()):
            yield from walk(f"{path} {name}", inner)
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        options = [p for p in command.params if p not in arguments]
        flags = [
            flag + ("" if p.is_flag else " VALUE" * p.nargs)
            for p in options
            for flag in (*p.opts, *p.secondary_opts)
        ]
        required = [f"argument {at}" for at, p in enumerate(arguments, 1) if p.required]
        described = {
            "arguments": [p.name + "..." * (p.nargs == -1) for p in arguments],
            "flags": flags,
            "repeatable": [flag for p in options if p.multiple for flag in p.opts],
            "required": required + [p.opts[0] for p in options if p.required],
        }
        yield path, described

    return dict(walk("bdi", typer.main.get_command(build())))


def settings():
    """What `--set` takes, by method."""
    from bdi_training.methods.auto import SETTINGS
    from bdi_training.methods.rewards import RewardWeights
    from bdi_training.methods.sdpo import SdpoSettings

    kinds = {**SETTINGS, "sdpo": SdpoSettings, "flow-grpo weights": RewardWeights}
    return {name: list(kind.model_fields) for name, kind in kinds.items()}


def routes():
    """The dashboard's routes, each with the parameters of its address."""
    from bdi_adapters.registry import Registry
    from bdi_dashboard.server import make_app
    from bdi_plugin import Store

    return {
        f"{method.upper()} {path}": [one["name"] for one in operation.get("parameters", [])]
        for path, methods in make_app(Store(), Registry()).openapi()["paths"].items()
        for method, operation in methods.items()
    }
