"""The lowest precision that a pass really used, which its weights and inputs need not show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from gbias.common import torch_internals, with_exact_products
from gbias.models._graph import Graph, Node, checkpoints_in, nodes_behind, results_inside

if TYPE_CHECKING:
    from gbias.models._runner import Runner

_CASTS = ("ToCopyBackward", "CopyBackwards", "CopySlices")
_EXACT = ("Accumulate", "Clone", "Permute", "Relu", "Reshape", "TBackward", "Transpose", "UnsafeView", "View")
_PRODUCTS = ("Mm", "Addmm", "Bmm", "Baddbmm", "Addbmm", "Linear", "ScaledDotProduct")


@dataclass(frozen=True)
class Precision:
    """`roundings` counts the steps in `dtype` on the longest path. `cause` is for one that the model hides."""

    dtype: torch.dtype
    roundings: int = 1
    cause: str = ""


class Roundings:
    """`dtypes` are all that the pass computes in, of which the weights and inputs have those `shown`."""

    def __init__(self, graph: Graph, shown: set[torch.dtype], device: torch.device) -> None:
        self._shown, self.dtypes = shown, set(shown)
        self._products, self._alike = _shortened_products(device)
        self._runs: Counter[torch.dtype | None] = Counter()  # None is for the shortened products.
        self._read(graph)

    def lowest(self) -> Precision:
        dtype = max(self.dtypes, key=lambda each: torch.finfo(each).eps)
        if dtype == torch.float32 and self._runs[None]:
            return Precision(
                self._alike, self._runs[None], "multiplies in TF32 or bfloat16, as torch is set to"
            )
        return Precision(
            dtype, self._runs[dtype], "" if dtype in self._shown else f"computes in {dtype} inside forward"
        )

    def _read(self, graph: Graph) -> None:
        # Reading every step's dtype would take a tenth of an e3nn model's own time.
        casts = [node for node in graph if type(node).__name__.startswith(_CASTS)]
        for node in (*casts, *(source for cast in casts for source, _ in graph[cast] if source is not None)):
            self.dtypes |= _dtypes(node)
        for dtype in (each for each in self.dtypes if torch.finfo(each).bits < 32):
            steps = {
                node for node in graph if dtype in _dtypes(node) and not type(node).__name__.startswith(_EXACT)
            }
            self._runs[dtype] += _longest_run(graph, steps)
        if self._products:
            self._runs[None] += _longest_run(
                graph, {n for n in graph if type(n).__name__.startswith(self._products)}
            )
        for checkpoint in checkpoints_in(graph):
            results = results_inside(checkpoint)  # Older torch frees the graph with them.
            self._read(nodes_behind(*results))


def with_rounded_constants(precision: Precision, runner: Runner) -> Precision:
    """A framework's tables, such as e3nn's Clebsch-Gordan coefficients, keep their round-off under double()."""
    if precision.dtype != torch.float64 or not runner.has_framework_types:
        return precision
    for module in runner.modules.values():
        for name, table in torch_internals.buffers_of(module).items():
            is_table = table is not None and table.dtype == torch.float64 and "running" not in name
            # Short numbers, such as a half, are exact in any dtype.
            if is_table and table.float().double().equal(table) and not table.half().double().equal(table):
                return Precision(torch.float32, 1, "has constants that were computed in torch.float32")
    return precision


def _dtypes(node: Node) -> set[torch.dtype]:
    return {result.dtype for result in torch_internals.results_of(node) if result.dtype.is_floating_point}


def _shortened_products(device: torch.device) -> tuple[tuple[str, ...], torch.dtype]:
    """The kinds of step that drop digits of float32, and a dtype with as many. TF32 keeps float16's."""
    probe, error = torch.ones(1, 1, dtype=torch.float32, device=device), 0.0
    if with_exact_products(probe).dtype != torch.float32:  # Not all hardware heeds the setting.
        matrix = torch.full((128, 128), 1 + 2**-9 + 2**-13, dtype=torch.float32, device=device)
        error = float((matrix @ torch.eye(128, dtype=torch.float32, device=device) - matrix).abs().max())
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    kinds: tuple[str, ...] = _PRODUCTS if error > 0 else ()
    if has_tensor_cores and _lets_cudnn_round():
        kinds += ("Convolution",)
    return kinds, torch.bfloat16 if error > 2**-10 else torch.float16


def _lets_cudnn_round() -> bool:
    convolutions = getattr(torch.backends.cudnn, "conv", None)
    return convolutions.fp32_precision == "tf32" if convolutions else torch.backends.cudnn.allow_tf32


def _longest_run(graph: Graph, counted: Collection[Node]) -> int:
    lengths: dict[Node, int] = {}
    for node, sources in graph.items():
        lengths[node] = (node in counted) + max((lengths.get(source, 0) for source, _ in sources), default=0)
    return max(lengths.values(), default=0)
