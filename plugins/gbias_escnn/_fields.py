"""escnn's field types as spaces."""

import itertools
from functools import lru_cache
from typing import Any

import numpy as np
from escnn import group as escnn_group

from gbias import groups
from gbias.groups import Compact, Irrep
from gbias.spaces import Field, Fields, Grid, PlanarAction, Space, SplitField, check_matrix_entries, split_field
from gbias_escnn._groups import finite_group


@lru_cache(maxsize=64)
def field_space(field_type: Any) -> Space:
    if field_type.gspace.dimensionality:
        return _on_grid(field_type)
    source = field_type.fibergroup
    name = f"{source.name} on a field type of size {field_type.size}"
    if source.continuous:
        return Fields(*_split_by_escnn(field_type), (field_type.size,), name)
    group = finite_group(source)
    fields = [split_field(group, field) for field in _fields(field_type, source.elements)]
    return Fields(group, fields, (field_type.size,), name)


def _channels(field_type: Any) -> dict[Any, np.ndarray]:
    """Each distinct representation, with the channels of its copies."""
    starts: dict[Any, list[int]] = {}
    for representation, start in zip(field_type.representations, field_type.fields_start, strict=True):
        starts.setdefault(representation, []).append(int(start))
    return {rep: np.add.outer(firsts, np.arange(rep.size)) for rep, firsts in starts.items()}


def _fields(field_type: Any, elements: list[Any]) -> list[Field]:
    channels = _channels(field_type)
    check_matrix_entries(len(elements), max(representation.size for representation in channels))
    return [Field(np.array([rep(g) for g in elements], dtype=float), where) for rep, where in channels.items()]


def _on_grid(field_type: Any) -> Space:
    """Under translations and those elements that map the grid onto itself. The others would interpolate."""
    source = field_type.fibergroup
    candidates = _candidates(source)
    moves, is_planar = _moves(field_type, candidates), field_type.gspace.dimensionality == 2
    exact = np.flatnonzero(np.abs(moves - moves.round()).max(axis=(1, 2)) < 1e-6)
    notes = []
    if source.continuous or len(exact) < len(candidates):
        notes.append(
            f"Only {len(exact)} elements of {source.name} keep the grid, so that exact subgroup is used."
            + " spaces.disc(field_type) takes the whole group." * is_planar
        )
    fibre = _fields(field_type, [candidates[index] for index in exact])
    whole = _planar_action(field_type) if is_planar else None
    return Grid(moves[exact].round().astype(np.int64), fibre=fibre, notes=notes, whole=whole)


def _moves(field_type: Any, elements: list[Any]) -> np.ndarray:
    # escnn's axes are (x, y, z) with y and z pointing up. An array's are (-z, -y, x).
    to_array = np.diag([1.0, -1.0, -1.0][: field_type.gspace.dimensionality])[::-1]
    return to_array @ np.array([field_type.gspace.basespace_action(g) for g in elements]) @ to_array.T


def _planar_action(field_type: Any) -> PlanarAction:
    source, shape = field_type.fibergroup, (field_type.size,)
    has_mirror = isinstance(source, escnn_group.O2)

    def sample(turns: int) -> tuple[groups.FiniteGroup, np.ndarray, list[Field]]:
        if source.continuous:
            angles = 2 * np.pi * np.arange(turns) / turns
            values = itertools.product((0, 1), angles) if has_mirror else angles
            elements = [source.element(value, "radians") for value in values]
            group = groups.dihedral(turns) if has_mirror else groups.cyclic(turns)
        else:
            group, elements = finite_group(source), source.elements
        return group, _moves(field_type, elements), _fields(field_type, elements)

    if not source.continuous:
        return PlanarAction(sample, fibre_shape=shape)
    top = max(irrep_id[-1] for representation in _channels(field_type) for irrep_id in representation.irreps)
    return PlanarAction(sample, groups.o2 if has_mirror else groups.so2, top, shape)


def _candidates(source: Any) -> list[Any]:
    """Elements among which the grid's exact symmetries are sought."""
    if not source.continuous:
        return list(source.elements)
    if isinstance(source, escnn_group.SO2 | escnn_group.O2):
        return source.grid(N=360, type="regular")  # a mirror's axis may be given at any whole degree
    if isinstance(source, escnn_group.SO3 | escnn_group.O3):
        return source.grid("cube")
    if isinstance(source, escnn_group.DirectProductGroup):
        return [source.pair_elements(a, b) for a in _candidates(source.G1) for b in _candidates(source.G2)]
    raise ValueError(f"gbias does not know which elements of {source.name} are exact on a grid. Pass space=.")


def _split_by_escnn(field_type: Any) -> tuple[Compact, list[SplitField]]:
    """A Lie group's fields, by the real irreps that escnn declares for them."""
    source = field_type.fibergroup
    channels = _channels(field_type)
    ids = sorted({irrep_id for representation in channels for irrep_id in representation.irreps})
    parts = {irrep_id: _complex_parts(source.irrep(*irrep_id)) for irrep_id in ids}
    irreps = [irrep for irrep_id in ids for irrep, _ in parts[irrep_id]]
    fields = []
    for representation, where in channels.items():
        ends = np.cumsum([source.irrep(*irrep_id).size for irrep_id in representation.irreps])
        readers = np.split(np.asarray(representation.change_of_basis_inv), ends[:-1])
        pieces = [
            (irrep, basis @ reader)
            for irrep_id, reader in zip(representation.irreps, readers, strict=True)
            for irrep, basis in parts[irrep_id]
        ]
        owners = np.concatenate([np.full(irrep.dim, irreps.index(irrep)) for irrep, _ in pieces])
        rows = np.concatenate([np.arange(irrep.dim) for irrep, _ in pieces])
        fields.append(SplitField(np.concatenate([basis for _, basis in pieces]), owners, rows, where))
    return Compact(source.name, irreps), fields


def _complex_parts(real: Any) -> list[tuple[Irrep, np.ndarray]]:
    """The complex irreps in a real one, each with the rows that read its coordinates."""
    if real.type == "R":
        return [(Irrep(real.name, real.size, 1), np.eye(real.size))]
    # The eigenspaces of the complex structure J are invariant, and conjugate to each other.
    half = real.size // 2
    rows = np.linalg.eigh(1j * real.endomorphism_basis()[1])[1][:, half:].conj().T
    if real.type != "C":
        raise ValueError(f"gbias cannot split the quaternionic irrep {real.name} of a continuous group.")
    return [(Irrep(real.name, half, 0), rows), (Irrep(f"{real.name}*", half, 0), rows.conj())]
