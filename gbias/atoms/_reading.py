"""From what users name, a model and its frames.

Whatever is wrong with them is found here, before the long work.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from gbias.plugin import Potential, plugin_of, plugins_for

if TYPE_CHECKING:
    from ase import Atoms

Frames = str | os.PathLike[str] | Iterable[Any]
"""A file that ASE reads, with or without a slice as in "md.traj@::10", or one or several `Atoms`."""

_CLOSEST = 0.4
"""In Å. The shortest bond, of H₂, has 0.74."""
_SEVENNET_NAMES = ("7net", "sevennet")


def read_frames(frames: Any) -> list[Atoms]:
    """The frames as they are, with any labels."""
    _check_installed("ase")
    import ase.io
    from ase.neighborlist import neighbor_list

    if isinstance(frames, str | os.PathLike):
        name = os.fspath(frames)
        is_whole = Path(name).exists()
        if not is_whole and not Path(name.rpartition("@")[0] or name).exists():
            raise FileNotFoundError(f"No such file of frames: {name!r}.")
        try:
            frames = ase.io.read(name, ":" if is_whole else None, do_not_split_by_at_sign=is_whole)
        except Exception as error:  # Each of ASE's readers has errors of its own.
            raise ValueError(
                f"ASE cannot read frames from {name!r}: {type(error).__name__}: {error}"
            ) from error
    found: list[Any] = [frames] if isinstance(frames, ase.Atoms) else list(frames)
    if not found:
        raise ValueError("There are no frames. Pass at least one structure.")
    for index, atoms in enumerate(found):
        if not isinstance(atoms, ase.Atoms):
            raise TypeError(f"frames must be a file or ASE's Atoms, received {type(atoms).__name__}.")
        if not len(atoms) or not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell).all()):
            raise ValueError(f"Frame {index} has no atoms, or positions that are NaN or infinite.")
        if (atoms.pbc & (atoms.cell.lengths() == 0)).any():
            raise ValueError(f"Frame {index} is periodic and has no cell.")
        first, second, lengths = neighbor_list("ijd", atoms, _CLOSEST, max_nbins=len(atoms))
        if len(lengths):
            raise ValueError(
                f"In frame {index} atoms {first[0]} and {second[0]} overlap: they are "
                f"{lengths[0]:.2f} Å apart. "
                "Check the units and the cell."
            )
    return found


def bare(atoms: Atoms) -> Atoms:
    """With no labels, momenta or constraints."""
    return type(atoms)(numbers=atoms.numbers, positions=atoms.positions, cell=atoms.cell, pbc=atoms.pbc)


def read_potential(model: object, modal: str | None) -> Potential:
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        if Path(name).is_file():
            model = _unpickled(name)
        elif not name.lower().startswith(_SEVENNET_NAMES):
            raise FileNotFoundError(
                f"No such model: {name!r}. Pass a SevenNet name such as 7net-0, its checkpoint, or "
                "a MACE model file."
            )
        if isinstance(model, str | os.PathLike) or (isinstance(model, dict) and "model_state_dict" in model):
            _check_installed("sevenn")
            try:
                found = plugin_of("sevenn").potential(name, modal)
            except ValueError as error:
                raise ValueError(" ".join(str(error).split())) from error
            if found is not None:
                return found
    for plugin in plugins_for([model]):
        if (found := plugin.potential(model, modal)) is not None:
            return found
    raise ValueError(
        f"The model is a {type(model).__name__}. Pass SevenNet's calculator, name or checkpoint, or MACE's "
        "calculator, model or model file."
    )


def _unpickled(name: str) -> object:
    try:
        return torch.load(name, map_location="cpu", weights_only=False)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"The model in {name!r} needs the package {error.name!r}, which is not installed."
        ) from error
    except Exception as error:  # A pickle may raise anything.
        raise ValueError(f"{name!r} is no model that torch can load ({type(error).__name__}).") from error


def check_elements(potential: Potential, frames: Sequence[Atoms]) -> list[int]:
    """The atomic numbers in the frames."""
    from ase.data import chemical_symbols

    numbers = sorted({int(number) for atoms in frames for number in atoms.numbers})
    if unknown := [chemical_symbols[number] for number in numbers if number not in potential.elements]:
        raise ValueError(f"The frames have elements that the model does not know: {', '.join(unknown)}.")
    return numbers


def _check_installed(package: str) -> None:
    if find_spec(package) is None:
        raise ValueError(f"This needs the package {package}: pip install {package}")
