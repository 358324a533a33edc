"""gbias's adapter for lie_learn, whose real Wigner matrices and SOFT grid are those of `groups.so3`."""

from collections.abc import Sequence

import numpy as np
import torch
from lie_learn.spectral import SO3FFT_Naive as transforms
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from torch import Tensor

from gbias import fourier, groups
from gbias.fourier import check_coefficients
from gbias.plugin import Plugin

__all__ = ["export_coefficients", "export_rotations", "import_coefficients", "import_rotations"]


class LieLearnPlugin(Plugin):
    """Reads lie_learn's transforms on SO(3). gbias loads it by itself."""

    def as_group(self, value: object) -> groups.SampledGroup | None:
        """The band and the grid of one of lie_learn's transforms on SO(3)."""
        if isinstance(value, transforms.SO3_FT_Naive):
            return groups.so3(len(value.D) - 1)
        fft = getattr(value, "complex_fft", value)
        return groups.so3(len(fft.d) - 1) if isinstance(fft, transforms.SO3_FFT_SemiNaive_Complex) else None


def import_rotations(alpha: Tensor | ArrayLike, beta: Tensor | ArrayLike, gamma: Tensor | ArrayLike) -> Tensor:
    """The rotations Z(α) Y(β) Z(γ), from lie_learn's angles in radians, which broadcast.

    Args:
        alpha: The last rotation, about z.
        beta: The one about y.
        gamma: The first, about z.

    Returns:
        Matrices (..., 3, 3).

    Examples:
        >>> import torch, gbias_lie_learn
        >>> gbias_lie_learn.import_rotations(torch.pi / 2, 0, 0).round().int().tolist()
        [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
    """
    return groups.so3(0).from_angles(alpha, beta, gamma)


def export_rotations(rotations: Tensor | ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverse of `import_rotations`. It goes through quaternions, which keep every digit at the poles.

    Args:
        rotations: Matrices (..., 3, 3).

    Returns:
        The arrays alpha, beta and gamma, each with the leading axes.

    Examples:
        >>> import gbias_lie_learn
        >>> angles = gbias_lie_learn.export_rotations(gbias_lie_learn.import_rotations(0.1, 0.2, 0.3))
        >>> [round(float(angle), 6) for angle in angles]
        [0.1, 0.2, 0.3]
    """
    matrices = groups.so3(0).as_elements(rotations).detach().cpu().double().numpy()
    quaternions = Rotation.from_matrix(matrices.reshape(-1, 3, 3)).as_quat()
    x, y, z, w = quaternions.T.reshape(4, *matrices.shape[:-2])
    half_sum, half_difference = np.arctan2(z, w), np.arctan2(-x, y)
    beta = 2 * np.arctan2(np.hypot(x, y), np.hypot(w, z))
    return (half_sum + half_difference) % (2 * np.pi), beta, (half_sum - half_difference) % (2 * np.pi)


def import_coefficients(
    blocks: Sequence[Tensor | ArrayLike], field: str = "real", *, is_real: bool = True
) -> fourier.Coefficients:
    """Fourier coefficients on SO(3) from lie_learn's.

    Args:
        blocks: What `SO3_FT_Naive.analyze` returns, with one (..., 2l + 1, 2l + 1) for each degree from 0 up.
            Its `normalization`, `order` and `condon_shortley` must be the defaults, which the blocks do not
            show.
        field: That transform's, "real" or "complex".
        is_real: Whether they are a real signal's.

    Returns:
        The coefficients on `groups.so3(len(blocks) - 1)`.

    Examples:
        >>> import torch, gbias_lie_learn
        >>> gbias_lie_learn.import_coefficients([torch.eye(1), torch.eye(3)]).group
        SO(3) up to degree 1
    """
    if not hasattr(blocks, "__len__") or not len(blocks):
        raise ValueError("blocks must be a list with one matrix for each degree, from 0 up.")
    group = groups.so3(len(blocks) - 1)
    if _is_complex(field):
        checked = fourier.from_blocks(blocks, group, is_real=False)
        blocks = [_in_basis(block, to_real=True) for block in checked]
    return fourier.from_blocks(blocks, group, is_real=is_real)


def export_coefficients(coefficients: fourier.Coefficients, field: str = "real") -> list[np.ndarray]:
    """The inverse of `import_coefficients`.

    Args:
        coefficients: On SO(3).
        field: That of the `SO3_FT_Naive` whose `synthesize` is to take them, "real" or "complex".

    Returns:
        One array for each degree from 0 up, with zeros for those that the band lacks.

    Examples:
        >>> import torch, gbias_lie_learn
        >>> from gbias import fourier, groups
        >>> coefficients = fourier.transform(torch.ones(4, 4, 4), groups.so3(1))
        >>> [block.shape for block in gbias_lie_learn.export_coefficients(coefficients)]
        [(1, 1), (3, 3)]
    """
    check_coefficients(coefficients, ["SO(3)"])
    whole = groups.so3(coefficients.group.irreps[-1].dim // 2)
    by_label = {
        irrep.label: block for irrep, block in zip(coefficients.group.irreps, coefficients, strict=True)
    }
    blocks = list(fourier.from_blocks(by_label, whole, is_real=False))
    if _is_complex(field):
        blocks = [_in_basis(block, to_real=False) for block in blocks]
    elif coefficients.is_real:
        blocks = [block.real for block in blocks]
    return [block.numpy(force=True) for block in blocks]


def _is_complex(field: str) -> bool:
    if (name := str(field).strip().lower()) not in ("real", "complex"):
        raise ValueError(f"field must be one of 'real', 'complex', received {field!r}.")
    return name == "complex"


def _in_basis(block: Tensor, to_real: bool) -> Tensor:
    """lie_learn's own change_of_basis_matrix fails from Python 3.10 on."""
    m = np.arange(block.shape[-1]) - block.shape[-1] // 2
    # Row m takes the columns |m| and -|m| to a cosine, or for m < 0 to a sine.
    upper, lower = (np.equal.outer(sign * np.abs(m), m) for sign in (1, -1))
    rows = np.where(m[:, None] < 0, -1j * ((-1.0) ** m * upper - lower), (-1.0) ** m * upper + lower)
    basis = torch.from_numpy(rows / np.linalg.norm(rows, axis=1, keepdims=True)).to(block)
    return basis @ block @ basis.mH if to_real else basis.mH @ block @ basis
