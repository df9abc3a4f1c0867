"""What is worked out about a request in the cycle before it is judged (MRC 6.3.1, 6.3.5)."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from mrcnic_hw.descriptors import LENGTH_BITS
from mrcnic_hw.engine.responder.datapath import Datapath
from mrcnic_hw.engine.responder.tracking import OWN_LOG, WORD_LOG
from mrcnic_hw.lib.serial import between, follows
from mrcnic_hw.protocol import (
    MIN_ACK_PACKET_BYTES,
    PSN_BITS,
)


def flag(name: str) -> Signal:
    return Signal(name=name, reset_less=True)


def own_bit(state: data.View, plane: str, psn: Value) -> Value:
    """That PSN's bit, if it lies in the QP's own words."""
    return Cat(word[plane] for word in state.own).bit_select(psn[:OWN_LOG], 1)


class Findings:
    """Registers that hold while their request is in hand."""

    def __init__(self, m: Module, d: Datapath) -> None:
        self._m, self._d, packet = m, d, d.request.packet
        self.gap = gap = Signal(PSN_BITS, name="gap", reset_less=True)
        """How many PSNs lie between `cack_psn` and the request's: its offset less one."""
        self.size = Signal(LENGTH_BITS, name="size", reset_less=True)
        self.unsacked_bytes = Signal.like(d.state.unsacked_bytes, name="unsacked_bytes", reset_less=True)
        self.in_order, self.seen, self.ends, self.fits = map(flag, ("in_order", "seen", "ends", "fits"))
        self.with_immediate = flag("with_immediate")
        self.recent = flag("recent")
        """It is new, and its word is among the `RecentWords`."""
        self._plain, self._odd = flag("plain"), flag("odd")
        self.usual = self._plain & self.fits
        """It has no immediate, and only its PSN can keep it from being accepted."""
        self.near = ~gap[OWN_LOG:].any() & (~gap[WORD_LOG] | self._odd)
        """It lies in the QP's own words. Only then does `seen` come from there."""
        asks = packet.ack_request | packet.marked | packet.rtx
        self.draws_sack = asks | (self.unsacked_bytes > d.settings.sack_bytes)
        """If it is accepted."""

    def _own(self, request: data.View, state: data.View, settings: data.View) -> tuple[Value, Value, Value]:
        """Work out `fits`. Return whether the transport allows it, it has an immediate, and it is marked."""
        raise NotImplementedError

    def work_out(self, request: data.View, state: data.View, settings: data.View, room: Value) -> None:
        d, packet = self._d, request.packet
        allowed, with_immediate, ends = self._own(request, state, settings)
        counted = Mux(packet.length < MIN_ACK_PACKET_BYTES, MIN_ACK_PACKET_BYTES, packet.length)
        acceptable = allowed & ~packet.trimmed & ~packet.no_buffer & room
        next_word = state.cack_psn[WORD_LOG] ^ state.cack_psn[:WORD_LOG].all()
        self._m.d.sync += [
            self.gap.eq(between(packet.psn, state.cack_psn)),
            self.in_order.eq(follows(packet.psn, state.cack_psn)),
            self._odd.eq(packet.psn[WORD_LOG] != next_word),
            self.seen.eq(own_bit(state, "arrived", packet.psn)),
            self.size.eq(d.size_of(packet)),
            self.unsacked_bytes.eq(state.unsacked_bytes + counted),
            self.ends.eq(ends),
            self.with_immediate.eq(with_immediate),
            self._plain.eq(acceptable & ~with_immediate),
            d.packets.eq(1),
            d.messages.eq(ends),
            d.place.eq(packet.psn + 1),
            d.answer.port.eq(request.port),
        ]
