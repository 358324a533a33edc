"""How `gbias.shrink` narrows escnn's layers. A unit is a whole field, so every nonlinearity still fits it."""

import copy
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import torch
from escnn import nn
from escnn.kernels import EmptyBasisException
from escnn.nn.modules.basismanager import BlocksBasisExpansion
from torch import Tensor
from torch.nn import Module, Parameter

from gbias.rules import Block, Field, LinearRule, Rule, mask, patches

Kept = Collection[Hashable]


def _fields(field_type: nn.FieldType, side: str = "") -> list[Field]:
    return [Field((side, index), rep.name, rep.size) for index, rep in enumerate(field_type.representations)]


def _places(fields: Sequence[Field], kept: Kept) -> list[int]:
    return [place for place, field in enumerate(fields) if field.label in kept]


def _retyped(module: Any, inputs: Sequence[Field], outputs: Sequence[Field], kept: Kept) -> Any:
    """A copy that shares the module's bases, as all of escnn's layers of one kind do."""
    small = copy.copy(module)
    vars(small).update({name: each.copy() for name, each in vars(module).items() if isinstance(each, dict)})
    small.in_type = module.in_type.index_select(_places(inputs, kept))
    small.out_type = module.out_type.index_select(_places(outputs, kept))
    return small


def _like(small: Module, module: Module) -> Module:
    tensor = next((x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point()), None)
    return small.to(next(module.buffers()).device) if tensor is None else small.to(tensor)


def _trivial_columns(rep: Any) -> Tensor:
    """The vectors of a representation that the group fixes, as (size, biases)."""
    irreps = [rep.group.irrep(*each) for each in rep.irreps]
    starts = itertools.accumulate((irrep.size for irrep in irreps), initial=0)
    places = [start for start, irrep in zip(starts, irreps, strict=False) if irrep.is_trivial()]
    return torch.tensor(rep.change_of_basis[:, places])


class _Linear(LinearRule):
    """Its weights are ordered by pair of representations, then by output, input and basis element."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs, self.outputs = [_fields(module.in_type, "in")], [_fields(module.out_type, "out")]
        reads, writes = _by_name(module.in_type), _by_name(module.out_type)
        children = dict(module.basisexpansion.named_modules(remove_duplicate=False))
        self.bases = {
            pair: children[name]
            for pair in sorted(itertools.product(reads, writes))
            if (name := f"block_expansion_{pair}".replace(".", "^")) in children
        }
        # The bias comes first among the parameters.
        start, indices = 0 if module.bias is None else len(module.bias), {}
        for (source, target), basis in self.bases.items():
            count = len(writes[target][0]) * len(reads[source][0]) * basis.dimension()
            indices[source, target] = torch.arange(start, start + count).view(len(writes[target][0]), -1).T
            start += count
        reps = {rep.name: rep for rep in module.out_type.representations}
        self.biases = {
            n: _trivial_columns(rep)[:, : 0 if module.bias is None else None] for n, rep in reps.items()
        }
        counts = (self.biases[rep.name].shape[1] for rep in module.out_type.representations)
        first_bias = torch.tensor(list(itertools.accumulate(counts, initial=0)))
        self.blocks, self.terms = [], []
        for target, (places, channels) in writes.items():
            sources = [source for source in reads if (source, target) in self.bases]
            inputs: list[tuple[Hashable, ...]] = [
                (("in", place),)
                for source in sorted(sources)
                for place in reads[source][0]
                for _ in range(self.bases[source, target].dimension())
            ]
            biases = first_bias[places] + torch.arange(self.biases[target].shape[1])[:, None]
            index = torch.cat([*(indices[source, target] for source in sorted(sources)), biases])
            if len(index):
                self.blocks.append(
                    Block(inputs + [()] * len(biases), [("out", p) for p in places], channels, index)
                )
                terms = [
                    (reads[source][1], self.bases[source, target].sampled_basis) for source in sorted(sources)
                ]
                self.terms.append((terms, self.biases[target]))

    def features(self, inputs: Sequence[Tensor], sites: Tensor) -> list[Tensor]:
        layer: Any = self.module
        x = inputs[0]
        if isinstance(layer, nn.Linear):
            x = x[sites, :, None]
        else:
            kernel, stride, dilation, padding = (
                [each] * layer.d if isinstance(each, int) else each
                for each in (layer.kernel_size, layer.stride, layer.dilation, layer.padding)
            )
            mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
            padded = torch.nn.functional.pad(x, [each for each in reversed(padding) for _ in range(2)], mode)
            x = patches(padded, sites, kernel, stride, dilation)
        found = []
        for terms, biases in self.terms:
            parts = [
                torch.einsum("sfip,boip->sofb", x[:, channels], basis).flatten(2) for channels, basis in terms
            ]
            found.append(torch.cat([*parts, biases.to(x).expand(len(x), -1, -1)], dim=2))
        return found

    def built(self, kept: Kept) -> Module:
        """The constructor's filter of the basis is not stored, so the layer is made from the old bases."""
        module: Any = self.module
        small = _retyped(module, self.inputs[0], self.outputs[0], kept).train()
        is_used: Iterator[bool] = iter(())

        def basis_of(source: Any, target: Any) -> object:
            nonlocal is_used
            if (source.name, target.name) not in self.bases:
                raise EmptyBasisException
            is_used = iter(self.bases[source.name, target.name]._mask.tolist())
            return self.bases[source.name, target.name].basis

        types = (small.in_type.representations, small.out_type.representations)
        expansion = BlocksBasisExpansion(
            *types, basis_of, module.basisexpansion.points, lambda _: next(is_used)
        )
        for name, _ in list(expansion.named_modules(remove_duplicate=False))[1:]:
            setattr(expansion, name, getattr(module.basisexpansion, name))  # They are on the user's device.
        small._basisexpansion = expansion.to(module.weights.device)
        small.weights = Parameter(module.weights.new_zeros(expansion.dimension()))
        if module.bias is not None:
            columns = torch.block_diag(*(self.biases[rep.name] for rep in types[1])).to(module.bias)
            small.bias_expansion, small.bias = columns, Parameter(columns.new_zeros(columns.shape[1]))
            if not columns.shape[1]:
                del small.bias, small.bias_expansion
                small.bias = None
        return small


def _by_name(field_type: nn.FieldType) -> dict[str, tuple[list[int], Tensor]]:
    """The places of each representation's fields, and their channels as (fields, size)."""
    starts, found = torch.tensor(field_type.fields_start.astype(int)), {}
    for name, rep in sorted({rep.name: rep for rep in field_type.representations}.items()):
        places = [place for place, each in enumerate(field_type.representations) if each.name == name]
        found[name] = places, starts[places, None] + torch.arange(rep.size)
    return found


class _Fieldwise(Rule):
    """A layer that keeps nothing of its width but its types, and perhaps a filter or a bias for each field."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs, self.outputs = [_fields(module.in_type)], [_fields(module.out_type)]

    def narrowed(self, kept: Kept) -> Module:
        small = _retyped(self.module, self.inputs[0], self.outputs[0], kept)
        if hasattr(small, "filter"):
            small.filter = small.filter[mask(self.inputs[0], kept)]
        if isinstance(small, nn.GatedNonLinearityUniform):
            small.bias = Parameter(small.bias.detach()[:, _places(self.inputs[0], kept)])
        return small


class _Tabled(_Fieldwise):
    """A layer with tables of its channels, which its constructor makes. It sorts its fields by size or name."""

    options = ("eps", "momentum", "affine", "track_running_stats", "p", "inplace")

    def narrowed(self, kept: Kept) -> Module:
        module: Any = self.module
        options = {name: getattr(module, name) for name in self.options if hasattr(module, name)}
        if isinstance(module, nn.NormMaxPool):
            options = {
                n: getattr(module, n) for n in ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
            }
        small = _like(
            type(module)(module.in_type.index_select(_places(self.inputs[0], kept)), **options), module
        )
        old = module.state_dict()
        for key, tensor in small.state_dict().items():
            if key.endswith(("weight", "bias", "running_mean", "running_var")):
                is_kept = [field.label in kept for field in self.inputs[0] if self._holds(key, field)]
                axis = int(isinstance(module, nn.NormBatchNorm))
                tensor.copy_(old[key].movedim(axis, 0)[is_kept].movedim(0, axis))
            elif key.endswith("num_batches_tracked"):
                tensor.copy_(old[key])
        return small

    def _holds(self, key: str, field: Field) -> bool:
        if isinstance(self.module, nn.InnerBatchNorm):
            return key.startswith(f"batch_norm_[{field.size}].")
        owner = str(field.size) if isinstance(self.module, nn.NormBatchNorm) else field.kind.replace(".", "^")
        return key in (f"{owner}_{part}" for part in ("weight", "bias", "running_mean", "running_var"))


def _by_size(fields: Sequence[Field]) -> list[Field]:
    """The order in which the nonlinearities hand out their biases and gates."""
    return sorted(fields, key=lambda field: field.size)


class _Norm(_Fieldwise):
    def narrowed(self, kept: Kept) -> Module:
        module: Any = self.module
        field_type = module.in_type.index_select(_places(self.inputs[0], kept))
        small = _like(type(module)(field_type, bias=module.log_bias is not None), module)
        small._function = module._function
        if module.log_bias is not None:
            small.log_bias = Parameter(module.log_bias.detach()[:, _places(_by_size(self.inputs[0]), kept)])
        return small


class _Gated(Rule):
    """A gate has the label of its field."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        if isinstance(module, nn.GatedNonLinearity2):
            self.gated = _fields(module.in_type[1])
            gates = [Field(f.label, module.in_type[0].representations[0].name) for f in _by_size(self.gated)]
            self.inputs, self.outputs = [gates, self.gated], [self.gated]
            return
        channels = module.gates_indices.tolist()
        channels = range(*channels) if module._contiguous["gate"] else channels
        self.is_gate = [start in channels for start in module.in_type.fields_start]
        fields = _fields(module.in_type)
        self.gated = [field for field, is_gate in zip(fields, self.is_gate, strict=True) if not is_gate]
        partners = iter(_by_size(self.gated))
        self.inputs = [
            [Field(next(partners).label, f.kind) if g else f for f, g in zip(fields, self.is_gate, strict=True)]
        ]
        self.outputs = [self.gated] if module.drop_gates else self.inputs

    def narrowed(self, kept: Kept) -> Module:
        module: Any = self.module
        places = [_places(fields, kept) for fields in self.inputs]
        if isinstance(module, nn.GatedNonLinearity2):
            small = type(module)(tuple(t.index_select(p) for t, p in zip(module.in_type, places, strict=True)))
        else:
            roles = ["gate" if self.is_gate[place] else "gated" for place in places[0]]
            small = type(module)(module.in_type.index_select(places[0]), roles, module.drop_gates)
        small.bias = Parameter(module.bias.detach()[:, _places(_by_size(self.gated), kept)])
        return _like(small, module)


class _Regrouping(Rule):
    """A layer that only sorts, parts or splits fields. Each output has the label of the input that feeds it."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs = [_fields(module.in_type)]
        if isinstance(module, nn.DisentangleModule):
            owners = {"": self._owners()}
        else:
            shape = (1, -1, *[1] * module.in_type.gspace.dimensionality)
            result = module(module.in_type(self._owners().view(shape).to(next(module.buffers()).device)))
            owners = {k: v.tensor for k, v in (result if isinstance(result, dict) else {"": result}).items()}
        types = module.out_type if isinstance(module.out_type, dict) else {"": module.out_type}
        self.branches = {
            label: [
                Field(("", int(places.flatten()[int(start)])), rep.name, rep.size)
                for start, rep in zip(types[label].fields_start, types[label].representations, strict=True)
            ]
            for label, places in owners.items()
        }
        self.outputs = list(self.branches.values())

    def sources(self) -> dict[str, list[int]]:
        """For each branch, the places of its fields in the input."""
        places = {field.label: place for place, field in enumerate(self.inputs[0])}
        return {label: [places[field.label] for field in fields] for label, fields in self.branches.items()}

    def _owners(self) -> Tensor:
        return torch.tensor([place for place, field in enumerate(self.inputs[0]) for _ in range(field.size)])

    def narrowed(self, kept: Kept) -> Module:
        module: Any = self.module
        places = _places(self.inputs[0], kept)
        field_type = module.in_type.index_select(places)
        if isinstance(module, nn.DisentangleModule):
            return _like(type(module)(field_type), module)
        order = {
            label: [places.index(place) for place in own if place in places]
            for label, own in self.sources().items()
        }
        if isinstance(module, nn.ReshuffleModule):
            return _like(type(module)(field_type, order[""]), module)
        labels = [next(label for label in order if place in order[label]) for place in range(len(places))]
        # The level of reshuffling is not stored. It is the first that gives the same branches.
        for level in range(module.reshuffle_layer is not None, 4):
            if _Regrouping(small := type(module)(field_type, labels, level)).sources() == order:
                break
        return _like(small, module)


_RULES: dict[Callable[[Any], Rule], tuple[type, ...]] = {
    _Linear: (nn.R2Conv, nn.R3Conv, nn.Linear),
    _Fieldwise: (
        *(nn.ReLU, nn.ELU, nn.LeakyReLU, nn.PointwiseNonLinearity, nn.GatedNonLinearityUniform),
        *(nn.FourierPointwise, nn.QuotientFourierPointwise, nn.RestrictionModule, nn.IdentityModule),
        *(nn.MaskModule, nn.PointwiseDropout, nn.R2Upsampling, nn.R3Upsampling),
        *(getattr(nn, name) for name in nn.__all__ if name.startswith("Pointwise") and "Pool" in name),
    ),
    _Tabled: (
        *(nn.InnerBatchNorm, nn.IIDBatchNorm1d, nn.IIDBatchNorm2d, nn.IIDBatchNorm3d, nn.NormBatchNorm),
        *(nn.GNormBatchNorm, nn.GroupPooling, nn.NormPool, nn.NormMaxPool, nn.FieldDropout),
    ),
    _Norm: (nn.NormNonLinearity,),
    _Gated: (nn.GatedNonLinearity1, nn.GatedNonLinearity2),
    _Regrouping: (nn.BranchingModule, nn.ReshuffleModule, nn.DisentangleModule),
}


def rule_for(module: Any) -> Rule | None:
    for rule, kinds in _RULES.items():
        if any(isinstance(module, kind) and type(module).forward is kind.forward for kind in kinds):  # type: ignore[attr-defined]
            return rule(module) if getattr(module, "groups", 1) == 1 else None
    return None


def update_types(module: Module, inputs: Tensor | None, outputs: Tensor | None) -> None:
    for names, kept in ((("in_type", "input_type"), inputs), (("out_type", "output_type"), outputs)):
        for name in names:
            old = vars(module).get(name)
            if isinstance(old, nn.FieldType) and kept is not None and old.size == len(kept):
                setattr(
                    module,
                    name,
                    old.index_select([i for i, at in enumerate(old.fields_start) if kept[int(at)]]),
                )
