"""Which copies of each layer are kept, and the model with only those."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float, Inexact, Int
from torch import Tensor

from gbias.common import Constant, GbiasWarning, full_precision, plain_name
from gbias.groups import IrrepNames, irrep_names
from gbias.models import Layer, Leaf, Model, Subject, Visit, hooked, replacing
from gbias.spaces import Action, Site, Space, SpaceLike, Stack, as_space, exact, map_blocks, site_of
from gbias.spectra import WIDEST_DENSE, Moment, Table, columns, frame_of, wrap
from gbias.widths._layer import LayerSurvey
from gbias.widths._weights import are_alike, sample_of

if TYPE_CHECKING:
    from gbias.widths._survey import Survey

_ON_ITS_DATA = (
    "The error is a first-order estimate, for data like the survey's. On other data it may be many times "
    "larger: cut.error_on(gbias.survey(model, other)) tells, and gbias.sweep measures it."
)


@dataclass(frozen=True, eq=False, repr=False)
class LayerCut:
    """One entry of `Cut.layers`. It prints in its framework's words.

    With B a block (d_ρ, copies) at a site, B @ down[label] has the kept copies, and @ up[label] goes back.
    """

    _layer: LayerSurvey
    _kept: Int[np.ndarray, " irreps"]
    _by: str
    _dense: dict[Action, Constant] = field(default_factory=dict)

    @cached_property
    def copies(self) -> dict[str, int]:
        """The number that is kept, by label."""
        frame = self._layer._frame
        return {frame.labels[i]: int(self._kept[i]) for i in frame.order}

    @property
    def channels(self) -> int:
        """The channels that the kept copies have."""
        frame = self._layer._frame
        return int((frame.dims * self._kept) @ frame.shares)

    @cached_property
    def down(self) -> dict[str, Inexact[Tensor, "copies kept"]]:
        """The map into the kept copies, by label. Fold it into the linear layer before."""
        return {self._layer._frame.labels[i]: self._maps[i][0] for i in self._layer._frame.order}

    @cached_property
    def up(self) -> dict[str, Inexact[Tensor, "kept copies"]]:
        """The map back, whose rows have length 1. Fold it into the linear layer after."""
        return {self._layer._frame.labels[i]: self._maps[i][1] for i in self._layer._frame.order}

    def __repr__(self) -> str:
        frame, origin = self._layer._frame, self._layer._origin
        kept = {frame.labels[i]: (self._kept[i], frame.steps[i]) for i in frame.order if self._kept[i]}
        if not origin.terms:
            return " + ".join(f"{count}x{label}" for label, (count, _) in kept.items()) or "nothing"
        terms = [(term, *kept[label]) for label, term in origin.terms.items() if label in kept]
        return origin.separator.join(term.replace("{}", str(n // step)) for term, n, step in terms) or "nothing"

    @cached_property
    def _maps(self) -> list[tuple[Tensor, Tensor]]:
        return [self._layer._maps(irrep, kept, self._by) for irrep, kept in enumerate(self._kept.tolist())]

    @cached_property
    def _dropped(self) -> list[Tensor]:
        """The projectors onto what is dropped, stacked as the blocks are."""
        projectors = iter(down @ up for down, up in self._maps)
        stacks = [torch.stack([next(projectors).to(stack) for _ in stack]) for stack in self._layer._carried]
        return [torch.eye(stack.shape[1], dtype=stack.dtype, device=stack.device) - stack for stack in stacks]

    def _squared_error_on(self, layer: LayerSurvey) -> float:
        """From tr(Q A Qᵀ B), for the projector Q onto what is dropped."""
        triples = zip(*layer._factors, self._dropped, strict=True)
        norms = torch.cat([torch.linalg.matrix_norm(a @ q.to(a) @ b.mH) for a, b, q in triples])
        return layer._coherence * float(norms.cpu().numpy() ** 2 @ (layer._frame.dims * layer._frame.shares))

    def _project(self, site: Site, y: Tensor) -> Tensor:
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
        shares = torch.from_numpy(self._layer._frame.shares).to(x.device).split(sizes)

        def dropped(stacks: list[Stack]) -> list[Tensor]:
            triples = zip(stacks, self._dropped, shares, strict=True)
            return [s.matrices @ (q * share[:, None, None]).to(s.matrices) for s, q, share in triples]

        fields = exact(x).reshape(len(x), -1, *action.shape)
        return (fields - map_blocks(fields, action, dropped, in_full=True)).flatten(1)


@dataclass(frozen=True, eq=False, repr=False)
class Cut:
    """What `Survey.cut` returns. `error` is the predicted root mean square change of the survey's output."""

    layers: dict[str, LayerCut]
    error: float
    by: str
    _survey: Survey

    @property
    def share(self) -> float:
        """Of all the layers' channels, the share that is kept."""
        return sum(each.channels for each in self.layers.values()) / self._survey._channels

    def error_on(self, other: Survey) -> float:
        """`error` for other data. Far above `error`, that data is new.

        Args:
            other: A survey of the same layers on that data.
        """
        self._survey._check_alike(other, needs_all=True)
        return math.sqrt(sum(each._squared_error_on(other.layers[name]) for name, each in self.layers.items()))

    @contextmanager
    def applied(self, model: Model, layers: Mapping[str, SpaceLike] | None = None) -> Iterator[None]:
        """In this block the model runs with each layer projected onto its kept copies, gradients included.

        Args:
            model: The model that was surveyed.
            layers: For a survey from a file, the space of each module that declares none.
        """
        subject = self._survey._subject(Subject, model, layers)
        if not are_alike(self._survey._weights, sample_of(subject.modules.values())):
            warnings.warn(OTHER_WEIGHTS, GbiasWarning, stacklevel=3)
        with hooked(subject, self._visit()):
            yield

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        kept, total = sum(each.channels for each in self.layers.values()), self._survey._channels
        head = [
            f"Cut to {kept:,} of {total:,} channels ({self.share:.1%}), by {self.by}",
            wrap(f"{self.error:.3g}, as a root mean square of: {self._survey.output}", "  error   "),
        ]
        rows = [[name, f"{cut.channels:,}", f"{cut._layer.channels:,}"] for name, cut in self.layers.items()]
        words = [f"  {name}: {cut}" for name, cut in self.layers.items()]
        notes = [wrap(note, "  ") for note in (*self._survey._concerns(), _ON_ITS_DATA)]
        return Table([head, columns([["layer", "kept", "of"], *rows]), words, notes])

    def _at_random(self, actions: Mapping[str, Action]) -> Cut:
        """As many copies, in uniformly random directions: the principal components of noise."""
        noise, layers = np.random.RandomState(0), {}
        for name, cut in self.layers.items():
            frame, device = cut._layer._frame, cut._layer._carried[0].device
            sites = torch.from_numpy(noise.standard_normal((frame.copies.max(), frame.width, 1))).to(device)
            layer = replace(cut._layer, _carried=Moment.of(sites, actions[name]).factors())
            layers[name] = LayerCut(layer, cut._kept, "activations")
        drawn = replace(self, layers=layers, by="chance")
        return replace(drawn, error=drawn.error_on(self._survey))

    def _visit(self) -> Visit:
        origins = {name: cut._layer._origin for name, cut in self.layers.items()}
        names = {(origin.module, *origin.path): name for name, origin in origins.items()}

        def change(layer: Layer, leaf: Leaf) -> Callable[[Tensor], Tensor] | None:
            name = names.get((layer.name, *map(str, leaf.path)))
            if name is None:
                return None
            cut, site = self.layers[name], _site(name, self.layers[name]._layer, layer, leaf)
            return None if cut.channels == cut._layer.channels else partial(cut._project, site)

        return replacing(change)


OTHER_WEIGHTS = (
    "This model's weights are not those that were surveyed. A cut fits one model at one time, since another "
    "keeps other things in each copy. Survey this model."
)


def _site(name: str, surveyed: LayerSurvey, layer: Layer, leaf: Leaf) -> Site:
    origin, shape = surveyed._origin, tuple(leaf.tensor.shape)
    declared = leaf.feature_type if origin.is_declared else None
    space: Space | None = layer.space or (origin.space if declared is None else as_space(declared))
    if space is None:
        raise ValueError(
            f"The layer {name!r} declares no space, and a survey from a file or a record holds none. "
            f"Pass layers={{{layer.name!r}: space}}."
        )
    found = f"the shape {shape}"
    try:
        site = site_of(space._bind(shape, narrow=True), origin.is_declared)
        frame = frame_of(site.action, site.width(shape))
        if frame.agrees(surveyed._frame):
            return site
        found = str(frame) + ", in another basis" * (str(frame) == str(surveyed._frame))
    except ValueError:
        pass
    raise ValueError(
        f"The cut was made for another model: its layer {name!r} held {surveyed._frame}, and this one holds "
        f"{found}. Survey this model."
    )


def choose(
    layers: Mapping[str, LayerSurvey], keep: float, error: float | None, by: str, drop: IrrepNames | None
) -> tuple[dict[str, LayerCut], float]:
    """One threshold over all layers. A real irrep is kept or dropped whole, with both of its complex parts."""
    is_dropped, parts = _named(layers, drop), []
    for name, layer in layers.items():
        frame, (values, costs) = layer._frame, layer._ranked(by)
        owners = np.repeat(np.arange(len(frame.labels)), frame.copies)
        places = np.arange(len(owners)) - (frame.copies.cumsum() - frame.copies)[owners]
        leads = (frame.shares[owners] > 0) & (places % frame.steps[owners] == 0)
        sizes = (frame.dims * frame.steps * frame.shares)[owners]
        values = np.where(is_dropped[name][owners], -1, values)
        parts.append([each[leads] for each in (values, sizes, costs * sizes, owners)])
    values, sizes, costs, _ = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-values, kind="stable")
    errors = np.sqrt(np.append(costs[order][::-1].cumsum()[::-1], 0))  # by the number that is kept
    count = min(int((values >= 0).sum()), int((sizes[order].cumsum() <= keep * sizes.sum() + 1e-9).sum()))
    if error is not None:
        if errors[count] > error:
            raise ValueError(
                f"drop= alone has an error of {errors[count]:.3g}, which is more than error={error}."
            )
        count = int((errors > error).sum())
    is_kept, cuts = np.split(order.argsort() < count, np.cumsum([len(part[0]) for part in parts])), {}
    for (name, layer), (*_, owners), chosen in zip(layers.items(), parts, is_kept, strict=False):
        frame = layer._frame
        kept = np.bincount(owners[chosen], minlength=len(frame.labels)) * frame.steps
        cuts[name] = LayerCut(layer, np.where(frame.shares > 0, kept, kept[frame.partners]), by)
    return cuts, float(errors[count])


def _named(layers: Mapping[str, LayerSurvey], names: IrrepNames | None) -> dict[str, np.ndarray]:
    """For each layer, the irreps that are named, or whose conjugates are. A number is a degree."""
    found = {name: np.zeros(len(layer._frame.labels), dtype=bool) for name, layer in layers.items()}
    for each in [] if names is None else irrep_names(names):
        spelled, is_known = plain_name(str(getattr(each, "label", each))), False
        for name, layer in layers.items():
            frame = layer._frame
            hits = np.array([spelled in _spellings(label) for label in frame.labels])
            found[name] |= hits | (hits[frame.partners] & (frame.partners >= 0))
            is_known |= bool(hits.any())
        if not is_known:
            labels = list(dict.fromkeys(label for layer in layers.values() for label in layer.dims))
            raise ValueError(f"drop: no layer holds {each!r}. The labels are {', '.join(labels[:12])}.")
    return found


def _spellings(label: str) -> list[str]:
    degree = re.fullmatch(r"(?:[a-z]=-?|E|irrep_(?:\d,)?)?([\d/]+)[eo*]?", label)
    return [plain_name(label), *([degree[1]] if degree else [])]
