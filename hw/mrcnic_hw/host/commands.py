"""The delivery of each command to the owners that it concerns."""

from collections.abc import Mapping

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.assembly import Concern
from mrcnic_hw.messages import Command


class CommandFork(wiring.Component):
    """Offer a command to all its owners at once, and acknowledge it when the last of them has.

    The owners see it one cycle after it arrives, and it is acknowledged one cycle after the last of them. A
    command that no owner takes is acknowledged after one cycle. Each owner gets a copy of `op`,
    which steers much of it, but not of the rest.

    Parameters
    ----------
    owners
        For each owner's name, a function that tells from a command whether it takes it.

    Members
    -------
    command : In(stream.Signature(Command))
    one per owner, by its name : Out(stream.Signature(Command))
    """

    def __init__(self, owners: Mapping[str, Concern]) -> None:
        self._owners = dict(owners)
        super().__init__(
            {
                "command": In(stream.Signature(Command)),
                **{name: Out(stream.Signature(Command)) for name in owners},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        outputs = {name: getattr(self, name) for name in self._owners}
        offered = Signal()
        m.d.sync += offered.eq(self.command.valid & ~self.command.ready)
        for name, output in outputs.items():
            op = Signal.like(output.p.op, name=f"{name}_op")
            m.d.comb += [output.payload.eq(self.command.payload), output.p.op.eq(op)]
            with m.If(self.command.valid & ~offered & self._owners[name](self.command.p)):
                m.d.sync += [output.valid.eq(1), op.eq(self.command.p.op)]
            with m.Elif(output.ready):
                m.d.sync += output.valid.eq(0)
        m.d.comb += self.command.ready.eq(offered & ~Cat(output.valid for output in outputs.values()).any())
        return m
