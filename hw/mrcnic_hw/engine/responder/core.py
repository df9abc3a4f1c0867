"""A responder that takes packets in any order, as one state owner."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.congestion.messages import PENALTY_BITS, advising
from mrcnic_hw.engine.responder import tracking
from mrcnic_hw.engine.responder.admission import Admission
from mrcnic_hw.engine.responder.datapath import Datapath
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.messages import Messages, counters

_TWIN_BITS = 8
"""A PSN that shares so many with the one before it may be its duplicate, whose bit does not show yet."""
_COUNTERS = ("rx_out_of_window", "rx_trimmed", "rx_no_bitmap", "rx_no_resource")


class Responder(wiring.Component):
    """A transport gives its own `Datapath`, `Findings`, `Admission`, `Advance` and `Answers`.

    If the NIC is `pipelined`, a usual write takes one cycle, on one QP or many, in order or early.
    Otherwise it takes three. When a slow memory has filled a lane or the ledger, further packets are NACKed,
    as are those that need a block and may not have one.

    Members
    -------
    penalty : In
        The `crowding` of a packet that found its lane crowded.
    advising : Out
        To the controllers' receiver sides, whose penalty goes into the SACK.
    replies : Out
        Those that need not wait in the ledger.
    """

    def __init__(
        self,
        config: NicConfig,
        name: str,
        *,
        rows: int,
        state: data.Layout,
        settings: data.Layout | None = None,
        kept: tracking.Kept,
        members: Mapping[str, wiring.Member],
        counted: Iterable[str],
    ) -> None:
        self._config, self._kept = config, kept
        self._owner = Owner(name, rows=rows, state=state, settings=settings, sampled={"room": 1})
        self._table = tracking.block_map(config, rows, kept)
        self.taps = self._owner.taps | {f"{name}_pool": self._table.pool.tap}
        super().__init__(
            {
                **members,
                "penalty": In(PENALTY_BITS),
                "advising": Out(advising(config)),
                "replies": Out(stream.Signature(Messages(config).routed_reply)),
                "count": counters(*counted, *_COUNTERS),
            }
        )

    def _sample(self, m: Module, d: Datapath) -> Signal:
        """Tell the controllers of each arrival. Return whether the ledger had room as the input was taken."""
        owner, arrivals, packet = self._owner, self.advising.arrivals, d.request.packet
        room, penalty = Signal(), Signal.like(self.penalty)
        with m.If(owner.taking):
            m.d.sync += [room.eq(d.ledger_has_room), penalty.eq(self.penalty)]
        m.d.sync += arrivals.valid.eq(owner.taking & owner.chosen["request"])
        m.d.comb += [
            owner.tap.data.room.eq(d.ledger_has_room),
            *copy_fields(arrivals.p, packet),
            arrivals.p.qp.eq(d.qp),
            arrivals.p.cc.eq(d.settings.cc),
            arrivals.p.size.eq(d.size_of(packet)),
            arrivals.p.crowding.eq(Mux(packet.crowded, penalty, 0)),
        ]
        return room

    @contextmanager
    def _machine(self, m: Module, admission: Admission) -> Iterator[None]:
        """The body adds the states of every input but `request`."""
        owner, d, findings, advance = self._owner, admission.d, admission.f, admission.advance

        def sort_at_once() -> None:
            with d.in_quick_handler():
                admission.sort()
                advance.change_own_words()

        quick = {"request": sort_at_once} if self._config.pipelined else {}
        with owner.machine(m, quick=quick):
            if not quick:
                with m.State("REQUEST"):
                    findings.work_out(d.request, d.state, d.settings, admission.room)
                    m.next = "SORT"
                with m.State("SORT"):
                    admission.sort()
            yield
            admission.states()
            advance.states()
            admission.answers.states()
        advance.change_own_words()
        if d.recent:
            d.recent.follow_removals(forget_all=self.command.valid)
            with m.If(self.requests.ready):
                m.d.sync += self.ahead.eq(self.requests.valid)
            with m.If(owner.taking):
                coming = owner.coming["request"]
                findings.work_out(coming, owner.next_state, d.next_settings, d.ledger_has_room)
                twin = coming.packet.psn[:_TWIN_BITS] == d.request.packet.psn[:_TWIN_BITS]
                m.d.sync += findings.recent.eq(d.recent.awaits(owner.next_row, coming.packet.psn) & ~twin)
