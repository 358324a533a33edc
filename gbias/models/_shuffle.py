"""A twin with its learning destroyed."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from gbias.common import torch_internals


def check_can_shuffle(modules: Iterable[nn.Module]) -> None:
    weights = [
        each for module in modules for each in _numbers_in(torch_internals.parameters_of(module).values())
    ]
    if not weights or any(w.layout != torch.strided for w in weights):
        raise ValueError(
            "The model has no weights to shuffle, or some are sparse. Pass control= an untrained twin of it."
        )


@torch.no_grad()
def shuffle(twins: Sequence[nn.Module], seed: int) -> None:
    """Permutes the entries of each weight. Nothing is written in place, since a twin may borrow its storage."""
    generator, evaluating = torch.Generator().manual_seed(seed), [twin for twin in twins if not twin.training]
    _switch(evaluating, True)  # So that they forget what they cached of the old weights.
    weights = (each for twin in twins for each in _numbers_in(torch_internals.parameters_of(twin).values()))
    for weight in {id(each): each for each in weights}.values():
        order = torch.randperm(weight.numel(), generator=generator, device="cpu")
        weight.data = weight.flatten()[order.to(weight.device)].view(weight.shape)
    for twin in twins:
        _level_batch_norm(twin)
    _switch(evaluating, False)


def _level_batch_norm(twin: nn.Module) -> None:
    """It then treats all channels alike, as an untrained one does, and keeps the scale that its weights need.

    The old statistics do not fit the shuffled weights, and with unit variances a deep model overflows.
    """
    tensors = {
        **dict(torch_internals.parameters_of(twin).items()),
        **dict(torch_internals.buffers_of(twin).items()),
    }
    tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    for name, tensor in tensors.items() if any(name.endswith("running_var") for name in tensors) else ():
        if name.endswith(("running_mean", "bias")):
            tensor.data = torch.zeros_like(tensor)
        elif name.endswith("running_var"):
            tensor.data = torch.ones_like(tensor) * tensor.mean()
        elif name.endswith("weight"):
            tensor.data = torch.ones_like(tensor) * tensor.square().mean().sqrt()


def _switch(twins: Sequence[nn.Module], mode: bool) -> None:
    for twin in twins:
        if twin.training != mode:
            twin.train(mode)


def _numbers_in(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    return [each for each in tensors if each is not None and (each.is_floating_point() or each.is_complex())]
