"""Builds the API reference from the docstrings. Usage: python -m docs.api FOLDER"""

import argparse
from pathlib import Path
from typing import Any

import pdoc

import gbias
from tests.api.listing import has_constructor, members, public_modules


def member_of(page: pdoc.doc.Class, name: str, value: Any) -> pdoc.doc.Doc:
    """pdoc misses a field that is assigned in a tuple, and a method that only private subclasses have."""
    if name in page.members:
        return page.members[name]
    place = page.modulename, f"{page.qualname}.{name}"
    if callable(value):
        return pdoc.doc.Function(*place, value, taken_from=place)
    return pdoc.doc.Variable(*place, taken_from=place, docstring="")


def show_public_members(page: pdoc.doc.Class) -> None:
    """pdoc would leave out those of private base classes, and show constructors that only gbias calls."""
    constructor = [page.members["__init__"]] if has_constructor(page.obj) and "__init__" in page.members else []
    page.own_members = constructor + [member_of(page, *member) for member in members(page.obj)]
    page.inherited_members = {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    # pdoc does not see the names that load on first use.
    vars(gbias).update({name: getattr(gbias, name) for name in gbias.__all__})
    for module in map(pdoc.doc.Module.from_name, public_modules()):
        for page in module.classes:
            show_public_members(page)
    pdoc.render.configure(docformat="google", show_source=False)
    # The packages in gbias.__all__ come with it.
    outside = [name for name in public_modules() if name.removeprefix("gbias.") not in gbias.__all__]
    pdoc.pdoc(*outside, output_directory=folder)
    print(f"Open in a browser: {folder / 'index.html'}")


if __name__ == "__main__":
    main()
