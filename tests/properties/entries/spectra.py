"""Spectra, transforms and plots."""

from functools import cache

from matplotlib.figure import Figure

import gbias
from gbias import fourier, report, spaces
from tests.properties.entries.table import (
    AXES,
    D4,
    FINITE,
    NOT_EMPTY,
    Q8,
    SIGNALS,
    SOME_SPACES,
    SPACES,
    SPHERE,
    SPREADING,
    add,
    flat,
    other,
    refusing,
    whole,
)


def norms(spectrum):
    return [spectrum.norm(2), spectrum.norm(1), spectrum.real_norm(1), *spectrum.singular_values.values()]


def shares(spectrum):
    return [spectrum.effective_rank(1), spectrum.rank(), spectrum.energy(), spectrum.beyond_band]


def add_spectra_and_transforms():
    for name, (space, shape) in SPACES.items():
        x = whole(3, *shape)
        add(f"spectrum {name}", lambda x, s=space: norms(gbias.spectrum(x, s)), x, 1, FINITE, NOT_EMPTY)
    for name, (space, shape) in SOME_SPACES.items():
        x = whole(3, *shape)
        add(f"spectrum shares {name}", lambda x, s=space: shares(gbias.spectrum(x, s)), x, 0, FINITE, NOT_EMPTY)
        add(f"project {name}", lambda x, s=space: gbias.project(x, s, rank=3), x, 1, FINITE, NOT_EMPTY)
        add(
            f"schatten_penalty {name}",
            lambda x, s=space: gbias.schatten_penalty(x, s),
            x,
            1,
            SPREADING,
            NOT_EMPTY,
        )
        action = gbias.as_space(space).bind(x.shape)
        add(f"spaces.Action.split {name}", lambda x, a=action: list(a.split(x).values()), x, 1, SPREADING)
        add(f"spaces.Action.merge {name}", lambda x, a=action: a.merge(a.split(x), x), x, 1, SPREADING)
    add("spaces.Action.act", lambda x: spaces.point_cloud().act(AXES[0], x), whole(3, 2, 3), 1, SPREADING)
    add("spaces.Sphere.split", lambda x: list(SPHERE.split(x).values()), whole(3, 6, 6), 1, SPREADING)
    add("spaces.Sphere.merge", lambda x: SPHERE.merge(SPHERE.split(x), x), whole(3, 6, 6), 1, SPREADING)
    add(
        "spaces.Sphere.act",
        lambda x: SPHERE.act(AXES[0], x),
        whole(3, 6, 6),
        1,
        SPREADING,
        refusing("int64", "uint8", "bool", because="cannot hold"),
    )
    vectors = spaces.from_irreps("1o")
    add(
        "spaces.to_coefficients",
        lambda x: flat(spaces.to_coefficients(x, vectors, SIGNALS["o3"])),
        whole(3, 3),
        1,
        SPREADING,
    )
    add("project irreps=", lambda x: gbias.project(x, "C8", irreps=[1, -1]), whole(3, 8), 1, FINITE, NOT_EMPTY)
    for name, group in SIGNALS.items():
        x = whole(3, *group.grid_shape)
        add(f"fourier.transform {name}", lambda x, g=group: flat(fourier.transform(x, g)), x, 1, SPREADING)
        add(
            f"fourier.inverse {name}",
            lambda x, g=group: fourier.inverse(fourier.transform(x, g)),
            x,
            1,
            SPREADING,
        )
        add(
            f"fourier.cross_correlate {name}",
            lambda x, g=group: fourier.cross_correlate(x, other(x, *g.grid_shape), g),
            x,
            1,
            SPREADING,
        )
    add("fourier.block_diagonal", lambda x: fourier.block_diagonal(x, Q8), whole(3, 8), 1, SPREADING)
    add(
        "fourier.from_blocks",
        lambda x: fourier.inverse(fourier.from_blocks({"E1": x}, D4)),
        whole(3, 2, 2),
        1,
        SPREADING,
        {"complex": "not the coefficients of a real signal"},
    )
    add("spaces.Sphere.transform", SPHERE.transform, whole(3, 6, 6), 1, SPREADING)
    add("spaces.Sphere.inverse", SPHERE.inverse, whole(3, 9), 1, SPREADING)
    add("spaces.Sphere.lift", lambda x: flat(SPHERE.lift(x)), whole(3, 6, 6), 1, SPREADING)


@cache
def axes():
    return Figure().add_subplot()


def blocks_drawn(x):
    ax = Figure().add_subplot()
    return report.plot_blocks(x, D4, ax=ax).collections[0].get_array().filled(0).astype(float)


def uncertainty_drawn(x):
    return report.plot_uncertainty(x, D4, ax=axes()).lines[-1].get_xydata()


def add_plots():
    add(
        "report.plot_blocks",
        blocks_drawn,
        whole(1, 8),
        1,
        FINITE,
        {"empty": "Expected one signal"},
        is_rowwise=False,
    )
    add("report.plot_uncertainty", uncertainty_drawn, whole(3, 8), 0, FINITE, NOT_EMPTY)
