"""Giving each packet its context's numbers."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from mrcnic_hw.abi.uet import PROBE_RING, SACK_ALIGNMENT, Control, Phase
from mrcnic_hw.lib.bits import floor_at_zero
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.protocol import PSN_BITS, SACK_BITMAP_BITS, TIMESTAMP_BITS
from mrcnic_hw.transports.uet.initiator.datapath import Datapath


class Probes:
    """The NIC's last probes. An answer echoes only 16 bits, which count them.

    A row is written by one handler and used by a later one, and only if it has been written.
    """

    def __init__(self, m: Module, d: Datapath, opaque: Value) -> None:
        row = data.StructLayout({"qp": d.qp.shape(), "id": 16, "sent": TIMESTAMP_BITS})
        m.submodules.probes = self._ring = Ram(row, PROBE_RING)
        self._m, self._d = m, d
        self.count, self._filled = Signal(16, name="probes_sent"), Signal(name="ring_filled")
        self.asked, self.remembered = self._ring.read_data, Signal(name="remembered")
        """The probe that `opaque` names, two cycles later; and whether that is one of this QP's."""
        age, young = distance(self.count, opaque), Signal()
        m.d.comb += self._ring.read_address.eq(opaque)
        m.d.sync += young.eq((age != 0) & (age <= Mux(self._filled, PROBE_RING, self.count)))
        m.d.sync += self.remembered.eq(young & (self.asked.qp == d.qp))

    def note(self, name: Value) -> None:
        m, d = self._m, self._d
        m.d.comb += self._ring.write(self.count, Cat(d.qp, name[:16], d.time[:TIMESTAMP_BITS]))
        m.d.sync += self.count.eq(self.count + 1)
        with m.If(self.count[: exact_log2(PROBE_RING)].all()):
            m.d.sync += self._filled.eq(1)


class Sending:
    """One cycle for a data packet, and four for a probe."""

    def __init__(self, m: Module, d: Datapath, packet: data.View, probes: Probes) -> None:
        self.m, self.d, self._packet, self._probes = m, d, packet, probes
        self._current = d.ready & (packet.epoch == d.settings.epoch)

    def _number(self) -> Value:
        """Offer the packet in hand as data. Return whether it lies above all that is answered."""
        m, state, packet, out = self.m, self.d.state, self._packet, self.d.packets.i.p
        behind = Signal(PSN_BITS + 1, name="behind")
        m.d.comb += behind.eq(state.clear[:PSN_BITS] - packet.psn)
        opening = state.phase != Phase.OPEN
        m.d.comb += [
            *copy_fields(out, packet),
            out.band.psn.eq(Cat(packet.psn, state.clear[PSN_BITS:] + ~behind[-1])),
            out.band.offset.eq(behind),
            out.band.syn.eq(opening),
            out.band.dpdcid.eq(Mux(opening, ~behind[:12], state.dpdcid)),
        ]
        return behind[PSN_BITS - 1]

    def take(self) -> None:
        """The quick handler."""
        m, d, packet, updated = self.m, self.d, self._packet, self.d.owner.updated
        wanted = self._number()
        with m.If(packet.probe):
            d.owner.divert(m, "PROBE")
        with m.Elif(self._current & wanted):
            m.d.comb += [
                d.packets.i.valid.eq(1),
                updated.port.eq(packet.port),
                updated.entropy.eq(packet.entropy),
            ]
        if d.credited:
            with m.If(self._current & ~packet.probe):
                m.d.comb += updated.wanted.eq(d.state.wanted + packet.units)
        with m.If(self._current & ~packet.probe & ~packet.rtx):
            m.d.comb += [updated.newest.eq(packet.psn), updated.ends.eq(packet.ends), updated.idle.eq(0)]
            with m.If(d.state.phase == Phase.CLOSED):
                m.d.comb += [updated.phase.eq(Phase.OPENING), d.count.contexts_opened.eq(1)]

    def states(self) -> None:
        m, d, state, packet = self.m, self.d, self.d.state, self._packet
        passed = Signal.like(d.pending, name="passed", reset_less=True)
        with m.State("PROBE"):
            # It asks for a SACK that reaches the newest packet, wherever the target aligns that.
            m.d.sync += passed.eq(floor_at_zero(d.pending - (SACK_BITMAP_BITS - SACK_ALIGNMENT)))
            m.next = "IDLE"
            with m.If(self._current & (state.phase != Phase.CLOSED)):
                m.next = "SEND_PROBE"
        with m.State("SEND_PROBE"):
            d.send_control(Control.PROBE, payload=state.clear + passed + 1)
            m.d.comb += [d.packets.i.p[name].eq(packet[name]) for name in ("port", "entropy")]
            m.d.comb += d.packets.i.p.band.offset.eq(self._probes.count)
            with m.If(state.phase == Phase.OPENING):
                band = d.packets.i.p.band
                m.d.comb += [band.syn.eq(1), band.psn.eq(state.clear + 1), band.dpdcid.eq(0)]
            self._probes.note(packet.psn)
            m.next = "IDLE"
