"""Runs each path on a device and on the host, and compares."""

import copy
import io
import tempfile
from pathlib import Path

import torch
from escnn import gspaces
from escnn import nn as enn
from torch import nn

import gbias
from gbias import groups, linear, report, tn
from tests.cases import mlp
from tests.plugins.graphs import collate, graphs, potential
from tests.properties.entries import ENTRIES
from tests.reference import assert_close

TOLERANCE = 1e-3


def check_entry(entry, device):
    outcomes = []
    for x in (entry.data.float().requires_grad_(), entry.data.float().to(device).requires_grad_()):
        results = entry(x)
        tensors = [result for result in results if torch.is_tensor(result)]
        assert not entry.is_on_device or all(tensor.device == x.device for tensor in tensors)
        if total := [tensor.abs().sum() for tensor in tensors if tensor.requires_grad]:
            results += torch.autograd.grad(sum(total), x, materialize_grads=True)
        outcomes.append(results)
    for expected, actual in zip(*outcomes, strict=True):
        assert_close(torch.as_tensor(actual).cpu() * 1.0, torch.as_tensor(expected) * 1.0, TOLERANCE)


def figures(result):
    str(result)
    parts = [result, *result.layers.values(), *result.activations.values()]
    return [part.norm for part in parts] + [result.spectrum.chance.effective_rank(1)]


def on_graphs(device):
    batch = {key: value.to(device) for key, value in collate(graphs(3, 5, 4)).items()}
    model = copy.deepcopy(potential()).to(device)
    result = gbias.analyze(model, batch, layers="all", activations=True)
    return [*figures(result), gbias.linearization_penalty(model, batch)]


def on_escnn(device):
    plane = gspaces.flipRot2dOnR2(4)
    scalar, hidden = plane.type(plane.trivial_repr), plane.type(*2 * [plane.regular_repr])
    model = enn.SequentialModule(enn.R2Conv(scalar, hidden, 3), enn.ELU(hidden), enn.GroupPooling(hidden))
    x = torch.randn(4, 1, 6, 6).to(device)
    return figures(gbias.analyze(model.to(device), x, output=lambda y: y.tensor.sum((1, 2, 3)), layers="all"))


def over_a_loader(device):
    loader = torch.utils.data.DataLoader(torch.randn(10, 8), batch_size=4)
    return figures(gbias.analyze(mlp().to(device), loader, "D4", output="all"))


def through_a_training_run(device):
    model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(48, 2)).to(device)
    x, optimizer = torch.randn(5, 1, 6, 6).to(device), torch.optim.SGD(model.parameters(), 0.1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.gbias")
        with gbias.attach(model, "p4m", every=2, layers="all", path=path, log=lambda *_, **__: None):
            for _ in range(3):
                optimizer.zero_grad()
                model(x).square().mean().backward()
                optimizer.step()
        run = gbias.load(path)
    result = gbias.analyze(model, x, "p4m", layers="all")
    for plot in (report.plot_frequencies, report.plot_layers, report.plot_singular_values):
        plot(result).figure.savefig(io.BytesIO(), dpi=10)
    return [*figures(result), run[-1].norm.to(device)]


def on_large_blocks_and_groups(device):
    cases = [("S6", (720,)), ("p4m", (3, 8, 8)), ("p4m", (9, 4, 4)), ("C65 x D3", (390,)), ("D70", (140,))]
    return [gbias.spectrum(torch.randn(2, *shape).to(device), space).norm(1) for space, shape in cases]


def on_the_papers_networks(device):
    x, y = torch.randn(4, 8).to(device), torch.tensor([0, 1, 2, 1]).to(device)
    models = [linear.GCNN("Q8", 2, classes=3, relu=True, seed=seed, device=device) for seed in (0, 1)]
    history, solution = (
        linear.train(models, x, y, 60, progress=False),
        linear.solve("Q8", x, y % 2, 3, restarts=2),
    )
    return [history.fourier_norm.to(device), solution.model(x), linear.compress(solution.model).model(x)]


def on_transformation_networks(device):
    network = tn.Network(tn.Layer(gbias.spaces.image("D4"), 3, 2, seed=0)).to(device)
    x = torch.randn(4, 6, 6).to(device)
    turned = groups.so3(2).irreps[2].matrices(groups.so3(2).sample(2, seed=0).to(device))
    error = gbias.invariance_error(network, x, "p4m", elements=8)
    return [network(network.random_transformation(seed=0)(x)), torch.as_tensor(error).to(device), turned]


PATHS = [
    on_graphs,
    on_escnn,
    over_a_loader,
    through_a_training_run,
    on_large_blocks_and_groups,
    on_the_papers_networks,
    on_transformation_networks,
]


def check_path(path, device):
    outcomes = []
    for place in (torch.device("cpu"), device):
        torch.manual_seed(0)
        outcomes.append(path(place))
        assert {tensor.device for tensor in outcomes[-1]} == {place}
    for expected, actual in zip(*outcomes, strict=True):
        assert_close(actual.cpu(), expected, TOLERANCE)


def check_all(device):
    for label, entry in ENTRIES.items():
        print(label, flush=True)
        check_entry(entry, device)
    for path in PATHS:
        print(path.__name__, flush=True)
        check_path(path, device)
