import math

import numpy as np
import pytest
import torch
from torch import nn

import gbias
from gbias import groups, spaces
from tests.cases import Lambda, Shared, mlp
from tests.reference import assert_close, assert_matches_orbit, gradients_one_by_one, left_translates, margin

SQUARE = groups.dihedral(4)


@pytest.mark.parametrize(
    ("outputs", "output", "score", "description"),
    [
        (1, None, lambda y: y, "the only output"),
        (2, None, margin, "winning logit less the runner-up"),
        (5, None, margin, "winning logit less the runner-up"),
        (5, 0, lambda y: y[:, 0], "output 0 of 5"),
        (5, np.int64(-2), lambda y: y[:, 3], "output 3 of 5"),
        (5, margin, margin, "the function margin"),
        (5, lambda y: y.logsumexp(1, True), lambda y: y.logsumexp(1), "the function"),
    ],
)
@pytest.mark.parametrize("batch", [1, 5])
def test_each_sample_gets_the_spectrum_of_its_own_gradient(outputs, output, score, description, batch):
    model, x = mlp(outputs).double(), torch.randn(batch, 8, dtype=torch.float64)
    result = gbias.analyze(model, x, SQUARE, depth=3, output=output)
    gradients = gradients_one_by_one(lambda row: score(model(row)), x)
    assert_close(result.linearization, gradients)
    for sample in range(batch):
        assert_matches_orbit(result.spectrum, left_translates(gradients[sample], SQUARE), sample)
    assert torch.equal(result.norm, result.spectrum.norm(2 / 3))
    assert_close(result.real_norm, gradients.abs().pow(2 / 3).sum(1) ** 1.5)
    assert description in result.output


def test_it_takes_one_forward_and_one_backward_pass_and_a_trial_on_two_samples():
    passes = Shared()

    def count(x):
        passes.append(len(x))
        x.register_hook(lambda gradient: passes.append("backward"))
        return x

    gbias.analyze(nn.Sequential(Lambda(count), mlp()), torch.randn(9, 8), SQUARE)
    assert passes == [9, "backward", 2]


def test_batch_norm_and_dropout_are_linearized_in_evaluation_mode():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), mlp(inputs=64))
    x = torch.randn(6, 1, 6, 6)
    model(x)
    result = gbias.analyze(model, x, spaces.image("p4m"))
    assert_close(result.linearization, gradients_one_by_one(lambda row: margin(model.eval()(row)), x), 1e-5)
    assert result.depth == 3


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused, self.shortcut, self.twice, self.head = (nn.Linear(8, 8) for _ in range(4))

    def forward(self, x):
        return self.head(self.shortcut(x) + self.twice(self.twice(x[:, None]).relu_())[:, 0])


class Custom(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter, self.head = nn.Parameter(torch.randn(8)), nn.Linear(8, 1)

    def forward(self, x):
        return self.head(gbias.fourier.cross_correlate(x, self.filter, SQUARE))


def test_depth_is_the_longest_path_and_is_not_guessed():
    x = torch.randn(4, 8)
    assert gbias.analyze(Residual(), x, SQUARE).depth == 3
    with pytest.raises(ValueError, match=r"'filter'.*depth="):
        gbias.analyze(Custom(), x, SQUARE)
    assert gbias.analyze(Custom(), x, SQUARE, depth=2).depth == 2


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "use", [lambda layer, x: layer.forward(x), lambda layer, x: nn.functional.linear(layer(x), layer.weight.T)]
)
def test_depth_is_not_guessed_for_a_layer_that_acts_without_a_call(use, frozen):
    class Tied(Residual):
        def forward(self, x):
            return self.head(use(self.twice, x))

    model, x = Tied().requires_grad_(not frozen), torch.randn(4, 8)
    with pytest.raises(ValueError, match=r"'twice' are used outside.*depth="):
        gbias.analyze(model, x, SQUARE)
    assert gbias.analyze(model, x, SQUARE, depth=3).depth == 3


def test_parametrized_layers_count_once():
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)), mlp())
    nn.utils.spectral_norm(model[1][0])
    assert gbias.analyze(model, torch.randn(4, 8), SQUARE).depth == 3


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_surrounding_mode_changes_nothing(context):
    model, x = mlp(), torch.randn(4, 8)
    expected = gbias.analyze(model, x, SQUARE).norm
    with context():
        assert torch.equal(gbias.analyze(model, x.clone(), SQUARE).norm, expected)


def test_arrays_scripted_and_frozen_models_give_the_same():
    model, x = mlp(), torch.randn(4, 8)
    expected = gbias.analyze(model, x, SQUARE).norm
    assert torch.equal(gbias.analyze(model, x.double().numpy(), SQUARE).norm, expected)
    assert_close(gbias.analyze(torch.jit.script(model), x, SQUARE, depth=2).norm, expected, 1e-6)
    assert torch.equal(gbias.analyze(model.requires_grad_(False), x, SQUARE).norm, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_models(dtype):
    model, x = mlp(1), torch.randn(4, 8)
    expected = gbias.analyze(model, x, SQUARE).norm
    assert_close(gbias.analyze(model.to(dtype), x.to(dtype), SQUARE).norm, expected, 0.02)


@pytest.mark.parametrize("scale", [1e-36, 1e-25, 1e30])
def test_vanishing_and_exploding_gradients_keep_their_digits(scale):
    model, x = mlp(), torch.randn(4, 8)
    scaled = gbias.analyze(nn.Sequential(Lambda(lambda x: x), model, Lambda(lambda y: y * scale)), x, SQUARE)
    assert_close(scaled.norm / scale, gbias.analyze(model, x, SQUARE).norm, 1e-5)


@pytest.mark.parametrize(
    "mixer",
    [
        Lambda(lambda x: x - x.mean(0)),
        Lambda(lambda x: x.cumsum(0)),
        Lambda(lambda x: x + 1e-3 * x.flip(0)),
        Lambda(lambda x: x + x.roll(2, 0)),
        Lambda(lambda x: x + x[:1]),
        Lambda(lambda x: x / x.abs().max()),
        nn.TransformerEncoderLayer(8, 1, 8),
        nn.BatchNorm1d(8, track_running_stats=False),
    ],
)
@pytest.mark.parametrize("batch", [6, 8])
def test_a_model_that_mixes_samples_is_refused(mixer, batch):
    x = torch.randn(batch, 8)
    x[0, 0] = 9
    with pytest.raises(ValueError, match="mixes the samples"):
        gbias.analyze(nn.Sequential(mixer, mlp()), x, SQUARE, depth=2)


@pytest.mark.parametrize("shift", [lambda z: z.max(), lambda z: z[:, :1].cumsum(0), lambda z: z.flip(0)[:, :1]])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-12)])
@pytest.mark.parametrize("seed", range(4))
def test_round_off_from_a_shift_that_cancels_is_not_amplified(shift, dtype, tolerance, seed):
    torch.manual_seed(seed)
    logits, x = mlp().to(dtype), torch.randn(16, 8, dtype=dtype)
    by_hand = Lambda(lambda z: nn.functional.normalize((z - shift(z)).exp(), p=1))
    expected = gbias.analyze(nn.Sequential(logits, nn.Softmax(1)), x, SQUARE).norm
    assert_close(gbias.analyze(nn.Sequential(logits, by_hand), x, SQUARE).norm, expected, tolerance)


def test_samples_of_very_different_size_are_not_taken_for_mixing():
    x = torch.tensor([[1e-3], [1e3]]) * torch.ones(8)
    result = gbias.analyze(Lambda(lambda x: x.square().sum(1)), x, SQUARE, depth=1)
    assert_close(result.linearization / x, torch.full_like(x, 2), 1e-6)


def test_zero_and_non_finite_gradients_are_named_and_get_no_figures():
    model = Lambda(lambda x: x.relu().square().sum(1) + x[:, 0].abs().sqrt() * (x[:, 1] > 0))
    x = torch.rand(5, 8) + 0.1
    x[1], x[3, 0] = -1, 0
    with pytest.warns(gbias.GbiasWarning, match="zero gradient in sample 1; non-finite gradient in sample 3"):
        result = gbias.analyze(model, x, SQUARE, depth=2)
    assert result.skipped == {1: "zero gradient", 3: "non-finite gradient"}
    spectrum = result.spectrum
    figures = [result.norm, result.effective_rank, result.relative_norm, result.real_norm, spectrum.rank()]
    for figure in (*figures, spectrum.energy()[:, 0], spectrum.singular_values["E1"][:, 0]):
        assert figure.isnan().tolist() == [False, True, False, True, False]
    assert_close(result.norm[::2], gbias.analyze(model, x[::2], SQUARE, depth=2).norm, 1e-6)
    assert "sample 3" in str(result)
    with pytest.raises(ValueError, match="zero gradient in samples 0, 1"):
        gbias.analyze(model, -x[::4], SQUARE, depth=2)


def test_the_table_states_what_was_measured():
    model = nn.Linear(8, 1)
    with torch.no_grad():
        model.weight.copy_(torch.tensor([1.0, 1, 1, 1, 0, 0, 0, 0]))
    result = gbias.analyze(model, torch.randn(3, 8), SQUARE, depth=2)
    lines = [" ".join(line.split()) for line in str(result).splitlines()]
    chance = result.spectrum.chance.effective_rank(1).median()
    for line in ("group signals on D4, order 8", "depth 2, so p = 2/2", "norm, p = 1 8 8 to 8"):
        assert line in lines
    assert f"effective rank, of 8 2 2 to 2 {chance:.3g}" in lines
    assert [line[:10] for line in lines if "50.0%" in line] == ["A1 1 50.0%", "A2 1 50.0%"]
    assert str(result).isascii()


def test_the_table_prints_a_norm_beyond_float64():
    result = gbias.analyze(nn.Linear(6272, 1), torch.randn(1, 6272), groups.cyclic(6272), depth=200)
    assert f"e+{math.floor(result.spectrum.log_norm(0.01) / math.log(10))}" in str(result)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"space": None}, ValueError, "space="),
        ({"space": groups.cyclic(7)}, ValueError, r"expected \(batch, \.\.\., 7\), received \(4, 8\)"),
        ({"depth": 0}, ValueError, "depth must be at least 1"),
        ({"depth": 2.5}, TypeError, "depth must be a whole number"),
        ({"output": 3}, ValueError, "3 outputs"),
        ({"output": "best"}, TypeError, "index, or a function"),
        ({"output": lambda y: y}, ValueError, "one number a sample"),
        ({"output": lambda y: y.sum()}, ValueError, "one row for each sample"),
        ({"output": lambda y: y[:, 0].detach()}, ValueError, "no gradient"),
        ({"inputs": torch.ones(4, 8, dtype=torch.int64)}, TypeError, "floating point"),
        ({"inputs": torch.ones(4, 7)}, ValueError, r"expected \(batch, \.\.\., 8\), received \(4, 7\)"),
        ({"inputs": torch.ones(4, 8).double()}, TypeError, r"inputs\.to\(torch\.float32\)"),
        ({"inputs": [[1.0] * 8, [1.0] * 7]}, ValueError, "differ in shape"),
        ({"space": spaces.image("p4m")}, ValueError, "reshape a flattened batch"),
        ({"inputs": torch.ones(0, 8)}, ValueError, "one or more samples"),
        ({"inputs": torch.ones(8)}, ValueError, r"x\[None\]"),
        ({"inputs": (torch.ones(4, 8), torch.ones(4))}, TypeError, "Leave out the labels"),
        ({"inputs": {"x": torch.ones(4, 8)}}, TypeError, "one tensor"),
        ({"model": "resnet"}, TypeError, "torch.nn.Module"),
        ({"model": nn.Sequential(mlp(), Lambda(lambda y: (y, y)))}, TypeError, "output="),
        ({"model": nn.LazyLinear(2)}, ValueError, "lazy"),
    ],
)
def test_bad_input_names_its_cause(changes, error, message):
    arguments = {"model": mlp(), "inputs": torch.randn(4, 8), "space": SQUARE, **changes}
    with pytest.raises(error, match=message):
        gbias.analyze(**arguments)
