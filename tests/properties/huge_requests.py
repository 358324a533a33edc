"""Requests beyond each limit of docs/limits.md. As a script, it prints how each ends under a cap on memory."""

import json
import resource
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import gbias
from gbias import fourier, groups, linear, report, spaces, tn

HUGE = 10**10
X, Y = torch.eye(4), [0, 1, 0, 1]
AX = Figure().add_subplot()


def ones(*shape):
    """It takes no memory."""
    return torch.ones(1).expand(shape)


def analysis(order):
    return gbias.analyze(torch.nn.Linear(order, 1), torch.ones(1, order), groups.cyclic(order))


def history(order):
    model = torch.nn.Linear(order, 1)
    with gbias.attach(model, groups.cyclic(order), every=1) as probe:
        model(torch.ones(1, order))
    return probe.history


def turning(n):
    """A group of order n², with irreps of dimension n - 1, for a prime n of which 2 is a primitive root."""
    return groups.semidirect_product(groups.cyclic(n), groups.cyclic(n - 1), [2])


REQUESTS = {
    "cyclic": lambda: groups.cyclic(2**26 + 1),
    "dihedral": lambda: groups.dihedral(HUGE),
    "symmetric": lambda: groups.symmetric(11),
    "symmetric, absurd": lambda: groups.symmetric(HUGE),
    "product": lambda: groups.direct_product("C10000", "D10000"),
    "product of trivial groups": lambda: groups.direct_product(*[groups.cyclic(1)] * 100_000),
    "semidirect": lambda: groups.semidirect_product("C100000", "C100000", [1]),
    "stabiliser": lambda: groups.semidirect_product("C3", "C100000", [-1]).irreps,
    "table": lambda: groups.from_table(np.broadcast_to(0, (10**5, 10**5))),
    "permutations": lambda: groups.from_permutations([[*range(1, 50), 0], [1, 0]]),
    "points": lambda: groups.from_permutations([f"(1,{HUGE})"]),
    "points, listed": lambda: groups.from_permutations([np.broadcast_to(0, HUGE)]),
    "name": lambda: groups.from_name("C99999999999"),
    "name, long": lambda: groups.from_name("C2x" * 10**5),
    "name, power": lambda: groups.from_name(f"C2^{HUGE}"),
    "name, many tables": lambda: groups.from_name("x".join(["A7"] * 60)),
    "name, alternating": lambda: groups.from_name(f"A{HUGE}"),
    "multiplication table": lambda: groups.cyclic(10_001).table(),
    "unitary matrix": lambda: fourier.unitary_matrix("C10001"),
    "block diagonal": lambda: fourier.block_diagonal(ones(10**6, 1000), "C1000"),
    "finite irrep's matrices": lambda: turning(293).irreps[-1].matrices(),
    **{f"{name} degree": lambda name=name: getattr(groups, name)(129) for name in ("so3", "o3", "su2")},
    **{f"{name} degree": lambda name=name: getattr(groups, name)(4097) for name in ("so2", "o2")},
    "grid": lambda: groups.so3(2, grid_shape=(1000, 1000, 1000)),
    "planar grid": lambda: groups.so2(2, grid_shape=HUGE),
    "rings": lambda: groups.so3(2, grid_shape=(6, 10**5, 6), quadrature="gauss-legendre"),
    "transform's table": lambda: fourier.transform(
        ones(0, 258, 1000, 258), groups.so3(128, grid_shape=(258, 1000, 258))
    ),
    "samples": lambda: groups.so3(1).sample(HUGE),
    "Lie irrep's matrices": lambda: groups.so3(128).irreps[-1].matrices(),
    "sphere": lambda: spaces.sphere(129),
    "sphere's grid": lambda: spaces.sphere(2, grid_shape=(2000, 10**6)),
    "image": lambda: gbias.spectrum(ones(1, 10**5, 10**5), "p4m"),
    "disc": lambda: gbias.spectrum(ones(1, 2000, 2000), spaces.disc("O(2)")),
    "disc's turns": lambda: spaces.disc(f"C{HUGE}"),
    "irreps": lambda: spaces.from_irreps(f"{HUGE}x1o"),
    "matrices": lambda: spaces.from_matrices("C1000", ones(1000, 1000, 1000)),
    **{
        f"{network.__name__} {option}": lambda network=network, option=option: network("D4", **{option: HUGE})
        for network in (linear.GCNN, linear.CNN, linear.FullyConnected)
        for option in ("depth", "channels", "in_channels", "classes")
    },
    "many small layers": lambda: linear.GCNN("C2", depth=10**7),
    "width": lambda: linear.FullyConnected("D4", width=HUGE),
    "order of a network": lambda: linear.GCNN(groups.cyclic(2**26)),
    "band of a network": lambda: linear.GCNN(groups.so3(128), channels=100),
    "data tensor": lambda: linear.data_tensor(X, "C4", 20),
    "data tensor's depth": lambda: linear.data_tensor([1], "C1", HUGE),
    "solve depth": lambda: linear.solve("C4", X, Y, depth=HUGE),
    "solve restarts": lambda: linear.solve("C4", X, Y, depth=3, restarts=HUGE),
    "solve classes": lambda: linear.solve("C4", X, Y, classes=HUGE),
    "solve samples": lambda: linear.solve("C10000", ones(10**5, 10**4), np.arange(10**5) % 2),
    "certify samples": lambda: linear.certify(linear.GCNN("C10000"), ones(10**5, 10**4), np.arange(10**5) % 2),
    "templates": lambda: tn.Node("C4", templates=HUGE),
    "patch": lambda: tn.Layer("p4m", patch=10**5),
    "node's channels": lambda: tn.Node("C4", in_channels=HUGE),
    "responses": lambda: tn.Node("p4m", patch=1000, templates=100),
    "orbits": lambda: tn.Node(groups.so3(128), pooling="mean"),
    "moment": lambda: tn.Node(groups.so3(1), pooling=tn.Moment(HUGE)),
    "learnt order": lambda: tn.learn_group(X, X, max_order=HUGE),
    "learnt patch": lambda: tn.learn_group(ones(10**5, 100, 100), ones(10**5, 100, 100)),
    "induced action": lambda: tn.induced_action("relu", "p4m", ones(2, 64, 64)),
    "meter's elements": lambda: gbias.invariance_error(torch.sin, X[:, :3], "1o", elements=10**7),
    "plotted blocks": lambda: report.plot_blocks(ones(10**5), "C100000", irreps=HUGE, ax=AX),
    "plotted rows": lambda: report.plot_blocks(
        fourier.from_blocks({0: [[1]]}, groups.su2(128), is_real=False), irreps=HUGE, ax=AX
    ),
    "plotted layers": lambda: report.plot_layers(analysis(2000), irreps=HUGE, ax=AX),
    "plotted irreps": lambda: report.plot_irreps(history(2000), irreps=HUGE, ax=AX),
    "runs on a page": lambda: report.write_page([history(4)] * 51, "page.html"),
}


def cap_memory(allowance):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + allowance, resource.getrlimit(resource.RLIMIT_AS)[1]))


def outcome(request):
    try:
        request()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "granted"


if __name__ == "__main__":
    cap_memory(2**28)
    print(json.dumps({name: outcome(request) for name, request in REQUESTS.items()}))
