"""What lies between a lane and one port's MAC."""

from amaranth.hdl import Module, Signal, Value
from amaranth.lib import stream, wiring

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.assembly import Assembly, Surroundings
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.link.cbfc import Credits
from mrcnic_hw.link.ends import behind
from mrcnic_hw.link.llr import Retry
from mrcnic_hw.link.outlet import Outlet
from mrcnic_hw.link.pfc import PauseIn, PauseOut


class Port(Assembly):
    """Two chains of the link functions that the configuration asks for, each with the streams `i` and `o`.

    lane -> PauseOut -> Outlet -> Credits -> Retry -> m_axis
    s_axis -> Retry -> Credits -> PauseIn -> lane
    """

    def __init__(self, config: NicConfig, number: int) -> None:
        super().__init__(config)
        self._number = number
        self._outlet = self.add(f"outlet{number}", Outlet(config.data_bits, number))
        self._sending: list[wiring.Component] = [self._outlet]
        self._receiving: list[wiring.Component] = []
        if config.has_pfc:  # These come last, so that every tap of their cycle saw the pauses as they were.
            self._pause_out = self.add(f"pause_out{number}", PauseOut(config.data_bits, number))
            self._pause_in = self.add(f"pause_in{number}", PauseIn(config.data_bits, number))
            self._sending.insert(0, self._pause_out)
            self._receiving.append(self._pause_in)
        self._ends: list[wiring.Component] = []
        """Those that have both directions, from the MAC inwards."""
        if config.llr_bytes:
            sizes = config.data_bits, config.llr_bytes, config.max_frame_bytes
            self._retry = self.add(f"llr{number}", Retry(*sizes, number))
            self._ends.append(self._retry)
        if config.cbfc:
            self._credits = self.add(f"cbfc{number}", Credits(config.data_bits, config.cbfc, number))
            self._ends.append(self._credits)

    def chain(
        self, m: Module, nic: wiring.Component, from_lane: stream.Interface, to_lane: stream.Interface
    ) -> None:
        to_mac, from_mac = behind(m, self._ends, nic.m_axis[self._number], nic.s_axis[self._number])
        for source, blocks, sink in (
            (from_lane, self._sending, to_mac),
            (from_mac, self._receiving, to_lane),
        ):
            m.d.comb += map(forward, [source, *(b.o for b in blocks)], [*(b.i for b in blocks), sink])

    def join(self, m: Module, around: Surroundings, crowded: Value) -> None:
        """While the lane is `crowded`, the peer is paused or gets no credit."""
        registers, outlet, carrier = around.registers, self._outlet, around.link_up[self._number]
        m.d.comb += [block.time.eq(around.time) for block in (*self._sending, *self._receiving)]
        m.d.comb += [outlet.stall.eq(registers.stall), outlet.carrier.eq(carrier)]
        m.d.comb += around.stalled[self._number].eq(outlet.stalled)
        if self.config.has_pfc:
            out, into = self._pause_out, self._pause_in
            m.d.comb += [out.pfc.eq(registers.pfc), out.pfc_quanta.eq(registers.pfc_quanta)]
            m.d.comb += [out.address.eq(registers.address), out.crowded.eq(crowded)]
            m.d.comb += [into.pfc.eq(registers.pfc), into.carrier.eq(carrier)]
            m.d.comb += around.paused[self._number].eq(into.paused)
        if self._ends:
            parity = Signal(name=f"parity{self._number}")
            m.d.sync += parity.eq(around.time[0])
            for end in self._ends:
                m.d.comb += [end.tick.eq(parity != around.time[0]), end.carrier.eq(carrier)]
        if self.config.llr_bytes:
            m.d.comb += self._retry.llr.eq(registers.llr)
        if self.config.cbfc:
            credits, paused = self._credits, self._pause_in.paused
            for blocked, channel in zip(credits.blocked, credits.channels, strict=True):
                paused |= blocked << channel.priority
            m.d.comb += [*credits.settings_from(registers), credits.crowded.eq(crowded)]
            m.d.comb += around.paused[self._number].eq(paused)
