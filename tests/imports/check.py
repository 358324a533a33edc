"""The rules of imports that import-linter has no contract for. `make lint` runs this from the root."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import grimp

ROOTS = {".": "gbias/**/*.py", "plugins": "**/*.py", "tests/third_party/clockwork/src": "**/*.py"}
OF_FRAMEWORKS = {
    "_basisexpansion",
    "_contiguous",
    "_function",
    "_mask",
    "_maximum_frequency",
    "_fc",
    "_Layer",
}  # They have no public names for these.
OF_TORCH = re.compile(
    r"(?<![\w.])(torch|nn\.modules)(\.\w+)*\._[A-Za-z]\w*|(?<!self)\._(version|modules|parameters|buffers|orig_mod)\b"
    r"|\._(input_metadata|saved_\w+|(for|back)ward_(\w*hooks|cls))|(?<!self)\._base (is|if|else|or)\b"
)


def find_modules() -> dict[str, Path]:
    return {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for root, pattern in ROOTS.items()
        for path in sorted(Path(root).glob(pattern))
    }


def package_of(name: str) -> list[str]:
    """Each child of gbias is a package, and so is each plugin."""
    return name.split(".")[: 2 if name.startswith("gbias.") else 1]


def names_used(module: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """In full, each name that is imported, or is read as an attribute of an imported one."""
    nodes, bound = list(ast.walk(ast.parse(path.read_bytes()))), {}
    home = module.split(".") + ["__init__"] * (path.stem == "__init__")
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            source = home[: -node.level] + (node.module.split(".") if node.module else [])
            for alias in node.names:
                bound[alias.asname or alias.name] = [*source, alias.name]
                yield alias.lineno, [*source, alias.name]
        elif isinstance(node, ast.Import):
            for alias in node.names:
                parts = alias.name.split(".")
                bound[alias.asname or parts[0]] = parts if alias.asname else parts[:1]
                yield alias.lineno, parts
    for node in nodes:
        parts = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else [""]
        if parts[0] in bound and all(map(str.isidentifier, parts)):
            yield node.lineno, bound[parts[0]] + parts[1:]


def public_names(path: Path) -> list[str]:
    if (stub := path.with_suffix(".pyi")).exists():
        return re.findall(r" as (\w+)", stub.read_text(encoding="utf-8"))
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    return []


def faults_across_packages(modules: dict[str, Path]) -> Iterator[str]:
    for module, path in modules.items():
        for line, parts in names_used(module, path):
            # Cut off what follows the first name that is no module, such as a class's attribute.
            depth = sum(".".join(parts[: end + 1]) in modules for end in range(len(parts)))
            name, owner = ".".join(parts[: depth + 1]), ".".join(parts[:depth])
            is_own_helper = module == "gbias" and name.startswith("gbias._")
            if not depth or package_of(name) == package_of(module) or is_own_helper:
                continue
            is_plugins_use = parts[0] == "gbias" != module.split(".")[0] and name != owner
            if any(part.startswith("_") and not part.endswith("__") for part in parts[: depth + 1]):
                yield f"{path}:{line}: {name} is private. Export it from its package's __init__.py."
            elif is_plugins_use and parts[depth] not in [*public_names(modules[owner]), "__version__"]:
                yield f"{path}:{line}: {name} is in no __all__, so a plugin may not use it."


def private_attributes(modules: dict[str, Path]) -> Iterator[str]:
    """A plugin reads no private attribute but its own and its framework's."""
    for module, path in modules.items():
        for node in ast.walk(ast.parse(path.read_bytes())) if module.startswith("gbias_") else ():
            is_private = isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[-1] != "_"
            if is_private and ast.unparse(node.value) != "self" and node.attr not in OF_FRAMEWORKS:
                yield f"{path}:{node.lineno}: {node.attr} is a private attribute."


def private_names_of_torch(modules: dict[str, Path]) -> Iterator[str]:
    """They all stand in one file, which is what a new release of torch can break."""
    for module, path in modules.items():
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if module != "gbias.common.torch_internals" and (found := OF_TORCH.search(line)):
                yield f"{path}:{number}: {found[0]} is private to torch. Move it to torch_internals.py."


def cycles(modules: dict[str, Path]) -> Iterator[str]:
    """Imports inside functions count. Those under TYPE_CHECKING never run, and do not."""
    sys.path[:0] = ROOTS
    packages = [name for name, path in modules.items() if "." not in name and path.stem == "__init__"]
    graph = grimp.build_graph(*packages, exclude_type_checking_imports=True, cache_dir=None)
    importers = {module: graph.find_modules_that_directly_import(module) for module in sorted(graph.modules)}
    try:
        graphlib.TopologicalSorter(importers).prepare()
    except graphlib.CycleError as error:
        yield f"A cycle of imports: {' -> '.join(error.args[1])}"


if __name__ == "__main__":
    found = find_modules()
    faults = [
        *faults_across_packages(found),
        *private_attributes(found),
        *private_names_of_torch(found),
        *cycles(found),
    ]
    sys.exit("\n".join(dict.fromkeys(faults)) or 0)
