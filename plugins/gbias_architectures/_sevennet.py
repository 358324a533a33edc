"""SevenNet's potentials: their widths, and their checkpoints."""

import copy
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sevenn
import torch
from ase.data import chemical_symbols
from e3nn import o3
from sevenn import util
from sevenn.calculator import SevenNetCalculator
from sevenn.model_build import build_E3_equivariant_model
from sevenn.nn.sequential import AtomGraphSequential
from sevenn.train.optim import optim_dict
from torch import Tensor
from torch.nn import Module

from gbias.plugin import Potential
from gbias.rules import LinearRule, Tie
from gbias_e3nn import E3nnPlugin


def _blocks(model: Module) -> list[str]:
    """The prefixes of their modules' names."""
    return [
        name.removesuffix("convolution") for name, _ in model.named_children() if name.endswith("_convolution")
    ]


def ties_in(module: Any) -> list[Tie]:
    """A block's convolution has its input's width, the radial networks are alike, and the readout halves."""
    if not isinstance(module, AtomGraphSequential):
        return []
    squares = [f"{block}self_interaction_1.linear" for block in _blocks(module)] + [
        "reduce_input_to_hidden.linear"
    ]
    depths = range(len(module.get_submodule("0_convolution.weight_nn")) - 1)
    radial = [[f"{block}convolution.weight_nn.layer{depth}" for block in _blocks(module)] for depth in depths]
    return [
        *(Tie(inputs=[name], outputs=[name]) for name in squares),
        *(Tie(outputs=names) for names in radial),
    ]


def read(value: Any, head: str | None) -> Potential | None:
    if isinstance(value, SevenNetCalculator):
        return SevenNet(value.model, value.sevennet_config or {}, head or value.modal)
    if not isinstance(value, str):
        return None
    checkpoint = util.load_checkpoint(value)
    return SevenNet(checkpoint.build_model(), checkpoint.config, head)


def _calculator(model: object, **options: Any) -> SevenNetCalculator:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No tensor product accelerator")
        return SevenNetCalculator(model, **options)


class SevenNet(Potential):
    def __init__(self, model: Any, config: dict[str, Any], head: str | None) -> None:
        self.model, self._config, self._head = model, config, head
        heads = list(model.modal_map or ())
        if (heads or head) and head not in heads:
            raise ValueError(
                f"This model has several fidelities. Choose one with --modal, or modal=: {', '.join(heads)}."
                if heads
                else f"This model has only one fidelity, so leave out modal={head!r}."
            )
        self.elements, self.cutoff = sorted(model.type_map), float(model.cutoff)
        self.layers = [f"{block}equivariant_gate.gate" for block in _blocks(model)]

    def energies(self, model: Any, numbers: Tensor, edges: Tensor, vectors: Tensor) -> Tensor:
        """It runs the modules up to the atoms' energies, as for one graph."""
        data = {
            "x": model.z_to_onehot_tensor.to(numbers.device)[numbers],
            "edge_index": edges,
            "edge_vec": vectors,
        }
        data["batch"] = torch.zeros_like(numbers)
        if self._head:
            data["modal_type"] = numbers.new_tensor([model.modal_map[self._head]])
        for module in list(model)[:-2]:
            data = module(data)
        return data["atomic_energy"].flatten()

    def calculator(self, model: Module) -> SevenNetCalculator:
        device = next(model.parameters()).device
        return _calculator(model, file_type="model_instance", device=device, modal=self._head)

    def restricted(self, elements: Sequence[int]) -> Potential:
        """A fidelity is a constant input of some linear maps, so it becomes their bias."""
        if not self._config:
            raise ValueError("This SevenNetCalculator has no config. Pass its checkpoint's name or path.")
        model: Any = self.model
        elements = sorted(elements, key=model.type_map.get)
        places, config = [model.type_map[number] for number in elements], copy.deepcopy(self._config)
        head = model.modal_map[self._head] if self._head else None
        for name in ("shift", "scale"):
            values = getattr(model.rescale_atomic_energy, name).detach()
            values = values[head] if values.ndim == 2 else values
            config[name] = values.expand(len(model.type_map))[places].tolist()
        config = {key: value for key, value in config.items() if "modal" not in key and not key.endswith("_cp")}
        config |= {
            "version": sevenn.__version__,  # The weights of an older one would be reordered on loading.
            "chemical_species": [chemical_symbols[number] for number in elements],
            "_chemical_species_by_atomic_number": list(elements),
            "_number_of_species": len(elements),
            "_type_map": {number: place for place, number in enumerate(elements)},
            "use_bias_in_linear": config["use_bias_in_linear"] or head is not None,
            "use_modality": False,
            "cuequivariance_config": {"use": False},
            "use_flash_tp": False,
            "use_oeq": False,
        }
        stock = _filled(build_E3_equivariant_model(config), model)
        for name, rule in _linear_rules(stock).items():
            old = _rule(model.get_submodule(name))
            is_modal = getattr(model.get_submodule(name.rpartition(".")[0]), "num_modalities", 0) > 1
            weights = []
            for new_block, block, weight in zip(rule.blocks, old.blocks, old.weights(), strict=True):
                labels: Any = block.inputs
                modal_entry = len(old.module.irreps_in) - 1 if is_modal else None
                constant = [
                    at for at, each in enumerate(labels) if not each or each[0][1:] == (modal_entry, head)
                ]
                rows = [at for at, each in enumerate(labels) if each and each[0][1] != modal_entry]
                if name.startswith("onehot_to_feature_x") or isinstance(old.module, o3.TensorProduct):
                    rows = [at for at in rows if labels[at][-1][2] in places]
                bias = weight[constant].sum(0, keepdim=True)
                weights.append(torch.cat([weight[rows], bias])[: len(new_block.inputs)])
            rule.set_weights(weights)
        return SevenNet(stock.to(next(model.parameters()).device).eval(), config, None)

    def widths(self, model: Any) -> dict[str, str]:
        blocks = {
            f"block {at}": str(model.get_submodule(name).irreps_out) for at, name in enumerate(self.layers)
        }
        radial = model.get_submodule("0_convolution.weight_nn").hs[1:-1]
        return {"embedding": str(model.onehot_to_feature_x.linear.irreps_out), **blocks, "radial": str(radial)}

    def equal_widths(self) -> Sequence[Tie]:
        names = [f"{block}self_interaction_1.linear" for block in _blocks(self.model)]
        return [Tie(inputs=names, outputs=names, by_kind=False, is_equal=True)]

    def save(self, model: Any, path: Path) -> None:
        widths = [model.onehot_to_feature_x.linear, *map(model.get_submodule, self.layers)]
        config = self._config | {
            "irreps_manual": [str(module.irreps_out) for module in widths],
            "weight_nn_hidden_neurons": model.get_submodule("0_convolution.weight_nn").hs[1:-1],
        }
        config["channel"] = max(module.irreps_out.count("0e") for module in widths)
        if config["readout_as_fcn"]:
            config["readout_fcn_hidden_neurons"] = model.readout_FCN.fcn.hs[1:-1]
        stock = _filled(build_E3_equivariant_model(config), model)
        # SevenNet computes some paths that nothing reads, and its readout may be one wider. Those get zeros.
        for name, rule in _linear_rules(stock).items():
            weights = [torch.zeros_like(weight) for weight in rule.weights()]
            for block, weight, old in zip(
                rule.blocks, weights, _rule(model.get_submodule(name)).weights(), strict=True
            ):
                rows, columns = list(range(len(old))), list(range(old.shape[1]))
                if not block.inputs[-1]:
                    rows[-1] = -1
                if name.endswith(f"weight_nn.layer{len(config['weight_nn_hidden_neurons'])}"):
                    theirs, ours = (
                        _paths(each.get_submodule(name.split(".")[0]).convolution) for each in (stock, model)
                    )
                    columns = [column for column, path in enumerate(theirs) if path in ours]
                weight[torch.tensor(rows)[:, None], columns] = old
            rule.set_weights(weights)
        # Fine-tuning loads an optimizer's state, unless it is told to reset that.
        trained = [parameter for parameter in stock.parameters() if parameter.requires_grad]
        optimizer = optim_dict[self._config.get("optimizer", "adam").lower()](trained, lr=1e-3)
        fresh = {"optimizer_state_dict": optimizer.state_dict(), "scheduler_state_dict": {}, "epoch": 0}
        torch.save({"config": config, "model_state_dict": stock.state_dict(), **fresh}, path)

    def load(self, path: Path) -> SevenNetCalculator:
        return _calculator(str(path), device=next(self.model.parameters()).device)


def _paths(product: o3.TensorProduct) -> list[tuple[o3.Irrep, ...]]:
    """The irreps of each weight's path."""
    sides = (product.irreps_in1, product.irreps_in2, product.irreps_out)
    return [
        tuple(irreps[entry].ir for irreps, entry in zip(sides, path[:3], strict=True))
        for path in product.instructions
        for _ in range(path.path_shape[0])
    ]


def _rule(module: Module) -> Any:
    return E3nnPlugin().rule(module)


def _linear_rules(model: Module) -> dict[str, LinearRule]:
    rules = {name: _rule(module) for name, module in model.named_modules()}
    return {name: rule for name, rule in rules.items() if isinstance(rule, LinearRule)}


def _filled(stock: Module, source: Module) -> Any:
    """With the source's radial basis, denominators and constants."""
    own = stock.state_dict()
    is_width = ("output_mask", "weight", "bias", "shift", "scale")
    found = {key: x for key, x in source.state_dict().items() if key in own and not key.endswith(is_width)}
    stock.load_state_dict(own | found)
    return stock
