"""The paper's two conditions on an activation, and the action that Theorem 3.3 derives from the first."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike
from gbias.groups import check_entries
from gbias.models import Options, Replica, Runner
from gbias.spaces import Element, Mover, Space, SpaceLike, as_space, mover_of
from gbias.tn._activations import Activation, read_activation
from gbias.tn._patches import check_finite, read_real

_EXACT = 1e-10
_ELEMENTS = 64
_SAMPLES = 512  # Inner products are compared among this many samples at a time.


@dataclass(frozen=True)
class Conditions:
    """What `check_conditions` returns. Each error is relative to the largest value that it compares."""

    unitarity: float
    """The largest change of ⟨η(x), η(y)⟩ under the group."""
    stability: float
    """The largest change of η(x) under a second η. It is inf if η changes the number of entries."""
    _tolerance: float = _EXACT

    @property
    def is_unitary(self) -> bool:
        """Whether Condition 1 holds on the samples, to within round-off."""
        return self.unitarity <= self._tolerance

    @property
    def is_stable(self) -> bool:
        """Whether Condition 2 holds on the samples, to within round-off."""
        return self.stability <= self._tolerance

    def __repr__(self) -> str:
        return (
            f"Condition 1, unitarity: {'holds' if self.is_unitary else 'fails'}, error {self.unitarity:.2g}\n"
            f"Condition 2, stability: {'holds' if self.is_stable else 'fails'}, error {self.stability:.2g}"
        )


def check_conditions(activation: str | Activation, space: SpaceLike, x: ArrayLike) -> Conditions:
    """Tries whether an activation is unitary under a group (Condition 1) and stable (Condition 2).

    Args:
        activation: As for `Node`. It gets each sample as one flat vector.
        space: How the group acts on a sample.
        x: The samples, (batch, ...).

    Returns:
        The error of each condition, and whether it holds.

    Examples:
        >>> import torch
        >>> from gbias import tn
        >>> tn.check_conditions("leaky", "C4", torch.randn(50, 4)).is_stable
        False
    """
    eta, mover, samples = _read(activation, space, x)
    features = eta(samples)
    unitarity = max(_unitarity(features, eta(mover(g, samples))) for g in mover.trials(_ELEMENTS))
    is_same_size = features.shape[1] == samples[0].numel()
    stability = (
        float((eta(features) - features).abs().max() / features.abs().max()) if is_same_size else torch.inf
    )
    return Conditions(unitarity, stability, _tolerance(mover))


def induced_action(
    activation: str | Activation, space: SpaceLike, x: ArrayLike, elements: ArrayLike | None = None
) -> Float[Tensor, "elements n n"]:
    """The orthogonal maps g_η with η(g·x) = g_η η(x), of Theorem 3.3.

    Args:
        activation: η, as for `check_conditions`.
        space: How the group acts on a sample.
        x: The samples, (batch, ...), which should outnumber the n outputs of η.
        elements: Indices or matrices. The default is all of a finite group.

    Returns:
        The matrices, in float64. Each is the identity on what the η(g·x) do not span.

    Examples:
        >>> import torch
        >>> from gbias import tn
        >>> tn.induced_action("relu", "C2", torch.randn(50, 2))[1].round() + 0
        tensor([[0., 1.],
                [1., 0.]], dtype=torch.float64)
    """
    eta, mover, samples = _read(activation, space, x)
    if elements is None and mover.lie is not None:
        raise ValueError(f"{mover.action.group.name} is infinite. Pass elements=, such as group.sample(8).")
    chosen = list(range(int(mover.order))) if elements is None else _read_elements(elements, mover)
    size = eta(samples).shape[1]
    check_entries(len(chosen) * size**2, "The induced matrices", "Pass fewer elements=, or a smaller space.")
    # Whole orbits, so that the span is one that the group keeps.
    samples = torch.cat([mover(g, samples) for g in mover.trials(_ELEMENTS)])
    features = eta(samples)
    inverse = torch.linalg.pinv(features, rtol=1e-10)
    identity = torch.eye(size, dtype=features.dtype, device=features.device)
    matrices = []
    for element in chosen:
        moved = eta(mover(element, samples))
        matrix = identity + (inverse @ (moved - features)).T
        misfit = (features @ matrix.T - moved).abs().max() / features.abs().max()
        if (error := max(misfit, (matrix @ matrix.T - identity).abs().max())) > 1e3 * _tolerance(mover):
            raise ValueError(
                f"No orthogonal map takes η(x) to η(g·x): the best is off by {error:.2g}. The activation fails "
                f"Condition 1 under {mover.action.name}. tn.Radial meets it under every orthogonal action."
            )
        matrices.append(matrix)
    return torch.stack(matrices)


def _read(activation: str | Activation, space: SpaceLike, x: ArrayLike) -> tuple[Activation, Mover, Tensor]:
    function, samples = read_activation(activation), read_real(x, "x").detach().double()
    if samples.ndim < 2 or not samples.numel():
        raise ValueError(f"x must be a batch of samples, (batch, ...), received {tuple(samples.shape)}.")
    check_finite(samples, "x")
    mover = mover_of(as_space(space), tuple(samples.shape), narrow=not isinstance(space, Space | str))

    def apply(replica: Replica) -> Tensor:
        replica.root.double()  # It is a copy.
        with torch.no_grad():
            return replica.run(replica.arguments(replica.inputs))

    runner = Runner(function, Options())

    def eta(batch: Tensor) -> Tensor:
        features = runner.map(apply, batch.flatten(1))[0].reshape(len(batch), -1).double()
        check_finite(features, "the activation's output")
        return features

    if not eta(samples).any():
        raise ValueError("The activation is zero on all of x, which shows nothing. Pass other samples.")
    return eta, mover, mover.in_band(samples)


def _read_elements(elements: ArrayLike, mover: Mover) -> Sequence[Element]:
    given = read_real(elements, "elements").cpu()
    if mover.lie is not None and given.ndim == 3 and len(given):
        return list(given)
    if (
        mover.lie
        or given.ndim != 1
        or not len(given)
        or ((given < 0) | (given >= mover.order) | (given % 1 > 0)).any()
    ):
        raise ValueError("elements must be a list of a finite group's indices, or of a Lie group's matrices.")
    return given.long().tolist()


def _unitarity(features: Tensor, moved: Tensor) -> float:
    pairs = zip(features.split(_SAMPLES), moved.split(_SAMPLES), strict=True)
    return float(max((a @ a.T - b @ b.T).abs().max() for a, b in pairs) / features.square().sum(1).max())


def _tolerance(mover: Mover) -> float:
    return max(_EXACT, 10 * mover.action._round_off)
