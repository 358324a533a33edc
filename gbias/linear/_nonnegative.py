import torch
from jaxtyping import Float
from torch import Tensor


def nonnegative_fit(rows: Float[Tensor, "rows size"], target: Float[Tensor, " size"]) -> Float[Tensor, " rows"]:
    """The α ≥ 0 that brings α @ rows nearest to the target."""
    from scipy.optimize import nnls  # Here, since it would double the time of `import gbias`.

    reduced = torch.linalg.qr(torch.cat([rows, target[None]]).T, mode="r").R.cpu().numpy()
    return torch.from_numpy(nnls(reduced[:, :-1], reduced[:, -1], maxiter=30 * len(rows))[0]).to(rows)
