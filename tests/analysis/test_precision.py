"""Digits that a pass does not have are not trusted."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gbias
from tests.cases import Lambda
from tests.reference import assert_close

CIRCLE, SQUARE = gbias.groups.cyclic(32), gbias.groups.dihedral(4)


def of_rank_8(layers):
    """Orthogonal circulant layers, and then a sum of four waves."""
    waves = torch.arange(32.0)[:, None] * torch.tensor([1, 3, 4, 9]) * torch.pi / 16
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(layers - 1)), nn.Linear(32, 1))
    model[-1].weight.data = (waves + torch.rand(4)).cos().sum(1)[None]
    for layer in model[:-1]:
        kernel = torch.fft.irfft(torch.fft.rfft(torch.randn(32)).sgn())
        layer.weight.data = torch.stack([kernel.roll(step) for step in range(32)])
    return model


def cast(model, x):
    with torch.autocast("cpu"):
        return model(x).float()


def by_accelerate(model):
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    try:
        return Accelerator(cpu=True, mixed_precision="bf16").prepare(model)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


LOWERED = {
    "autocast": lambda model: lambda x: cast(model, x),
    "accelerate": by_accelerate,
    "by hand": lambda model: lambda x: model(x.bfloat16().float()),
    "in a checkpoint": lambda model: lambda x: checkpoint(cast, model, x, use_reentrant=False),
    "in a reentrant checkpoint": lambda model: lambda x: checkpoint(cast, model, x, use_reentrant=True),
    "around a reentrant checkpoint": lambda model: (
        lambda x: cast(lambda x: checkpoint(model, x, use_reentrant=True), x)
    ),
    "weights": lambda model: (lambda half: lambda x: half(x.bfloat16()))(model.bfloat16()),
}


@pytest.mark.parametrize("layers", [1, 3, 20])
@pytest.mark.parametrize("way", LOWERED)
def test_the_floor_follows_the_lowest_precision_of_the_pass(way, layers):
    result = gbias.analyze(LOWERED[way](of_rank_8(layers)), torch.randn(5, 32), CIRCLE, depth=50)
    assert result.spectrum.rank().tolist() == [8] * 5
    assert_close(result.effective_rank, torch.full([5], 8.0), 1e-3)
    assert any("bfloat16 inside forward" in note for note in result.notes) == (way != "weights")


def test_products_in_bfloat16_do_not_raise_the_rank():
    """Where the processor ignores the setting, the floor stays that of float32."""
    model, x = of_rank_8(3), torch.randn(64, 32)
    torch.set_float32_matmul_precision("medium")
    try:
        assert gbias.analyze(model, x, CIRCLE).spectrum.rank().unique().tolist() == [8]
    finally:
        torch.set_float32_matmul_precision("highest")


def cnn():
    blocks = [part for _ in range(9) for part in (nn.Conv2d(4, 4, 3, padding=1), nn.Tanh())]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 1)).half()


def chain(layers, gain=0.53):
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(layers - 1)), nn.Linear(8, 1))
    for layer in model[:-1]:
        nn.init.orthogonal_(layer.weight, gain)
    return model


def dipping():
    return nn.Sequential(Lambda(lambda x: x * 2**12), Lambda(lambda x: x * 2**-20), *chain(2)).half()


@pytest.mark.parametrize("samples", [1, 4])
@pytest.mark.parametrize(
    ("build", "shape", "space", "tolerance"),
    [(cnn, (4, 12, 12), "p4m", 0.01), (lambda: chain(157), (8,), SQUARE, 1e-4), (dipping, (8,), SQUARE, 0.01)],
    ids=["float16", "float32", "only in the middle"],
)
def test_a_gradient_that_underflows_has_the_figures_of_float64_and_a_warning(
    build, shape, space, tolerance, samples
):
    model = build()
    x = torch.randn(samples, *shape).to(next(model.parameters()))
    expected = gbias.analyze(copy.deepcopy(model).double(), x.double(), space, depth=2)
    with pytest.warns(gbias.GbiasWarning, match="underflows"):
        result = gbias.analyze(model, x, space, depth=2)
    assert_close(result.norm, expected.norm, tolerance)
    assert_close(result.effective_rank, expected.effective_rank, tolerance)
    assert result.linearization.dtype == x.dtype


@pytest.mark.slow
@pytest.mark.parametrize("layers", [130, 150, 170, 250, 275, 285, 300, 400])
def test_no_depth_gives_a_wrong_figure(layers):
    model, x = chain(layers), torch.randn(3, 8)
    expected = gbias.analyze(copy.deepcopy(model).double(), x.double(), SQUARE, depth=2).norm
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if layers > 250:
            with pytest.raises(ValueError, match=r"underflow.*wider dtype"):
                gbias.analyze(model, x, SQUARE, depth=2)
        else:
            assert_close(gbias.analyze(model, x, SQUARE, depth=2).norm, expected, 1e-4)


def test_a_backward_pass_that_clips_is_not_taken_for_underflow():
    def clipped(y):
        y.register_hook(lambda gradient: gradient.clamp(-1, 1))
        return y

    model, x = nn.Sequential(nn.Linear(8, 8), Lambda(clipped), nn.Linear(8, 1)).half(), torch.randn(3, 8).half()
    assert_close(gbias.analyze(model, x, SQUARE).linearization[0], (model[2].weight @ model[0].weight)[0], 1e-2)


class CheckpointFunction(torch.autograd.Function):
    """A user's own, with torch's name."""

    @staticmethod
    def forward(context, function, x):
        context.function, context.x = function, x
        return function(x)

    @staticmethod
    def backward(context, gradient):
        with torch.enable_grad():
            x = context.x.detach().requires_grad_()
            return None, torch.autograd.grad(context.function(x), x, gradient)[0]


def noisy(x):
    return x.sin() * torch.rand_like(x).ceil()  # A second run that drew again would move the stream.


@pytest.mark.parametrize(
    "step",
    [
        lambda x: checkpoint(noisy, x, use_reentrant=False),
        lambda x: noisy(checkpoint(noisy, x, use_reentrant=True)),
        lambda x: checkpoint(lambda x: checkpoint(noisy, noisy(x), use_reentrant=True), x, use_reentrant=True),
        lambda x: CheckpointFunction.apply(torch.sin, x),
    ],
    ids=["non-reentrant", "reentrant", "nested", "own class"],
)
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_checkpoint_has_torchs_own_gradient(step):
    x = torch.randn(4, 8, requires_grad=True)
    found = gbias.analyze(lambda x: step(x).sum(1), x, SQUARE, depth=2).linearization
    step(x).sum().backward()
    assert_close(found, x.grad, 1e-6)


def test_layers_inside_any_function_of_autograd_are_not_left_out_of_the_depth():
    model = chain(3)
    with pytest.raises(ValueError, match="hides its layers"):
        gbias.analyze(
            lambda x: model[2](CheckpointFunction.apply(model[1], model[0](x))), torch.randn(2, 8), SQUARE
        )
