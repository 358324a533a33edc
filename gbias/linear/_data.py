"""A classification task, as the margins that a network must make positive."""

import warnings

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, Device, GbiasWarning, as_tensor, name_samples
from gbias.groups import FiniteGroup, SampledGroup, check_entries
from gbias.linear._vectors import Inputs, read_inputs, template_of, vectors_on
from gbias.spectra import default_floor, spectrum


class Task:
    """`x` is in float64. A sample has one margin against each rival class, and `contrasts` reads them off."""

    x: Float[Tensor, "batch channels size"]
    contrasts: Float[Tensor, "batch rivals outputs"]
    floor: float
    """The round-off floor of the precision that the data came in."""

    def __init__(self, x: Tensor, contrasts: Tensor, floor: float) -> None:
        self.x, self.contrasts, self.floor = x, contrasts, floor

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
        return torch.einsum("nro,nr->no", (-self.contrasts).relu(), values)


def read_task(
    x: Inputs, y: ArrayLike, group: SampledGroup, in_channels: int | None, classes: int, device: Device | None
) -> Task:
    """`in_channels` and `device` are read from x where they are None."""
    data, vectors = read_inputs(x), vectors_on(group)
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
    if broken := (~signals.isfinite()).flatten(1).any(dim=1).nonzero().flatten().tolist():
        raise ValueError(f"x has NaN or infinite entries in {name_samples(broken)}. Remove or repair them.")
    contrasts = torch.from_numpy(_contrasts(y, len(signals), classes)).to(signals)
    floor = default_floor(template_of(data).dtype)
    if isinstance(data, Tensor) and not isinstance(group, FiniteGroup):
        measured = spectrum(data.detach(), group)
        if outside := (measured.beyond_band >= 1 - (100 * floor) ** 2).nonzero().flatten().tolist():
            raise ValueError(f"x lies wholly beyond the band in {name_samples(outside)}. Use a wider band.")
        for note in measured._notes:
            warnings.warn(note, GbiasWarning, stacklevel=5)
    return Task(signals, contrasts, floor)


def _contrasts(y: ArrayLike, samples: int, classes: int) -> Float[np.ndarray, "batch rivals outputs"]:
    given = as_tensor(y, "y").detach()
    if given.is_complex():
        raise ValueError(f"The labels y must be real, received {given.dtype}.")
    if given.shape not in ((samples,), (samples, 1)):
        raise ValueError(
            f"y must hold one label a sample: expected shape ({samples},), received {tuple(given.shape)}."
        )
    labels = given.flatten().to("cpu", torch.float64).numpy()
    values = np.unique(labels)
    found = f"{len(values)} value{'s' * (len(values) > 1)} ({', '.join(f'{v:g}' for v in values[:6])}"
    found += ", ...)" if len(values) > 6 else ")"
    if classes == 2:
        if len(values) != 2 or not np.isfinite(values).all():
            remedy = " For more classes, pass classes= to the network or to solve." if len(values) > 2 else ""
            raise ValueError(
                f"The labels must be two classes, such as 0/1 or -1/+1, but y has {found}.{remedy}"
            )
        return np.where(labels == values[1], 1.0, -1.0)[:, None, None]
    check_entries(samples * classes**2, "The margins", "Use fewer samples or classes.")
    if not np.isin(values, np.arange(classes)).all() or len(values) < 2:
        raise ValueError(f"The labels must be classes from 0 to {classes - 1}, two or more, but y has {found}.")
    own = labels.astype(np.int64)[:, None]
    rivals = np.arange(classes - 1) + (np.arange(classes - 1) >= own)
    return np.eye(classes)[own] - np.eye(classes)[rivals]
