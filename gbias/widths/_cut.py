"""Which copies of each layer are kept, and the model with only those."""

# The public class lists its attributes, and its subclass computes them on first use.
# mypy: disable-error-code="override"

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Float, Inexact, Int
from torch import Tensor

from gbias.common import Constant, full_precision
from gbias.models import Layer, Leaf, Model, Options, Runner, Visit, by_name, hooked, plain_channels, replacing
from gbias.spaces import (
    Action,
    Site,
    Space,
    SpaceLike,
    Stack,
    as_space,
    exact,
    map_blocks,
    site_of,
    without_parity,
)
from gbias.spectra import WIDEST_DENSE, Moment, Table, columns, frame_of, wrap
from gbias.widths._layer import LayerMoments, check_alike, source_of

if TYPE_CHECKING:
    from gbias.widths._survey import Survey

_ON_ITS_DATA = (
    "The predicted error is a first-order estimate, for data like the survey's. The true error may be many "
    "times larger, especially on other data: cut.error_on(gbias.survey(model, other)) predicts it there, and "
    "gbias.sweep measures it."
)


class LayerCut:
    """One entry of `Cut.layers`. It prints as e3nn's irreps, or as the list that escnn's `FieldType` takes.

    For a block B (d_ρ, copies) of the layer's output at a site, as `Action.split` gives it, `B @ down[label]`
    has the kept copies, and `@ up[label]` maps them back. The two fold into weights only between linear layers
    that have one matrix an irrep, such as e3nn's `Linear`. Elsewhere use `gbias.shrink`.
    """

    copies: dict[str, int]
    """The number of copies of each irrep that are kept, by label."""
    channels: int
    """The number of channels that the kept copies have."""
    down: dict[str, Inexact[Tensor, "copies kept"]]
    """The map into the kept copies, by label."""
    up: dict[str, Inexact[Tensor, "kept copies"]]
    """The map back, whose rows have length 1."""


@dataclass(frozen=True, eq=False, repr=False)
class LayerProjection(LayerCut):
    """What gbias itself knows of a cut layer: it keeps so many copies of each irrep, ranked `by` those
    values."""

    layer: LayerMoments
    kept: Int[np.ndarray, " irreps"]
    by: str
    _dense: dict[Action, Constant] = field(default_factory=dict)

    @cached_property
    def copies(self) -> dict[str, int]:
        frame = self.layer.frame
        return {frame.labels[i]: int(self.kept[i]) for i in frame.order}

    @cached_property
    def channels(self) -> int:
        frame = self.layer.frame
        return int((frame.dims * self.kept) @ frame.shares)

    @cached_property
    def down(self) -> dict[str, Inexact[Tensor, "copies kept"]]:
        return {self.layer.frame.labels[i]: self._maps[i][0] for i in self.layer.frame.order}

    @cached_property
    def up(self) -> dict[str, Inexact[Tensor, "kept copies"]]:
        return {self.layer.frame.labels[i]: self._maps[i][1] for i in self.layer.frame.order}

    def __repr__(self) -> str:
        frame, origin = self.layer.frame, self.layer.origin
        kept = {frame.labels[i]: (self.kept[i], frame.steps[i]) for i in frame.order if self.kept[i]}
        if not origin.terms:
            return " + ".join(f"{count}x{label}" for label, (count, _) in kept.items()) or "nothing"
        terms = [(term, *kept[label]) for label, term in origin.terms.items() if label in kept]
        return origin.separator.join(term.replace("{}", str(n // step)) for term, n, step in terms) or "nothing"

    @cached_property
    def _maps(self) -> list[tuple[Tensor, Tensor]]:
        return [self.layer.maps(irrep, kept, self.by) for irrep, kept in enumerate(self.kept.tolist())]

    @cached_property
    def _dropped(self) -> list[Tensor]:
        """The projectors onto what is dropped, stacked as the blocks are."""
        projectors = iter(down @ up for down, up in self._maps)
        stacks = [
            torch.stack([next(projectors).to(stack) for _ in stack]) for stack in self.layer.activation_sums
        ]
        return [torch.eye(stack.shape[1], dtype=stack.dtype, device=stack.device) - stack for stack in stacks]

    def squared_error_on(self, layer: LayerMoments) -> float:
        """From tr(Q A Qᵀ B), for the projector Q onto what is dropped."""
        triples = zip(*layer.factors, self._dropped, strict=True)
        norms = torch.cat([torch.linalg.matrix_norm(a @ q.to(a) @ b.mH) for a, b, q in triples])
        return layer.coherence * float(norms.cpu().numpy() ** 2 @ (layer.frame.dims * layer.frame.shares))

    def project(self, site: Site, y: Tensor) -> Tensor:
        x = site.gather(y)
        if x.shape[1] > WIDEST_DENSE:
            kept = self._of_sites(x.mT.flatten(0, 1), site.action).unflatten(0, (len(x), -1)).mT.to(x.dtype)
        else:
            if site.action not in self._dense:
                eye = torch.eye(x.shape[1], dtype=torch.float64, device=x.device)
                self._dense[site.action] = Constant(self._of_sites(eye, site.action).cpu().numpy())
            with full_precision(x.device):
                kept = (x.mT @ self._dense[site.action].like(x)).mT
        # In the layer's own memory layout, which a later view may count on.
        return torch.empty_like(y).copy_(site.scatter(kept, y.shape))

    def _of_sites(self, x: Float[Tensor, "sites width"], action: Action) -> Tensor:
        """What lies beyond a band stays. Twice the real part of one irrep's share is its conjugate's too."""
        sizes = [len(stack) for stack in self._dropped]
        shares = torch.from_numpy(self.layer.frame.shares).to(x.device).split(sizes)

        def dropped(stacks: list[Stack]) -> list[Tensor]:
            triples = zip(stacks, self._dropped, shares, strict=True)
            return [s.matrices @ (q * share[:, None, None]).to(s.matrices) for s, q, share in triples]

        fields = exact(x).reshape(len(x), -1, *action.shape)
        return (fields - map_blocks(fields, action, dropped, in_full=True)).flatten(1)


@dataclass(frozen=True, eq=False, repr=False)
class Cut:
    """What `Survey.cut` returns: the copies of each irrep that each layer keeps. It prints as a table."""

    layers: dict[str, LayerProjection]
    """A `LayerCut` for each layer, by name."""
    error: float
    """The predicted root mean square change of the survey's output.

    It is a first-order estimate and no bound. It assumes that the errors at a sample's sites add up in the same
    direction.
    """
    by: str
    """The values that the copies were ranked by."""
    measured: float | None = None
    """For a cut by `error=`, that change as measured by running the model. Otherwise None."""
    _notes: Sequence[str] = ()

    @property
    def share(self) -> float:
        """The share of all the layers' channels that is kept."""
        kept, total = self._channels()
        return kept / total

    def error_on(self, other: Survey) -> float:
        """The predicted error on other data. If it is far above `error`, that data is unlike the survey's.

        Args:
            other: A survey of the same layers on that data.
        """
        if not isinstance(getattr(other, "layers", None), dict) or not hasattr(other, "samples"):
            raise TypeError(f"Expected what gbias.survey returns, received {type(other).__name__}.")
        check_alike(self._surveyed(), other.layers)
        return predicted_error(self.layers, other.layers)

    @contextmanager
    def applied(self, model: Model, layers: Mapping[str, SpaceLike] | None = None) -> Iterator[None]:
        """In this block the model runs with each layer projected onto its kept copies, gradients included.

        The model stays exactly as equivariant as before, and is no faster. For a smaller model use
        `gbias.shrink`. Inside the block, compiled code runs eagerly, and the model cannot be copied, saved or
        exported.

        Args:
            model: The model that was surveyed, with the same weights and buffers.
            layers: For a survey from a file or a record, a dict with the space of each module that declares
                none.
        """
        with hooked(runner_for(self._surveyed(), model, layers), projecting(self.layers)):
            yield

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _surveyed(self) -> dict[str, LayerMoments]:
        return {name: cut.layer for name, cut in self.layers.items()}

    def _channels(self) -> tuple[int, int]:
        cuts = self.layers.values()
        return sum(cut.channels for cut in cuts), sum(cut.layer.channels for cut in cuts)

    def _table(self) -> Table:
        kept, total = self._channels()
        errors = f"{self.error:.3g} predicted" + (
            "" if self.measured is None else f" and {self.measured:.3g} measured"
        )
        head = [
            f"Cut to {kept:,} of {total:,} channels ({self.share:.1%}), by {self.by}",
            wrap(f"{errors}, as a root mean square of: {source_of(self._surveyed()).output}", "  error   "),
        ]
        rows = [[name, f"{cut.channels:,}", f"{cut.layer.channels:,}"] for name, cut in self.layers.items()]
        words = [f"  {name}: {cut}" for name, cut in self.layers.items()]
        notes = [wrap(note, "  ") for note in (*self._notes, _ON_ITS_DATA)]
        return Table([head, columns([["layer", "kept", "of"], *rows]), words, notes])


def predicted_error(cuts: Mapping[str, LayerProjection], layers: Mapping[str, LayerMoments]) -> float:
    return math.sqrt(sum(cut.squared_error_on(layers[name]) for name, cut in cuts.items()))


def at_random(cut: Cut, actions: Mapping[str, Action]) -> Cut:
    """As many copies, in uniformly random directions: the principal components of noise."""
    noise, layers = np.random.RandomState(0), {}
    for name, own in cut.layers.items():
        frame, device = own.layer.frame, own.layer.activation_sums[0].device
        sites = torch.from_numpy(noise.standard_normal((frame.copies.max(), frame.width, 1))).to(device)
        layer = replace(own.layer, activation_sums=Moment.of(sites, actions[name]).factors())
        layers[name] = LayerProjection(layer, own.kept, "activations")
    return Cut(layers, predicted_error(layers, {name: own.layer for name, own in cut.layers.items()}), "chance")


def projecting(cuts: Mapping[str, LayerProjection]) -> Visit:
    names = {(cut.layer.origin.module, *cut.layer.origin.path): name for name, cut in cuts.items()}

    def change(layer: Layer, leaf: Leaf) -> Callable[[Tensor], Tensor] | None:
        name = names.get((layer.name, *map(str, leaf.path)))
        if name is None:
            return None
        cut, site = cuts[name], _site(name, cuts[name].layer, layer, leaf)
        return None if cut.channels == cut.layer.channels else partial(cut.project, site)

    return replacing(change)


def runner_for(
    surveyed: Mapping[str, LayerMoments], model: Model, spaces: Mapping[str, SpaceLike] | None, **options: Any
) -> Runner:
    """With the surveyed layers chosen. Another model is refused."""
    layers: dict[str, Space | None] = {}
    for origin in (layer.origin for layer in surveyed.values()):
        own = origin.space if origin.channel_axis is None else plain_channels(origin.channel_axis)
        layers[origin.module] = None if origin.is_declared else own
    if strays := by_name(spaces, "layers").keys() - layers.keys():
        raise ValueError(f"layers: {min(strays)!r} was not surveyed. There are {', '.join(map(repr, layers))}.")
    chosen = Options(layers=layers | by_name(spaces, "layers"), wrt=False, **options)
    try:
        runner = Runner(model, chosen)
    except ValueError as error:
        raise ValueError(f"The survey is of another model. {error}") from error
    source_of(surveyed).check_model(runner)
    return runner


def _site(name: str, surveyed: LayerMoments, layer: Layer, leaf: Leaf) -> Site:
    origin, shape = surveyed.origin, tuple(leaf.tensor.shape)
    declared = leaf.feature_type if origin.is_declared else None
    space: Space | None = layer.space or (origin.space if declared is None else as_space(declared))
    if space is None:
        raise ValueError(
            f"The layer {name!r} declares no space, and a survey from a file or a record holds none. "
            f"Pass layers={{{layer.name!r}: space}}."
        )
    if declared is not None and surveyed.frame.group == "SO(3)":
        space = without_parity(space)
    found = f"the shape {shape}"
    with suppress(ValueError):
        site = site_of(space._bind(shape, narrow=True), origin.is_declared)
        frame = frame_of(site.action, site.width(shape))
        if frame.agrees(surveyed.frame):
            return site
        found = f"{frame}, in another basis" if str(frame) == str(surveyed.frame) else str(frame)
    raise ValueError(
        f"The cut was made for another model: its layer {name!r} held {surveyed.frame}, and this one holds "
        f"{found}. Survey this model."
    )
