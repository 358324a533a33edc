"""Each public way in, crossed with each kind of awkward data. The entries pin the outcomes."""

import inspect
import math

import numpy as np
import pytest
import torch

from tests.api.listing import has_constructor, public_objects
from tests.properties.entries import ENTRIES
from tests.properties.entries.table import NAN, OVERFLOW

pytestmark = pytest.mark.slow

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def spoiled(x, value):
    x = x.float().clone()
    x.view(len(x), -1)[0, -1] = value
    return x


def reversed_array(x):
    """With a negative stride, and not writable."""
    array = x.flip(0).cpu().numpy()[::-1]
    array.flags.writeable = False
    return array


CASES = {
    "float32": lambda x: x.float(),
    "empty": lambda x: x[:0].float(),
    "one": lambda x: x[:1].float(),
    "int64": lambda x: x.long(),
    "uint8": lambda x: (x.abs() * (x != -1)).to(torch.uint8),
    "bool": lambda x: x > 0,
    "float16": lambda x: x.half(),
    "bfloat16": lambda x: x.bfloat16(),
    "complex": lambda x: (x.float() * 1j).conj(),
    "numpy": reversed_array,
    "view": lambda x: torch.stack([x, x], -1).float().movedim(0, -1).contiguous().movedim(-1, 0)[..., 1],
    "requires_grad": lambda x: x.float().requires_grad_(),
    "NaN": lambda x: spoiled(x, math.nan),
    "inf": lambda x: spoiled(x, math.inf),
    "1e-30": lambda x: (x * 2.0**-100).float(),
    "1e30": lambda x: (x * 2.0**100).float(),
    "1e-30 in float64": lambda x: x * 2.0**-100,
    "1e30 in float64": lambda x: x * 2.0**100,
    "1e4 in float16": lambda x: (x * 2.0**13).half(),
}
FACTORS = {"1e-30": 2.0**-100, "1e30": 2.0**100, "1e4": 2.0**13}


def as_results(values):
    return [
        torch.as_tensor(value if torch.is_tensor(value) else np.array(value)).detach().cpu() for value in values
    ]


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float64))


def expected_of(entry, case, given):
    """From clean data by the law of scaling where there is one, and else from the same values in float64."""
    factor = FACTORS.get(case.split()[0])
    if entry.degree is not None and factor:
        return [wide(part) * factor**entry.degree for part in as_results(entry(entry.data))]
    if entry.is_rowwise and case in ("empty", "one", "NaN", "inf"):
        return [part[: len(given)] for part in as_results(entry(entry.data))]
    return as_results(entry(wide(as_results([given])[0]).resolve_conj().contiguous()))


def assert_rounded(actual, expected, tolerance):
    """Beyond the range of its dtype, a result is zero or infinite."""
    assert actual.shape == expected.shape
    expected, rounded = wide(expected), wide(expected.to(actual.dtype))
    peak = expected.abs().max() if expected.numel() else 0
    is_rounded = wide(actual) == rounded if actual.is_floating_point() else False
    assert (((wide(actual) - expected).abs() <= tolerance * peak) | is_rounded).all(), (actual, expected)


@pytest.mark.filterwarnings("ignore:.*Some figures .*are NaN")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ENTRIES)
def test_awkward_data_gives_the_right_value_or_an_error_that_names_the_cause(name, case, device):
    entry = ENTRIES[name]
    given, outcome = CASES[case](entry.data.to(device)), entry.outcomes.get(case)
    if outcome not in (None, NAN, OVERFLOW):
        with pytest.raises((ValueError, TypeError), match=outcome):
            entry(given)
        return
    actual, expected = as_results(entry(given)), expected_of(entry, case, given)
    tolerance = 4e-2 if "float16" in case else 1e-7 if "float64" in case else 2e-5
    if outcome == NAN:
        assert not all(part[0].isfinite().all() for part in actual)
        actual, expected = ([part[1:] for part in parts] for parts in (actual, expected))
    for found, right in zip(actual, expected, strict=True):
        assert_rounded(found.where(found.isfinite(), right) if outcome == OVERFLOW else found, right, tolerance)


def test_every_public_function_that_takes_data_has_an_entry():
    data = {
        "x",
        "y",
        "g",
        "inputs",
        "signals",
        "features",
        "matrices",
        "blocks",
        "table",
        "sequences",
        "templates",
    }
    tried = {name.split()[0] for name in ENTRIES}
    takers = {
        name.removeprefix("gbias.")
        for name, value in public_objects()
        if callable(value)
        and (not inspect.isclass(value) or has_constructor(value))
        and data & set(inspect.signature(value).parameters)
    }
    assert len(takers) > 40
    # What a plugin writes for `shrink` gets its tensors from gbias, and not from users.
    for_plugins = {name for name in takers if name.startswith(("rules.", "plugin."))}
    assert takers - tried - for_plugins == set()
