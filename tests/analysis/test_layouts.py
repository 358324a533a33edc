"""A layer takes the input's space only where its layout cannot be mistaken."""

import re

import pytest
import torch
from escnn import gspaces
from escnn import nn as enn
from torch import nn

import gbias
from gbias import spaces
from tests.cases import Lambda
from tests.reference import POINT_ORBITS, assert_close, assert_matches_orbit, left_translates, with_shifts

D4, P4M = spaces.image("D4"), spaces.image("p4m")


def ending_in(step, channels=5):
    """`step` gets (batch, channels, 4, 4)."""
    head = Lambda(lambda y: (y.flatten(1) * torch.arange(y[0].numel()).cos()).square().sum(1))
    return nn.Sequential(nn.Conv2d(1, channels, 2, 2), Lambda(step), head)


def tokens(y):
    return y.flatten(2).mT


MISTAKABLE = {
    "tokens": (tokens, 5, r'tokens\("p2", prefix=0\)'),
    "a class token": (
        lambda y: torch.cat([tokens(y).mean(1, True), tokens(y)], 1),
        5,
        r'tokens\("p2", prefix=1\)',
    ),
    "as many tokens as channels": (tokens, 16, "tokens"),
    "channels last": (lambda y: y.movedim(1, -1).tanh(), 5, "b h w c -> b c h w"),
    "as many channels as rows": (lambda y: y.movedim(1, -1).tanh(), 4, "b h w c -> b c h w"),
    "attention": (lambda y: (tokens(y) @ tokens(y).mT)[:, None].softmax(-1), 5, "space"),
}
UNMISTAKABLE = {
    "activation": torch.tanh,
    "pooling": lambda y: nn.functional.avg_pool2d(y, 2),
    "crop and pad": lambda y: nn.functional.pad(y[..., 1:, 1:], (1, 1, 1, 1)),
    "joined channels": lambda y: torch.cat([y, y.sin()], 1),
    "one channel": lambda y: y.mean(1),
    "layer norm": lambda y: nn.functional.layer_norm(y.movedim(1, -1), [5]).movedim(-1, 1),
}


@pytest.mark.parametrize("kind", MISTAKABLE)
def test_a_layout_that_may_be_mistaken_is_left_out_with_the_line_to_write(kind):
    step, channels, line = MISTAKABLE[kind]
    model, x = ending_in(step, channels), torch.randn(3, 1, 8, 8)
    result = gbias.analyze(model, x, "p2", layers="all")
    assert list(result.layers) == ["0"]
    assert re.search(rf"layers=\{{'1': .*{line}", " ".join(result.notes))
    with pytest.raises(ValueError, match=line):
        gbias.analyze(model, x, "p2", layers="1")


@pytest.mark.parametrize("kind", UNMISTAKABLE)
def test_a_grid_that_comes_from_a_convolution_is_taken_and_marked(kind):
    result = gbias.analyze(ending_in(UNMISTAKABLE[kind]), torch.randn(3, 1, 8, 8), D4, layers="[01]")
    assert list(result.layers) == ["0", "1"]
    assert str(result).count("assumed, not equivariant") == 2


def test_a_channels_last_input_does_not_lend_its_space_to_a_convolution():
    model = nn.Sequential(Lambda(lambda x: x.movedim(-1, 1)), *ending_in(torch.tanh))
    with pytest.raises(ValueError, match="may not be laid out"):
        gbias.analyze(
            model, torch.randn(2, 8, 8, 1), spaces.rearranged("p2", "b h w c -> b c h w"), layers="[12]"
        )


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x, layer: gbias.analyze(model, x, "p1", layers=layer and {layer: "p1"}),
        lambda model, x, layer: gbias.ablate(model, x, torch.sum, "p1", rank=2, layer=layer),
    ],
    ids=["analyze", "ablate"],
)
def test_a_given_space_that_may_be_misread_is_refused(call):
    with pytest.raises(ValueError, match="channels come last"):
        call(nn.Sequential(nn.Flatten(), nn.Linear(192, 1)), torch.randn(4, 8, 8, 3), None)
    with pytest.raises(ValueError, match=r"layer '1'.*\(batch, tokens, width\)"):
        call(ending_in(tokens, 24), torch.randn(4, 1, 8, 8), "1")


def steerable():
    plane = gspaces.flipRot2dOnR2(4)
    scalar, regular = plane.type(plane.trivial_repr), plane.type(plane.regular_repr)
    parts = [enn.R2Conv(scalar, regular, 3, padding=1), enn.ReLU(regular), enn.GroupPooling(regular)]
    return enn.SequentialModule(*parts).eval(), regular


def test_the_check_tells_a_right_layout_from_a_wrong_one():
    model, regular = steerable()
    plain, x = model.export(), torch.randn(6, 1, 7, 7)

    def marks(layers, **options):
        result = gbias.analyze(
            plain, x, D4, output=lambda y: y.square().sum((1, 2, 3)), layers=layers, **options
        )
        return [" ".join(part.notes) for part in result.layers.values()]

    with pytest.raises(ValueError, match="'0' cannot be measured: its channels move with the group"):
        marks("0")
    assert "moves as its space says" in marks("2")[0]
    assert "moves as its space says" in marks({"0": regular}, check=True)[0]
    assert "does not move" in marks({"0": D4}, check=True)[0]
    assert "move" not in marks({"0": D4})[0] + marks("0", check=False)[0]


def test_the_check_follows_shifts_and_its_error_is_the_plain_one():
    model, x = (
        nn.Sequential(nn.Conv2d(1, 2, 3, padding=1, padding_mode="circular"), nn.Flatten()),
        torch.randn(4, 1, 5, 5),
    )

    def notes(space):
        return gbias.analyze(model, x, space, output=0, layers="0").layers["0"].notes[-1]

    assert "moves as" in notes("p1")
    error = (model[0](x.flip(-1)) - model[0](x).flip(-1)).norm() / model[0](x).norm()
    assert notes(spaces.image("D1")).endswith(f"{error:.2g}.")
    model[0].padding_mode = "zeros"
    assert "does not move" in notes("p1")


def test_a_saved_run_keeps_the_marks(tmp_path):
    model = ending_in(torch.tanh)
    with gbias.attach(model, D4, layers="0", path=tmp_path / "run"):
        model(torch.randn(3, 1, 8, 8))
    assert "assumed, not equivariant" in str(gbias.load(tmp_path / "run")[0])


@pytest.mark.parametrize(("size", "dilation"), [(3, 1), (3, 2), (7, 1)])
def test_a_kernel_is_a_filter_on_the_grid_that_it_is_applied_to(size, dilation):
    layer = nn.Conv2d(2, 3, size, dilation=dilation, padding="same", bias=False)
    model = nn.Sequential(nn.AvgPool2d(2), layer, nn.Flatten()).double()
    result = gbias.analyze(model, torch.randn(1, 2, 12, 12).double(), P4M, output=0, watch="1")
    padded = torch.zeros(3, 2, 6, 6).double()
    for row in range(size):
        for column in range(size):
            padded[..., row * dilation % 6, column * dilation % 6] += layer.weight[..., row, column].detach()
    assert_matches_orbit(result.watched["1"].spectrum, with_shifts(torch.stack(POINT_ORBITS["p4m"](padded))))
    assert "filter on the 6x6 grid" in result.notes[-1]


def task(rows, width):
    return nn.Sequential(nn.Embedding(rows, width), nn.Flatten(), nn.Linear(2 * width, 3)).double()


@pytest.mark.parametrize("width", [4, 7])
def test_an_embedding_has_one_rule_and_may_have_spare_rows(width):
    group, model, pairs = gbias.groups.cyclic(7), task(8, width), torch.randint(8, (20, 2))
    result = gbias.analyze(model, pairs, group, 2, watch="0")
    assert_matches_orbit(result.spectrum, left_translates(model[0].weight[:7].T, group))
    assert "first 7 rows" in result.notes[-1]
    ablation = gbias.ablate(model, pairs, torch.square, group, irreps="k=0", layer="0.weight")
    model[0].weight.data[:7] = model[0].weight[:7].mean(0)
    assert ablation.kept == pytest.approx(model(pairs).square().mean().item())


def test_an_embeddings_output_is_ablated_with_a_question():
    with pytest.warns(gbias.GbiasWarning, match=r"For its rows.*layer='0\.weight'"):
        gbias.ablate(task(7, 7), torch.randint(7, (5, 2)), torch.sum, "C7", irreps="k=0", layer="0")


def test_a_table_of_pairs_is_watched_under_the_product():
    model, table = task(5, 4), torch.randn(2, 5, 5).double()
    result = gbias.analyze(model, torch.zeros(1, 2).long(), depth=2, watch={"table": (table, "C5 x C5")})
    assert_matches_orbit(result.spectrum, with_shifts(table[None]))


def test_each_neuron_has_its_own_spectrum():
    """Together they fill every frequency, while each has one."""
    model, angles = task(9, 8), torch.arange(9.0)[:, None] * torch.arange(1, 5) * 2 * torch.pi / 9
    model[0].weight.data = torch.cat([angles.cos(), angles.sin()], 1).double() + 1e-3 * torch.randn(9, 8)
    result = gbias.analyze(model, torch.zeros(1, 2).long(), "C9", 2, watch="0", neurons=True)
    assert_close(result.watched["0"].effective_rank, [8.0], 0.01)
    assert_close(result.watched["0/neurons"].effective_rank, [2.0] * 8, 0.01)
    shares = {line.split()[0]: line.split()[-1] for line in str(result).splitlines() if line.startswith("  0")}
    assert shares == {"0": "25%", "0/neurons": "100%"}
