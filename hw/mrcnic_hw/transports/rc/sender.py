"""The RC sender as one state owner."""

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import descriptors
from mrcnic_hw.abi.commands import QP_CONTEXT, Op, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.abi.roce import RATE_BITS
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lib.bits import saturate
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.messages import TIME_BITS, Command, Messages, argument, counters
from mrcnic_hw.transports.rc import messages
from mrcnic_hw.transports.rc.acknowledgements import reply_states
from mrcnic_hw.transports.rc.alarms import Alarms
from mrcnic_hw.transports.rc.sending import lane_states, timer_states, turn_states
from mrcnic_hw.transports.rc.steps import DUE_FRACTION_BITS, QUEUE_DEPTH, Settings, State, Steps
from mrcnic_hw.transports.rc.turns import Turns, in_rotation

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
        To the segmenter, DCQCN, a completer and the RC receiver.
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
            settings=Settings,
            sampled={"time": TIME_BITS, "port": range(config.ports), "qp": range(config.qps)},
        )
        self._turns = Turns(config)
        self.taps = self._owner.taps | self._turns.taps
        super().__init__(
            {
                **messages.registers("qp_transport"),
                "time": In(TIME_BITS),
                "room": In(config.ports),
                "paused": In(messages.pauses(config)),
                "command": In(stream.Signature(Command)),
                "failed": In(stream.Signature(shared.qp)),
                "returned": In(stream.Signature(descriptors.returned(config))).array(config.ports),
                "limits": In(stream.Signature(messages.limit(config))),
                "outlines": In(stream.Signature(shared.outline, always_ready=True)),
                "posted": In(stream.Signature(shared.posted)),
                "replies": In(stream.Signature(shared.received_reply)),
                "packets": Out(stream.Signature(shared.routed_packet)),
                "signals": Out(stream.Signature(messages.signal(config))),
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
        s = Steps(m, self._config, owner, self._turns, self.count)
        for name in ("packets", "signals", "retirements", "failures"):
            m.d.comb += forward(getattr(s, name).o, getattr(self, name))
        m.d.comb += [
            s.outlines.write_enable.eq(self.outlines.valid),
            s.outlines.write_address.eq(Cat(self.outlines.p.slot, self.outlines.p.qp)),
            *copy_fields(s.outlines.write_data, self.outlines.payload),
            s.turns.room.eq(Mux(s.packets.empty, self.room, 0)),
        ]

        spare, (lane, port) = Signal(), self._one_returned(m)
        m.d.sync += spare.eq(Cat(q.level < NEARLY_FULL for q in (s.packets, s.signals, s.retirements)).all())
        command = owner.offer_command(self.command, when=spare)
        limit = owner.offer("limit", self.limits, self.limits.p.qp)
        sources = {"failed": self.failed, "lane": lane, "posted": self.posted, "reply": self.replies}
        sources |= {"timer": self._alarms(m, s), "turn": s.turns.turns}
        taken = {name: owner.offer(name, source, source.p.qp, when=spare) for name, source in sources.items()}
        owner.elaborate_into(m)

        settings, sampled, paused = Signal(Settings), owner.tap.data, Signal.like(self.paused)
        m.d.comb += [
            *copy_fields(settings, argument(command, QP_CONTEXT)),
            *copy_fields(settings, self.qp_transport),
            sampled.time.eq(self.time),
            sampled.port.eq(port),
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

    def _alarms(self, m: Module, s: Steps) -> stream.Interface:
        m.submodules.alarms = alarms = Alarms(self._config)
        update, state = alarms.updates.p, s.state
        m.d.comb += [
            alarms.time.eq(self.time),
            alarms.paused.eq(self.paused),
            alarms.updates.valid.eq(self._owner.storing),
            update.qp.eq(s.qp),
            update.timed.eq(state.holding | (state.asked != 0)),
            update.deadline.eq(state.timer_start + s.period),
            update.due.eq(s.due),
            *(update[name].eq(state[name]) for name in ("paced", "blocked")),
            *(update[name].eq(s.settings[name]) for name in ("port", "priority")),
            self.busy.eq(self._owner.busy | alarms.running | s.turns.busy | ~s.packets.empty),
        ]
        return alarms.visits

    def _one_returned(self, m: Module) -> tuple[stream.Interface, Signal]:
        """Hold what one lane has given back at a time, and its port."""
        held = stream.Signature(descriptors.returned(self._config)).create(path=("returned",))
        port, wanted = Signal(range(self._config.ports)), Cat(lane.valid for lane in self.returned)
        chosen = in_rotation(m, wanted, taken=~held.valid & wanted.any())
        with m.If(held.valid):
            m.d.sync += held.valid.eq(~held.ready)
        with m.Elif(wanted.any()):
            m.d.comb += [lane.ready.eq(chosen == number) for number, lane in enumerate(self.returned)]
            m.d.sync += [held.valid.eq(1), port.eq(chosen)]
            m.d.sync += held.payload.eq(Array(lane.payload.as_value() for lane in self.returned)[chosen])
        return held, port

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
