"""Building SACKs and NACKs (MRC 7.5.2, 7.5.3)."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import stream

from mrcnic_hw.abi.commands import UNIT_BYTES, UNIT_LOG
from mrcnic_hw.abi.config import OWN_WORDS, WORD_PSNS
from mrcnic_hw.engine.responder.datapath import Datapath
from mrcnic_hw.engine.responder.findings import Findings
from mrcnic_hw.engine.responder.tracking import OWN_LOG, WORD_LOG
from mrcnic_hw.lib.bits import floor_at_zero, ones_below, slice_at
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.protocol import SACK_BITMAP_BITS, Operation


def sack_offset(unsacked: Value, span: Value, depth: int = SACK_BITMAP_BITS) -> Value:
    """Where the bitmap starts, less `cack_psn`: at the lowest PSN not reported, pulled back near the top."""
    top = floor_at_zero(span - depth)
    return Mux(unsacked < top, unsacked, top)


class Answers:
    """The states that answer a request.

    A NACK takes one cycle, and a SACK two, with or without an ACK. While there are holes a SACK takes four
    more, and a search for each of its three words that may be in a block. A `pipelined` NIC takes those four
    only while the QP has blocks, and does not search for a recent word.
    """

    depth = covered = SACK_BITMAP_BITS
    """A SACK starts at least this far below the highest PSN, and the next one this much later."""
    gathered = "REPLY"
    """The state that follows once the bitmap is whole."""

    def __init__(self, m: Module, d: Datapath, findings: Findings, out: stream.Interface) -> None:
        """A subclass drives the rest of the reply, and that of a NACK."""
        self.m, self.d, self.f, self.packet, self.out = m, d, findings, d.request.packet, out
        self._bits = Signal(SACK_BITMAP_BITS, name="sack_bits", reset_less=True)
        self._nacking = Signal(name="nacking", reset_less=True)
        self._reason = Signal(8, name="reason", reset_less=True)
        self._offset = Signal.like(d.state.span, name="sack_offset", reset_less=True)
        self._ack_psn_offset = Signal(16, name="ack_psn_offset", reset_less=True)
        self._rcvd_units = Signal(24, name="rcvd_units", reset_less=True)
        self._is_probe = self.packet.operation == Operation.PROBE
        self._own_bits, self._gathers = Signal(SACK_BITMAP_BITS, name="own_bits"), d.state.span != 0
        if d.config.pipelined:
            # Without blocks the span is at most the bitmap, which therefore starts at `cack_psn`.
            arrived = Cat(word.arrived for word in d.state.own)
            turned = slice_at(arrived.replicate(2), d.state.cack_psn[:OWN_LOG], SACK_BITMAP_BITS)
            spanned = Cat(0, ones_below(d.state.span[: OWN_LOG + 1], SACK_BITMAP_BITS - 1))
            m.d.comb += self._own_bits.eq(turned & spanned)
            self._gathers &= d.blocks.any | (self.depth < SACK_BITMAP_BITS and d.state.span > self.depth)

        packet, reply = self.packet, out.p.reply
        sack = reply.body.sack
        m.d.comb += [
            out.p.port.eq(d.request.port),
            reply.qp.eq(d.qp),
            reply.operation.eq(Operation.SACK),
            reply.psn.eq(d.state.cack_psn),
            reply.rtx.eq(packet.rtx),
            reply.entropy.eq(packet.entropy),
            sack.m.eq(packet.marked),
            sack.pr.eq(self._is_probe),
            sack.ack_psn_offset.eq(self._ack_psn_offset),
            sack.sack_offset.eq(self._offset),
            sack.bitmap.eq(self._bits | (self._offset == 0)),
            sack.ooo_count.eq(d.state.ooo_count),
            sack.rcvd_bytes.eq(self._rcvd_units),
        ]

    @property
    def _probe_id(self) -> Value:
        raise NotImplementedError

    def _after_reply(self) -> None:
        """In the cycle in which a reply is taken."""

    def repeat(self) -> None:
        """Send a SACK for a request that changes nothing."""
        self.m.next = "PLAN_SACK"

    def nack(self, reason: ValueLike) -> None:
        self.m.d.sync += [self._nacking.eq(1), self._reason.eq(reason)]
        self.m.next = "REPLY"

    def states(self) -> None:
        m, state, packet = self.m, self.d.state, self.packet
        holes = state.span != 0
        with m.State("CONCLUDE"):
            closed = state.prev_ar & ~holes
            m.d.sync += state.prev_ar.eq((state.prev_ar | packet.ack_request) & holes)
            self._plan_sack(closed=closed)
            with m.If(~self.f.draws_sack & ~closed):
                m.next = "IDLE"
        with m.State("PLAN_SACK"):
            self._plan_sack()
        self._gathering_states()
        with m.State("REPLY"):
            m.d.comb += self.out.valid.eq(1)
            with m.If(self.out.ready):
                with m.If(~self._nacking):
                    m.d.sync += [
                        state.unsacked.eq(self._offset + self.covered),
                        state.unsacked_bytes.eq(0),
                    ]
                m.next = "IDLE"
                self._after_reply()

    def _plan_sack(self, *, closed: Value | None = None) -> None:
        """For a request that was accepted, `closed` says whether it ended the holes behind an ack request."""
        m, state, packet = self.m, self.d.state, self.packet
        # The sign is kept, so that a very old duplicate is not taken for a packet in the window.
        ahead = distance(packet.psn, state.cack_psn)
        m.d.sync += [
            self._nacking.eq(0),
            self._bits.eq(self._own_bits),
            self._offset.eq(sack_offset(state.unsacked, state.span, self.depth)),
            self._ack_psn_offset.eq(Mux(self._is_probe, self._probe_id, Cat(ahead[:15], ahead[-1]))),
            self._rcvd_units.eq((state.rcvd_bytes + (UNIT_BYTES - 1))[UNIT_LOG:]),
        ]
        m.next = self.gathered
        with m.If(self._gathers):
            m.next = "START_SACK"

    def _gathering_states(self) -> None:
        """Shift three words into `_bits`. The bit of `cack_psn` itself may come out as anything."""
        m, d, state, blocks, number = self.m, self.d, self.d.state, self.d.blocks, self.d.place[WORD_LOG:]
        earlier = Signal(WORD_PSNS, name="earlier_word", reset_less=True)
        left = Signal(range(SACK_BITMAP_BITS // WORD_PSNS + 1), name="words_left", reset_less=True)
        ahead = distance(number, state.cack_psn[WORD_LOG:][: len(number)])
        own = (ahead < OWN_WORDS) | (ahead == OWN_WORDS) & state.cack_psn[:WORD_LOG].all()
        with m.State("START_SACK"):
            m.d.sync += [d.place.eq(state.cack_psn + self._offset), left.eq(SACK_BITMAP_BITS // WORD_PSNS)]
            m.next = "GATHER_SACK"
        with m.State("GATHER_SACK"):
            found = Mux(blocks.done & blocks.found, blocks.value.body.word.arrived, 0)
            at_hand = own | ~blocks.any | blocks.done
            if d.recent:
                here, copy = d.recent.look_up(d.place)
                found, at_hand = Mux(here, copy.arrived, found), at_hand | here
            word = Mux(own, Mux(number[0], state.own[1].arrived, state.own[0].arrived), found)
            with m.If(at_hand):
                aligned = slice_at(Cat(earlier, word), d.place[:WORD_LOG], WORD_PSNS)
                m.d.sync += [self._bits.eq(Cat(self._bits[WORD_PSNS:], aligned)), earlier.eq(word)]
                m.d.sync += [number.eq(number + 1), left.eq(left - 1)]
                with m.If(left == 0):
                    m.next = self.gathered
            with m.Else():
                blocks.find_word(d.place)
