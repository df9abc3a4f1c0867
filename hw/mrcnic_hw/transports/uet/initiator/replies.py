"""What ACKs, NACKs and control packets tell an initiator, and its requester."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, ValueLike, signed
from amaranth.lib import data

from mrcnic_hw.abi.rccc import CREDIT_BITS
from mrcnic_hw.abi.uet import (
    BUSY_NACKS,
    FATAL_NACKS,
    SACK_ALIGNMENT,
    STATUS_OF_CODE,
    Asks,
    Control,
    NackCode,
    Phase,
    ReturnCode,
)
from mrcnic_hw.engine.requesting import NAK_STATUS
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.protocol import NackReason, Operation, Syndrome
from mrcnic_hw.transports.uet.headers import AckFlags, NackFlags, has_response
from mrcnic_hw.transports.uet.initiator.datapath import Datapath
from mrcnic_hw.transports.uet.initiator.sending import Probes

_OLDEST_LOG = 22
_NO_LIMIT = 63
_CREDIT_STATE = 1
"""Its credit lies where the first three fields of NSCC's state do."""
_STALLS = 2
"""After so many probes have been answered with no progress, the target may be holding a response."""
_NAK_OF_STATUS = {status: nak for nak, status in NAK_STATUS.items()}


def _register(name: str, shape: object = 1) -> Signal:
    return Signal(shape, name=name, reset_less=True)


class Replies:
    """An ACK becomes a SACK, and then an ACK if it moves `clear`: five cycles, and one for each more."""

    def __init__(self, m: Module, d: Datapath, reply: data.View, probes: Probes) -> None:
        self.m, self.d, self._reply, self._band, self._probes = m, d, reply, reply.band, probes
        self._flags = data.View(AckFlags, reply.band.flags)
        self._gain = _register("gain", signed(32))
        """How far the PSN that it names lies above `clear`."""
        self._pending, self._moved = (_register(name, len(d.pending)) for name in ("pending", "moved"))
        self._cause = _register("cause", signed(_OLDEST_LOG + 2))
        self._rebases, self._stalled = _register("rebases"), _register("stalled")
        m.d.comb += [d.heard.i.p.recalls.eq(1), d.heard.i.p.psn.eq(reply.psn), d.heard.i.p.rtx.eq(reply.rtx)]

    def _tell(self, operation: Operation) -> None:
        self.m.d.comb += [self.d.heard.i.valid.eq(1), self.d.heard.i.p.operation.eq(operation)]

    def _tell_ack(self, psn: Value, syndrome: ValueLike) -> None:
        self._tell(Operation.ACK)
        self.m.d.comb += [self.d.heard.i.p.psn.eq(psn), self.d.heard.i.p.body.ack.syndrome.eq(syndrome)]

    def states(self) -> None:
        m, d, state, band, gain = self.m, self.d, self.d.state, self._band, self._gain
        is_nack, is_control = (
            self._reply.operation == each for each in (Operation.NACK, Operation.OTHER_REPLY)
        )
        ours, of_close, named = _register("ours"), _register("of_close"), _register("named", 32)
        with m.State("REPLY"):
            theirs = (
                (state.phase == Phase.OPENING) | (band.spdcid == state.dpdcid) | is_nack & (band.spdcid == 0)
            )
            closing = state.tries.any() & (band.dpdcid == d.former_spdcid)
            m.d.sync += [
                gain.eq(band.psn - state.clear),
                self._pending.eq(d.pending),
                named.eq(band.psn + Mux(is_nack, 0, band.offset.as_signed())),
                ours.eq((state.phase != Phase.CLOSED) & (band.dpdcid == d.spdcid) & theirs),
                of_close.eq(closing & ~is_control & (is_nack | ~self._flags.p)),
            ]
            m.next = "SORT_REPLY"
        with m.State("SORT_REPLY"):
            unsent = gain > self._pending
            m.d.sync += [self._cause.eq(gain + band.offset.as_signed()), self._stalled.eq(0)]
            m.next = "IDLE"
            with m.If(of_close & (named == state.close_psn)):
                m.d.comb += d.count.contexts_closed.eq(1)
                m.d.sync += state.tries.eq(0)
                d.rest()
            with m.Elif(~(d.ready & ours)):
                m.d.comb += d.count.ghost_replies.eq(1)
                with m.If(
                    ours & ~is_control & ~is_nack
                ):  # It has failed, and its close needs the target's id.
                    m.d.sync += [state.phase.eq(Phase.OPEN), state.dpdcid.eq(band.spdcid)]
                    d.rest()
            with m.Elif(is_control):
                m.next = "CONTROL"
            with m.Elif(is_nack):
                with m.If((gain > 0) & ~unsent & ~data.View(NackFlags, band.flags).nt):
                    m.next = "NACK"
            with m.Elif(unsent | (gain < -(1 << _OLDEST_LOG))):
                m.d.comb += d.count.ghost_replies.eq(1)
            with m.Else():
                m.next = "ACK"
        with m.State("CONTROL"):
            m.next = "IDLE"
            with m.If((band.next_header == Control.CLEAR_REQUEST) & (state.phase == Phase.OPEN)):
                d.send_control(Control.CLEAR, payload=state.clear, ar=0)
            with m.If(band.next_header == Control.CLOSE_REQUEST):
                d.send_control(Control.NOOP, psn=band.psn, ar=0)
                ack = d.packets.i.p
                m.d.comb += [ack.band.acknowledges.eq(1), ack.band.dpdcid.eq(band.spdcid)]
                m.d.comb += ack.rtx.eq(self._reply.rtx)
                d.leave()
            if d.credited:
                with m.If(band.next_header == Control.CREDIT):
                    d.tell_credit(self._reply.credit[-CREDIT_BITS:])
        with m.State("NACK"):
            code = band.offset[8:]
            # No first PSN is beyond the window.
            of_probe = (code == NackCode.INVALID_SYN) & (gain[: len(self._pending)] == 1)
            with m.If(~(of_probe | code.matches(NackCode.NOT_RECEIVED, NackCode.STILL_PROCESSING))):
                self._tell(Operation.NACK)
            reason = Mux(code.matches(*BUSY_NACKS), NackReason.NO_RESOURCE, code)
            m.d.comb += d.heard.i.p.body.nack.reason.eq(
                Mux(code.matches(*FATAL_NACKS), NackReason.UNEXPECTED_EVENT, reason)
            )
            m.next = "IDLE"
        self._ack_states()

    def _ack_states(self) -> None:
        """An error counts only if all before it is answered. The target holds any other for later."""
        m, d, state, band, flags = self.m, self.d, self.d.state, self._band, self._flags
        gain, cause, moved, code = self._gain, self._cause, self._moved, band.detail[:6]
        advances = _register("advances")
        with m.State("ACK"):
            gained = Mux(gain < 0, 0, gain[: len(moved)])
            failing = ~flags.p & has_response(band) & ~code.matches(ReturnCode.NULL, ReturnCode.OK)
            m.d.sync += [
                self._rebases.eq(state.phase == Phase.OPENING),
                state.phase.eq(Phase.OPEN),
                state.dpdcid.eq(band.spdcid),
                state.uncleared.eq(state.uncleared & (gain < 0)),
                state.leaving.eq(state.leaving | (flags.req == Asks.CLOSE)),
                moved.eq(gained),
                advances.eq(gain > 0),
            ]
            m.next = "SACK"
            with m.If(failing & (cause > 0) & (cause <= self._pending)):
                m.next = "WEIGH_ERROR"
        with m.State("WEIGH_ERROR"):
            m.next = "SACK"
            with m.If(cause[: len(moved)] <= moved + 1):
                m.next = "ERROR"
        with m.State("ERROR"):
            syndrome: Value = Const(Syndrome.REMOTE_OPERATION)
            for status in dict.fromkeys(STATUS_OF_CODE.values()):
                codes = [each for each, given in STATUS_OF_CODE.items() if given == status]
                syndrome = Mux(code.matches(*codes), _NAK_OF_STATUS[status], syndrome)
            self._tell_ack(state.clear + cause[: len(moved)] - 1, syndrome)
            with m.If(cause[: len(moved)] > moved):
                m.d.sync += [moved.eq(cause), state.uncleared.eq(1)]
            m.next = "SACK"
        with m.State("SACK"):
            answered = flags.p & self._probes.remembered
            self._tell_sack(answered)
            with m.If(advances):
                m.d.sync += state.mpr.eq(d.heard.i.p.body.sack.mpr)
            m.d.sync += state.clear.eq(state.clear + moved)
            m.d.sync += state.idle.eq(state.ends & (moved == self._pending))
            with m.If(moved.any()):
                m.d.sync += state.stalls.eq(0)
            with m.Elif(answered & ~self._probes.asked.id[0]):
                m.d.sync += [
                    state.stalls.eq(Mux(state.stalls.any(), _STALLS, 1)),
                    self._stalled.eq(state.stalls.any()),
                ]
            m.next = "ADVANCE"
            if d.credited:
                with m.If((self._reply.operation == Operation.SACK) & (band.cc_type == _CREDIT_STATE)):
                    m.next = "CREDIT"
        if d.credited:
            with m.State("CREDIT"):
                given = self._reply.body.sack
                d.tell_credit(Cat(given.rcv_cwnd_pen, given.restore_cwnd, self._reply.timestamp))
                m.next = "ADVANCE"
        with m.State("ADVANCE"):
            with m.If(moved.any()):
                self._tell_ack(state.clear, Syndrome.ACK)
            with m.If(state.uncleared):
                d.send_control(Control.CLEAR, payload=state.clear, ar=0)
            self._end()
            with m.If((state.uncleared | self._stalled) & (moved != self._pending)):
                m.next = "ASK"
        with m.State("ASK"):
            d.send_control(Control.ACK_REQUEST, psn=state.clear + 1)
            m.d.comb += d.packets.i.p.rtx.eq(1)
            self._end()

    def _end(self) -> None:
        self.m.next = "IDLE"
        with self.m.If(self._moved.any() | (self._flags.req == Asks.CLOSE)):
            self.d.rest()

    def _tell_sack(self, answered: Value) -> None:
        m, band, flags, given = self.m, self._band, self._flags, self._reply.body.sack
        told, asked = self.d.heard.i.p, self._probes.asked
        sack, service_time = told.body.sack, Signal.like(self._reply.timestamp)
        self._tell(Operation.SACK)
        m.d.comb += [
            told.rebases.eq(self._rebases),
            told.timestamp.eq(service_time + Mux(answered, asked.sent, 0)),
            told.recalls.eq(~answered),
            sack.m.eq(flags.m),
            sack.pr.eq(answered),
            sack.ack_psn_offset.eq(Mux(answered, asked.id, Mux(flags.p, 1 << 15, band.offset))),
        ]
        with m.If(self._reply.operation == Operation.SACK):
            below = distance(Const(0, 16), given.sack_offset)
            aligned = below < SACK_ALIGNMENT
            m.d.comb += [
                sack.mpr.eq(Mux(given.mpr == 0, _NO_LIMIT, given.mpr)),
                sack.sack_offset.eq(Mux(aligned, 0, given.sack_offset)),
                sack.bitmap.eq(given.bitmap >> Mux(aligned, below, 0)[:3]),
                sack.ooo_count.eq(band.ooo_count),
            ]
            with m.If(band.cc_type == 0):
                m.d.comb += [
                    sack[name].eq(given[name]) for name in ("rcvd_bytes", "rcv_cwnd_pen", "restore_cwnd")
                ]
                m.d.comb += service_time.eq(self._reply.timestamp)
        with m.Else():
            m.d.comb += [
                sack.mpr.eq(Mux(self.d.state.mpr == 0, self.d.block.uet.mpr, self.d.state.mpr)),
                sack.ooo_count.eq(~flags.p & (band.offset.as_signed() > 0)),
            ]
