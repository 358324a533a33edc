"""How `gbias.shrink` narrows e3nn's layers. Each gets the normalisation that its constructor would give it."""

import copy
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from e3nn import nn, o3
from torch import Tensor
from torch.nn import Module, Parameter

from gbias.rules import Block, Field, LinearRule, RadialRule, Rule, Tie, mask

Kept = Collection[Hashable]


def _fields(irreps: o3.Irreps, side: str = "") -> list[Field]:
    """A label is (side, entry, copy). Scalars never vanish, since gates and constructors need them."""
    return [
        Field((side, entry, copy), str(irrep), irrep.dim, is_needed=str(irrep) == "0e")
        for entry, (count, irrep) in enumerate(irreps)
        for copy in range(count)
    ]


def _narrowed(irreps: o3.Irreps, channels: Tensor) -> tuple[o3.Irreps, dict[int, int]]:
    """The irreps whose channels are kept, and the new place of each entry that is left."""
    counts = [
        int(channels[part].sum()) // irrep.dim for part, (_, irrep) in zip(irreps.slices(), irreps, strict=True)
    ]
    entries = [entry for entry, count in enumerate(counts) if count]
    return o3.Irreps([(counts[e], irreps[e].ir) for e in entries]), {
        e: place for place, e in enumerate(entries)
    }


def _channels(irreps: o3.Irreps, entry: int) -> Tensor:
    return torch.arange(irreps.dim)[irreps.slices()[entry]].view(irreps[entry].mul, irreps[entry].ir.dim)


def _rows(x: Tensor, leading: Sequence[int], sites: Tensor) -> Tensor:
    return x.expand(*leading, -1).reshape(-1, x.shape[-1])[sites]


def _blank(module: Any) -> Any:
    """Of the same class, for a base class's constructor."""
    return object.__new__(type(module))


def _like(small: Any, module: Module) -> Any:
    """Constants are computed in the default dtype, and their signs differ between versions.

    So keep the old ones.
    """
    tensor = next((x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point()), None)
    small, old = small if tensor is None else small.to(tensor), dict(module.named_buffers())
    for name, buffer in small.named_buffers():
        if "w3j" in name and name in old:
            buffer.copy_(old[name])
    return small


class _Irreps(Rule):
    input_axis = output_axis = -1


class _Linear(_Irreps, LinearRule):
    output_masks = ("output_mask",)

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs, self.outputs = [_fields(module.irreps_in, "in")], [_fields(module.irreps_out, "out")]
        self.blocks, self.paths = [], []
        ends = list(itertools.accumulate(math.prod(path.path_shape) for path in module.instructions))
        for entry, (count, _) in enumerate(module.irreps_out):
            paths = [
                (p, end)
                for p, end in zip(module.instructions, ends, strict=True)
                if p.i_out == entry and all(p.path_shape)
            ]
            if paths:
                indices = [torch.arange(end - math.prod(p.path_shape), end).view(-1, count) for p, end in paths]
                inputs: list[tuple[Hashable, ...]] = []
                for path, _ in paths:
                    inputs += (
                        [()] if path.i_in < 0 else [(("in", path.i_in, u),) for u in range(path.path_shape[0])]
                    )
                scales = [p.path_weight for (p, _), index in zip(paths, indices, strict=True) for _ in index]
                scale = torch.tensor(scales, dtype=torch.float64)[:, None]
                outputs = [("out", entry, w) for w in range(count)]
                self.blocks.append(
                    Block(inputs, outputs, _channels(module.irreps_out, entry), torch.cat(indices), scale)
                )
                self.paths.append(
                    [None if p.i_in < 0 else _channels(module.irreps_in, p.i_in).T for p, _ in paths]
                )

    def features(self, inputs: Sequence[Tensor], sites: Tensor) -> list[Tensor]:
        x = _rows(inputs[0], inputs[0].shape[:-1], sites)
        return [
            torch.cat(
                [x.new_ones(len(x), 1, 1) if channels is None else x[:, channels] for channels in paths], dim=2
            )
            for paths in self.paths
        ]

    def built(self, kept: Kept) -> Module:
        module: Any = self.module
        irreps_in, reads = _narrowed(module.irreps_in, mask(self.inputs[0], kept))
        irreps_out, writes = _narrowed(module.irreps_out, mask(self.outputs[0], kept))
        paths = [
            (reads[p.i_in], writes[p.i_out])
            for p in module.instructions
            if p.i_in in reads and p.i_out in writes
        ]
        biases = [any(p.i_in < 0 and p.i_out == entry for p in module.instructions) for entry in writes]
        weights = {
            (p.i_out, round(p.path_weight, 9)) for p in module.instructions if p.i_in >= 0 and all(p.path_shape)
        }
        normalization = "path" if len(weights) > len(dict(weights)) else "element"
        small = _blank(module)
        o3.Linear.__init__(
            small, irreps_in, irreps_out, instructions=paths, biases=biases, path_normalization=normalization
        )
        return _like(small, module)


class _Product(_Irreps):
    """What the kinds of tensor product share."""

    output_masks = ("output_mask",)
    extra_work = 3

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.paths = [path for path in module.instructions if all(path.path_shape)]
        self.inputs = [_fields(module.irreps_in1, "left"), _fields(module.irreps_in2, "right")]
        self.outputs = [_fields(module.irreps_out, "out")]

    def built(self, kept: Kept) -> Module:
        module: Any = self.module
        irreps, places = zip(
            _narrowed(module.irreps_in1, mask(self.inputs[0], kept)),
            _narrowed(module.irreps_in2, mask(self.inputs[1], kept)),
            _narrowed(module.irreps_out, mask(self.outputs[0], kept)),
            strict=True,
        )
        options = self._normalisation()
        paths = [
            (
                *(new[old] for new, old in zip(places, path[:3], strict=True)),
                *path[3:5],
                1.0 if options else path.path_weight**2,
            )
            for path in module.instructions
            if all(old in new for new, old in zip(places, path[:3], strict=True))
        ]
        small = _blank(module)
        o3.TensorProduct.__init__(
            small,
            *irreps,
            paths,
            internal_weights=module.internal_weights,
            shared_weights=module.shared_weights,
            **options or {"irrep_normalization": "none", "path_normalization": "none"},
        )
        return _like(small, module)

    def _normalisation(self) -> dict[str, str] | None:
        """The arguments, which are not stored, that give the paths' weights. None keeps those as they are."""
        module: Any = self.module
        for by_irrep, by_path in itertools.product(("component", "norm", "none"), ("element", "path")):
            expected = []
            for path in self.paths:
                sizes = [math.prod(p.path_shape[:2]) for p in module.instructions if p.i_out == path.i_out]
                fan_in = sum(sizes) if by_path == "element" else math.prod(path.path_shape[:2]) * len(sizes)
                left, right, out = self.irreps_of(path)
                expected.append(
                    {"component": out.dim, "norm": left.dim * right.dim, "none": 1}[by_irrep] / fan_in
                )
            if all(math.isclose(p.path_weight**2, e) for p, e in zip(self.paths, expected, strict=True)):
                return {"irrep_normalization": by_irrep, "path_normalization": by_path}
        return None

    def irreps_of(self, path: Any) -> tuple[o3.Irrep, o3.Irrep, o3.Irrep]:
        module: Any = self.module
        return (
            module.irreps_in1[path.i_in1].ir,
            module.irreps_in2[path.i_in2].ir,
            module.irreps_out[path.i_out].ir,
        )


class _FullProduct(_Product, LinearRule):
    """Every pair of copies feeds every output, through the layer's own weights."""

    second_side = "right"

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.blocks, self.terms = [], []
        buffers = {name.rpartition(".")[2]: buffer for name, buffer in module.named_buffers()}
        ends = list(itertools.accumulate(math.prod(path.path_shape) for path in self.paths))
        for entry, (count, _) in enumerate(module.irreps_out):
            paths = [(path, end) for path, end in zip(self.paths, ends, strict=True) if path.i_out == entry]
            if not paths:
                continue
            index = torch.cat(
                [torch.arange(end - math.prod(p.path_shape), end).view(-1, count) for p, end in paths]
            )
            pairs = [(p, u, v) for p, _ in paths for u, v in self._pairs(p)]
            inputs = [(("left", p.i_in1, u), (self.second_side, p.i_in2, v)) for p, u, v in pairs]
            scale = torch.tensor([p.path_weight for p, _, _ in pairs], dtype=torch.float64)[:, None]
            outputs = [("out", entry, w) for w in range(count)]
            self.blocks.append(Block(inputs, outputs, _channels(module.irreps_out, entry), index, scale))
            terms = []
            for path, _ in paths:
                degrees = [irrep.l for irrep in self.irreps_of(path)]
                symbol = buffers.get(
                    "_w3j_{}_{}_{}".format(*degrees), o3.wigner_3j(*degrees, dtype=torch.float64)
                )
                left, right = torch.tensor(self._pairs(path)).T
                channels = (
                    _channels(module.irreps_in1, path.i_in1)[left],
                    _channels(module.irreps_in2, path.i_in2)[right],
                )
                terms.append((*channels, symbol))
            self.terms.append(terms)

    def _pairs(self, path: Any) -> list[tuple[int, int]]:
        module: Any = self.module
        left, right = range(module.irreps_in1[path.i_in1].mul), range(module.irreps_in2[path.i_in2].mul)
        if path.connection_mode == "uuw":
            return [(u, u) for u in left]
        return [(u, v) for u in left for v in right if path.connection_mode == "uvw" or u < v]

    def features(self, inputs: Sequence[Tensor], sites: Tensor) -> list[Tensor]:
        leading = torch.broadcast_shapes(inputs[0].shape[:-1], inputs[1].shape[:-1])
        x, y = (_rows(each, leading, sites) for each in inputs[:2])
        return [
            torch.cat([torch.einsum("sfi,ijk,sfj->skf", x[:, u], c.to(x), y[:, v]) for u, v, c in terms], 2)
            for terms in self.terms
        ]


class _Square(_FullProduct):
    second_side = "left"

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs = self.inputs[:1]

    def features(self, inputs: Sequence[Tensor], sites: Tensor) -> list[Tensor]:
        return super().features([inputs[0], inputs[0]], sites)

    def built(self, kept: Kept) -> Module:
        module: Any = self.module
        small, sides = (
            _blank(module),
            ((module.irreps_in, self.inputs[0]), (module.irreps_out, self.outputs[0])),
        )
        o3.TensorSquare.__init__(small, *(_narrowed(irreps, mask(fields, kept))[0] for irreps, fields in sides))
        return _like(small, module)


class _RadialProduct(_Product, RadialRule):
    """The same, with weights from a radial network. The second input keeps its width."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        right = [replace(field, label="right") for field in self.inputs[1]]
        weights = [
            Field(("weight", place, u, w), follows=(("left", path.i_in1, u), ("out", path.i_out, w)))
            for place, path in enumerate(self.paths)
            for u, _, w in itertools.product(*map(range, path.path_shape))
        ]
        self.inputs = [self.inputs[0], right, weights]
        self.entries = [entry for entry, (count, _) in enumerate(module.irreps_in1) if count]
        self.blocks = []
        for entry in self.entries:
            labels = [("left", entry, u) for u in range(module.irreps_in1[entry].mul)]
            self.blocks.append(
                Block([(u,) for u in labels], labels, _channels(module.irreps_in1, entry), torch.empty(0))
            )

    def features(self, inputs: Sequence[Tensor], sites: Tensor) -> list[Tensor]:
        x = _rows(inputs[0], torch.broadcast_shapes(*(each.shape[:-1] for each in inputs)), sites)
        return [x[:, block.channels.T] for block in self.blocks]

    def gradients(self, inputs: Sequence[Tensor], sites: Tensor, gradient: Tensor) -> list[Tensor]:
        x, *others = (
            _rows(each, torch.broadcast_shapes(*(x.shape[:-1] for x in inputs)), sites) for each in inputs
        )
        with torch.enable_grad():
            (in_input,) = torch.autograd.grad(self.module(x.requires_grad_(), *others), x, gradient)
        return super().gradients(inputs, sites, in_input)

    def folded(self, weights: Tensor, mixings: Sequence[Tensor], kept: Kept) -> Tensor:
        entries = [e for e, block in zip(self.entries, self.blocks, strict=True) if block.select(kept)[0]]
        small: Any = self.built(kept)
        new_paths, parts = iter(small.instructions), []
        for path, part in zip(
            self.paths, weights.split([math.prod(p.path_shape) for p in self.paths], 1), strict=True
        ):
            outputs = [w for w in range(path.path_shape[2]) if ("out", path.i_out, w) in kept]
            if outputs and path.i_in1 in entries:
                mixing = mixings[entries.index(path.i_in1)] * path.path_weight / next(new_paths).path_weight
                parts.append(
                    torch.einsum("tu,huvw->htvw", mixing, part.unflatten(1, path.path_shape)[..., outputs])
                )
        return torch.cat([part.flatten(1) for part in parts], dim=1)


class _ChannelProduct(_Product):
    """Each path takes a copy of the first input to a copy of the output, as in a convolution."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        # Paths into one entry of the output tie their inputs, and so do the two sides of an elementwise path.
        self.names: dict[tuple[str, int], Hashable] = {}
        sources: dict[int, tuple[str, int]] = {}
        for path in self.paths:
            source = sources.setdefault(path.i_out, ("left", path.i_in1))
            self._tie(source, ("left", path.i_in1))
            if path.connection_mode == "uuu":
                self._tie(source, ("right", path.i_in2))
        tied = {("right", path.i_in2) for path in self.paths if path.connection_mode == "uuu"}

        def label(side: str, entry: int, copy: int) -> Hashable:
            if side == "right" and (side, entry) not in tied:
                return "right"
            return self.names.get((side, entry), (side, entry)), copy

        self.inputs = [[replace(f, label=label(*f.label)) for f in fields] for fields in self.inputs]  # type: ignore[misc]
        made = []
        for field in self.outputs[0]:
            _, entry, u = field.label  # type: ignore[misc]
            made.append(replace(field, follows=(label(*sources[entry], u),)) if entry in sources else field)  # type: ignore[has-type]
        self.outputs = [made]
        self.weight_fields = [
            Field(("out", path.i_out, u), size=math.prod(path.path_shape[1:]))
            for path in self.paths
            if path.has_weight
            for u in range(path.path_shape[0])
        ]
        if self.weight_fields and not module.internal_weights:
            self.inputs = [*self.inputs, self.weight_fields]

    def _tie(self, first: tuple[str, int], second: tuple[str, int]) -> None:
        kept, merged = self.names.setdefault(first, first), self.names.setdefault(second, second)
        self.names = {entry: kept if name == merged else name for entry, name in self.names.items()}

    def _normalisation(self) -> None:
        """That of these paths does not depend on the number of copies."""

    def narrowed(self, kept: Kept) -> Module:
        small = self.built(kept)
        if isinstance(weight := self.module.weight, Parameter):
            small.weight = Parameter(weight.detach()[mask(self.weight_fields, kept)])
        return small


def _product_rule(module: Any) -> Rule | None:
    modes = {path.connection_mode for path in module.instructions}
    if modes <= {"uvw"} and all(path.has_weight for path in module.instructions):
        if module.internal_weights:
            return _FullProduct(module)
        return None if module.shared_weights else _RadialProduct(module)
    sides = [{p.i_in2 for p in module.instructions if p.connection_mode == mode} for mode in ("uvu", "uuu")]
    return _ChannelProduct(module) if modes <= {"uvu", "uuu"} and not sides[0] & sides[1] else None


def _narrowed_activation(module: Any, channels: Tensor) -> tuple[o3.Irreps, list[Any]]:
    """The arguments of its constructor, which normalises each function."""
    irreps, entries = _narrowed(module.irreps_in, channels)
    return irreps, [getattr(module.acts[entry], "f", None) for entry in entries]


class _Activation(_Irreps):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs, self.outputs = [_fields(module.irreps_in)], [_fields(module.irreps_out)]

    def narrowed(self, kept: Kept) -> Module:
        small = _blank(self.module)
        nn.Activation.__init__(small, *_narrowed_activation(self.module, mask(self.inputs[0], kept)))
        return small


class _Gate(_Irreps):
    """A label is the place of a field in the output, and a gate has that of its field."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        fields = [replace(field, label=place) for place, field in enumerate(_fields(module.irreps_out))]
        scalars, gated = fields[: module.irreps_scalars.num_irreps], fields[module.irreps_scalars.num_irreps :]
        self.parts = scalars, [replace(field, size=1) for field in gated], gated
        owners: dict[int, Hashable] = {}
        # The layer sorts its input by irrep, so see where it takes each channel.
        for part, channels in zip(
            self.parts, module.sc(torch.arange(module.irreps_in.dim).double()), strict=True
        ):
            owners |= dict(
                zip(channels.long().tolist(), (f.label for f in part for _ in range(f.size)), strict=True)
            )
        inputs = _fields(module.irreps_in)
        starts = itertools.accumulate((field.size for field in inputs), initial=0)
        self.inputs = [
            [replace(f, label=owners[at], is_needed=False) for f, at in zip(inputs, starts, strict=False)]
        ]
        self.outputs = [fields]

    def narrowed(self, kept: Kept) -> Module:
        module: Any = self.module
        scalars, gates, gated = (mask(part, kept) for part in self.parts)
        small = _blank(module)
        nn.Gate.__init__(
            small,
            *_narrowed_activation(module.act_scalars, scalars),
            *_narrowed_activation(module.act_gates, gates),
            _narrowed(module.irreps_gated, gated)[0],
        )
        return _like(small, module)


class _Copywise(_Irreps):
    """Norms, their activations, batch norms and dropout."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.irreps = module.irreps if isinstance(module, nn.BatchNorm | nn.Dropout) else module.irreps_in
        self.inputs = self.outputs = [_fields(self.irreps)]
        if isinstance(module, o3.Norm):
            self.outputs = [[Field(field.label, "0e") for field in self.inputs[0]]]

    def narrowed(self, kept: Kept) -> Module:
        module: Any = self.module
        small, irreps = _blank(module), _narrowed(self.irreps, mask(self.inputs[0], kept))[0]
        if isinstance(module, nn.NormActivation):
            arguments = module.scalar_nonlinearity, module.normalize, module.epsilon, module.bias
            nn.NormActivation.__init__(small, irreps, *copy.deepcopy(arguments))
        else:
            kind = next(kind for kind in (nn.BatchNorm, nn.Dropout, o3.Norm) if isinstance(module, kind))
            names = (
                "eps",
                "momentum",
                "affine",
                "reduce",
                "instance",
                "include_bias",
                "normalization",
                "p",
                "squared",
            )
            kind.__init__(
                small, irreps, **{name: getattr(module, name) for name in names if hasattr(module, name)}
            )
        small = _like(small, module)
        for name in ("weight", "biases", "running_var", "bias", "running_mean"):
            if isinstance(old := getattr(module, name, None), Tensor):
                owners = [f for f in self.inputs[0] if f.kind == "0e" or name not in ("bias", "running_mean")]
                getattr(small, name).data.copy_(old[[field.label in kept for field in owners]])
        return small


class _RadialLayer(_Irreps, LinearRule):
    """One of a `FullyConnectedNet`. It is fitted before its activation."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        reads, writes = module.weight.shape
        self.is_output_linear = module.act is None
        self.inputs, self.outputs = (
            [[Field(("in", u)) for u in range(reads)]],
            [[Field(w) for w in range(writes)]],
        )
        self.scale = (reads * module.var_in / (module.var_out if module.act is None else 1)) ** -0.5
        inputs, index = (
            [(field.label,) for field in self.inputs[0]],
            torch.arange(reads * writes).view(reads, writes),
        )
        self.blocks = [Block(inputs, range(writes), torch.arange(writes)[:, None], index, self.scale)]

    def features(self, inputs: Sequence[Tensor], sites: Tensor) -> list[Tensor]:
        return [_rows(inputs[0], inputs[0].shape[:-1], sites)[:, None]]

    def gradients(self, inputs: Sequence[Tensor], sites: Tensor, gradient: Tensor) -> list[Tensor]:
        module: Any = self.module
        if module.act is None:
            return [gradient[:, None]]
        before = (self.features(inputs, sites)[0] @ module.weight.detach() * self.scale).requires_grad_()
        with torch.enable_grad():
            return list(
                torch.autograd.grad(module.act(before) * module.var_out**0.5, before, gradient[:, None])
            )

    def built(self, kept: Kept) -> Module:
        module: Any = self.module
        sizes = (int(mask(fields[0], kept).sum()) for fields in (self.inputs, self.outputs))
        return type(module)(*sizes, copy.deepcopy(module.act), module.var_in, module.var_out).to(module.weight)


_RULES: dict[Any, Callable[[Any], Rule | None]] = {
    o3.Linear: lambda module: _Linear(module) if module.internal_weights and module.weight.ndim == 1 else None,
    o3.TensorProduct: _product_rule,
    o3.TensorSquare: lambda module: _Square(module) if module.internal_weights else None,
    nn.Gate: _Gate,
    nn.Activation: _Activation,
    nn._fc._Layer: _RadialLayer,
    **dict.fromkeys((nn.NormActivation, nn.BatchNorm, nn.Dropout, o3.Norm), _Copywise),
}


def rule_for(module: Module) -> Rule | None:
    for kind, rule in _RULES.items():
        if isinstance(module, kind) and type(module).forward is kind.forward:
            return rule(module)
    return None


def ties_in(module: Module) -> list[Tie]:
    """Those of e3nn's example models."""
    if not type(module).__module__.startswith("e3nn.nn.models"):
        return []
    kind = type(module).__name__
    if kind == "Convolution":
        return [Tie(inputs=["lin1"], outputs=["lin1"])]
    if kind not in ("Network", "MessagePassing"):
        return []
    radial = {name: each for name, each in module.named_modules() if isinstance(each, nn.FullyConnectedNet)}
    depths = range(max(map(len, radial.values())) - 1)
    hidden = [[f"{name}.layer{depth}" for name in radial] for depth in depths]
    if kind == "MessagePassing":
        return [Tie(outputs=names) for names in hidden]
    gates = [name for name, each in module.named_modules() if isinstance(each, nn.Gate)]
    return [Tie(outputs=gates), Tie(outputs=[name for names in hidden for name in names])]


def update_irreps(module: Any, inputs: Tensor | None, outputs: Tensor | None) -> None:
    if isinstance(module, nn.FullyConnectedNet):
        module.hs = [module[0].h_in, *(layer.h_out for layer in module)]
    for names, kept in (
        (("irreps_in", "irreps_node_input"), inputs),
        (("irreps_out", "irreps_node_output"), outputs),
    ):
        for name in names:
            old = vars(module).get(name)
            if isinstance(old, o3.Irreps) and kept is not None and old.dim == len(kept):
                setattr(module, name, _narrowed(old, kept)[0])
