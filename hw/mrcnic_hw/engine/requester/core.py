"""The requester as one state owner."""

from amaranth.hdl import Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_hw.abi.config import RUN_PACKETS, NicConfig
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.engine import requesting
from mrcnic_hw.engine.requester import state
from mrcnic_hw.engine.requester.datapath import Datapath
from mrcnic_hw.engine.requester.pauses import Pauses
from mrcnic_hw.engine.requester.plan import Plan
from mrcnic_hw.engine.requester.reach import Reach
from mrcnic_hw.engine.requester.recovery import may_probe, scan_states, timer_states
from mrcnic_hw.engine.requester.replies import ReplyHandler
from mrcnic_hw.engine.requester.round_trip import FRACTION_BITS
from mrcnic_hw.engine.requester.sending import turn_states
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.pool import Pool
from mrcnic_hw.messages import TIME_BITS, Messages, counters

PACKETS_AHEAD = 2
"""A turn starts only while fewer packets than this wait for a path, the one just sent apart, so that the
window is consulted late."""
RUN_AHEAD = 8
"""Likewise after a run, whose packets leave faster than the next turn starts."""
TIMER_PATIENCE_LOG = 7
"""While replies wait, the timers get one visit in so many cycles."""
_COUNTERS = (
    "data_packets",
    "retransmits",
    "probes",
    "nacks",
    "losses",
    "timeouts",
    "ghost_replies",
    "zero_mprs",
)


class Requester(wiring.Component):
    """Decide which packet of which QP goes next, and when its message is complete (MRC 6.2, 7.4, 8.3).

    A new packet takes three cycles, on one QP or many. If the NIC is `pipelined`, small ones go in runs, at
    one a cycle. A full lane delays nothing but turns.

    Members
    -------
    those of `engine.requesting.members`
    read_errors, returned : In
        For each port, the QPs whose payload was unreadable; and the QPs for which a carrier has changed.
    reach, overfilled, up : In
        The ports that each QP takes, and the state of each port.
    packets, feedback, arrived : Out
        To the paths.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages = Messages(config)
        self._owner = Owner(
            "requester",
            rows=config.qps,
            state=state.state(config),
            settings=state.settings_of(config),
            sampled={
                **{"time": TIME_BITS, "room": 1, "port": range(config.ports), "qp": range(config.qps)},
                **{"free_records": range(config.record_blocks + 1), "settled": 1, "again": 1},
            },
        )
        self._pool = Pool(config.record_blocks)
        self.taps = self._owner.taps | {"requester_pool": self._pool.tap}
        super().__init__(
            {
                **requesting.members(config, "window"),
                "read_errors": In(stream.Signature(messages.qp)).array(config.ports),
                "returned": In(stream.Signature(messages.qp)),
                "reach": In(stream.Signature(messages.reach, always_ready=True)),
                "overfilled": In(config.ports),
                "up": In(config.ports),
                "packets": Out(stream.Signature(messages.packet)),
                "feedback": Out(stream.Signature(messages.feedback)),
                "arrived": Out(stream.Signature(messages.arrived)),
                "count": counters(*_COUNTERS),
                **in_band.only(config, overhead=In(in_band.OVERHEAD_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = self._owner
        d = Datapath(m, self._config, owner, self, self._pool)
        records, lane, room = d.records, self._first_read_error(m), Signal()
        free_blocks = Signal.like(self._pool.free, reset_less=True)
        m.d.comb += forward(d.feedback.o, self.feedback)
        m.d.comb += forward(records.arrivals.arrived, self.arrived)
        self._pass_packets(m, d)
        pauses = Pauses(m, d)
        self._timers(m, d, pauses.rousing)
        for name, source in {"lane": lane, "returned": self.returned}.items():
            d.offer(name, source)
        d.offer("scan", d.scans.o, when=~records.directory.busy)
        d.offer("turn", d.turns.o, when=d.packets.level < Mux(d.ran, RUN_AHEAD, PACKETS_AHEAD))

        sampled = owner.tap.data
        few_wait = d.packets.level < requesting.NEARLY_FULL + RUN_PACKETS * d.ran
        m.d.comb += sampled.room.eq(few_wait & may_probe(m, d))
        for name, has_room in (("reply", records.arrivals.room), ("turn", self._ports_have_room(m, d))):
            with m.If(owner.chosen[name]):
                m.d.comb += sampled.room.eq(has_room)
        m.d.comb += sampled.port.eq(lane.p.port)
        m.d.comb += [sampled.free_records.eq(records.pool.free), sampled.settled.eq(records.settled)]
        with m.If(owner.taking):
            m.d.sync += [room.eq(sampled.room), free_blocks.eq(sampled.free_records)]

        plan, replies = Plan(m, d), ReplyHandler(m, d, room)
        quick = {"posted": d.quick(d.take_posted), "answer": d.quick(pauses.take_answer)}
        with owner.machine(m, [d.idle.eq(1)], quick=quick):
            self._command_states(m, d)
            with m.State("LANE"):
                d.fail(Status.LOCAL_ACCESS_ERROR)
            pauses.states()
            turn_states(m, d, plan, room, free_blocks)
            replies.states()
            scan_states(m, d)
            timer_states(m, d, room)
            d.shared_states()
        replies.sacks.while_idle()
        d.shared_steps()
        return m

    def _pass_packets(self, m: Module, d: Datapath) -> None:
        """A block may have had another holder. Its first packet waits until the paths have the old news."""
        queued, offered = d.packets.o, Signal()
        waits = queued.p.opens & (d.records.telling | ~d.feedback.empty) & ~offered
        m.d.comb += [
            *copy_fields(self.packets.payload, queued.payload),
            self.packets.valid.eq(queued.valid & ~waits),
            queued.ready.eq(self.packets.ready & ~waits),
        ]
        m.d.sync += offered.eq(self.packets.valid & ~self.packets.ready)

    def _timers_may_visit(self, m: Module) -> Value:
        """A QP whose answer is in the queue seems silent. Probes for those would lengthen the queue."""
        if not self._config.pipelined:
            return Const(1)
        waited = Signal(TIMER_PATIENCE_LOG + 1)
        m.d.sync += waited.eq(Mux(self._owner.taking & self._owner.chosen["timer"], 0, waited + ~waited[-1]))
        return ~self.replies.valid | waited[-1]

    def _ports_have_room(self, m: Module, d: Datapath) -> Value:
        m.submodules.reach = reach = Reach(self._config)
        wiring.connect(m, wiring.flipped(self.reach), reach.updates)
        m.d.comb += [reach.qp.eq(self._owner.wanted_row), reach.up.eq(self.up)]
        m.d.comb += reach.overfilled.eq(self.overfilled)
        is_turn = self._owner.chosen["turn"]
        m.d.comb += [reach.turn.eq(self._owner.taking & is_turn), reach.requeued.eq(d.turns.i.valid)]
        return reach.may_send

    def _timers(self, m: Module, d: Datapath, rousing: Value) -> None:
        timers = d.add_timers(state.ALARM_BITS, when=self._timers_may_visit(m))
        update = timers.updates.payload
        m.d.comb += [
            update.timed.eq(d.timing),
            update.alarmed.eq(d.timing & d.may_probe | d.ready & d.state.holding),
            update.alarm.eq(d.state.alarm),
            update.ripening.eq(d.timing & d.state.ripening),
            update.ripe_at.eq(d.state.ripe_at),
            self.busy.eq(
                self._owner.busy | timers.running | d.records.busy | rousing | (d.packets.level != 0)
            ),
        ]

    def _first_read_error(self, m: Module) -> stream.Interface:
        """Hold one lane's report at a time."""
        layout = data.StructLayout({"qp": range(self._config.qps), "port": range(self._config.ports)})
        held = stream.Signature(layout).create(path=("read_error",))
        with m.If(held.valid):
            m.d.sync += held.valid.eq(~held.ready)
        for port, errors in enumerate(self.read_errors):
            with m.Elif(errors.valid):
                m.d.comb += errors.ready.eq(1)
                m.d.sync += [held.valid.eq(1), held.p.qp.eq(errors.p.qp), held.p.port.eq(port)]
        return held

    def _command_states(self, m: Module, d: Datapath) -> None:
        context, state = d.context, d.state
        with m.State("COMMAND"), m.Switch(d.command.op):
            with m.Case(Op.SET_QP):
                m.d.sync += [state.status.eq(QpState.RESET), state.outstanding.eq(0)]
                m.next = "START"
            with m.Case(Op.FAIL_QP):
                d.fail(Status.FLUSHED)
            with m.Default():
                d.show(listed=state.listed | state.scanning)
                m.next = "IDLE"
        with m.State("START"):
            m.d.comb += d.releasing.eq(1)
            d.start(
                next_psn=context.send_psn, mpr=context.send_mpr, cwnd=context.initial_cwnd, lfsr=context.seed
            )
            m.d.sync += state.round_trip.smoothed.eq(context.rtt_ticks.shift_left(FRACTION_BITS))
            m.d.sync += state.round_trip.reorder.eq(context.reorder_ticks)
            m.next = "IDLE"
