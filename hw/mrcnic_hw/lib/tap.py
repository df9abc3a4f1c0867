"""Points at which a simulation watches the design."""

from collections.abc import Mapping
from dataclasses import dataclass

from amaranth.hdl import ShapeLike, Signal, ValueLike
from amaranth.lib import data


@dataclass(frozen=True)
class Tap:
    """A record that a block reports in each cycle in which `valid` is high. Nothing in the design reads it.

    A block lists its taps, its children's included, in a `taps` dictionary. Simulation builds bring them out
    as ports, and the records of one cycle are read in the dictionary's order. Synthesis leaves them open.
    """

    valid: Signal
    data: data.View

    @classmethod
    def of(cls, fields: Mapping[str, ShapeLike]) -> "Tap":
        return cls(Signal(name="tap_valid"), Signal(data.StructLayout(dict(fields)), name="tap_data"))

    def report(self, when: ValueLike = 1, /, **fields: ValueLike) -> list:
        """Combinational statements that report those fields."""
        return [self.valid.eq(when), *(self.data[name].eq(value) for name, value in fields.items())]
