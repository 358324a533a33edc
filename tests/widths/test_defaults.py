"""Ordinary surveys, cuts and sweeps give the right figure, or are refused."""

import copy
import io

import pytest
import torch
from escnn import gspaces
from escnn import nn as enn
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader, TensorDataset

import gbias
from gbias import spaces
from tests.cases import Lambda, mlp
from tests.reference import assert_close


def change_under(cut, model, x):
    y = model(x)
    with cut.applied(model):
        return (model(x) - y).square().mean().sqrt().item()


def test_the_default_layers_count_each_tensor_once():
    block = nn.Sequential(nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True), nn.Identity()))
    model, x = nn.Sequential(block, nn.Conv2d(4, 1, 4), nn.Flatten()), torch.randn(40, 1, 6, 6)
    assert list(gbias.survey(model, x, "p1").layers) == ["0.0.0", "0.0.1", "1"]
    with pytest.raises(ValueError, match="return the same tensor"):
        gbias.survey(model, x, "p1", layers=["0", "0.0.1"])


@pytest.mark.parametrize("kind", ["vectors", "images", "tokens"])
def test_a_model_with_no_group_has_the_plain_singular_values(kind, tmp_path):
    first, shape, axis = {
        "vectors": (nn.Linear(5, 5), (60, 5), -1),
        "images": (nn.Conv2d(5, 5, 1), (8, 5, 5, 5), 1),
        "tokens": (nn.Linear(5, 5), (12, 5, 5), -1),
    }[kind]
    model, x = nn.Sequential(first, nn.Tanh(), Lambda(lambda h: h.flatten(1).sum(1))), torch.randn(shape)
    survey = gbias.survey(model, x, layers="1")
    sites = model[:2](x).movedim(axis, -1).reshape(-1, 5).double()
    (values,) = survey.layers["1"].activations.values()
    assert_close(values, torch.linalg.svdvals(sites) / len(sites) ** 0.5, 1e-5)
    survey.save(tmp_path / "survey")
    assert (
        change_under(gbias.Survey.load(tmp_path / "survey").cut(0.4), model, x)
        == change_under(survey.cut(0.4), model, x)
        > 0
    )


@pytest.mark.parametrize("hides_with", [True, False])
def test_padding_under_a_mask_changes_nothing(hides_with):
    class Pooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, self.head = nn.Linear(3, 6), nn.Linear(6, 1)

        def forward(self, x, padding_mask):
            return (self.head(self.hidden(x).tanh())[..., 0] * (padding_mask != hides_with)).sum(1)

    model, x = Pooled(), torch.randn(20, 4, 3)
    mask = (torch.arange(11) < 4).expand(20, 11) != hides_with
    short = gbias.survey(model, (x, mask[:, :4]), layers="hidden").layers["hidden"]
    long = gbias.survey(model, (F.pad(x, (0, 0, 0, 7), value=5), mask), layers="hidden").layers["hidden"]
    assert long.sites == short.sites == 80
    assert_close(*(torch.cat(list(each.balanced.values())) for each in (long, short)), 1e-5)


class Tokens(nn.Module):
    """Zero is the padding. `pool` gets the model, the hidden features, the ids and the lengths."""

    def __init__(self, pool):
        super().__init__()
        self.hidden, self.rnn, self.head = nn.Embedding(30, 6), nn.GRU(6, 6), nn.Linear(6, 1)
        self.pool = pool

    def forward(self, ids, lengths):
        return self.head(self.pool(self, self.hidden(ids), ids, lengths))


POOLS = {
    "ids": lambda model, h, ids, n: (h.tanh() * (ids != 0)[..., None]).sum(1),
    "lengths": lambda model, h, ids, n: (
        h.mT.tanh() @ (torch.arange(h.shape[1]) < n[:, None]).float()[..., None]
    )[..., 0],
    "maximum": lambda model, h, ids, n: h.masked_fill(ids[..., None] == 0, -torch.inf).amax(1),
    "class token": lambda model, h, ids, n: F.scaled_dot_product_attention(
        h[:, None, :1], h[:, None], h[:, None], ids[:, None, None] > 0
    )[:, 0, 0],
    "sliced": lambda model, h, ids, n: torch.stack([row[:end].mean(0) for row, end in zip(h, n, strict=True)]),
    "packed": lambda model, h, ids, n: model.rnn(pack_padded_sequence(h, n, True, False))[1][0],
}


@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
def test_padding_that_the_model_finds_itself_does_not_count(pool):
    model, lengths = Tokens(pool), torch.randint(2, 8, (20,))
    is_real = torch.arange(11) < lengths[:, None]
    ids = torch.randint(1, 30, (20, 11)) * is_real
    layer = gbias.survey(model, {"ids": ids, "lengths": lengths}, layers="hidden").layers["hidden"]
    real = model.hidden(ids[is_real]).double()
    assert layer.sites == len(real)
    assert_close(*layer.activations.values(), torch.linalg.svdvals(real) / len(real) ** 0.5, 1e-5)


@pytest.mark.parametrize("pool", [lambda model, h, ids, n: h.amax(1), lambda model, h, ids, n: h[:, 0]])
def test_sites_with_no_gradient_count_unless_a_mask_hides_them(pool):
    inputs = {"ids": torch.randint(1, 30, (20, 11)), "lengths": torch.full((20,), 11)}
    assert gbias.survey(Tokens(pool), inputs, layers="hidden").layers["hidden"].sites == 220


def test_points_are_declared_as_sites_and_a_cut_keeps_their_symmetry():
    radial = nn.Conv1d(1, 5, 1)
    lift = Lambda(lambda x: radial(x.norm(dim=1, keepdim=True)).sin()[:, :, None] * x[:, None])
    model, x = (
        nn.Sequential(lift, Lambda(lambda h: h.norm(dim=2).amax(-1)), nn.Linear(5, 1)),
        torch.randn(40, 3, 8),
    )
    with pytest.raises(ValueError, match=r"channels or sites.*\(b n\)"):
        gbias.survey(model, x, layers={"0": spaces.rearranged(spaces.point_cloud(), "b c d n -> b c n d")})
    survey = gbias.survey(
        model, x, layers={"0": spaces.rearranged(spaces.point_cloud(), "b c d n -> (b n) c d")}
    )
    vectors = lift(x).permute(0, 3, 2, 1).reshape(-1, 5).double()
    assert_close(
        survey.layers["0"].activations["1o"], torch.linalg.svdvals(vectors) / len(vectors) ** 0.5, 1e-5
    )
    with survey.cut(0.4).applied(model):
        assert_close(model(x.roll(1, -1)), model(x), 1e-5)


def exported():
    plane = gspaces.rot2dOnR2(4)
    scalar, regular = plane.type(plane.trivial_repr), plane.type(*2 * [plane.regular_repr])
    steerable = enn.SequentialModule(
        enn.R2Conv(scalar, regular, 3), enn.ReLU(regular), enn.GroupPooling(regular)
    )
    return steerable.eval(), regular


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x, space: gbias.survey(model, x, spaces.image("C4"), layers={"1": space}),
        lambda model, x, space: gbias.survey(model, x, layers={"1": space or spaces.image("C4")}),
        lambda model, x, space: gbias.ablate(
            model, x, torch.square, space or spaces.image("C4"), rank=1, layer="1"
        ),
    ],
    ids=["assumed", "given", "ablate"],
)
def test_channels_that_move_with_the_group_are_not_taken_for_plain_ones(call):
    steerable, regular = exported()
    model = nn.Sequential(*steerable.export(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 1))
    with pytest.raises(ValueError, match="channels move with the group"):
        call(model, torch.randn(16, 1, 7, 7), None)
    call(model, torch.randn(16, 1, 7, 7), regular)


class Lengths(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(32, 32, bias=False)

    def forward(self, x):
        return self.hidden(x).square().sum(1)


@pytest.mark.parametrize("error", [0.3, 1.0, 3.0])
def test_a_cut_by_error_stays_within_it_and_keeps_no_more_than_it_must(error):
    model, x = Lengths(), torch.randn(1000, 32)
    survey = gbias.survey(model, DataLoader(x, 100), layers="hidden")
    cut = survey.cut(error=error)
    assert cut.error < cut.measured == pytest.approx(change_under(cut, model, x), 1e-4)
    assert cut.measured <= error < change_under(survey.cut((cut.layers["hidden"].channels - 1) / 32), model, x)


def test_a_margin_is_measured_between_the_logits_that_led_before_the_cut():
    model, x = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 10)), 10 * torch.randn(300, 8)
    survey, y = gbias.survey(model, x, layers="1"), model(x)

    def change(cut):
        with cut.applied(model):
            z = model(x)
        assert (z.argmax(1) != y.argmax(1)).any()
        first, second = (z - y).gather(1, y.topk(2).indices).T
        return (first - second).square().mean().sqrt().item()

    cut = survey.cut(error=1)
    assert 1 >= change(cut) == pytest.approx(cut.measured, 1e-4)
    row = gbias.sweep(model, x, torch.square, survey, 0.1).rows[0]
    assert row["measured"] == pytest.approx(change(survey.cut(0.1)), 1e-4)


def test_a_cut_by_error_needs_enough_sites_and_the_model(tmp_path):
    model, x = Lengths(), torch.randn(200, 32)
    with pytest.raises(ValueError, match="Too few sites"):
        gbias.survey(model, x[:40], layers="hidden").cut(error=1)
    survey = gbias.survey(model, x, layers="hidden")
    survey.save(tmp_path / "survey")
    loaded = gbias.Survey.load(tmp_path / "survey")
    with pytest.raises(ValueError, match=r"Pass cut\(error=1, model=model, inputs=inputs\)"):
        loaded.cut(error=1)
    assert loaded.cut(error=1, model=model, inputs=x).measured == pytest.approx(survey.cut(error=1).measured)


@pytest.mark.parametrize("tensor", ["0.weight", "1.running_var"])
def test_other_weights_or_buffers_are_refused(tensor):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), mlp()).eval(), torch.randn(40, 8)
    survey = gbias.survey(model, x, layers="1")
    model.state_dict()[tensor].mul_(1.01)
    with pytest.raises(ValueError, match=f"'{tensor}' differs"), survey.cut(0.5).applied(model):
        pass
    with pytest.raises(ValueError, match="different weights"):
        survey.merge(gbias.survey(model, x, layers="1"))


def test_surveys_of_other_layers_or_outputs_are_not_merged():
    model, x = mlp(), torch.randn(80, 8)

    def survey(layers="0", column=0):
        return gbias.survey(model, x, layers=layers, output=lambda y: y[:, column])

    assert survey().merge(survey()).samples == 160
    with pytest.raises(ValueError, match="lacks the layer '1'"):
        survey().merge(survey(["0", "1"]))
    with pytest.raises(ValueError, match="another function"):
        survey().merge(survey(column=1))


def test_a_model_is_not_copied_saved_or_exported_without_its_cut():
    model, steerable = mlp(), exported()[0]
    with gbias.survey(model, torch.randn(80, 8), layers="1").cut(0.5).applied(model):
        for call in (copy.deepcopy, lambda model: torch.save(model, io.BytesIO())):
            with pytest.raises(TypeError, match=r"inside cut\.applied"):
                call(model)
    cut = gbias.survey(steerable, torch.randn(16, 1, 3, 3), layers="1").cut(0.5)
    with cut.applied(steerable), pytest.raises(TypeError, match=r"inside cut\.applied"):
        steerable.export()
    assert len(steerable.export()) == len(copy.deepcopy(model)) == 3


LOSSES = {
    "ignored labels": F.cross_entropy,
    "weighted classes": lambda out, y: F.cross_entropy(out, y, torch.tensor([1.0, 5, 25])),
    "a root": lambda out, y: out.square().mean().sqrt(),
    "some items": lambda out, y: F.cross_entropy(out, y, reduction="none")[y >= 0],
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_loss_over_a_loader_is_that_of_the_whole_data(loss):
    model, x, y = mlp(), 10 * torch.randn(100, 8), torch.randint(3, (100,)).sort().values
    y[:45] = -100
    loader, expected = DataLoader(TensorDataset(x, y), 50), pytest.approx(loss(model(x), y).mean().item(), 1e-5)
    assert gbias.sweep(model, loader, loss, gbias.survey(model, x, layers="1"), keep=0.5).full == expected
    assert gbias.ablate(model, loader, loss, "D4", rank=1).full == expected


def test_a_loss_over_a_loader_of_graphs_is_that_of_the_whole_data():
    from torch_geometric.data import Batch, Data
    from torch_geometric.loader import DataLoader as GraphLoader
    from torch_geometric.utils import scatter

    def loss(out, data):
        return (
            (scatter(out[data.edge_index[0]], data.batch[data.edge_index[1]]) - data.y).square().mean().sqrt()
        )

    data = [
        Data(pos=torch.randn(n, 3), edge_index=torch.randint(n, (2, 5)), y=torch.randn(1))
        for n in (2, 7, 3, 4, 6)
    ]
    whole = Batch.from_data_list(data)
    result = gbias.ablate(lambda data: data.pos.square().sum(1), GraphLoader(data, 2), loss, irreps="1o")
    assert result.full == pytest.approx(loss(whole.pos.square().sum(1), whole).item(), 1e-5)
