import gc
import re
import weakref
from collections import namedtuple

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, TensorDataset

import gbias
from gbias import groups, spaces
from tests.cases import Lambda, Shared, mlp
from tests.reference import assert_close, assert_same_figures, gradients_one_by_one

SQUARE = groups.dihedral(4)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp(1)

    def forward(self, x, gate, *, gain=1):
        return self.body(x * gate.add_(1)) * gain


def test_several_inputs_by_position_or_by_name():
    model, x, gate = Gated(), torch.randn(4, 8), torch.randn(4, 8)
    leaves = [x.clone().requires_grad_(), gate.clone().requires_grad_()]
    by_x, by_gate = torch.autograd.grad(model(leaves[0], leaves[1] * 1, gain=2).sum(), leaves)
    for inputs, kwargs in [
        ((x, gate), {"gain": 2}),
        ([x, gate], {"gain": 2}),
        (x, {"gate": gate, "gain": 2}),
        ({"gate": gate, "label": x, "x": x, "gain": 2}, None),
    ]:
        assert_close(gbias.analyze(model, inputs, SQUARE, kwargs=kwargs).linearization, by_x, 1e-6)
        assert_close(
            gbias.analyze(model, inputs, SQUARE, kwargs=kwargs, wrt="gate").linearization, by_gate, 1e-6
        )
    assert torch.equal(gate, leaves[1])


def test_a_vector_named_batch_need_not_mean_graphs():
    body, data = mlp(), {"x": torch.randn(4, 8), "batch": torch.tensor([0, 0, 1, 1])}
    model = nn.Sequential(Lambda(lambda data: data["x"]), body)
    with pytest.raises(ValueError, match="3 numbers for each node"):
        gbias.analyze(model, data, SQUARE)
    assert torch.equal(
        gbias.analyze(model, data, SQUARE, batch=False).norm, gbias.analyze(body, data["x"], SQUARE).norm
    )


Output = namedtuple("Output", ["score", "hidden"])


@pytest.mark.parametrize(
    ("wrap", "output"),
    [
        (lambda y: {"hidden": y.sin(), "logits": y}, None),
        (lambda y: {"hidden": y.sin(), "score": y}, "score"),
        (lambda y: Output(y, y.sin()), "score"),
        (lambda y: (y.sum(), y, None), None),
    ],
)
def test_tuple_and_dict_outputs(wrap, output):
    body, x = mlp(), torch.randn(4, 8)
    result = gbias.analyze(nn.Sequential(body, Lambda(wrap)), x, SQUARE, output=output)
    assert torch.equal(result.norm, gbias.analyze(body, x, SQUARE).norm)
    assert "entry" in result.output


def test_a_loader_gives_the_figures_of_one_batch_and_leaves_the_streams(capsys):
    model, x = nn.Sequential(nn.Linear(8, 8, bias=False), Lambda(torch.square), mlp()), torch.randn(11, 8)
    x[4:8] = 0  # a whole batch without a gradient
    loader = DataLoader(TensorDataset(x, torch.arange(11)), batch_size=4)
    options = {"layers": "1", "activations": True, "watch": "0.weight"}
    stream = torch.get_rng_state()
    with pytest.warns(gbias.GbiasWarning, match="samples 4, 5, 6, 7"):
        chunked, whole = (gbias.analyze(model, each, SQUARE, progress=True, **options) for each in (loader, x))
    assert_same_figures(chunked, whole)
    assert torch.equal(torch.get_rng_state(), stream)
    assert "0/3" in capsys.readouterr().err
    assert str(chunked) == str(whole)
    assert torch.equal(gbias.analyze(model, list(loader)[::2], SQUARE).norm[4:], chunked.norm[8:])


def test_a_loaders_batches_and_gradients_are_let_go():
    alive = Shared()

    def note(x):
        gc.collect(0)
        assert sum(reference() is not None for reference in alive) <= 2
        alive.append(weakref.ref(x))
        x.register_hook(lambda gradient: alive.append(weakref.ref(gradient)))
        return x

    batches = (torch.randn(2, 50, 8) for _ in range(6))
    model = nn.Sequential(Lambda(note), nn.Flatten(), mlp(3, 400))
    result = gbias.analyze(model, batches, SQUARE, layers="0", check=False)
    assert len(alive) == 13  # with the trial's pass
    assert (len(result.norm), result.linearization, result.layers["0"].linearization) == (12, None, None)


def test_batches_may_differ_in_channels_but_not_in_space():
    model = nn.Sequential(mlp(1), Lambda(lambda y: y.flatten(1).sum(1)))
    batches = [torch.randn(2, channels, 8) for channels in (1, 4, 2)]
    result = gbias.analyze(model, iter(batches), SQUARE)
    for index, x in enumerate(batches):
        alone = gbias.spectrum(gradients_one_by_one(model, x), SQUARE)
        assert_close(result.norm[2 * index : 2 * index + 2], alone.norm(1), 1e-5)
        assert_close(result.spectrum.energy()[2 * index : 2 * index + 2], alone.energy(), 1e-5)
    assert result.spectrum.channels.tolist() == [1, 1, 4, 4, 2, 2]
    with pytest.raises(ValueError, match="different spaces"):
        gbias.analyze(model, iter(batches), spaces.image("p1"))
    with pytest.raises(ValueError, match="no batch"):
        gbias.analyze(model, iter([]), SQUARE)
    with pytest.raises(TypeError, match="DataLoader"):
        gbias.analyze(model, TensorDataset(batches[0]), SQUARE)


class HostCopies(TorchFunctionMode):
    """The sizes of the tensors that would leave an accelerator."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in ("cpu", "numpy", "tolist", "__array__") or (
            name == "to" and any(a == "cpu" for a in args[1:] if isinstance(a, str))
        ):
            self.sizes.append(args[0].numel())
        return function(*args, **(kwargs or {}))


def test_nothing_larger_than_the_results_goes_to_the_host():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Flatten(), mlp(3, 400)), torch.randn(4, 50, 8)
    with gbias.attach(model, SQUARE, layers="0", activations=True) as probe, HostCopies() as copies:
        model(x)
    values = sum(part.numel() for part in probe.history[0].spectrum.singular_values.values())
    assert max(copies.sizes) == values < x.numel() / 50


def test_a_list_of_batches_is_not_taken_for_samples():
    batches = list(torch.randn(12, 8).split(4))
    with pytest.raises(TypeError, match=r"iter\(inputs\) for batches"):
        gbias.analyze(mlp(), batches, SQUARE)
    assert len(gbias.analyze(mlp(), iter(batches), SQUARE).norm) == 12


def test_an_item_that_may_be_an_argument_is_refused_with_lines_that_work():
    class Masked(nn.Linear):
        def forward(self, x, mask=1):
            return super().forward(x * mask)

    model, x, mask = Masked(8, 1), torch.randn(2, 8), torch.rand(2, 8)
    with pytest.raises(ValueError, match="may be labels, or the model's argument 'mask'") as refusal:
        gbias.analyze(model, [(x, mask)], SQUARE)
    lines = re.findall(r"pass (\(.*? for b in loader\))", str(refusal.value))
    for line, gain in zip(lines, (1, mask), strict=True):
        result = gbias.analyze(model, eval(line, {"loader": [(x, mask)]}), SQUARE)
        assert_close(result.norm, gbias.spectrum((model.weight * gain).expand(2, 8), SQUARE).norm(2), 1e-6)
    assert len(gbias.analyze(model, [(x, mask)], SQUARE, kwargs={"mask": 1}).norm) == 2


def test_a_fixed_batch_stays_fixed_when_its_buffer_is_refilled():
    model, x = mlp(), torch.randn(4, 8)
    with gbias.attach(model, SQUARE, every=1, inputs=x) as probe:
        model(x), model(x.normal_())
    assert torch.equal(probe.history[0].norm, probe.history[1].norm)
