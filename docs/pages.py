"""The hook by which mkdocs gets the pages that are not in this folder: the README, and the API reference."""

import inspect
import json
import sys
from importlib import import_module
from pathlib import Path
from types import FunctionType

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.api.listing import has_constructor, members, public_modules, public_objects  # noqa: E402


def home(value: type | FunctionType) -> str:
    return f"{value.__module__}.{value.__qualname__}"


class AllMembers(griffe.Extension):
    """griffe misses a field that is assigned in a tuple, and a method that only private subclasses have."""

    def __init__(self) -> None:
        self.classes = {home(value): value for _, value in public_objects() if inspect.isclass(value)}

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        for name, value in members(self.classes[cls.path]) if cls.path in self.classes else ():
            if name not in cls.all_members:
                cls.set_member(name, griffe.Alias(name, home(value)) if value else griffe.Attribute(name))


def entry(path: str, value: object) -> str:
    options = {}
    if inspect.isclass(value):
        options = {"members": [name for name, _ in members(value)]}
        options["merge_init_into_class"] = has_constructor(value)
    return f"::: {path}\n    options: {json.dumps(options)}\n"


def api_page(name: str) -> str:
    module = import_module(name)
    values = {key: getattr(module, key) for key in sorted(module.__all__, key=lambda key: (key < "a", key))}
    entries = [entry(f"{name}.{key}", value) for key, value in values.items() if not inspect.ismodule(value)]
    return "\n".join([f"# {name}\n\n{module.__doc__}\n", *entries])


def on_config(config: MkDocsConfig) -> None:
    config.nav.append({"API": [f"api/{name}.md" for name in public_modules()]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = {"index.md": readme.replace("](docs/", "](")}
    pages |= {name: (ROOT / name).read_text(encoding="utf-8") for name in ("LICENSE", "CITATION.cff")}
    pages |= {f"api/{name}.md": api_page(name) for name in public_modules()}
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace("](../README.md", "](index.md")
