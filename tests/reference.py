"""Slow and plain ways to the same answers. The references use no transform and no space."""

import contextlib
import itertools

import numpy as np
import torch

import gbias


def assert_close(actual, expected, tolerance=1e-9):
    """Relative to the largest expected entry."""
    actual, expected = (np.asarray(torch.as_tensor(x).detach().resolve_conj()) for x in (actual, expected))
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max(initial=0) <= tolerance * np.abs(expected).max(initial=1e-300)


def all_values(spectrum, sample=0):
    """Every singular value, d_ρ times each, descending."""
    parts = [spectrum.singular_values[irrep.label][sample].repeat(irrep.dim) for irrep in spectrum.group.irreps]
    return torch.cat(parts).sort(descending=True).values


def assert_matches_orbit(spectrum, orbit, sample=0, tolerance=1e-9):
    """`orbit` holds g·x for every g."""
    expected = torch.linalg.svdvals(orbit.flatten(1))
    expected = expected[expected > tolerance * expected[0]]
    actual = all_values(spectrum, sample)
    assert_close(actual[actual > 0], expected, tolerance)
    assert spectrum.rank()[sample] == len(expected)
    for p in (2, 1, 2 / 3):
        assert_close(spectrum.norm(p)[sample], expected.pow(p).sum() ** (1 / p), 10 * tolerance)


def assert_right_irreps(spectrum, orbit):
    """Each value under the right label. `orbit` is in the order of the group's elements."""
    orbit = orbit.flatten(1).to(torch.complex128)
    for irrep in spectrum.group.irreps:
        projected = irrep.matrices()[:, 0].mH @ orbit * (irrep.dim / len(orbit)) ** 0.5
        expected, actual = torch.linalg.svdvals(projected), spectrum.singular_values[irrep.label][0]
        padded = torch.cat([actual, actual.new_zeros(len(expected) - len(actual))])
        assert (padded - expected).abs().max() <= 1e-9 * orbit.norm()


def left_translates(x, group):
    """(g·x)(u) = x(g⁻¹u)."""
    return x[..., group.table().argsort(dim=1)].movedim(-2, 0)


def turns(x, count):
    return [x.rot90(k, (-2, -1)) for k in range(0, 4, 4 // count)]


POINT_ORBITS = {
    "p1": lambda x: [x],
    "p2": lambda x: turns(x, 2),
    "p4": lambda x: turns(x, 4),
    "pm": lambda x: [x, x.flip(-1)],
    "cm": lambda x: [x, x.mT],
    "pmm": lambda x: turns(x, 2) + turns(x.flip(-1), 2),
    "cmm": lambda x: turns(x, 2) + turns(x.mT, 2),
    "p4m": lambda x: turns(x, 4) + turns(x.flip(-1), 4),
}


def with_shifts(images, axes=2):
    dims = tuple(range(-axes, 0))
    shifts = itertools.product(*(range(images.shape[dim]) for dim in dims))
    return torch.cat([images.roll(shift, dims) for shift in shifts])


def gradients_one_by_one(function, inputs):
    rows = [sample[None].clone().requires_grad_() for sample in inputs]
    return torch.cat([torch.autograd.grad(function(row).sum(), row)[0] for row in rows])


def margin(logits):
    ranked = logits.sort(dim=1, descending=True).values
    return ranked[:, 0] - ranked[:, 1]


def assert_complete_unitary_irreps(group):
    table, order = group.table(), group.order
    rows = []
    for irrep in group.irreps:
        rho = irrep.matrices()
        assert rho.shape == (order, irrep.dim, irrep.dim)
        assert_close(rho @ rho.mH, torch.eye(irrep.dim).expand_as(rho), 1e-12)
        for a in range(order) if order <= 32 else (group.identity, *group.generators, order - 1):
            assert_close(rho[a] @ rho, rho[table[a]], 1e-12)
        assert abs(irrep.character(table.diagonal()).mean() - irrep.indicator) < 1e-10
        rows.append(rho.flatten(1).T * (irrep.dim / order) ** 0.5)
    schur = torch.cat(rows)
    assert_close(schur @ schur.mH, torch.eye(order), 1e-12)
    assert_close(group.irreps[0].character(), torch.ones(order), 1e-12)
    assert len({irrep.label for irrep in group.irreps}) == len(group.irreps)


def state_of(model):
    """Everything that a probe could disturb: modes, attributes, hooks, and tensors by identity and by value."""
    state = []
    for name, module in model.named_modules():
        tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        described = [
            (
                key,
                id(t),
                t.is_inference() or t._version,
                t.requires_grad,
                t.dtype,
                t.detach().numpy().tobytes(),
                t.is_leaf and id(t.grad),
            )
            for key, t in tensors
        ]
        hooks = len(module._forward_hooks) + len(module._forward_pre_hooks)
        state.append((name, module.training, list(vars(module)), hooks, described))
    return state, list(model.state_dict()), torch.get_rng_state().tolist()


def assert_same_training(build, shape, call=lambda model, x: model(x), **arguments):
    """Five steps with a probe and without end on the same weights, buffers, gradients and random stream."""
    initial, endings = build().state_dict(), []
    for watched in (False, True):
        model = build()
        model.load_state_dict(initial)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        torch.manual_seed(1)
        with gbias.attach(model, every=2, **arguments) if watched else contextlib.nullcontext() as probe:
            for _ in range(5):
                optimizer.zero_grad()
                call(model, torch.randn(shape)).square().mean().backward()
                optimizer.step()
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        endings.append([*model.state_dict().values(), *gradients, torch.get_rng_state()])
    assert all(torch.equal(plain, watched) for plain, watched in zip(*endings, strict=True))
    return probe


def gradients_at(model, module, run, call=0):
    """The gradient of run().sum() at one call of `module`, by a zero that is added to its output."""
    nudges, calls = [], itertools.count()

    def nudge(module, args, result):
        if next(calls) != call:
            return None
        tensor = getattr(result, "tensor", result)
        nudges.append(torch.zeros_like(tensor, requires_grad=True))
        return tensor + nudges[0] if tensor is result else result.type(tensor + nudges[0])

    with model.get_submodule(module).register_forward_hook(nudge):
        scores = run()
    return torch.autograd.grad(scores.sum(), nudges, retain_graph=True)[0]


def assert_same_figures(actual, expected, tolerance=1e-5):
    """Of two results, and of everything inside them."""
    for figure in ("norm", "effective_rank", "real_norm"):
        assert_close(*(getattr(result, figure).nan_to_num(-1) for result in (actual, expected)), tolerance)
    assert actual.skipped == expected.skipped
    for section in ("layers", "activations", "watched"):
        assert list(getattr(actual, section)) == list(getattr(expected, section))
        for name, part in getattr(expected, section).items():
            assert_same_figures(getattr(actual, section)[name], part, tolerance)
