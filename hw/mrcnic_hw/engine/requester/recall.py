"""What the requester's own records say, in the place of what a reply in band does not echo."""

from amaranth.hdl import Module, Mux, Signal, Value

from mrcnic_hw.abi.rings import Status
from mrcnic_hw.engine.requester.datapath import Datapath
from mrcnic_hw.engine.requesting import NAK_STATUS
from mrcnic_hw.lib.serial import no_round_trip
from mrcnic_hw.protocol import Operation


class Recall:
    """A SACK or NACK gets the time at which its packet left, and an ACK its MSN, in three to five cycles.

    The reply then starts again as any other. Such an ACK's NAK fails one message, which is the oldest.
    """

    def __init__(self, m: Module, d: Datapath) -> None:
        self.m, self.d, self.reply = m, d, d.reply
        self._is_ack = d.reply.operation == Operation.ACK
        self._recalled = Signal(name="recalled")
        with m.If(d.idle):
            m.d.sync += self._recalled.eq(0)

    def begin(self) -> None:
        """Last in the state `REPLY`."""
        m, d = self.m, self.d
        with m.If(self._recalled):
            with m.If(self.reply.operation == Operation.SACK):
                d.records.find(only_record=True)
        with m.Elif(self.reply.recalls):
            with m.If(self._is_ack):
                m.d.sync += d.psn.eq(self.reply.psn + 1)
            m.next = "RECALL"
        with m.Elif(self.reply.rebases):  # Its count is measured against the new base.
            m.next = "REPLY"
        with m.If(self.reply.rebases & d.ready):
            m.d.sync += [d.state.rcvd_units.eq(0), self.reply.rebases.eq(0)]

    def states(self) -> None:
        m, d, reply, record = self.m, self.d, self.reply, self.d.records.stored
        with m.State("RECALL"):
            outstanding = d.newer < d.state.outstanding
            d.records.find(only_record=True)
            with m.If(d.records.found):
                sure = outstanding & (record.resent == reply.rtx) & ~record.unsure
                m.d.sync += reply.timestamp.eq(Mux(sure, record.sent + reply.timestamp, no_round_trip(d.now)))
                with m.If(self._is_ack):
                    m.d.sync += reply.body.ack.msn.eq(Mux(outstanding, record.msn, d.state.send_msn) - 1)
                m.d.sync += self._recalled.eq(1)
                m.next = "REPLY"

    def retire(self, *, any_left: Value, advances: Value, left: Value) -> None:
        """Last in the state `ACK`. If it `advances`, so many packets are `left`."""
        m, d, state, entry = self.m, self.d, self.d.state, self.d.retirements.i.p
        with m.If(self._recalled):
            m.d.comb += [entry.status.eq(state.doomed), entry.alone.eq(1)]
            with m.If(any_left | (state.doomed == Status.OK)):
                m.d.sync += state.doomed.eq(Status.OK)
                for nak, status in NAK_STATUS.items():
                    with m.If(self.reply.body.ack.syndrome == nak):
                        m.d.sync += state.doomed.eq(status)
            # A peer need not count bytes as we do, or at all.
            with m.If(Mux(advances, left == 0, state.outstanding == 0) & ~state.resends.any()):
                m.d.sync += state.inflight.eq(0)
            with m.If(d.has_packets):
                d.wake()
            m.next = "IDLE"
