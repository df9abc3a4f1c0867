"""Adaptive routing."""

from collections.abc import Sequence
from typing import NamedTuple

from mrcnic_hw.abi.switch import DETOUR, DETOUR_MASKS, MAX_SWITCH_PORTS, STAGGER

from .ports import Draws, Output

_CONSTANT = 0xAD00


class Detour(NamedTuple):
    share: int = 0
    withdrawn: int = 0
    rationed: int = 0

    @classmethod
    def unpack(cls, packed: int) -> "Detour":
        masks = {kind: packed >> low & (1 << MAX_SWITCH_PORTS) - 1 for kind, low in DETOUR_MASKS.items()}
        return cls(DETOUR.unpack(packed)["share"], **masks)


class Balancer:
    """`step` it for every frame, before any `choose`."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self.slack_cells = 0
        self._outputs = outputs
        self._draws = [Draws(_CONSTANT + port) for port in range(len(outputs))]
        self._phase = self._chance = 0

    def step(self, port: int) -> None:
        draw, self._chance = divmod(self._draws[port].next(), 256)
        self._phase = draw + STAGGER * port & 0xFF

    def choose(self, group: range, live: int, detour: Detour) -> int:
        """`live` has a bit for at least one port of the group."""
        start = self._phase * len(group) >> 8
        pool = [port for port in (*group[start:], *group[:start]) if live >> port & 1]
        if detour.rationed and self._chance >= detour.share:
            pool = [port for port in pool if not detour.rationed >> port & 1] or pool
        if len(pool) < 2:
            return pool[0]
        loads = [self._outputs[port].load for port in pool]
        most = min(loads) + self.slack_cells
        return next(port for port, load in zip(pool, loads, strict=True) if load <= most)
