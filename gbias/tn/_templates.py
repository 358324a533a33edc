"""Greedy unsupervised learning: each layer's templates from the features of those below it."""

import warnings

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, GbiasWarning, one_of, truth_value
from gbias.tn._layer import Layer
from gbias.tn._network import Network
from gbias.tn._patches import Seed, check_finite, cut, generator_of

Rows = Float[Tensor, "rows size"]

_MOST_FOR_ICA = 20_000  # Patches. More cost time, and hardly move the components.


@torch.no_grad()
def learn_templates(
    model: Layer | Network,
    x: ArrayLike,
    method: str = "sample",
    *,
    centre: bool = True,
    seed: Seed = None,
) -> None:
    """Sets templates from unlabelled data, in place and with unit length, from the first layer up.

    Args:
        model: A `Network` or a `Layer`. Its biases are left as they are.
        x: A batch of its inputs.
        method: "sample" takes distinct patches of x. "ica" takes the filters of FastICA on up to 20,000
            patches, and needs scikit-learn.
        centre: Whether to subtract the mean patch from the samples, as ICA always does.
        seed: Fixes the draw.

    Examples:
        >>> from gbias import tn
        >>> layer = tn.Layer("C2")
        >>> tn.learn_templates(layer, [[3.0, 4.0]], centre=False)
        >>> layer.nodes[0].templates.data
        tensor([[[0.6000, 0.8000]]])
    """
    if not isinstance(model, Network | Layer):
        raise TypeError(f"model must be a tn.Network or a tn.Layer, received {type(model).__name__}.")
    learn = {"sample": _sampled, "ica": _independent}[one_of(method, ("sample", "ica"), "method")]
    centre, generator, features = truth_value(centre, "centre"), generator_of(seed), model._read(x)
    check_finite(features, "x")
    before = [weight.clone() for weight in model.parameters()]
    try:
        for layer in [module for module in model.modules() if isinstance(module, Layer)]:
            for node, patches in layer._shares(cut(features, layer.patch)):
                rows = patches.flatten(0, 1).flatten(1).cpu().double()
                learnt = learn(rows, len(node.templates), centre, generator)
                node.templates.copy_((learnt / learnt.norm(dim=1, keepdim=True)).view_as(node.templates))
            features = layer(features)
    except BaseException:
        for weight, old in zip(model.parameters(), before, strict=True):
            weight.copy_(old)
        raise


def _sampled(rows: Rows, count: int, centre: bool, generator: torch.Generator | None) -> Rows:
    """Blank patches are passed over, and so are repeats, which would waste a template."""
    origin = rows.mean(0) if centre else rows.new_zeros(rows.shape[1])
    chosen: dict[bytes, Tensor] = {}
    for index in torch.randperm(len(rows), generator=generator, device="cpu").tolist():
        row = rows[index]
        if (row - origin).norm() > 1e-9 * row.norm() > 0:
            chosen[row.numpy().tobytes()] = row - origin
        if len(chosen) == count:
            return torch.stack(list(chosen.values()))
    raise ValueError(
        f"A layer has {count} templates, and x gives it only {len(chosen)} distinct patches to learn from. "
        "Pass more data, or use fewer templates."
    )


def _independent(rows: Rows, count: int, centre: bool, generator: torch.Generator | None) -> Rows:
    try:
        from sklearn.decomposition import FastICA
        from sklearn.exceptions import ConvergenceWarning
    except ImportError as error:
        raise ImportError('method="ica" needs scikit-learn: pip install scikit-learn.') from error
    rows = rows[torch.randperm(len(rows), generator=generator, device="cpu")[:_MOST_FOR_ICA]]
    if (rank := int(torch.linalg.matrix_rank(rows - rows.mean(0), rtol=1e-5))) < count:
        raise ValueError(
            f"A layer has {count} templates, and its patches span only {rank} dimensions, which is all "
            'that ICA can find. Use fewer templates, more data, or method="sample".'
        )
    state = int(torch.randint(2**31, (), generator=generator, device="cpu"))
    ica = FastICA(count, whiten="unit-variance", random_state=state)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        ica.fit(rows.numpy())
    if ica.n_iter_ >= ica.max_iter:
        message = (
            f"ICA did not converge for {count} templates. They are uncorrelated, but may not be independent."
        )
        warnings.warn(message, GbiasWarning, stacklevel=4)
    return torch.from_numpy(ica.components_)
