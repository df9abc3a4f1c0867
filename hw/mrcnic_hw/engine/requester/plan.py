"""What is worked out about a new packet in the cycle before it is sent."""

from amaranth.hdl import Module, Mux, Signal, Value, signed

from mrcnic_hw.abi.commands import UNIT_LOG
from mrcnic_hw.abi.config import RUN_PACKETS
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.engine.requester.datapath import Datapath
from mrcnic_hw.engine.requester.state import INFLIGHT_BITS
from mrcnic_hw.lib.serial import distance

SMALL_SIZE_LOG = 8
"""A smaller packet takes less time than the replies to it."""
MOST_UNASKED_PACKETS = 19
"""Our responder answers 20 small packets by itself, so asking that often adds no reply."""


class Plan:
    """The registers between the two stages of sending.

    The state `TURN` fills them for a turn's first packet. In a run, `go_on` fills them for the next packet
    while one is sent, from what that one leaves, so the QP's row is not waited for.
    """

    def __init__(self, m: Module, d: Datapath) -> None:
        self._m, self._d = m, d
        self.slack = Signal(signed(INFLIGHT_BITS + 1), reset_less=True)
        """One less than the room in the window, so that its sign says whether `cwnd > inflight`."""
        self.exempt, self.allowed, self.wqe_ok = Signal(), Signal(), Signal()
        self.ends_message, self.last_posted, self.at_mpr = Signal(), Signal(), Signal()
        self.asks_if_full, self.owes, self.must_ask = Signal(), Signal(), Signal()
        self.was_waiting, self.loss_free = Signal(), Signal()
        self.following = Signal.like(d.state.send_slot, reset_less=True)
        self.again = Signal()
        """The packet is not the first of its turn."""
        self.window_open = self.exempt | ~self.slack[-1]
        self.small_window = d.state.cwnd[UNIT_LOG:] <= d.settings.asking_units

    def go_on(self, *, pausing: Value, barred: Value) -> Value:
        """As a packet is sent. Whether the turn goes on, if the next WQE too is one small packet."""
        m, d, state, summary = self._m, self._d, self._d.state, self._d.summary
        length, psn = Signal(range(RUN_PACKETS + 1)), (d.psn + 1)[: len(d.psn)]
        may = self.ends_message & ~self.last_posted & ~d.size[SMALL_SIZE_LOG:].any()
        may &= ~(barred | state.deciding | state.resends.any() | self.again & (length == RUN_PACKETS))
        with m.If(may):
            small = (summary.last_psn == psn) & ~summary.last_size[SMALL_SIZE_LOG:].any()
            overdue = state.unasked >= MOST_UNASKED_PACKETS - 1
            m.d.sync += [
                self.slack.eq(self.slack - d.size),
                self.exempt.eq(0),
                self.allowed.eq(small & d.records.choose_next_block()),
                self.wqe_ok.eq(summary.status == Status.OK),
                self.last_posted.eq(distance(state.posted_msn, state.send_msn) == 2),
                self.at_mpr.eq(state.outstanding + 2 == d.mpr),
                self.asks_if_full.eq(self.small_window),
                self.owes.eq(Mux(self.must_ask, summary.signaled, (summary.signaled | self.owes) & ~overdue)),
                self.must_ask.eq(state.faulty),
                self.was_waiting.eq(1),
                self.following.eq(d.following),
                length.eq(Mux(self.again, length + 1, 2)),
                d.psn.eq(psn),
                d.record.slot.eq(self.following),
            ]
            d.set_size(summary.last_size)
        return may & ~pausing
