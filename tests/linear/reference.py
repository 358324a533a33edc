"""The paper's network and problem, written with a multiplication table and no transform."""

import torch


def gaussian_task(group, samples, classes=2, channels=1, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(samples, channels, *group.grid_shape, generator=generator, dtype=torch.float64)
    return x.squeeze(1), torch.arange(samples) % classes


def dense_outputs(model, x, table):
    """Equation (3) for each layer, and the final inner product or pooling."""
    filters, hidden = model.signals(), x.reshape(len(x), model.in_channels, -1)
    for w in filters[: model.depth - 1]:
        hidden = torch.einsum("ncuv,ocv->nou", hidden[..., table], w)
        hidden = hidden.relu() if model.relu else hidden
    if model.pooling:
        return (hidden.mean(-1) @ model.weights[-1].T).squeeze(-1)
    return torch.einsum("ncu,ocu->no", hidden, filters[-1]).squeeze(-1)


def weights_of(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])
