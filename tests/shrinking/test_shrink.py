"""`gbias.shrink` as users call it."""

import copy
import io
import weakref

import pytest
import torch
from e3nn import o3
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Batch, Data

import gbias
from gbias import GbiasWarning, spaces
from gbias.rules import Field, Rule, mask
from gbias.widths.shrinking import _batches
from gbias.widths.shrinking._running import Arguments
from tests.shrinking import cases


def mlp(width=16, middle=None):
    return nn.Sequential(
        nn.Linear(4, width), middle or nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 3)
    )


def change(small, model, x):
    with torch.no_grad():
        return float((small(x) - model(x)).norm() / model(x).norm())


@pytest.fixture
def x():
    return torch.randn(500, 4)


def test_the_error_is_that_on_new_inputs_and_distilling_lowers_it(x):
    model, fresh = mlp(), torch.randn(2000, 4)
    refitted, distilled = (gbias.shrink(model, x, keep=0.3, steps=steps) for steps in (0, 200))
    for small in (refitted, distilled):
        assert small.error == pytest.approx(change(small.model, model, fresh), rel=0.25)
        assert sum(counts[""] for counts in small.widths.values()) == int(0.3 * 32)
        assert small.parameters == tuple(sum(p.numel() for p in m.parameters()) for m in (model, small.model))
    assert distilled.error < 0.9 * refitted.error
    assert (distilled.held_out, distilled.steps) == (pytest.approx(100, abs=10), 200)


def test_a_seed_repeats_it_and_nothing_else_changes(x):
    model = mlp(middle=nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(), nn.ReLU()))
    model[0].bias.requires_grad_(False)
    state, stream = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        first, again, other = (gbias.shrink(model, x, steps=20, seed=seed).model for seed in (1, 1, 2))
    assert torch.equal(stream, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    torch.testing.assert_close(first.state_dict(), again.state_dict(), rtol=0, atol=0)
    assert not torch.equal(first[-1].bias, other[-1].bias)
    assert all(module.training for module in (*model.modules(), *first.modules()))
    assert [p.requires_grad for p in first.parameters()] == [p.requires_grad for p in model.parameters()]


def test_the_model_holds_nothing_of_gbias_and_trains(x):
    small = gbias.shrink(model := mlp(), x, steps=5).model
    torch.save(small, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    assert b"gbias" not in file.getvalue()
    assert not {p.data_ptr() for p in small.parameters()} & {p.data_ptr() for p in model.parameters()}
    small(x).square().sum().backward()
    assert all(parameter.grad.any() for parameter in small.parameters())
    torch.testing.assert_close(torch.jit.script(small)(x), small(x))


@pytest.mark.slow
def test_an_escnn_model_trains_and_exports():
    x = torch.randn(60, 3, 6, 6)
    model = cases.around([cases.enn.ReLU(cases.C4.type(*4 * [cases.C4.regular_repr]))]).layers
    model = cases.enn.SequentialModule(*model).eval()
    small = gbias.shrink(model, x, steps=10)
    assert max(small.equivariance) < 1e-5
    torch.testing.assert_close(small.model.export()(x), small.model(model.in_type(x)).tensor)
    small.model.train()(model.in_type(x)).tensor.sum().backward()
    assert small.model[0].weights.grad.any()


def test_a_tolerance_is_met_by_a_model_near_the_smallest(x):
    model = mlp()
    small = gbias.shrink(model, x, tolerance=0.05, steps=0)
    assert small.error <= 0.05 < small.curve([small.keep - 0.1])[0]["error"]


@pytest.mark.slow
def test_a_speedup_gives_a_narrower_model():
    model = nn.Sequential(nn.Conv2d(3, 48, 3), nn.ReLU(), nn.Conv2d(48, 48, 3), nn.ReLU(), nn.Conv2d(48, 2, 1))
    with pytest.warns(GbiasWarning, match="speedup=1e.06 was not reached.*no narrower"):
        small = gbias.shrink(model, torch.randn(40, 3, 12, 12), speedup=1e6, steps=0)
    assert small.widths == {"0": {"": 1}, "2": {"": 1}}
    assert repr(small).startswith("speedup=1e+06 was not reached")


def test_the_search_for_a_speedup_ends_just_above_it(x):
    task = gbias.widths.Task(mlp(64), [Arguments((x,), {})], lambda y: [y])
    shrinker = gbias.widths.Shrinker(task, progress=False)

    def speedup(size):
        return 1 / (0.1 + 0.9 * shrinker.work(size) ** 0.8)

    for target in (1.5, 3, 5):
        assert target < speedup(shrinker.fast_enough(target, speedup)) < 1.15 * target


@pytest.mark.parametrize("target", [{"keep": 0.01}, {"tolerance": 1e-12}])
def test_a_missed_target_is_said_first(x, target):
    with pytest.warns(GbiasWarning, match="was not reached"):
        small = gbias.shrink(mlp(), x, steps=0, **target)
    assert repr(small).startswith(f"{next(iter(target))}=")


def test_a_loss_of_equivariance_is_reported():
    """Each pair of filters is a mirror pair, which plain layers do not know."""
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    with torch.no_grad():
        model[0].weight[4:], model[0].bias[4:] = model[0].weight[:4].flip(-1), model[0].bias[:4]
        model[4].weight[:, 4:] = model[4].weight[:, :4]
    with pytest.warns(GbiasWarning, match="less equivariant"):
        small = gbias.shrink(model, torch.randn(300, 1, 4, 4), spaces.image("D1"), keep=3 / 8, steps=0)
    assert small.equivariance[0] < 1e-5 < 0.05 < small.equivariance[1]


class Scale(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.factors = nn.Parameter(torch.rand(width))

    def forward(self, x):
        return (x * self.factors).tanh()


class ScaleRule(Rule):
    def __init__(self, module):
        super().__init__(module)
        self.inputs = self.outputs = [[Field(channel) for channel in range(len(module.factors))]]

    def narrowed(self, kept):
        small = Scale(len(kept))
        small.factors.data = self.module.factors.data[mask(self.inputs[0], kept)]
        return small


class Does(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def twice_as_wide(x):
    return torch.stack([x, x.sin()]).sum(0)


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (Scale(16), "no rule for mul in 1 .Scale"),
        (nn.Softmax(1), "no rule for softmax"),
        (Does(lambda x: x.view(-1, 16)), "forward relies on this width"),
        (Does(lambda x: torch.cat([x[:, 8:], x[:, :8].relu()], 1)), "no rule for getitem"),
        (Does(lambda x: x / x.norm(dim=1, keepdim=True)), "no rule for norm"),
        (Does(lambda x: x * torch.arange(16)), "no rule for mul"),
        (nn.utils.parametrizations.weight_norm(nn.Linear(16, 16)), "no rule for linear"),
    ],
)
def test_a_layer_with_no_rule_keeps_its_width_and_is_named(x, middle, reason):
    small = gbias.shrink(mlp(middle=middle), x, steps=0)
    assert (small.model[0].out_features, small.model[2].out_features) == (16, 8)
    assert list(small.unchanged) == ["0"]
    with pytest.raises(ValueError, match=f"Nothing.*{reason}"):
        gbias.shrink(mlp(middle=middle)[:3], x)


@pytest.mark.parametrize(
    "function",
    [twice_as_wide, lambda x: x.unsqueeze(0).permute(0, 2, 1).amax(0).t(), lambda x: x * x.sigmoid()],
)
def test_channels_are_followed_through_plain_operations(x, function):
    assert gbias.shrink(mlp(middle=Does(function)), x, steps=0, even=True).model[0].out_features == 8


def test_a_rule_of_ones_own(x):
    model = mlp(middle=Scale(16))
    model[1].factors.data[::2] = 0
    small = gbias.shrink(model[:3], x, steps=0, rules={Scale: ScaleRule})
    assert torch.equal(small.model[1].factors, model[1].factors[1::2])
    assert small.error < 1e-5


def test_a_layer_that_is_used_twice_stays_one(x):
    inner = nn.Linear(8, 8)
    small = gbias.shrink(
        nn.Sequential(nn.Linear(4, 8), inner, nn.Tanh(), inner, nn.Linear(8, 2)), x, steps=5
    ).model
    assert small[1] is small[3]
    assert small[1].weight.shape == (4, 4)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.first, self.second = nn.Linear(4, 8), nn.Linear(8, 1), nn.Linear(8, 5)
        self.first.weight.data[:, 2:] = 0

    def forward(self, x, gain=1):
        hidden = (gain * self.body(x)).tanh()
        return {"first": self.first(hidden), "second": self.second(hidden)}


@pytest.mark.parametrize("output", ["first", lambda y: y["first"], ("all", "first"), 0])
def test_output_says_what_must_stay(x, output):
    model = Heads()
    small = gbias.shrink(model, x, keep=0.25, steps=0, output=output, kwargs={"gain": 3}).model
    torch.testing.assert_close(small(x, 3)["first"], model(x, 3)["first"])
    assert small(x)["second"].shape == (500, 5)


def test_a_sorted_loader_is_mixed_before_a_part_is_held_out(x):
    x = x[x[:, 0].argsort()]
    fitted, held_out = _batches.read_batches(mlp(), DataLoader(TensorDataset(x, x), 50), {}, "batch")
    assert all(each.args[0][:, 0].std() > 0.6 for each in held_out)
    assert sorted(torch.cat([each.args[0][:, 0] for each in fitted + held_out]).tolist()) == x[:, 0].tolist()


def test_memory_does_not_grow_with_the_data(monkeypatch):
    monkeypatch.setattr(_batches, "MAX_SAMPLES", 200)
    seen = []

    def stream():
        for index in range(100):
            assert sum(each() is not None for each in seen) < 3
            seen.append(weakref.ref(batch := torch.full((20, 4), float(index))))
            yield batch

    kept = torch.cat(
        [each.args[0] for part in _batches.read_batches(mlp(), stream(), {}, None) for each in part]
    )
    assert 150 < len(kept) <= 200
    assert kept.min() < 50 < kept.max()


def test_a_batch_of_graphs_is_cut_into_whole_graphs():
    graphs = [
        Data(
            pos=torch.randn(n, 3),
            edge_index=torch.randint(n, (2, 2 * n)),
            edge_attr=torch.randn(2 * n),
            y=torch.rand(1),
        )
        for n in (3, 5, 2, 4)
    ]
    (part,), _ = _batches._part(Arguments((Batch.from_data_list(graphs),), {}), torch.tensor([3, 1]), "batch")
    torch.testing.assert_close(part.to_dict(), Batch.from_data_list(graphs[1::2]).to_dict())


@pytest.mark.slow
def test_an_irrep_that_is_not_worth_its_cost_goes_with_its_paths():
    build = lambda hidden, radial: cases.Passing(0, hidden, radial)  # noqa: E731
    model, x = build(["4x0e + 4x1o", "4x0e + 4x1o + 4x2e"], 4), cases.graphs()
    small = gbias.shrink(model, x, keep=0.5, steps=3)
    assert list(small.widths["net.layers.1.second"]) == ["0e", "1o"]
    assert max(small.equivariance) < 1e-5
    hidden = [
        o3.Irreps([(count, kind) for kind, count in small.widths[f"net.layers.{index}.second"].items()])
        for index in range(2)
    ]
    rebuilt = build(hidden, small.widths["net.layers.0.first.fc.layer0"][""])
    rebuilt.load_state_dict(small.model.state_dict())
    torch.testing.assert_close(rebuilt(**x), small.model(**x))


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp()

    def forward(self, x):
        energy = self.net(x.requires_grad_()).sum(1)
        return {"energy": energy, "forces": -torch.autograd.grad(energy.sum(), x)[0]}


def test_forces_from_inside_the_model_are_distilled(x):
    model = Forces()
    refitted, distilled = (gbias.shrink(model, x, keep=0.3, steps=steps) for steps in (0, 150))
    forces = [each(x.clone())["forces"] for each in (model, refitted.model, distilled.model)]
    assert (forces[2] - forces[0]).norm() < 0.7 * (forces[1] - forces[0]).norm()


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (iter(()), {}, "no samples"),
        (DataLoader(TensorDataset(torch.zeros(0, 4))), {}, "no samples"),
        (torch.ones(4, 4), {}, "Too few samples"),
        (torch.randn(12, 4), {}, "Too few samples: '2' reads 16 units"),
        (torch.randn(50, 4).log(), {}, "NaN"),
        (torch.randn(50, 4), {"keep": 0}, "keep"),
        (torch.randn(50, 4), {"keep": 50}, "at most 1"),
        (torch.randn(50, 4), {"speedup": 0.5}, "above 1"),
        (torch.randn(50, 4), {"keep": 0.5, "tolerance": 0.1}, "one target"),
        (torch.randn(50, 4), {"steps": -1}, "steps"),
    ],
)
def test_bad_input_is_refused(inputs, options, message):
    with pytest.raises(ValueError, match=message):
        gbias.shrink(mlp(), inputs, **options)


def test_the_plot_shows_the_measured_sizes(x):
    small = gbias.shrink(mlp(), x, steps=5)
    ax = gbias.report.plot_shrunk(small, keep=(0.25, 0.75), ax=Figure().subplots())
    rows = small.curve((0.25, 0.75))
    assert ax.lines[0].get_xydata().tolist() == [[row["speedup"], 100 * row["error"]] for row in rows]
    assert rows[0]["error"] > rows[1]["error"]


@pytest.mark.slow
def test_an_escnn_digit_classifier_keeps_its_accuracy(monkeypatch):
    monkeypatch.syspath_prepend("benchmarks")
    import shrink_digits as digits

    x, y, *test = digits.digits()
    large = digits.train(digits.SteerableResNet(), x, y, lambda step: step / 600)
    for steps, points in ((0, 9), (1000, 1.5)):
        small = gbias.shrink(large, x[:2500], keep=0.5, steps=steps, progress=False)
        assert small.parameters[1] <= 0.4 * small.parameters[0]
        assert digits.accuracy(small.model, *test) >= digits.accuracy(large, *test) - points
        assert max(small.equivariance) < 1e-5
