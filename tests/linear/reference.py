"""The paper's network and problem, written with a multiplication table and no transform."""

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


def convex_optimum(norm, scores, y, loss="exponential"):
    """The least of a cvxpy expression, given one expression of all samples for each output."""
    import cvxpy as cp  # Not above, since the tests of the wheel run without it.

    y = np.asarray(y)
    if loss == "squared":
        constraints = [score == target for score, target in zip(scores, y.reshape(len(y), -1).T, strict=True)]
    elif len(scores) == 1:
        constraints = [cp.multiply(np.where(y == y.max(), 1, -1), scores[0]) >= 1]
    else:
        rivals = [(n, own, rival) for n, own in enumerate(y) for rival in range(len(scores)) if rival != own]
        constraints = [scores[own][n] - scores[rival][n] >= 1 for n, own, rival in rivals]
    return cp.Problem(cp.Minimize(norm), constraints).solve(cp.SCS, eps=1e-9)


def weights_of(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])
