"""Builds the API reference from the docstrings. Usage: python docs/api.py FOLDER"""

import argparse
from pathlib import Path

import pdoc

import gbias

# The public packages of gbias come with it, through its __all__.
MODULES = ("gbias", "gbias.lightning", "gbias_e3nn", "gbias_escnn", "gbias_lie_learn")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    # pdoc does not see the names that load on first use.
    vars(gbias).update({name: getattr(gbias, name) for name in gbias.__all__})
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(*MODULES, output_directory=folder)
    print(f"Open in a browser: {folder / 'index.html'}")


if __name__ == "__main__":
    main()
