"""Networks of cross-correlations, computed in Fourier space."""

from collections.abc import Set

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, Constant, Device, as_tensor, one_of, positive_number, to_working_dtype
from gbias.fourier import Coordinates, RealTransform
from gbias.groups import FiniteGroup, as_finite_group, cyclic
from gbias.linear._algebra import compose, correlate
from gbias.linear._network import Network, Predictor, Signals, Weights, flatten
from gbias.linear._prices import Prices
from gbias.linear._vectors import InSpace, OnGroup, Vectors, vectors_in, vectors_on
from gbias.spaces import SpaceLike


class GCNN(Network):
    """A group-convolutional network, ⟨x ⋆ w_1 ⋆ ⋯ ⋆ w_{L-1}, w_L⟩, where (g ⋆ h)(u) = Σ g(uv) h(v).

    It takes signals (..., *grid_shape), with an axis of channels first if there are several. On a band-limited
    group the sums are integrals, the layers are linear, and the filters are held in Fourier space.

    In any other space each hidden channel is a copy of that space, and each hidden layer may be any equivariant
    linear map. The squared length of its weights is that of its matrix over |G|, as for a correlation.

    Args:
        group: A group or its name, or any other space. One that takes any size needs `.bind(x.shape)`.
        depth: L, the number of layers.
        channels: The number of hidden channels. By default there are enough for any linear predictor.
        in_channels: The number of input channels.
        classes: Two classes have one output, and more have one each.
        outputs: The number of outputs, in place of `classes`, for regression.
        relu: Whether a ReLU follows each correlation.
        pooling: With `relu`, replaces the inner product by a mean over the group and a linear map of the
            channels, which makes the network invariant. The default is then four channels, since one has only
            one sign.
        support: The indices of the elements on which w_1 to w_{L-1} may be non-zero.
        filters: Where the parameters are held, "group" or "fourier". Descent takes the same steps on either.
        init_scale: The root mean square length of each output's Gaussian initial weights.
        initial_gap: On an abelian group, a λ > 0 with which the start meets the condition of Theorem 5.3. Each
            hidden filter keeps its phases, and gets the last one's power plus λ.
        seed: Fixes the initial weights. Without one they come from torch's global random stream.
        dtype: The weights' dtype.
        device: The weights' device.

    Examples:
        >>> import torch
        >>> from gbias import groups, linear
        >>> model = linear.GCNN(groups.dihedral(4), depth=3, seed=0)
        >>> x = torch.ones(5, 8)
        >>> torch.allclose(model(x), x @ model.linearization(), atol=1e-6)
        True
    """

    _descended_to: Tensor | None = None
    """The weights that `train` reached from a start that met the condition of Theorem 5.3."""

    def __init__(
        self,
        group: SpaceLike,
        depth: int = 3,
        *,
        channels: int | None = None,
        in_channels: int = 1,
        classes: int = 2,
        outputs: int | None = None,
        relu: bool = False,
        pooling: bool = False,
        support: ArrayLike | Set[int] | None = None,
        filters: str | None = None,
        init_scale: float = 1.0,
        initial_gap: float | None = None,
        seed: int | None = None,
        dtype: torch.dtype | None = None,
        device: Device | None = None,
    ) -> None:
        super().__init__(vectors_in(group), depth, channels, in_channels, classes, outputs, relu, pooling)
        self._domain_vectors = self._choose_domain()
        size, usual = self._vectors.size, "group" if isinstance(self._vectors, OnGroup) else "fourier"
        self.filters = one_of(usual if filters is None else filters, ("group", "fourier"), "filters")
        for option, is_used in (("relu", self.relu), ("support", support is not None)):
            if is_used:
                self._finite_group(f"A G-CNN with {option}=")
        if self.filters == "group":
            self._finite_group('filters="group"')
        self.support = None if support is None else _read_support(support, size)
        if self.support is not None and self.filters == "fourier":
            raise ValueError('A bounded support is a property of filters on the group. Use filters="group".')
        self._support = Constant(np.array(self.support or (), dtype=np.int64))
        *hidden, last = self._layer_channels()
        width = self._fourier.maps.size if isinstance(self._vectors, InSpace) else size
        shapes = [(*pair, len(self.support or range(width))) for pair in hidden]
        self._draw_weights([*shapes, last if self.pooling else (*last, size)], init_scale, seed, dtype, device)
        if self.filters == "fourier":
            # Its key keeps these weights from loading as filters on the group, whose shapes are the same.
            self.register_buffer("held_in_fourier_space", torch.empty(0, device=device))
            # The same seed then gives the same network, wherever it is held.
            with torch.no_grad():
                for weight in self._filters_among(list(self.weights)):
                    weight.copy_(self._domain_vectors.to_fourier(weight.double()))
        if initial_gap is not None:
            self._open_gap(positive_number(initial_gap, "initial_gap"))

    def signals(self) -> list[Tensor]:
        """The filters w_1, w_2, ... as signals, each (out, in, *grid_shape). Pooling has no w_L."""
        if isinstance(self._vectors, InSpace):
            raise ValueError(
                f"The layers on {self.space.name} are matrices on the copies of each irrep, and no signals. "
                "Use features(x) or linearization()."
            )
        filters = self._filters_among(list(self.weights))
        if self.filters == "fourier":
            return [self._fourier.signal(to_working_dtype(w)).to(w.dtype) for w in filters]
        return self._padded(filters)

    def extra_repr(self) -> str:
        held = ', filters="fourier"' if self.filters == "fourier" else ""
        return super().extra_repr() + held + (f", support={self.support}" if self.support else "")

    def _choose_domain(self) -> Vectors:
        """The space in which the layers are equivariant."""
        return self._vectors

    def _finite_group(self, purpose: str) -> FiniteGroup:
        if isinstance(self._vectors, InSpace):
            raise ValueError(f"{purpose} needs signals on a finite group, received {self.space.name}.")
        return as_finite_group(self.group, purpose)

    def _correlates_over_its_group(self) -> bool:
        return True

    def _assumptions(self) -> dict[str, bool]:
        is_on_group = not isinstance(self._vectors, InSpace)
        assumptions = super()._assumptions() | {
            "a G-CNN over the group": is_on_group and self._correlates_over_its_group(),
            "full-width filters": self._is_full_width(),
        }
        if self.depth == 2 and self._had_a_gap([weight.detach() for weight in self.weights]):
            del assumptions["depth above 2"]
            assumptions["the start of Theorem 5.3"] = True
        return assumptions

    def _prices(self) -> Prices | str:
        if self.depth > 1 and not self._is_full_width():
            return "narrow filters tie the irreps together"
        if self.depth > 1 and not self._correlates_over_its_group():
            return "the layers are equivariant under another group"
        return Prices.of_the_paper(self._vectors.fourier, self.depth)

    def _is_full_width(self) -> bool:
        return self.support is None or len(self.support) == self._vectors.size

    def _outside_theorem_5_3(self) -> str | None:
        if self.relu or self.depth < 2 or max(self._layer_channels()) > (1, 1):
            return "Theorem 5.3 is about a linear GCNN with one channel, two classes and depth 2 or more."
        if isinstance(self._vectors, InSpace) or any(section.dim > 1 for section in self._fourier.sections):
            return f"Theorem 5.3 is about signals on abelian groups, received {self.space.name}. Use certify."
        return None

    def _powers(self, weights: Weights) -> Float[Tensor, "depth frequencies"]:
        """|F w_l|², for the unitary transform F of (6)."""
        filters = torch.stack(self._coordinates(self._for_descent([weight.double() for weight in weights])))
        return torch.cat(self._fourier.blocks(filters), dim=1).abs().square().flatten(1) / self._fourier.mass

    def _had_a_gap(self, weights: Weights) -> bool:
        """Whether these weights meet the condition of Theorem 5.3, or were trained from some that did."""
        if self._outside_theorem_5_3():
            return False
        if self._descended_to is not None and self._descended_to.equal(flatten(weights).cpu().float()):
            return True
        powers = self._powers(weights)
        return bool((powers[:-1] - powers[-1]).min() > torch.finfo(weights[0].dtype).eps * powers.max())

    def _note_descent(self, start: Weights) -> None:
        """The gap that descent keeps is lost in round-off once the weights have grown."""
        self._descended_to = (
            flatten(list(self.weights)).detach().cpu().float() if self._had_a_gap(start) else None
        )

    @torch.no_grad()
    def _open_gap(self, gap: float) -> None:
        """Keeps the hidden filters' phases, and gives them the last one's power plus the gap."""
        if reason := self._outside_theorem_5_3():
            raise ValueError(f"{reason} Leave initial_gap out.")
        if self.support is not None:
            raise ValueError("Theorem 5.3 is about full-width filters. Leave support or initial_gap out.")
        *hidden, last = self._double_weights()
        sizes = [(b.abs().square() + gap * self._fourier.mass).sqrt() for b in self._fourier.blocks(last)]
        lifted = (
            [b.sgn() * size for b, size in zip(self._fourier.blocks(w), sizes, strict=True)] for w in hidden
        )
        self._load([*map(self._fourier.from_blocks, lifted), last])

    @property
    def _fourier(self) -> RealTransform:
        return self._domain_vectors.fourier

    def _predictor(self, x: Signals) -> Predictor:
        first = self._domain_vectors.to_fourier(x)

        def predict(weights: Weights) -> Tensor:
            if not self.relu:
                return first.flatten(-2) @ compose(self._fourier, self._coordinates(weights)).flatten(-2).mT
            hidden = self._correlations(weights, first)
            if self.pooling:
                return self._pooled_outputs(weights[-1], hidden)
            return hidden.flatten(-2) @ self._fourier.signal(self._coordinates(weights)[-1]).flatten(-2).mT

        return predict

    def _hidden(self, weights: Weights, x: Signals) -> Tensor:
        return self._correlations(weights, self._domain_vectors.to_fourier(x)) if self.depth > 1 else x

    def _shown(self, hidden: Tensor) -> Tensor:
        return self._vectors.to_signal(hidden)

    def _linearize(self, weights: Weights) -> Tensor:
        return self._domain_vectors.from_fourier(compose(self._fourier, self._coordinates(weights)))

    def _correlations(self, weights: Weights, x: Coordinates) -> Signals:
        *earlier, last = self._coordinates(weights)[: self.depth - 1]
        for filters in earlier:
            x = correlate(self._fourier, x, filters)
            if self.relu:
                x = self._fourier.coordinates(self._fourier.signal(x).relu())
        hidden = self._domain_vectors.from_fourier(correlate(self._fourier, x, last))
        return hidden.relu() if self.relu else hidden

    def _for_descent(self, weights: Weights) -> Weights:
        """Full-width filters descend in Fourier space, which spares each step their transforms."""
        if self.support is not None or self.filters == "fourier":
            return weights
        filters = self._filters_among(weights)
        return [*map(self._fourier.coordinates, filters), *weights[len(filters) :]]

    def _from_descent(self, weights: Weights) -> Weights:
        if self.support is not None or self.filters == "fourier":
            return weights
        filters = self._filters_among(weights)
        return [*map(self._fourier.signal, filters), *weights[len(filters) :]]

    def _coordinates(self, weights: Weights) -> list[Coordinates]:
        filters = self._filters_among(weights)
        return filters if self.support is None else list(map(self._fourier.coordinates, self._padded(filters)))

    def _from_coordinates(self, filters: Weights) -> Weights:
        """Undoes `_coordinates` for full-width filters, whose support may list the elements in any order."""
        if self.support is None:
            return filters
        *hidden, last = map(self._fourier.signal, filters)
        return [*(w.index_select(-1, self._support.like(w)) for w in hidden), last]

    def _filters_among(self, weights: Weights) -> list[Tensor]:
        return list(weights[:-1] if self.pooling else weights)

    def _padded(self, filters: list[Tensor]) -> list[Tensor]:
        if self.support is None:
            return filters
        bounded = [
            w.new_zeros(*w.shape[:-1], self._vectors.size).index_copy(-1, self._support.like(w), w)
            for w in filters[: self.depth - 1]
        ]
        return bounded + filters[self.depth - 1 :]


class CNN(GCNN):
    """The paper's baseline: a G-CNN over the cyclic group of G's order. Its figures are taken under G.

    Args:
        group: As for `GCNN`.
        depth: As for `GCNN`.
        channels: As for `GCNN`.
        in_channels: As for `GCNN`.
        classes: As for `GCNN`.
        outputs: As for `GCNN`.
        relu: As for `GCNN`.
        pooling: As for `GCNN`.
        support: As for `GCNN`.
        filters: As for `GCNN`.
        init_scale: As for `GCNN`.
        initial_gap: As for `GCNN`.
        seed: As for `GCNN`.
        dtype: As for `GCNN`.
        device: As for `GCNN`.

    Examples:
        >>> import torch
        >>> from gbias import linear
        >>> linear.CNN("D4", depth=2)(torch.ones(5, 8)).shape
        torch.Size([5])
    """

    def _choose_domain(self) -> Vectors:
        return vectors_on(cyclic(self._finite_group("The cyclic CNN").order))

    def _correlates_over_its_group(self) -> bool:
        group = self._finite_group("The cyclic CNN")
        elements = np.arange(group.order)
        return np.array_equal(group._multiply(np.array(1 % group.order), elements), np.roll(elements, -1))


def _read_support(support: ArrayLike | Set[int], order: int) -> tuple[int, ...]:
    listed = sorted(support) if isinstance(support, set | frozenset | range) else support
    indices = as_tensor(listed, "support")
    if indices.dtype == torch.bool and indices.shape == (order,):
        indices = indices.nonzero()[:, 0]
    elements = indices.tolist() if indices.ndim == 1 else []
    if not elements or len(set(elements)) < len(elements) or not all(e in range(order) for e in elements):
        raise ValueError(
            f"support must list indices of elements from 0 to {order - 1}, each once, such as "
            f"[G.identity, *G.generators], or be a mask of length {order}. Received {support!r:.80}."
        )
    return tuple(map(int, elements))
