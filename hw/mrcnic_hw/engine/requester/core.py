"""The requester as one state owner."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import QP_CONTEXT, Op, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.congestion import messages as congestion
from mrcnic_hw.engine.requester import state
from mrcnic_hw.engine.requester.datapath import QUEUE_DEPTH, Datapath
from mrcnic_hw.engine.requester.reach import Reach
from mrcnic_hw.engine.requester.recovery import scan_states, timer_states
from mrcnic_hw.engine.requester.replies import ReplyHandler
from mrcnic_hw.engine.requester.round_trip import FRACTION_BITS
from mrcnic_hw.engine.requester.sending import turn_states, window_states
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.lib.timers import Timers
from mrcnic_hw.messages import TIME_BITS, Command, Messages, argument, counters

PACKETS_AHEAD = 2
"""A turn starts only while fewer packets than this wait for a path, the one just sent apart, so that the
window is consulted late."""
NEARLY_FULL = QUEUE_DEPTH - 5
"""Leaves room for what the handler under way and the next can add."""


class Requester(wiring.Component):
    """Decide which packet of which QP goes next, and when its message is complete (MRC 6.2, 7.4, 8.3).

    A new packet takes three cycles, on one QP or many, and a SACK six or nine. An input is taken only when
    every queue has room for what it may cause, so no handler waits, and a full lane delays nothing but turns.

    Members
    -------
    command, failed, read_errors, windows, returned, posted, replies : In
        The inputs of docs/engine.md. `read_errors` has one stream per port.
    outlines : In
        Each fetched WQE, before it is posted.
    reach, overfilled, up : In
        The ports that each QP takes, and the state of each port.
    packets, feedback, arrived : Out
        To the paths.
    signals, retirements, failures : Out
        To the controllers, the completer and the responder.
    report : Out
        The QP last queried.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages = Messages(config)
        self._owner = Owner(
            "requester",
            SOURCES["requester"],
            rows=config.qps,
            state=state.state(config),
            settings=state.settings_of(config),
            sampled={"time": TIME_BITS, "room": 1, "port": range(config.ports), "qp": range(config.qps)},
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                "enabled": In(1),
                "time": In(TIME_BITS),
                "command": In(stream.Signature(Command)),
                "failed": In(stream.Signature(messages.qp)),
                "read_errors": In(stream.Signature(messages.qp)).array(config.ports),
                "windows": In(stream.Signature(congestion.answer(config, "window"))),
                "outlines": In(stream.Signature(messages.outline, always_ready=True)),
                "returned": In(stream.Signature(messages.qp)),
                "posted": In(stream.Signature(messages.posted)),
                "reach": In(stream.Signature(messages.reach, always_ready=True)),
                "overfilled": In(config.ports),
                "up": In(config.ports),
                "replies": In(stream.Signature(messages.received_reply)),
                "packets": Out(stream.Signature(messages.packet)),
                "feedback": Out(stream.Signature(messages.feedback)),
                "arrived": Out(stream.Signature(messages.arrived)),
                "signals": Out(stream.Signature(congestion.signal(config, "window"))),
                "retirements": Out(stream.Signature(messages.retire)),
                "failures": Out(stream.Signature(messages.qp)),
                "report": Out(state.Report),
                "count": counters(
                    "data_packets",
                    "retransmits",
                    "probes",
                    "nacks",
                    "losses",
                    "timeouts",
                    "ghost_replies",
                    "zero_mprs",
                ),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = self._owner
        d = Datapath(m, self._config, owner, self.count)
        for name in ("packets", "feedback", "signals", "retirements", "failures"):
            m.d.comb += forward(getattr(d, name).o, getattr(self, name))
        m.d.comb += [
            *forward(d.arrivals.arrived, self.arrived),
            d.outlines.write_enable.eq(self.outlines.valid),
            d.outlines.write_address.eq(Cat(self.outlines.p.slot, self.outlines.p.qp)),
            *copy_fields(d.outlines.write_data, self.outlines.payload),
        ]
        visits, lane = self._timers(m, d), self._first_read_error(m)

        spare, room = Signal(), Signal()
        m.d.sync += spare.eq(Cat(q.level < NEARLY_FULL for q in (d.feedback, d.signals, d.retirements)).all())
        command = owner.offer_command(self.command, when=spare)
        window = owner.offer("window", self.windows, self.windows.p.qp)
        posted = owner.offer("posted", self.posted, self.posted.p.qp, when=spare)
        reply = owner.offer("reply", self.replies, self.replies.p.qp, when=spare)
        sources = {"failed": self.failed, "lane": lane, "returned": self.returned, "timer": visits}
        for name, source in (sources | {"scan": d.scans.o}).items():
            owner.offer(name, source, source.p.qp, when=spare)
        owner.offer("turn", d.turns.o, d.turns.o.p.qp, when=spare & (d.packets.level < PACKETS_AHEAD))
        owner.elaborate_into(m)

        settings = Signal(state.settings_of(self._config))
        m.d.comb += copy_fields(settings, argument(command, QP_CONTEXT))
        owner.install(m, settings, when=command.op == Op.SET_QP)
        sampled = owner.tap.data
        m.d.comb += sampled.room.eq(d.packets.level < NEARLY_FULL)
        for name, has_room in (("reply", d.arrivals.room), ("turn", self._ports_have_room(m, d))):
            with m.If(owner.chosen[name]):
                m.d.comb += sampled.room.eq(has_room)
        m.d.comb += [sampled.time.eq(self.time), sampled.qp.eq(owner.next_row), sampled.port.eq(lane.p.port)]
        with m.If(owner.taking):
            m.d.sync += [d.time.eq(self.time), room.eq(sampled.room)]

        replies = ReplyHandler(m, d, reply, room)
        with m.FSM():
            with m.State("IDLE"):
                owner.dispatch(m)
            self._command_states(m, d, command)
            _message_states(m, d, posted)
            window_states(m, d, window)
            turn_states(m, d, room)
            replies.states()
            scan_states(m, d)
            timer_states(m, d, room)
            d.shared_states()
        d.shared_steps()
        return m

    def _ports_have_room(self, m: Module, d: Datapath) -> Value:
        m.submodules.reach = reach = Reach(self._config)
        wiring.connect(m, wiring.flipped(self.reach), reach.updates)
        m.d.comb += [reach.qp.eq(self._owner.wanted_row), reach.up.eq(self.up)]
        m.d.comb += reach.overfilled.eq(self.overfilled)
        is_turn = self._owner.chosen["turn"]
        m.d.comb += [reach.turn.eq(self._owner.taking & is_turn), reach.requeued.eq(d.turns.i.valid)]
        return reach.may_send

    def _timers(self, m: Module, d: Datapath) -> stream.Interface:
        m.submodules.timers = timers = Timers(self._config.qps, state.ALARM_BITS)
        update = timers.updates.payload
        m.d.comb += [
            timers.enabled.eq(self.enabled),
            timers.time.eq(self.time),
            timers.updates.valid.eq(self._owner.storing),
            update.qp.eq(d.qp),
            update.timed.eq(d.timing),
            update.start.eq(d.state.timer_start),
            update.alarmed.eq(d.timing & d.may_probe | d.ready & d.state.holding),
            update.alarm.eq(d.state.alarm),
            update.ripening.eq(d.timing & d.state.ripening),
            update.ripe_at.eq(d.state.ripe_at),
            update.exponent.eq(d.exponent),
            self.busy.eq(self._owner.busy | timers.running | d.arrivals.busy | (d.packets.level != 0)),
        ]
        return timers.visits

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

    def _command_states(self, m: Module, d: Datapath, command: data.View) -> None:
        context = argument(command, QP_CONTEXT)
        with m.State("COMMAND"), m.Switch(command.op):
            with m.Case(Op.SET_QP):
                m.d.sync += [
                    d.state.eq(0),
                    d.state.status.eq(Mux(context.enabled, QpState.READY, QpState.RESET)),
                    d.state.next_psn.eq(context.send_psn),
                    d.state.mpr.eq(context.send_mpr),
                    d.state.cwnd.eq(context.initial_cwnd),
                    d.state.lfsr.eq(context.seed),
                    d.state.round_trip.smoothed.eq(context.rtt_ticks.shift_left(FRACTION_BITS)),
                    d.state.round_trip.reorder.eq(context.reorder_ticks),
                    *(d.state[msn].eq(context.send_msn) for msn in ("acked_msn", "send_msn", "posted_msn")),
                ]
                m.next = "FIRST_PSN"
            with m.Case(Op.FAIL_QP):
                d.fail(Status.FLUSHED)
            with m.Default():
                m.d.sync += [
                    *copy_fields(self.report, d.state),
                    self.report.send_state.eq(d.state.status),
                    self.report.listed.eq(d.state.listed | d.state.scanning),
                    self.report.resends.eq(distance(d.state.resend_tail, d.state.resend_head)),
                ]
                m.next = "IDLE"
        with m.State("FIRST_PSN"):
            m.d.sync += d.psn.eq(d.located)
            m.next = "FIRST_WORD"
        with m.State("FIRST_WORD"):
            m.d.comb += d.scoreboard.clear.eq(1)
            m.next = "IDLE"


def _message_states(m: Module, d: Datapath, posted: data.View) -> None:
    with m.State("FAILED"):
        d.fail(Status.FLUSHED)
    with m.State("LANE"):
        d.fail(Status.LOCAL_ACCESS_ERROR)
    with m.State("POSTED"):
        m.d.sync += [d.state.posted_msn.eq(posted.index), d.outcome.eq(Status.FLUSHED)]
        m.d.sync += d.state.faulty.eq(posted.faulty)
        m.next = "IDLE"
        with m.If(d.ready):
            d.wake()
        with m.Elif(d.state.status == QpState.ERROR):
            m.next = "FLUSH"
    with m.State("FLUSH"):
        d.flush()
        m.next = "IDLE"
