"""gbias beside a floor and a peer, on one thread, in the same run. Prints the table of docs/performance.md."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from timing import median_seconds

import gbias
from gbias import groups, spaces

SAMPLES, P = 64, 2 / 3


def dense_method(x: torch.Tensor, group: groups.FiniteGroup) -> Callable[[], torch.Tensor]:
    """A dense Fourier matrix, built beforehand, and one SVD call for each irrep's batch of blocks."""
    matrix = gbias.fourier.unitary_matrix(group).to(torch.complex64)
    dims = [irrep.dim for irrep in group.irreps]

    def norms() -> torch.Tensor:
        blocks = (x.to(matrix.dtype) @ matrix.T).split([dim**2 for dim in dims], dim=1)
        total = torch.zeros(len(x), dtype=torch.float64)
        for block, dim in zip(blocks, dims, strict=True):
            values = torch.linalg.svdvals(block.reshape(-1, dim, dim)) * (group.order / dim) ** 0.5
            total += dim * values.pow(P).sum(dim=1)
        return total ** (1 / P)

    return norms


def signal_row(group: groups.FiniteGroup) -> str:
    x = torch.randn(SAMPLES, group.order)

    def ours() -> torch.Tensor:
        return gbias.spectrum(x, group).norm(P)

    peer = dense_method(x, group)
    fft, fast, slow = median_seconds([lambda: torch.fft.fft(x), ours, peer], rounds=9)
    error = (ours() / peer() - 1).abs().max()
    cells = [f"{fast * 1e3:.1f} ms", f"{fft * 1e3:.2f} ms", f"{fast / fft:.1f}", f"{slow * 1e3:.0f} ms"]
    return f"| {group.name} | {' | '.join(cells)} | {slow / fast:.0f} | {error:.0e} |"


def image_line() -> str:
    x, space = torch.randn(SAMPLES, 28, 28), spaces.image("p4m")
    fft, fast = median_seconds([lambda: torch.fft.fft2(x), lambda: gbias.spectrum(x, space).norm(P)], rounds=9)
    job = f"Norms of {SAMPLES} images of 28x28 under p4m"
    return f"| {job} | {fast * 1e3:.1f} ms, {fast / fft:.0f} times their `fft2` |"


def table_line(source: groups.FiniteGroup) -> str:
    order = np.random.default_rng(0).permutation(source.order)
    table = np.argsort(order)[source.table().numpy()[np.ix_(order, order)]]
    start = time.perf_counter()
    count = len(groups.from_table(table).irreps)
    return f"| The {count:,} irreps of {source!r} from a shuffled table | {time.perf_counter() - start:.1f} s |"


def import_line() -> str:
    program = (
        "import time, torch; start = time.perf_counter(); import gbias; print(time.perf_counter() - start)"
    )
    runs = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5)]
    return f"| `import gbias` after torch | {statistics.median(runs):.2f} s |"


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    plane, square = groups.direct_product(groups.cyclic(28), groups.cyclic(28)), groups.dihedral(4)
    p4m = groups.semidirect_product(plane, square, [[[0, -1], [1, 0]], [[1, 0], [0, -1]]])
    product = groups.direct_product(groups.cyclic(28), groups.cyclic(28), square)
    print("| Group | gbias | FFT | gbias / FFT | Dense | Dense / gbias | Difference |\n" + "|---" * 7 + "|")
    for group in (product, groups.cyclic(6272), groups.dihedral(3136), p4m):
        print(signal_row(group), flush=True)
    print("\n| Job | Time |\n|---|---|")
    print(image_line())
    print(table_line(groups.dihedral(500)))
    print(table_line(groups.direct_product(groups.quaternion(), groups.cyclic(125))))
    print(import_line())


if __name__ == "__main__":
    main()
