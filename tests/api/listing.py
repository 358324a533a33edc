"""The public interface as text. `python -m tests.api.listing` rewrites public.txt."""

import argparse
import dataclasses
import functools
import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import gbias
from gbias import cli

COMMITTED = Path(__file__).with_name("public.txt")
PLUGINS = ("gbias_e3nn", "gbias_escnn", "gbias_lie_learn")
# gbias exports what these hold, and `cli` is listed by its commands.
INTERNAL = (
    "analysis",
    "atoms",
    "cli",
    "common",
    "files",
    "interventions",
    "models",
    "runs",
    "spectra",
    "symmetry",
    "training",
    "widths",
)
# Users get these from gbias, so their constructors are not public.
BUILT_BY_GBIAS = {
    *("Ablation", "Analysis", "Probe", "Record", "Spectrum", "Conditions", "LearntGroup", "Space", "Sphere"),
    *("Action", "Comparison", "Equivariance", "Summary", "Equivariance"),
    *("Cut", "LayerCut", "LayerSurvey", "Survey", "Sweep"),
    *("Errors", "Shrunk", "ShrunkPotential", "Symmetry"),
    *("Coefficients", "FiniteGroup", "Group", "Irrep", "LieGroup", "SampledGroup"),
    *("Certificate", "Compression", "History", "Solution", "StationaryPoint", "Uncertainty"),
}
SPECIAL = {"__call__", "__enter__", "__eq__", "__getitem__", "__iter__", "__len__", "__matmul__", "__add__"}


def public_modules():
    names = [module.name for module in pkgutil.iter_modules(gbias.__path__) if not module.name.startswith("_")]
    return ["gbias", *(f"gbias.{name}" for name in names if name not in INTERNAL), *PLUGINS]


def public_objects():
    """Each function, class and member, by its full name. A field's value is None."""
    for module in map(import_module, public_modules()):
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if not inspect.ismodule(value):
                yield f"{module.__name__}.{name}", value
            if inspect.isclass(value):
                yield from ((f"{module.__name__}.{name}.{key}", each) for key, each in members(value))


def members(kind):
    """With those of gbias's base classes, and without those of torch's or Lightning's."""
    found = {}
    # A group's irreps are of private subclasses, which have the matrices.
    for base in [*reversed(kind.__mro__), *(kind.__subclasses__() if kind is gbias.groups.Irrep else ())]:
        if base.__module__.startswith("gbias"):
            assigned = re.findall(r"\bself\.(\w+)(?=(?::[^=\n]+|(?:, [\w.]+)*) = )", inspect.getsource(base))
            fields = [*assigned, *inspect.get_annotations(base)]
            found |= {name: found.get(name) for name in fields}
            found |= {name: None if name in fields else value for name, value in vars(base).items()}
    is_generated = dataclasses.is_dataclass(kind)
    special = SPECIAL - {"__eq__"} if is_generated else SPECIAL
    return sorted((name, value) for name, value in found.items() if not name.startswith("_") or name in special)


def signature(value):
    """Without annotations, whose text depends on the version of Python."""
    parameters = inspect.signature(value).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    text = str(inspect.Signature([each for each in plain if not each.name.startswith("_")]))
    return re.sub(r"<(?:built-in \w+|function|class) '?([\w.]+)[^>]*>", r"\1", text)


def has_constructor(kind):
    return kind.__name__ not in BUILT_BY_GBIAS and not issubclass(kind, Warning)


def describe(name, value):
    if isinstance(value, property | functools.cached_property):
        return name + " (settable)" * bool(getattr(value, "fset", None))
    if inspect.isclass(value):
        return f"class {name}" + (signature(value) if has_constructor(value) else "")
    value = getattr(value, "__func__", value)
    return name + signature(value) if callable(value) else name


def commands(parser):
    arguments = [action for action in parser._actions if not isinstance(action, argparse._HelpAction)]
    for action in arguments:
        if isinstance(action, argparse._SubParsersAction):
            yield from (line for command in action.choices.values() for line in commands(command))
        else:
            count = {None: "one value", 0: "no value", "+": "one or more values"}[action.nargs]
            yield f"$ {parser.prog} {', '.join(action.option_strings) or action.dest.upper()}: {count}"


def listing():
    return [*(describe(*each) for each in public_objects()), *commands(cli._parser())]


if __name__ == "__main__":
    COMMITTED.write_text("\n".join(listing()) + "\n", encoding="utf-8")
