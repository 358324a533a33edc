"""A copy of the model with its weights shuffled."""

from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor, nn

from gbias.common import torch_internals


def check_can_shuffle(modules: Collection[nn.Module]) -> None:
    weights = _weights_of(modules)
    buffers = {name[-2:] for module in modules for name, _ in torch_internals.buffers_of(module).items()}
    for is_so, cause in (
        (not weights, "has no weights to shuffle"),
        (any(weight.layout != torch.strided for weight in weights), "has sparse weights"),
        (buffers >= {"_u", "_v"}, "has a spectral norm, whose vectors would not fit shuffled weights"),
    ):
        if is_so:
            raise ValueError(
                f"The model {cause}. Pass control= an untrained model that is built like this one."
            )


@torch.no_grad()
def shuffle(modules: Sequence[nn.Module], seed: int) -> None:
    """Permutes the entries of each weight."""
    generator, evaluating = (
        torch.Generator().manual_seed(seed % 2**64),
        [module for module in modules if not module.training],
    )
    _switch(evaluating, True)  # So that they forget what they cached of the old weights.
    for weight in _weights_of(modules):
        order = torch.randperm(weight.numel(), generator=generator, device="cpu")
        weight.data = weight.flatten()[order.to(weight.device)].view(weight.shape)
    for module in modules:
        _level_batch_norm(module)
    _switch(evaluating, False)


def _level_batch_norm(module: nn.Module) -> None:
    """It then treats all channels alike, as an untrained one does, and keeps the scale that its weights need.

    The old statistics do not fit the shuffled weights, and with unit variances a deep model overflows.
    """
    tensors = {
        **dict(torch_internals.parameters_of(module).items()),
        **dict(torch_internals.buffers_of(module).items()),
    }
    tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    for name, tensor in tensors.items() if any(name.endswith("running_var") for name in tensors) else ():
        if name.endswith(("running_mean", "bias")):
            tensor.data = torch.zeros_like(tensor)
        elif name.endswith("running_var"):
            tensor.data = torch.ones_like(tensor) * tensor.mean()
        elif name.endswith("weight"):
            tensor.data = torch.ones_like(tensor) * tensor.square().mean().sqrt()


def _switch(modules: Sequence[nn.Module], mode: bool) -> None:
    for module in modules:
        if module.training != mode:
            module.train(mode)


def _weights_of(modules: Iterable[nn.Module]) -> list[Tensor]:
    """A tied one comes once."""
    found = {id(each): each for module in modules for each in torch_internals.parameters_of(module).values()}
    return [w for w in found.values() if w is not None and (w.is_floating_point() or w.is_complex())]
