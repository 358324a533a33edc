"""MACE's potentials: the rules of their own layers, their widths, and their files."""

import copy
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Any

import torch
from e3nn import o3
from mace import modules
from mace.calculators import MACECalculator
from mace.modules.irreps_tools import reshape_irreps
from mace.tools.scripts_utils import remove_pt_head
from torch import Tensor
from torch.nn import Module, Parameter

from gbias.plugin import Potential
from gbias.rules import Field, Rule, Tie
from gbias_e3nn import E3nnPlugin

Kept = Collection[Hashable]


def _with_channels(irreps: o3.Irreps, count: int) -> o3.Irreps:
    return o3.Irreps([(count, irrep) for _, irrep in irreps])


def _fields(irreps: o3.Irreps) -> list[Field]:
    """A channel's copies of all irreps go together."""
    return [Field(channel, str(irrep), irrep.dim) for count, irrep in irreps for channel in range(count)]


class _Reshape(Rule):
    """To (nodes, channels, harmonics)."""

    input_axis = -1

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs, self.outputs = [_fields(module.irreps)], [[Field(c) for c in range(module.muls[0])]]

    def narrowed(self, kept: Kept) -> Module:
        return reshape_irreps(_with_channels(self.module.irreps, len(kept)))


class _Contraction(Rule):
    """Its weights are (elements, paths, channels)."""

    output_axis = -1

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs, self.outputs = (
            [[Field(c) for c in range(module.irreps_in[0].mul)]],
            [_fields(module.irreps_out)],
        )
        self.extra_work = 2 * len(module.irreps_in) ** 4

    def narrowed(self, kept: Kept) -> Module:
        small: Any = copy.deepcopy(self.module)
        _select(small, 2, [channel for channel, field in enumerate(self.inputs[0]) if field.label in kept])
        small.irreps_in, small.irreps_out = (
            _with_channels(x, len(kept)) for x in (small.irreps_in, small.irreps_out)
        )
        for contraction in small.contractions:
            contraction.num_features = len(kept)
        return small


def _select(contractions: Module, axis: int, places: Sequence[int]) -> None:
    for name, weight in list(contractions.named_parameters()):
        owner, _, key = name.rpartition(".")
        part = weight.detach().index_select(axis, torch.tensor(places, device=weight.device))
        setattr(contractions.get_submodule(owner), key, Parameter(part, weight.requires_grad))


def rule_for(module: Module) -> Rule | None:
    if type(module) is reshape_irreps and not getattr(module, "cueq_config", None):
        return _Reshape(module)
    return _Contraction(module) if type(module) is modules.SymmetricContraction else None


def ties_in(module: Any) -> list[Tie]:
    """The constructor takes one number of channels, and one radial network."""
    if not isinstance(module, modules.MACE):
        return []
    blocks = range(len(module.interactions))
    names = [
        name.format(b)
        for name in (
            "interactions.{}.linear_up",
            "interactions.{}.linear",
            "interactions.{}.skip_tp",
            "products.{}.linear",
        )
        for b in blocks
    ]
    depths = range(len(module.interactions[0].radial_MLP))
    radial = [
        Tie(outputs=[f"interactions.{b}.conv_tp_weights.layer{depth}" for b in blocks]) for depth in depths
    ]
    return [Tie(outputs=["node_embedding.linear", *names], by_kind=False), *radial]


def update_irreps(module: Any) -> None:
    """MACE's fine-tuning and converters read these."""
    if isinstance(module, modules.NonLinearReadoutBlock):
        module.hidden_irreps = module.linear_1.irreps_out
    if isinstance(module, modules.InteractionBlock) and hasattr(module.conv_tp_weights, "hs"):
        module.node_feats_irreps, module.edge_irreps = module.linear_up.irreps_in, module.linear_up.irreps_out
        module.irreps_out = module.target_irreps = module.linear.irreps_out
        module.hidden_irreps = _with_channels(o3.Irreps(module.hidden_irreps), module.irreps_out[0].mul)
        module.radial_MLP = [layer.h_out for layer in module.conv_tp_weights][:-1]
    if isinstance(module, modules.MACE) and getattr(module, "edge_irreps", None) is not None:
        module.edge_irreps = module.interactions[-1].edge_irreps


def read(value: Any, head: str | None) -> Potential | None:
    if isinstance(value, MACECalculator):
        if len(value.models) > 1:
            raise ValueError("This calculator is a committee. Pass one of its models.")
        return Mace(value.models[0], head or (value.head if value.available_heads[1:] else None))
    return Mace(value, head) if isinstance(value, modules.MACE) else None


class Mace(Potential):
    def __init__(self, model: Any, head: str | None) -> None:
        heads = list(getattr(model, "heads", ["Default"]))
        usual = (
            heads[0] if len(heads) == 1 else next((each for each in heads if each.lower() == "default"), None)
        )
        if (head or usual) not in heads:
            raise ValueError(f"Choose one of this model's heads with --modal, or modal=: {', '.join(heads)}.")
        self.model, self._heads, self._head = model, heads, head or usual
        self.elements, self.cutoff = model.atomic_numbers.tolist(), float(model.r_max)
        self.layers = [f"products.{block}" for block in range(len(model.products))]

    def energies(self, model: Any, numbers: Tensor, edges: Tensor, vectors: Tensor) -> Tensor:
        """With all atoms at the origin, an edge's shift is its vector."""
        data = {
            "positions": vectors.new_zeros(len(numbers), 3),
            "shifts": vectors,
            "unit_shifts": vectors,
            "cell": vectors.new_zeros(3, 3),
            "edge_index": edges,
            "node_attrs": (numbers[:, None] == model.atomic_numbers).to(vectors),
            "batch": torch.zeros_like(numbers),
            "ptr": numbers.new_tensor([0, len(numbers)]),
            "head": numbers.new_tensor([self._heads.index(self._head)]),
        }
        return model(data, compute_force=False)["node_energy"]

    def calculator(self, model: Module) -> MACECalculator:
        return MACECalculator(models=model, head=self._head, **_placement(model))

    def restricted(self, elements: Sequence[int]) -> Potential:
        model: Any = copy.deepcopy(self.model)
        if self._heads[1:]:
            model = remove_pt_head(model, self._head).to(next(self.model.parameters()))
        places = [place for place, number in enumerate(self.elements) if number in elements]
        attributes = o3.Irreps(f"{len(self.elements)}x0e")
        for name, module in list(model.named_modules()):
            is_embedding = (
                isinstance(module, o3.Linear) and "embedding" in name and module.irreps_in == attributes
            )
            if is_embedding or (name.endswith("skip_tp") and isinstance(module, o3.TensorProduct)):
                rule: Any = E3nnPlugin().rule(module)
                others = [field for fields in (*rule.inputs[:-1], *rule.outputs) for field in fields]
                kept = {field.label for field in (*others, *(rule.inputs[-1][place] for place in places))}
                owner, _, key = name.rpartition(".")
                setattr(model.get_submodule(owner), key, rule.narrowed(kept))
        for interaction, product in zip(model.interactions, model.products, strict=True):
            interaction.node_attrs_irreps = o3.Irreps(f"{len(places)}x0e")
            if not getattr(product, "use_agnostic_product", False):
                _select(product.symmetric_contractions, 0, places)
        model.atomic_numbers = model.atomic_numbers[places]
        model.atomic_energies_fn.atomic_energies = model.atomic_energies_fn.atomic_energies[..., places]
        return Mace(model, None)

    def widths(self, model: Any) -> dict[str, str]:
        readout = getattr(model.readouts[-1], "hidden_irreps", "")
        hidden, radial = model.products[0].linear.irreps_out, model.interactions[0].radial_MLP
        return {"hidden_irreps": str(hidden), "radial_MLP": str(radial), "MLP_irreps": str(readout)}

    def save(self, model: Module, path: Path) -> None:
        torch.save(copy.deepcopy(model).cpu(), path)

    def load(self, path: Path) -> MACECalculator:
        return MACECalculator(model_paths=path, **_placement(self.model))


def _placement(model: Module) -> dict[str, str]:
    weight = next(model.parameters())
    return {"device": weight.device.type, "default_dtype": str(weight.dtype).removeprefix("torch.")}
