"""The RC sender as one state owner."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import descriptors
from mrcnic_hw.abi.commands import QP_CONTEXT, Op, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.abi.roce import PRIORITIES, RATE_BITS
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.congestion import messages as congestion
from mrcnic_hw.lib.bits import saturate
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.junctions import Merge
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.timers import SHORTEST_TIMEOUT_TICKS, Timers
from mrcnic_hw.messages import TIME_BITS, Command, Messages, argument, counters
from mrcnic_hw.transports.rc import messages
from mrcnic_hw.transports.rc.acknowledgements import reply_states
from mrcnic_hw.transports.rc.sending import lane_states, timer_states, turn_states
from mrcnic_hw.transports.rc.steps import DUE_FRACTION_BITS, QUEUE_DEPTH, State, Steps, settings_of

NEARLY_FULL = QUEUE_DEPTH - 5
"""Leaves room for what the handler under way and the next can add."""

Report = data.StructLayout(
    subset(
        NIC_REGISTERS["report"],
        *("next_psn", "send_state", "retries", "listed", "outstanding", "resends"),
        *("acked_msn", "send_msn", "posted_msn"),
    )
)


class RcSender(wiring.Component):
    """Send each RC QP's packets in order on its one path, and go back when one is lost.

    A packet takes three cycles, or five if it is paced; one QP alone gets a turn every seven. An input is
    taken only when every queue has room for what it may cause, so a full lane delays nothing but turns.

    Members
    -------
    command, failed, returned, limits, posted, replies : In
        The inputs of docs/roce.md. `returned` has one stream per port.
    outlines : In
        Each fetched WQE, before it is posted.
    room, paused : In
        For each port.
    packets, signals, retirements, failures : Out
        To the segmenter, the controllers, a completer and the RC receiver.
    report, rate : Out
        The QP last queried.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        shared = Messages(config)
        self._owner = Owner(
            "rc_sender",
            SOURCES["rc_sender"],
            rows=config.qps,
            state=State,
            settings=settings_of(config),
            sampled={"time": TIME_BITS, "port": range(config.ports), "qp": range(config.qps)},
        )
        self._turns = Merge("rc_turns", shared.qp, config.ports)
        self._returned = Merge("rc_returned", descriptors.returned(config), config.ports)
        self.taps = self._owner.taps | self._turns.taps
        super().__init__(
            {
                **messages.registers("qp_transport"),
                "enabled": In(1),
                "time": In(TIME_BITS),
                "room": In(config.ports),
                "paused": In(messages.pauses(config)),
                "command": In(stream.Signature(Command)),
                "failed": In(stream.Signature(shared.qp)),
                "returned": In(stream.Signature(descriptors.returned(config))).array(config.ports),
                "limits": In(stream.Signature(congestion.answer(config, "rate"))),
                "outlines": In(stream.Signature(shared.outline, always_ready=True)),
                "posted": In(stream.Signature(shared.posted)),
                "replies": In(stream.Signature(shared.received_reply)),
                "packets": Out(stream.Signature(shared.routed_packet)),
                "signals": Out(stream.Signature(congestion.signal(config, "rate"))),
                "retirements": Out(stream.Signature(shared.retire)),
                "failures": Out(stream.Signature(shared.qp)),
                "report": Out(Report),
                "rate": Out(RATE_BITS),
                "count": counters("timeouts", "ghost_replies", "sequence_naks", "rnr_naks", "cnps_received"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = self._owner
        s = Steps(m, self._config, owner, self.count)
        for name in ("packets", "signals", "retirements", "failures"):
            m.d.comb += forward(getattr(s, name).o, getattr(self, name))
        m.d.comb += [
            s.outlines.write_enable.eq(self.outlines.valid),
            s.outlines.write_address.eq(Cat(self.outlines.p.slot, self.outlines.p.qp)),
            *copy_fields(s.outlines.write_data, self.outlines.payload),
        ]

        m.submodules.returned = returned = self._returned
        m.d.comb += [forward(source, sink) for source, sink in zip(self.returned, returned.i, strict=True)]
        spare, lane = Signal(), returned.o
        m.d.sync += spare.eq(Cat(q.level < NEARLY_FULL for q in (s.packets, s.signals, s.retirements)).all())
        command = owner.offer_command(self.command, when=spare)
        limit = owner.offer("limit", self.limits, self.limits.p.qp)
        sources = {"failed": self.failed, "lane": lane, "posted": self.posted, "reply": self.replies}
        sources |= {"timer": self._timers(m, s), "turn": self._queue_turns(m, s)}
        taken = {name: owner.offer(name, source, source.p.qp, when=spare) for name, source in sources.items()}
        owner.elaborate_into(m)

        settings, sampled, paused = (
            Signal(settings_of(self._config)),
            owner.tap.data,
            Signal.like(self.paused),
        )
        m.d.comb += [
            *copy_fields(settings, argument(command, QP_CONTEXT)),
            *copy_fields(settings, self.qp_transport),
            sampled.time.eq(self.time),
            sampled.port.eq(returned.source),
            sampled.qp.eq(owner.next_row),
            s.paused.eq(s.settings.pausable & paused[s.settings.port].bit_select(s.settings.priority, 1)),
        ]
        owner.install(m, settings, when=command.op == Op.SET_QP)
        with m.If(owner.taking):
            m.d.sync += [s.time.eq(self.time), paused.eq(self.paused)]

        with m.FSM():
            with m.State("IDLE"):
                owner.dispatch(m)
            self._command_state(m, s, command)
            _message_states(m, s, limit, taken["posted"])
            turn_states(m, s)
            reply_states(m, s, taken["reply"])
            timer_states(m, s)
            lane_states(m, s, taken["lane"])
            s.shared_states()
        return m

    def _timers(self, m: Module, s: Steps) -> stream.Interface:
        m.submodules.timers = timers = Timers(self._config.qps, TIME_BITS, PRIORITIES * self._config.ports)
        update, state = timers.updates.p, s.state
        m.d.comb += [
            timers.enabled.eq(self.enabled),
            timers.time.eq(self.time),
            timers.holding.eq(self.paused),
            timers.updates.valid.eq(self._owner.storing),
            update.qp.eq(s.qp),
            update.timed.eq(state.holding | (state.asked != 0)),
            update.start.eq(state.timer_start + s.period - SHORTEST_TIMEOUT_TICKS),
            update.alarmed.eq(state.paced),
            update.alarm.eq(s.due),
            update.held.eq(state.blocked),
            update.hold.eq(Cat(s.settings.priority, s.settings.port)),
        ]
        with m.If(self._owner.busy | timers.running | ~s.packets.empty):
            m.d.comb += self.busy.eq(1)
        return timers.visits

    def _queue_turns(self, m: Module, s: Steps) -> stream.Interface:
        """A queue of QPs for each port, served among the ports with room. No QP is in it twice."""
        m.submodules.turns = turns = self._turns
        m.d.comb += turns.allowed.eq(Mux(s.packets.empty, self.room, 0))
        for port, sink in enumerate(turns.i):
            m.submodules[f"turns{port}"] = queue = Fifo(sink.payload.shape(), self._config.qps)
            m.d.comb += [queue.i.p.qp.eq(s.qp), queue.i.valid.eq(s.waking & (s.settings.port == port))]
            m.d.comb += forward(queue.o, sink)
            with m.If(~queue.empty | turns.busy):
                m.d.comb += self.busy.eq(1)
        return turns.o

    def _command_state(self, m: Module, s: Steps, command: data.View) -> None:
        context, state, report = argument(command, QP_CONTEXT), s.state, self.report
        with m.State("COMMAND"):
            m.next = "IDLE"
            with m.If(command.op == Op.SET_QP):
                m.d.sync += [
                    state.eq(0),
                    state.status.eq(Mux(context.enabled, QpState.READY, QpState.RESET)),
                    state.acked_psn.eq(context.send_psn),
                    *(state[msn].eq(context.send_msn) for msn in ("acked_msn", "send_msn", "posted_msn")),
                ]
            with m.Elif(command.op == Op.FAIL_QP):
                s.fail(Status.FLUSHED)
            with m.Else():
                m.d.sync += [
                    *copy_fields(report, state, skip=["outstanding"]),
                    report.send_state.eq(state.status),
                    report.next_psn.eq(state.acked_psn + state.outstanding),
                    report.outstanding.eq(saturate(state.outstanding, len(report.outstanding))),
                    report.resends.eq(saturate(state.outstanding - state.sent, len(report.resends))),
                    self.rate.eq(state.rate),
                ]


def _message_states(m: Module, s: Steps, limit: data.View, posted: data.View) -> None:
    state = s.state
    with m.State("FAILED"):
        s.fail(Status.FLUSHED)
    with m.State("LIMIT"):
        with m.If(s.ready):
            m.d.sync += [state.rate.eq(limit.rate), state.gap.eq(limit.gap)]
            with m.If(state.rate == 0):
                m.d.sync += state.due.eq(Cat(Const(0, DUE_FRACTION_BITS), s.time))
            with m.If(state.paced):
                m.d.sync += state.paced.eq(0)
                s.wake()
        m.next = "IDLE"
    with m.State("POSTED"):
        m.d.sync += state.posted_msn.eq(posted.index)
        m.next = "IDLE"
        with m.If(s.ready):
            s.wake()
        with m.Elif(state.status == QpState.ERROR):
            m.next = "FLUSH"
    with m.State("FLUSH"):
        s.flush(Status.FLUSHED)
        m.next = "IDLE"
