"""Holds the wheel and the sdist to the files that git sees. Usage: contents.py WHEEL SDIST"""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

METADATA = {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE"}


def source_files():
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    return {name for name in subprocess.check_output(command, text=True).splitlines() if Path(name).exists()}


def check(wheel, sdist):
    sources = source_files()
    code = {name for name in sources if name.startswith(("gbias/", "plugins/"))}
    with zipfile.ZipFile(wheel) as archive:
        held = {name.split(".dist-info/")[-1] for name in archive.namelist()}
    expected = {name.removeprefix("plugins/") for name in code} | METADATA
    assert held == expected, f"The wheel lacks {expected - held}, and has too many in {held - expected}"
    assert all(f"{name.partition('/')[0]}/py.typed" in held for name in held - METADATA)

    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    expected = code | {"LICENSE", "README.md", "pyproject.toml"}
    assert expected <= held <= sources, (
        f"The sdist lacks {expected - held}, and has too many in {held - sources}"
    )


if __name__ == "__main__":
    check(*sys.argv[1:])
