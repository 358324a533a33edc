"""Clausen's transform on the symmetric groups, beside a plain FFT of the same length."""

from collections.abc import Iterator
from functools import partial

import torch
from measuring import costs, peak_megabytes, relative_error
from table import Figure, row, slowdown

from gbias import fourier, groups


def transform_row(n: int, most_ffts: float | None = None, most_megabytes: float | None = None) -> str:
    group = groups.symmetric(n)
    x = torch.randn(group.order)
    ours, fft = costs([partial(fourier.transform, x, group), partial(torch.fft.fft, x)])
    error = relative_error(fourier.inverse(fourier.transform(x, group)), x)
    memory = Figure("Whole process", peak_megabytes(), " MB", most_megabytes)
    return row(f"One signal on {group!r}", ours, slowdown(ours, fft, "`fft`", most_ffts), memory, error=error)


def s8() -> Iterator[str]:
    yield transform_row(8, most_ffts=300)


def s9() -> Iterator[str]:
    yield transform_row(9, most_megabytes=2000)


def s10() -> Iterator[str]:
    yield transform_row(10)
