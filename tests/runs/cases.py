"""Short runs that several test files share."""

import torch
from torch import nn

import gbias

AWKWARD = '=1+1</script><img src=x onerror="alert(1)">$x^$ é'


def convolutional(layer="middle"):
    model = nn.Sequential()
    model.add_module("first", nn.Conv2d(1, 2, 3, padding=1, padding_mode="circular"))
    model.add_module(layer, nn.Tanh())
    return model.extend([nn.Flatten(), nn.Linear(72, 2)])


def record_run(path=None, steps=7, layer="middle", **options):
    model = convolutional(layer)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    arguments = {"space": "p4m", "every": 3, "layers": [layer], "activations": True, "watch": None} | options
    with gbias.attach(model, path=path, **arguments) as probe:
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(torch.randn(5, 1, 6, 6)), torch.arange(5) % 2).backward()
            optimizer.step()
    return probe
