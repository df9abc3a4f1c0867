"""What lies between a lane and one port's MAC."""

from amaranth.hdl import Cat, Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.classes import PRIORITIES
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.link.outlet import Outlet
from mrcnic_hw.link.pfc import PauseIn, PauseOut
from mrcnic_hw.messages import TIME_BITS, counters


class Port(wiring.Component):
    """Two chains of the link functions that the configuration asks for, each with the streams `i` and `o`.

        from_lane -> PauseOut -> Outlet -> outgoing          incoming -> PauseIn -> to_lane

    Members
    -------
    time, carrier : In
    crowded : In
        The lane would have the peer pause.
    paused, stalled : Out
    count, busy : Out

    And an input for each of its `registers`.
    """

    def __init__(self, config: NicConfig, port: int) -> None:
        self._outlet = Outlet(config.data_bits, port)
        self._sending: dict[str, wiring.Component] = {"outlet": self._outlet}
        self._receiving: dict[str, wiring.Component] = {}
        if config.has_pfc:
            self._sending = {"pause_out": PauseOut(config.data_bits, port), **self._sending}
            self._receiving = {"pause_in": PauseIn(config.data_bits, port)}
        # The pauses come last, so that every tap of their cycle saw them as they were.
        self._blocks = {"outlet": self._outlet} | self._sending | self._receiving
        blocks, frames = self._blocks.values(), stream.Signature(Beat(config.data_bits))
        self.taps = {name: tap for block in blocks for name, tap in block.taps.items()}
        self.registers = {name: block.signature.members[name] for block in blocks for name in block.registers}
        super().__init__(
            {
                **self.registers,
                "time": In(TIME_BITS),
                **dict.fromkeys(("carrier", "crowded"), In(1)),
                **dict.fromkeys(("from_lane", "incoming"), In(frames)),
                **dict.fromkeys(("to_lane", "outgoing"), Out(frames)),
                "paused": Out(PRIORITIES),
                "stalled": Out(1),
                "count": counters(*(name for block in blocks for name in block.count.signature.members)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for name, block in self._blocks.items():
            m.submodules[name] = block
            m.d.comb += [getattr(block, each).eq(getattr(self, each)) for each in ("time", *block.registers)]
            m.d.comb += [
                getattr(self.count, n).eq(getattr(block.count, n)) for n in block.count.signature.members
            ]
        for source, chain, sink in (
            (self.from_lane, self._sending, self.outgoing),
            (self.incoming, self._receiving, self.to_lane),
        ):
            sources, sinks = [source, *(b.o for b in chain.values())], [*(b.i for b in chain.values()), sink]
            m.d.comb += map(forward, sources, sinks)
        m.d.comb += [self._outlet.carrier.eq(self.carrier), self.stalled.eq(self._outlet.stalled)]
        if pause_in := self._blocks.get("pause_in"):
            m.d.comb += [pause_in.carrier.eq(self.carrier), self.paused.eq(pause_in.paused)]
            m.d.comb += self._blocks["pause_out"].crowded.eq(self.crowded)
        m.d.comb += self.busy.eq(Cat(block.busy for block in self._blocks.values()).any())
        return m
