"""One tensor shape for each kind of space."""

from gbias import groups, spaces
from tests.cases import group_named

FINITE = ["C12", "Q8", "S4", "C7 : C3", "C3 x C4 x D4", "p4m on 4x4"]
SPACES = {
    **{name: (group_named(name), (2, group_named(name).order)) for name in FINITE},
    "p4m": (spaces.image("p4m"), (2, 6, 6)),
    "p4": (spaces.image("p4"), (5, 5)),
    "C4 image": (spaces.image("C4"), (4, 4)),
    "irreps": (spaces.from_irreps("3x0e + 2x1o + 2e + 1o"), (17,)),
    "point cloud": (spaces.point_cloud("O(3)"), (5, 3)),
    "sphere": (spaces.sphere(3), (2, 8, 8)),
    "SO(2)": (groups.so2(3), (8,)),
    "SU(2)": (groups.su2(2), (6, 4, 6)),
    "band of S4": (groups.symmetric(4).limited_to("[2,2]", "[3,1]"), (24,)),
}
