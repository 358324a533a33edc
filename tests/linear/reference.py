"""The paper's network and problem, written with a multiplication table and no transform."""

import cvxpy as cp
import numpy as np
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


def convex_optimum(group, x, y, classes=2):
    """The least nuclear norm of β's orbit matrix, with outputs as further rows and channels as columns."""
    x = x.reshape(len(x), -1, group.order).numpy()
    table, outputs = group.table().numpy(), 1 if classes == 2 else classes
    beta = [[cp.Variable(group.order) for _ in range(x.shape[1])] for _ in range(outputs)]
    orbit = cp.bmat([[cp.vstack([signal[row] for row in table]) for signal in channels] for channels in beta])
    scores = [sum(x[:, c] @ signal for c, signal in enumerate(channels)) for channels in beta]
    if classes == 2:
        constraints = [cp.multiply(np.where(y == y.max(), 1, -1), scores[0]) >= 1]
    else:
        pairs = [
            (n, own, rival) for n, own in enumerate(y.tolist()) for rival in range(classes) if rival != own
        ]
        constraints = [scores[own][n] - scores[rival][n] >= 1 for n, own, rival in pairs]
    return cp.Problem(cp.Minimize(cp.normNuc(orbit)), constraints).solve(cp.SCS, eps=1e-9)


def weights_of(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])
