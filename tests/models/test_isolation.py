import random

import numpy as np
import pytest
import torch
from torch import nn

import gbias
from gbias import groups
from tests.cases import Lambda, mlp
from tests.reference import state_of

SQUARE = groups.dihedral(4)


class Restless(nn.Linear):
    """Changes all that it can: its weights on eval(), as LoRA does, and the rest on every call."""

    def __init__(self):
        super().__init__(8, 8)
        self.register_buffer("calls", torch.zeros(()))
        self.merged = False
        self.log, self.latest_by_name, self.total = [], {}, torch.zeros(())
        self.generator, self.rng = torch.Generator(), np.random.default_rng(0)
        self.state = {"h": torch.zeros(())}

    def train(self, mode=True):
        if self.merged == mode:
            self.weight.data += -0.1 if mode else 0.1
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        self.calls += 1
        self.log.append(len(x))
        self.state["h"].add_(1 + self.rng.random())
        self.latest_by_name["x"] = x
        self.total += torch.rand((), generator=self.generator)
        self.register_buffer("latest", x.detach(), persistent=False)
        self.noise = torch.rand(()) + random.random() + np.random.rand()
        return super().forward(x.mul_(2))


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("mode", ["train", "eval", "mixed"])
def test_the_model_is_left_exactly_as_found(mode, fails):
    model = nn.Sequential(Restless(), nn.BatchNorm1d(8), nn.Dropout(), mlp(), Lambda(lambda y: y[:, 9 * fails]))
    model.train(mode != "eval")
    model[1].train(mode == "train")
    x = torch.randn(4, 8)

    def everything():
        first = model[0]
        own = (
            first.merged,
            len(first.log),
            len(first.latest_by_name),
            first.total.item(),
            first.state["h"].item(),
            str(first.rng.bit_generator.state),
        )
        streams = first.generator.get_state().tolist(), random.getstate(), np.random.get_state()[2]
        return state_of(model), own, x.tolist(), streams

    before = everything()
    if fails:
        with pytest.raises(IndexError):
            gbias.analyze(model, x, SQUARE)
    else:
        assert gbias.analyze(model, x, SQUARE).norm.isfinite().all()
    assert everything() == before
    assert not x.requires_grad
    assert all(weight.grad is None for weight in model.parameters())


def test_a_scripted_model_is_left_as_found():
    model = torch.jit.script(nn.Sequential(nn.BatchNorm1d(8), mlp()))
    before = state_of(model)
    gbias.analyze(model, torch.ones(4, 8), SQUARE, depth=2)
    assert state_of(model) == before


def test_an_analysis_between_forward_and_backward_changes_no_gradient():
    model, x = nn.Sequential(nn.BatchNorm1d(8), mlp()), torch.randn(4, 8)
    expected = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    loss = model(x).square().sum()
    gbias.analyze(model, x, SQUARE)
    loss.backward()
    assert all(torch.equal(weight.grad, e) for weight, e in zip(model.parameters(), expected, strict=True))
