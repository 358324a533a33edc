"""A task, as the margins that a network must make positive, or must make equal to their targets."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, Device, GbiasWarning, as_tensor, name_samples
from gbias.groups import check_entries
from gbias.linear._vectors import Inputs, Vectors, read_inputs, template_of
from gbias.spectra import default_floor, spectrum

_MORE_VALUES = ' For more classes, pass classes= to the network or to solve, and for regression loss="squared".'


@dataclass(frozen=True, eq=False)
class Task:
    """`x` is in float64. A sample has one margin against each rival class, and `contrasts` reads them off.

    In regression the margins are the outputs themselves.
    """

    x: Float[Tensor, "batch channels size"]
    contrasts: Float[Tensor, "batch rivals outputs"]
    floor: float
    """The round-off floor of the precision that the data came in."""
    targets: Float[Tensor, "batch outputs"] | None = None

    def margins(self, outputs: Float[Tensor, "... batch outputs"]) -> Float[Tensor, "... batch rivals"]:
        if self.contrasts.shape[-1] == 1:
            return outputs * self.contrasts[..., 0]
        return torch.einsum("nro,...no->...nr", self.contrasts, outputs)

    def constraints(self, x: Tensor) -> Float[Tensor, "margins outputs channels size"]:
        """The rows whose inner products with β are the margins, for the samples in any linear coordinates."""
        check_entries(self.contrasts.numel() * x[0].numel(), "The constraints", "Use fewer samples or classes.")
        return (self.contrasts[..., None, None] * x[:, None, None]).flatten(0, 1)

    def by_class(self, values: Float[Tensor, "batch rivals"]) -> Float[Tensor, "batch *classes"]:
        if self.contrasts.shape[-1] == 1:
            return values[:, 0]
        if self.targets is not None:
            return values
        return torch.einsum("nro,nr->no", (-self.contrasts).relu(), values)

    def misfit(self, margins: Float[Tensor, "... batch outputs"]) -> Float[Tensor, "..."]:
        """‖outputs − targets‖ / ‖targets‖."""
        assert self.targets is not None
        return torch.linalg.matrix_norm(margins - self.targets) / self.targets.norm()


def read_task(
    x: Inputs,
    y: ArrayLike,
    vectors: Vectors,
    in_channels: int | None,
    outputs: int,
    device: Device | None,
    is_regression: bool = False,
) -> Task:
    """`in_channels` and `device` are read from x where they are None."""
    data = read_inputs(x)
    axes = ("samples", in_channels) if in_channels and in_channels > 1 else ("samples",)
    if isinstance(data, Tensor) and not data.numel():
        raise vectors.wrong_shape(data, axes)
    with torch.no_grad():
        signals = vectors.read(data, torch.float64, axes)
    signals = signals[:, None] if signals.ndim == 2 else signals
    if signals.ndim != 3 or in_channels not in (None, signals.shape[1]) or not signals.numel():
        raise vectors.wrong_shape(data, axes)
    # A copy, since a tensor that was made under inference mode cannot enter a backward pass.
    signals = signals.detach().to(device or signals.device, copy=True)
    check_finite(signals, "x")
    check_entries(len(signals) * outputs**2, "The margins", "Use fewer samples or classes.")
    if is_regression:
        targets = _targets(y, len(signals), outputs).to(signals, copy=True)
        contrasts = torch.eye(outputs, device="cpu").to(signals).expand(len(signals), -1, -1)
    else:
        targets, contrasts = None, torch.from_numpy(_contrasts(y, len(signals), outputs)).to(signals)
    floor = default_floor(template_of(data).dtype)
    if isinstance(data, Tensor) and vectors.is_band_limited:
        measured = spectrum(data.detach(), vectors.space)
        if outside := (measured.beyond_band >= 1 - (100 * floor) ** 2).nonzero().flatten().tolist():
            raise ValueError(f"x lies wholly beyond the band in {name_samples(outside)}. Use a wider band.")
        for note in measured._notes:
            warnings.warn(note, GbiasWarning, stacklevel=5)
    return Task(signals, contrasts, floor, targets)


def check_finite(samples: Tensor, name: str) -> None:
    if broken := (~samples.isfinite()).reshape(len(samples), -1).any(dim=1).nonzero().flatten().tolist():
        raise ValueError(
            f"{name} has NaN or infinite entries in {name_samples(broken)}. Remove or repair them."
        )


def _targets(y: ArrayLike, samples: int, outputs: int) -> Float[Tensor, "batch outputs"]:
    given = as_tensor(y, "y").detach()
    if given.is_complex():
        raise ValueError(f"The targets y must be real, received {given.dtype}.")
    if given.shape[:1] != (samples,) or given.numel() != samples * outputs:
        expected = f"({samples},)" if outputs == 1 else f"({samples}, {outputs})"
        raise ValueError(
            f"y must hold one target for each sample and output: expected shape {expected}, received "
            f"{tuple(given.shape)}. A network of gbias.linear takes its number of outputs as outputs=."
        )
    targets = given.reshape(samples, outputs)
    check_finite(targets, "y")
    if not targets.any():
        raise ValueError("Every target is zero, so β = 0 fits them and there is nothing to learn.")
    return targets


def _contrasts(y: ArrayLike, samples: int, outputs: int) -> Float[np.ndarray, "batch rivals outputs"]:
    given = as_tensor(y, "y").detach()
    if given.is_complex():
        raise ValueError(f"The labels y must be real, received {given.dtype}.")
    if given.shape not in ((samples,), (samples, 1)):
        raise ValueError(
            f"y must hold one label a sample: expected shape ({samples},), received {tuple(given.shape)}."
        )
    labels = given.flatten().to("cpu", torch.float64).numpy()
    values = np.unique(labels)
    noun = "values" if len(values) > 1 else "value"
    found = f"{len(values)} {noun} ({', '.join(f'{v:g}' for v in values[:6])}"
    found += ", ...)" if len(values) > 6 else ")"
    if outputs <= 2:
        if len(values) != 2 or not np.isfinite(values).all():
            remedy = _MORE_VALUES if len(values) > 2 else ""
            raise ValueError(
                f"The labels must be two classes, such as 0/1 or -1/+1, but y has {found}.{remedy}"
            )
        signs = np.where(labels == values[1], 1.0, -1.0)[:, None, None]
        return signs if outputs == 1 else signs * [-1, 1]
    classes = outputs
    if not np.isin(values, np.arange(classes)).all() or len(values) < 2:
        raise ValueError(f"The labels must be classes from 0 to {classes - 1}, two or more, but y has {found}.")
    own = labels.astype(np.int64)[:, None]
    rivals = np.arange(classes - 1) + (np.arange(classes - 1) >= own)
    return np.eye(classes)[own] - np.eye(classes)[rivals]
