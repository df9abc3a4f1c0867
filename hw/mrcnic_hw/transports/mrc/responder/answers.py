"""Building SACKs, NACKs and transport ACKs (MRC 7.5.2, 7.5.3)."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import stream

from mrcnic_hw.abi.commands import UNIT_BYTES, UNIT_LOG
from mrcnic_hw.lib.bits import floor_at_zero
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import EntryKind
from mrcnic_hw.protocol import SACK_BITMAP_BITS, Operation
from mrcnic_hw.transports.mrc.responder.datapath import Datapath


def sack_offset(unsacked: Value, span: Value) -> Value:
    """Where the bitmap starts, less `cack_psn`: at the lowest PSN not reported, pulled back near the top."""
    top = floor_at_zero(span - SACK_BITMAP_BITS)
    return Mux(unsacked < top, unsacked, top)


class Answers:
    """The states that answer a request: seven cycles for a SACK, one for a NACK and one more for an ACK."""

    def __init__(self, m: Module, d: Datapath, penalty: Value, out: stream.Interface) -> None:
        self.m, self.d, self.packet, self.out = m, d, d.request.packet, out
        self._with_ack = Signal(name="with_ack", reset_less=True)
        self._nacking = Signal(name="nacking", reset_less=True)
        self._reason = Signal(8, name="reason", reset_less=True)
        self._offset = Signal.like(d.state.span, name="sack_offset", reset_less=True)
        self._ack_psn_offset = Signal(16, name="ack_psn_offset", reset_less=True)
        self._rcvd_units = Signal(24, name="rcvd_units", reset_less=True)
        self._is_probe = self.packet.operation == Operation.PROBE

        packet, reply = self.packet, out.p.reply
        sack, nack = reply.body.sack, reply.body.nack
        # The lane adds the time of departure, which leaves the time spent here (MRC 7.5.5.8).
        compensated = d.settings.service_time & ~packet.tsr
        timestamp = Signal.like(packet.timestamp, reset_less=True)
        m.d.sync += timestamp.eq(packet.timestamp - Mux(compensated, packet.arrived, 0))
        m.d.comb += [
            out.p.port.eq(d.request.port),
            reply.qp.eq(d.qp),
            reply.operation.eq(Operation.SACK),
            reply.psn.eq(d.state.cack_psn),
            reply.rtx.eq(packet.rtx),
            reply.entropy.eq(packet.entropy),
            reply.epoch.eq(d.settings.epoch),
            reply.timestamp.eq(timestamp),
            reply.add_time.eq(compensated),
            sack.m.eq(packet.marked),
            sack.pr.eq(self._is_probe),
            sack.ack_psn_offset.eq(self._ack_psn_offset),
            sack.sack_offset.eq(self._offset),
            sack.bitmap.eq(d.bitmap.bits | (self._offset == 0)),
            sack.ooo_count.eq(d.state.ooo_count),
            sack.rcvd_bytes.eq(self._rcvd_units),
            sack.mpr.eq(Mux(d.settings.dynamic_mpr, d.state.mpr, 0)),
            sack.restore_cwnd.eq(d.state.flow_control & d.settings.restore_cwnd),
            sack.rcv_cwnd_pen.eq(Mux(d.state.flow_control, penalty, 0)),
        ]
        with m.If(self._nacking):
            m.d.comb += [reply.operation.eq(Operation.NACK), reply.psn.eq(packet.psn)]
            m.d.comb += [nack.reason.eq(self._reason), nack.udp_length.eq(packet.udp_length)]

    def sack(self, *, ack: ValueLike) -> None:
        self.m.d.sync += [self._with_ack.eq(ack), self._nacking.eq(0)]
        self.m.next = "PLAN_SACK"

    def nack(self, reason: ValueLike) -> None:
        self.m.d.sync += [self._with_ack.eq(0), self._nacking.eq(1), self._reason.eq(reason)]
        self.m.next = "REPLY"

    def states(self) -> None:
        m, d, state, packet = self.m, self.d, self.d.state, self.packet
        with m.State("PLAN_SACK"):
            # The sign is kept, so that a very old duplicate is not taken for a packet in the window.
            ahead = distance(packet.psn, state.cack_psn)
            m.d.sync += [
                d.answer.psn.eq(state.cack_psn),
                d.answer.msn.eq(state.msn),
                self._offset.eq(sack_offset(state.unsacked, state.span)),
                self._ack_psn_offset.eq(
                    Mux(self._is_probe, packet.body.probe.id, Cat(ahead[:15], ahead[-1]))
                ),
                self._rcvd_units.eq((state.rcvd_bytes + (UNIT_BYTES - 1))[UNIT_LOG:]),
            ]
            m.next = "START_SACK"
        with m.State("START_SACK"):
            m.d.comb += [d.bitmap.gather.eq(1), d.bitmap.psn.eq(state.cack_psn + self._offset)]
            m.d.sync += [state.unsacked.eq(self._offset + SACK_BITMAP_BITS), state.unsacked_bytes.eq(0)]
            m.next = "GATHER_SACK"
        with m.State("GATHER_SACK"), m.If(d.bitmap.done):
            m.next = "REPLY"
        with m.State("REPLY"):
            m.d.comb += self.out.valid.eq(1)
            with m.If(self.out.ready):
                m.next = "IDLE"
                with m.If(self._with_ack):
                    m.next = "ACK"
        with m.State("ACK"), m.If(d.enter(EntryKind.ANSWER)):
            m.d.sync += state.ack_due.eq(0)
            m.next = "IDLE"
