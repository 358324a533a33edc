"""The rules of imports that import-linter has no contract for. `make lint` runs this from the root."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import grimp

ROOTS = {".": "gbias/**/*.py", "plugins": "**/*.py", "tests/third_party/clockwork/src": "**/*.py"}
OF_FRAMEWORKS = {"_maximum_frequency", "_fc", "_Layer"}  # They have no public names for these.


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
        if isinstance(node, ast.Attribute) and (parts := ast.unparse(node).split("."))[0] in bound:
            yield node.lineno, bound[parts[0]] + parts[1:]


def faults_across_packages(modules: dict[str, Path]) -> Iterator[str]:
    for module, path in modules.items():
        for line, parts in names_used(module, path):
            # Cut off what follows the first name that is no module, such as a class's attribute.
            depth = sum(".".join(parts[: end + 1]) in modules for end in range(len(parts)))
            name = ".".join(parts[: depth + 1])
            is_own_helper = module == "gbias" and name.startswith("gbias._")
            if not depth or package_of(name) == package_of(module) or is_own_helper:
                continue
            if any(part.startswith("_") and not part.endswith("__") for part in parts[: depth + 1]):
                yield f"{path}:{line}: {name} is private. Export it from its package's __init__.py."


def faults_of_plugins(modules: dict[str, Path]) -> Iterator[str]:
    """A plugin has only the names in an `__all__`, and no private attribute but its own and its framework's."""
    for module, path in modules.items():
        for line, parts in names_used(module, path) if module.startswith("gbias_") else ():
            depth = sum(".".join(parts[: end + 1]) in modules for end in range(len(parts)))
            if parts[0] == "gbias" and parts[depth:]:
                home = modules[".".join(parts[:depth])].read_text(encoding="utf-8")
                public = re.findall(r"\w+", home.partition("__all__ = [")[2].partition("]")[0])
                if parts[depth].partition("(")[0] not in public:
                    yield f"{path}:{line}: {'.'.join(parts[: depth + 1])} is in no __all__."
        for node in ast.walk(ast.parse(path.read_bytes())) if module.startswith("gbias_") else ():
            is_private = isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[-1] != "_"
            if is_private and ast.unparse(node.value) != "self" and node.attr not in OF_FRAMEWORKS:
                yield f"{path}:{node.lineno}: {node.attr} is a private attribute."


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
    sys.exit(
        "\n".join(dict.fromkeys([*faults_across_packages(found), *faults_of_plugins(found), *cycles(found)]))
        or 0
    )
