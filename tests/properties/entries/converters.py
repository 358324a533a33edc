"""The entries of the plugins' converters, for the libraries that are installed."""

from importlib.util import find_spec

import numpy as np

from gbias import groups
from tests.properties.entries.table import (
    AXES,
    BROKEN,
    FINITE,
    SCALES,
    SPREADING,
    TURNS,
    add,
    flat,
    refusing,
    whole,
)

LIBRARIES = [name for name in ("e3nn", "escnn", "lie_learn") if find_spec(name)]

ROTATIONS = FINITE | refusing(*SCALES, "bool", "uint8", because="not a rotation") | {"complex": "real matrices"}

add("groups.LieGroup.as_elements", groups.o3(0).as_elements, AXES, None, ROTATIONS)


def add_features(plugin, layout):
    name, x = plugin.__name__, whole(3, 4)
    add(f"{name}.import_coefficients", lambda x: flat(plugin.import_coefficients(x, layout)), x, 1, SPREADING)
    add(
        f"{name}.export_coefficients",
        lambda x: plugin.export_coefficients(plugin.import_coefficients(x, layout), layout),
        x,
        1,
        SPREADING,
    )


if "e3nn" in LIBRARIES:
    import gbias_e3nn

    add_features(gbias_e3nn, "0e + 1o")
    add("gbias_e3nn.import_rotations", gbias_e3nn.import_rotations, AXES, None, ROTATIONS)
    add("gbias_e3nn.export_rotations", gbias_e3nn.export_rotations, AXES, None, ROTATIONS)

if "escnn" in LIBRARIES:
    from escnn.group import o2_group

    import gbias_escnn

    O2 = o2_group(1)
    add_features(gbias_escnn, O2.irrep(0, 0) + O2.irrep(1, 0) + O2.irrep(1, 1))
    add(
        "gbias_escnn.export_rotations",
        lambda x: np.reshape([g.to("MAT")[1] for g in gbias_escnn.export_rotations(x, O2)], (-1, 2, 2)),
        TURNS,
        None,
        ROTATIONS,
    )

if "lie_learn" in LIBRARIES:
    import gbias_lie_learn

    def imported(x):
        return gbias_lie_learn.import_coefficients([x[:, :1, :1], x], is_real=False)

    add("gbias_lie_learn.import_coefficients", lambda x: flat(imported(x)), whole(3, 3, 3), 1, SPREADING)
    add(
        "gbias_lie_learn.export_coefficients",
        lambda x: gbias_lie_learn.export_coefficients(imported(x), "complex"),
        whole(3, 3, 3),
        1,
        SPREADING,
    )
    add(
        "gbias_lie_learn.import_rotations",
        lambda x: gbias_lie_learn.import_rotations(x, 1, x),
        whole(3),
        None,
        refusing(*BROKEN, "complex", because="real and finite"),
    )
    add("gbias_lie_learn.export_rotations", gbias_lie_learn.export_rotations, AXES, None, ROTATIONS)
