"""Groups and spaces as a file keeps them: what describes a spectrum, and nothing that computes one."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gbias.groups import Group, Irrep
from gbias.spaces._base import Action, Blocks
from gbias.spaces._frequencies import FrequencyPlane, frequency_plane


class StoredGroup(Group):
    def __init__(self, stored: dict[str, Any]) -> None:
        self.name, self.order = stored["name"], stored["order"] or math.inf
        self._irreps = tuple(map(Irrep, stored["labels"], stored["dims"], stored["indicators"]))

    @property
    def irreps(self) -> Sequence[Irrep]:
        return self._irreps


class StoredAction(Action):
    def __init__(self, stored: dict[str, Any]) -> None:
        self.name, self.group = stored["name"], StoredGroup(stored["group"])
        self.shape, self.notes = tuple(stored["shape"]), tuple(stored["notes"])
        self._band_name = stored["band"]
        self.plane = stored["plane"] and FrequencyPlane(**stored["plane"])

    def _split(self, x: Tensor) -> list[Blocks]:
        raise ValueError(f"A saved run only describes its space, {self.name}. Build it again to measure in it.")


@frequency_plane.register
def _(action: StoredAction) -> FrequencyPlane | None:
    return action.plane


def describe_action(action: Action) -> dict[str, Any]:
    group, plane = action.group, frequency_plane(action)
    return {
        "name": action.name,
        "shape": list(map(int, action.shape)),
        "notes": action.notes,
        "band": action._band_name,
        "plane": plane and vars(plane),
        "group": {
            "name": group.name,
            "order": None if math.isinf(group.order) else int(group.order),
            "labels": [irrep.label for irrep in group.irreps],
            "dims": [int(irrep.dim) for irrep in group.irreps],
            "indicators": [int(irrep.indicator) for irrep in group.irreps],
        },
    }
