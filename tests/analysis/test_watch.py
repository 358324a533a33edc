import pytest
import torch
from torch import nn

import gbias
from gbias import groups
from tests.reference import assert_matches_orbit, left_translates

GROUP = groups.symmetric(3)


class Multiplier(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.embed, self.unembed = nn.Embedding(6, width), nn.Linear(width, 6)

    def forward(self, pairs):
        return self.unembed(self.embed(pairs).prod(1))


@pytest.mark.parametrize("width", [4, 6])
def test_an_embedding_is_a_signal_on_the_group_with_one_channel_a_feature(width):
    model, pairs = Multiplier(width).double(), torch.randint(6, (5, 2))
    watch = {"embed": None, "again": (lambda m: m.embed.weight.T, GROUP), "bias": (model.unembed.bias, GROUP)}
    result = gbias.analyze(model, pairs, GROUP, 2, layers="unembed", watch=watch)
    for name in ("embed", "again"):
        assert_matches_orbit(result.watched[name].spectrum, left_translates(model.embed.weight.T, GROUP))
    assert_matches_orbit(result.watched["bias"].spectrum, left_translates(model.unembed.bias, GROUP))
    assert result.subject == "gradients at 'unembed'"
    assert "No input is differentiated" in result.notes[-1]


def test_the_group_acts_on_the_rows_of_a_matrix_if_only_they_fit():
    model = Multiplier(4).double()
    result = gbias.analyze(model, torch.randint(6, (5, 2)), depth=2, watch={"unembed.weight": GROUP})
    assert_matches_orbit(result.spectrum, left_translates(model.unembed.weight.T, GROUP))


def test_a_probe_follows_a_watched_tensor():
    model, expected = Multiplier(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gbias.attach(model, GROUP, 2, every=1, watch="embed.weight") as probe:
        for _ in range(3):
            expected.append(gbias.spectrum(model.embed.weight.T[None].detach(), GROUP).norm(1).item())
            model(torch.randint(6, (5, 2))).square().mean().backward()
            optimizer.step()
    assert len(set(expected)) == 3
    assert [record.watched["embed.weight"].norm.item() for record in probe.history] == pytest.approx(expected)
    assert [record.norm.item() for record in probe.history] == pytest.approx(expected)
