"""Short runs that several test files share."""

import contextlib
import resource
import signal

import torch
from torch import nn

import gbias

AWKWARD = '=1+1</script><img src=x onerror="alert(1)">$x^$ é'


def convolutional(layer="middle"):
    model = nn.Sequential()
    model.add_module("first", nn.Conv2d(1, 2, 3, padding=1, padding_mode="circular"))
    model.add_module(layer, nn.Tanh())
    return model.extend([nn.Flatten(), nn.Linear(72, 2)])


def record_run(path=None, steps=7, layer="middle", **options):
    model = convolutional(layer)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    arguments = {"space": "p4m", "every": 3, "layers": [layer], "activations": True, "watch": None} | options
    with gbias.attach(model, path=path, **arguments) as probe:
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(torch.randn(5, 1, 6, 6)), torch.arange(5) % 2).backward()
            optimizer.step()
    return probe


def assert_same_records(loaded, live):
    assert [record.step for record in loaded] == [record.step for record in live]
    for stored, record in zip(loaded, live, strict=True):
        assert str(stored) == str(record)
        assert (stored.notes, stored.skipped, stored.group.order) == (
            record.notes,
            record.skipped,
            record.group.order,
        )
        for one, other in zip([(stored,), *stored._parts()], [(record,), *record._parts()], strict=True):
            a, b = one[-1], other[-1]
            assert one[:-1] == other[:-1]
            for figure in (
                lambda r: r.norm,
                lambda r: r.real_norm,
                lambda r: r.spectrum.effective_rank(2 / 9),
                lambda r: r.spectrum.floor,
                lambda r: r.spectrum.beyond_band,
                lambda r: torch.cat(list(r.spectrum.singular_values.values()), dim=1),
            ):
                torch.testing.assert_close(figure(a), figure(b), rtol=0, atol=0, equal_nan=True)


@contextlib.contextmanager
def full_disk(size):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
