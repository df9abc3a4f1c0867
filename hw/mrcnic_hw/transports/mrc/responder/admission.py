"""Checking a request, and accepting it (MRC 6.3.1 to 6.3.3)."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from mrcnic_hw.abi.commands import QpState
from mrcnic_hw.abi.config import MAX_PMTU, MIN_PMTU, MPR_UNIT
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES
from mrcnic_hw.descriptors import LENGTH_BITS
from mrcnic_hw.lib.bits import floor_at_zero, ones_below
from mrcnic_hw.lib.serial import before, between, distance
from mrcnic_hw.messages import EntryKind
from mrcnic_hw.protocol import (
    CLOSING,
    NOMINAL_HEADER_BYTES,
    PSN_BITS,
    WITH_IMMEDIATE,
    WRITES,
    NackReason,
    Operation,
    Syndrome,
)
from mrcnic_hw.transports.mrc.headers import MIN_ACK_PACKET_BYTES
from mrcnic_hw.transports.mrc.responder.answers import Answers
from mrcnic_hw.transports.mrc.responder.datapath import Datapath

_ONLY = (Operation.WRITE_ONLY, Operation.WRITE_ONLY_IMMEDIATE)
_LAST = (Operation.WRITE_LAST, Operation.WRITE_LAST_IMMEDIATE)


def _length_fits(packet: data.View, pmtu_log: Value) -> Value:
    """Whether this is a write whose lengths suit its opcode (MRC 6.3.5)."""
    length, dma_len = packet.length, packet.body.write.dma_len
    inside = Cat(Const(MIN_PMTU - 1), ones_below(pmtu_log, exact_log2(MAX_PMTU // MIN_PMTU)))
    pmtu = (MIN_PMTU << pmtu_log)[:LENGTH_BITS]
    huge = dma_len[LENGTH_BITS:].any()
    several = huge | (dma_len[:LENGTH_BITS] > pmtu)
    remainder = dma_len[: len(inside)] & inside
    last_length = Mux(remainder.any(), remainder, pmtu)
    fits = Mux(
        packet.operation.matches(*_ONLY),
        ~several & (length == dma_len[:LENGTH_BITS]),
        several & (length == Mux(packet.operation.matches(*_LAST), last_length, pmtu)),
    )
    too_long = dma_len[-1] & (dma_len != MAX_MESSAGE_BYTES)
    return packet.operation.matches(*WRITES) & fits & ~too_long


def _flag(name: str) -> Signal:
    return Signal(name=name, reset_less=True)


class Admission:
    """The states from `REQUEST` on.

    A packet that arrives in order and draws no answer takes two cycles, and one out of order five. Moving the
    cumulative ACK over packets that came early takes five more for each word of the bitmap. A packet with an
    immediate goes through the bitmap even in order. Looking for immediates takes one, and each found three.
    """

    def __init__(self, m: Module, d: Datapath, room: Value, answers: Answers) -> None:
        request = d.request
        self.m, self.d, self.request, self.packet, self.answers = m, d, request, request.packet, answers
        self._room = room
        self._gap = Signal(PSN_BITS, name="gap", reset_less=True)
        """How many PSNs lie between `cack_psn` and the request's: its offset less one."""
        self._offset = Signal.like(d.state.span, name="offset", reset_less=True)
        self._size = Signal(LENGTH_BITS, name="size", reset_less=True)
        self._unsacked_bytes = Signal.like(d.state.unsacked_bytes, name="unsacked_bytes", reset_less=True)
        self._in_order, self._ends, self._with_immediate = map(_flag, ("in_order", "ends", "with_immediate"))
        self._asks = self.packet.ack_request | self.packet.marked | self.packet.rtx
        self._delivering = Signal(name="delivering")
        slot = d.slot(Mux(self._delivering, d.state.rqmsn, self.packet.body.write.rqmsn))
        self._restashed = Mux(self._delivering, 0, -1) & (1 << slot) | d.state.stashed & ~(1 << slot)
        """`stashed` without the immediate that is being delivered, or else with the packet's."""

        packet, stashed = self.packet, d.stash.write_data
        m.d.comb += [
            d.verdicts.i.p.verdict.address.eq(request.address),
            d.bitmap.ends.eq(self._ends),
            d.stash.write_address.eq(Cat(d.slot(packet.body.write.rqmsn), d.qp)),
            stashed.psn.eq(packet.psn),
            stashed.immediate.eq(packet.body.write.immediate),
            stashed.length.eq(packet.body.write.dma_len),
        ]

    def states(self) -> None:
        self._checking_states()
        self._advancing_states()
        self._concluding_state()

    def _checking_states(self) -> None:
        m, d, request, packet, state = self.m, self.d, self.request, self.packet, self.d.state
        fits, too_many, usual = _flag("fits"), _flag("too_many"), _flag("usual")
        beyond, beyond_mpr, old = _flag("beyond"), _flag("beyond_mpr"), _flag("old")

        with m.State("REQUEST"):
            with_immediate = packet.operation.matches(*WITH_IMMEDIATE)
            counted = Mux(packet.length < MIN_ACK_PACKET_BYTES, MIN_ACK_PACKET_BYTES, packet.length)
            acceptable = request.permitted & ~packet.trimmed & ~packet.no_buffer & self._room
            m.d.sync += [
                self._gap.eq(between(packet.psn, state.cack_psn)),
                self._size.eq(packet.udp_length + NOMINAL_HEADER_BYTES),
                self._unsacked_bytes.eq(state.unsacked_bytes + counted),
                self._ends.eq(packet.operation.matches(*CLOSING)),
                self._with_immediate.eq(with_immediate),
                fits.eq(_length_fits(packet, d.settings.pmtu_log)),
                too_many.eq(distance(packet.body.write.rqmsn, state.rqmsn) >= d.settings.immediates),
                usual.eq(d.ready & acceptable & ~with_immediate & (state.span == 0) & (state.stashed == 0)),
                d.answer.psn.eq(packet.psn),
                d.answer.msn.eq(state.msn),
                d.answer.port.eq(request.port),
                d.answer.entropy.eq(packet.entropy),
                d.answer.syndrome.eq(Syndrome.ACK),
            ]
            m.next = "SORT"

        with m.State("SORT"):
            gap = self._gap
            # The window holds gaps below the MPR; the 2^23 - 1 gaps just below zero are duplicates.
            is_old = gap[-1] & gap[:-1].any()
            m.d.sync += [
                old.eq(is_old),
                beyond.eq(~is_old & (gap[exact_log2(MPR_UNIT) :] >= d.settings.receive_mpr)),
                beyond_mpr.eq(gap[exact_log2(MPR_UNIT) :][: len(state.mpr)] >= state.mpr),
                self._in_order.eq(gap == 0),
                self._offset.eq(gap + 1),
            ]
            m.d.comb += [d.packets.eq(1), d.messages.eq(self._ends)]
            m.next = "JUDGE"
            with m.If(usual & fits & (gap == 0)):
                self._accept()
                self._advance()
                m.next = "IDLE"
                with m.If(self._asks | (self._unsacked_bytes > d.settings.sack_bytes)):
                    m.next = "CONCLUDE"

        with m.State("JUDGE"):
            m.d.comb += d.verdicts.i.valid.eq(packet.held)
            m.next = "IDLE"
            with m.If(~d.ready):
                m.d.comb += d.count.rx_not_ready.eq(1)
                with m.If(state.refused):
                    m.next = "REPEAT"
                with m.Elif((state.status == QpState.ERROR) & packet.operation.matches(*WRITES)):
                    self.answers.nack(NackReason.UNEXPECTED_EVENT)
            with m.Elif(packet.operation == Operation.PROBE):
                self.answers.sack(ack=1)
            with m.Elif(beyond):
                m.d.comb += d.count.rx_out_of_window.eq(1)
                with m.If(d.settings.window_nacks):
                    self.answers.nack(NackReason.PSN_OUT_OF_WINDOW)
            with m.Elif(packet.trimmed):
                m.d.comb += d.count.rx_trimmed.eq(1)
                with m.If(d.settings.trim_nacks):
                    self.answers.nack(Mux(packet.last_hop, NackReason.TRIMMED_LAST_HOP, NackReason.TRIMMED))
            with m.Elif(old | d.bitmap.arrived):
                m.d.comb += d.count.rx_duplicates.eq(1)
                self.answers.sack(ack=1)
            with m.Elif(~fits):
                d.refuse(Syndrome.INVALID_REQUEST)
            with m.Elif(~request.permitted):
                d.refuse(Syndrome.REMOTE_ACCESS)
            with m.Elif(self._with_immediate & too_many):
                d.refuse(Syndrome.INVALID_REQUEST)
            for lacking, counter, reason in (
                (beyond_mpr, d.count.rx_no_bitmap, NackReason.NO_BITMAP),
                (packet.no_buffer, d.count.rx_no_buffer, NackReason.NO_PACKET_BUFFER),
                (~self._room, d.count.rx_no_resource, NackReason.NO_RESOURCE),
            ):
                with m.Elif(lacking):
                    m.d.comb += counter.eq(1)
                    self.answers.nack(reason)
            with m.Else():
                m.d.comb += d.verdicts.i.valid.eq(0)
                m.next = "ACCEPT"
        with m.State("ACCEPT"):
            self._accept()
            self._record()

    def _accept(self) -> None:
        m, d, state = self.m, self.d, self.d.state
        with m.If(self.packet.held):
            m.d.comb += [d.verdicts.i.valid.eq(1), d.verdicts.i.p.verdict.place.eq(1)]
            d.enter(EntryKind.PLACED)
        m.d.sync += [
            state.rcvd_bytes.eq(state.rcvd_bytes + self._size),
            state.unsacked_bytes.eq(self._unsacked_bytes),
        ]

    def _record(self) -> None:
        """Put the packet in the bitmap and its immediate in the stash."""
        m, d, state = self.m, self.d, self.d.state
        m.d.comb += [d.bitmap.mark.eq(1), d.stash.write_enable.eq(self._with_immediate)]
        m.d.sync += [
            state.ooo_count.eq(state.ooo_count + 1),
            state.span.eq(Mux(self._offset > state.span, self._offset, state.span)),
        ]
        with m.If(self._with_immediate):
            m.d.sync += state.stashed.eq(self._restashed)
        m.next = "CONCLUDE"
        with m.If(self._in_order):
            m.next = "COLLECT"

    def _advance(self) -> None:
        d, state = self.d, self.d.state
        d.move()
        self.m.d.sync += [
            state.unsacked.eq(floor_at_zero(state.unsacked - d.packets[:-1])),
            state.ack_due.eq(state.ack_due | d.messages.any()),
        ]

    def _advancing_states(self) -> None:
        m, d, state, bitmap = self.m, self.d, self.d.state, self.d.bitmap
        with m.State("COLLECT"):
            m.d.comb += [bitmap.collect.eq(1), bitmap.psn.eq(state.cack_psn + 1)]
            m.next = "ADVANCE"
        with m.State("ADVANCE"):
            m.d.comb += [d.packets.eq(bitmap.packets), d.messages.eq(bitmap.messages)]
            with m.If(bitmap.done):
                self._advance()
                m.d.sync += state.span.eq(state.span - bitmap.packets)
                m.d.sync += state.ooo_count.eq(state.ooo_count - bitmap.packets)
                with m.If(bitmap.more):
                    m.next = "COLLECT"
                with m.Elif(state.stashed.any()):
                    m.next = "FIND_IMMEDIATE"
                with m.Else():
                    m.next = "CONCLUDE"

        due, unposted = _flag("due"), _flag("unposted")
        with m.State("FIND_IMMEDIATE"):
            m.next = "CONCLUDE"
            with m.If(state.stashed.bit_select(d.slot(state.rqmsn), 1)):
                m.next = "CHECK_IMMEDIATE"
        with m.State("CHECK_IMMEDIATE"):
            m.d.sync += due.eq(~before(state.cack_psn, d.stash.read_data.psn))
            m.d.sync += unposted.eq(state.rqmsn == state.rq_posted)
            m.next = "DELIVER"
        with m.State("DELIVER"):
            m.d.comb += self._delivering.eq(1)
            with m.If(~due):
                m.next = "CONCLUDE"
            with m.Elif(unposted):
                m.d.sync += d.answer.psn.eq(d.stash.read_data.psn)
                d.refuse(Syndrome.REMOTE_OPERATION)
            with m.Else(), m.If(d.complete()):
                m.d.sync += state.stashed.eq(self._restashed)
                m.next = "FIND_IMMEDIATE"

    def _concluding_state(self) -> None:
        m, state, packet = self.m, self.d.state, self.packet
        with m.State("CONCLUDE"):
            holes = state.span != 0
            closed = state.prev_ar & ~holes
            m.d.sync += state.prev_ar.eq((state.prev_ar | packet.ack_request) & holes)
            with m.If(self._asks | closed | (state.unsacked_bytes > self.d.settings.sack_bytes)):
                self.answers.sack(ack=packet.ack_request & self._in_order | closed | state.ack_due)
            with m.Else():
                with m.If(~self._in_order & (self._offset < state.unsacked)):
                    m.d.sync += state.unsacked.eq(self._offset)
                m.next = "IDLE"
