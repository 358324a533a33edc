from dataclasses import dataclass

from jaxtyping import Int
from torch import Tensor

from gbias.common import ArrayLike, name_samples
from gbias.fourier import as_signal
from gbias.groups import GroupLike, as_finite_group
from gbias.spectra import default_floor, read_floor, spectrum


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """What `uncertainty` returns: the two sides of (14), support · rank ≥ bound, one value a signal."""

    support: Int[Tensor, "..."]
    """The number of entries that are not zero."""
    rank: Int[Tensor, "..."]
    """The rank in Fourier space, Σ d_ρ rank x̂(ρ)."""
    bound: int
    """The group's order. Cosets of subgroups meet it."""

    @property
    def product(self) -> Int[Tensor, "..."]:
        """support · rank."""
        return self.support * self.rank


def uncertainty(x: ArrayLike, group: GroupLike, *, floor: float | None = None) -> Uncertainty:
    """The two sides of the uncertainty principle (14): a signal's support times its rank is at least |G|.

    Args:
        x: Signals (..., order).
        group: A finite group.
        floor: Values up to this share of the whole count as zero. The default follows the precision.

    Returns:
        |supp x| and Σ d_ρ rank x̂(ρ), each with the leading axes of x.

    Examples:
        >>> from gbias import groups, linear
        >>> linear.uncertainty([1, 0, 0, 1, 0, 0], groups.cyclic(6))
        Uncertainty(support=tensor(2), rank=tensor(3), bound=6)
    """
    group = as_finite_group(group, "The uncertainty principle (14)")
    signals = as_signal(x, group).detach()
    flat, given = signals.reshape(-1, group.order), read_floor(floor)
    floor = default_floor(signals.dtype) if given is None else given
    rank = spectrum(flat, group, floor=floor).rank()
    if empty := (rank == 0).nonzero().flatten().tolist():
        raise ValueError(
            f"x is zero, or below the floor, in {name_samples(empty)}. (14) needs a non-zero signal."
        )
    sizes = flat.abs() / flat.abs().amax(dim=1, keepdim=True)
    support = (sizes > floor * sizes.norm(dim=1, keepdim=True)).sum(dim=1)
    return Uncertainty(support.view(signals.shape[:-1]), rank.view(signals.shape[:-1]), group.order)
