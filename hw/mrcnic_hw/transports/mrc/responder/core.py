"""The responder as one state owner."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import QP_CONTEXT, QP_TUNING, Op, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.messages import Command, EntryKind, Messages, argument, counters
from mrcnic_hw.transports.mrc.responder import state
from mrcnic_hw.transports.mrc.responder.admission import Admission
from mrcnic_hw.transports.mrc.responder.answers import Answers
from mrcnic_hw.transports.mrc.responder.datapath import VERDICT_DEPTH, Datapath

SPARE = 3
"""Entries that the handler under way and the next can add to the verdicts before their level shows them."""


class Responder(wiring.Component):
    """Decide whether each request is placed, and how it is answered (MRC 6.3, 7.5).

    A packet in order takes three cycles, on one QP or many. When a slow memory has filled a lane or the
    ledger, further packets are NACKed.

    Members
    -------
    command, failed, unplaced, overflow, doorbell, requests : In
        The inputs of docs/engine.md.
    penalty : In
        The rcv_cwnd_pen for a packet that found its lane crowded.
    verdicts : Out
    replies, entries, failures : Out
        SACKs and NACKs; the ledger's entries; and for the requester, the QPs that failed here.
    report : Out
        The QP last queried.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages = Messages(config)
        self._owner = Owner(
            "responder",
            SOURCES["responder"],
            rows=config.qps,
            state=state.state(config),
            settings=state.Settings,
            sampled={"room": 1},
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                "command": In(stream.Signature(Command)),
                "failed": In(stream.Signature(messages.qp)),
                "unplaced": In(stream.Signature(messages.qp)),
                "overflow": In(stream.Signature(messages.qp)),
                "penalty": In(7),
                "doorbell": In(stream.Signature(messages.index)),
                "requests": In(stream.Signature(messages.received_request)),
                "verdicts": Out(stream.Signature(messages.routed_verdict)),
                "replies": Out(stream.Signature(messages.routed_reply)),
                "entries": Out(stream.Signature(messages.entry)),
                "failures": Out(stream.Signature(messages.qp)),
                "report": Out(state.Report),
                "count": counters(
                    "rx_not_ready",
                    "rx_out_of_window",
                    "rx_trimmed",
                    "rx_duplicates",
                    "rx_no_buffer",
                    "rx_no_bitmap",
                    "rx_no_resource",
                    "rx_refused",
                ),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = self._owner
        d = Datapath(m, self._config, owner, self.count)
        m.d.comb += [*forward(d.entries.o, self.entries), *forward(d.failures.o, self.failures)]
        m.d.comb += self.busy.eq(owner.busy | ~d.entries.empty)
        m.d.comb += forward(d.verdicts.o, self.verdicts)

        may_judge, room, penalty = Signal(), Signal(), Signal.like(self.penalty)
        m.d.sync += may_judge.eq(d.verdicts.level < VERDICT_DEPTH - SPARE)
        m.d.comb += owner.tap.data.room.eq(d.entries.i.ready)
        with m.If(owner.taking):
            m.d.sync += [room.eq(d.entries.i.ready), penalty.eq(self.penalty)]
        command = owner.offer_command(self.command)
        owner.offer("failed", self.failed, self.failed.p.qp)
        owner.offer("unplaced", self.unplaced, self.unplaced.p.qp)
        owner.offer("overflow", self.overflow, self.overflow.p.qp)
        doorbell = owner.offer("doorbell", self.doorbell, self.doorbell.p.qp)
        request = owner.offer("request", self.requests, self.requests.p.qp, when=may_judge)
        owner.elaborate_into(m)
        settings = Signal(state.Settings)
        m.d.comb += copy_fields(settings, argument(command, QP_CONTEXT))
        owner.install(m, settings, when=command.op == Op.SET_QP)

        m.d.comb += [d.bitmap.qp.eq(owner.row), d.bitmap.psn.eq(self.requests.p.packet.psn)]
        answers = Answers(m, d, request, penalty, self.replies)
        admission = Admission(m, d, request, room, answers)
        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += [d.bitmap.peek.eq(owner.taking), d.bitmap.qp.eq(owner.next_row)]
                owner.dispatch(m)
            self._command_states(m, d, command)
            with m.State("DOORBELL"):
                with m.If(d.state.status != QpState.RESET):
                    m.d.sync += d.state.rq_posted.eq(doorbell.index)
                m.next = "IDLE"
                with m.If(d.state.status == QpState.ERROR):
                    m.next = "FLUSH"
            admission.states()
            answers.states()
            d.error_states()
        return m

    def _command_states(self, m: Module, d: Datapath, command: data.View) -> None:
        context = argument(command, QP_CONTEXT)
        with m.State("COMMAND"), m.Switch(command.op):
            with m.Case(Op.SET_QP):
                m.d.comb += d.bitmap.erase.eq(1)
                m.d.sync += [
                    d.state.eq(0),
                    d.state.status.eq(Mux(context.enabled, QpState.READY, QpState.RESET)),
                    d.state.cack_psn.eq(context.receive_psn),
                    d.state.msn.eq(context.receive_msn),
                    d.state.rqmsn.eq(context.receive_rqmsn),
                    d.state.rq_posted.eq(context.receives_posted),
                    d.state.mpr.eq(context.receive_mpr),
                    d.state.flow_control.eq(context.flow_control),
                ]
                m.next = "ERASE"
            with m.Case(Op.FAIL_QP):
                m.next = "FAILED"
            with m.Case(Op.TUNE_QP):
                m.d.sync += copy_fields(d.state, argument(command, QP_TUNING))
                m.next = "IDLE"
            with m.Default():
                m.d.sync += [*copy_fields(self.report, d.state), self.report.receive_state.eq(d.state.status)]
                m.next = "IDLE"
        with m.State("ERASE"):
            # The context names the first PSN and MSN to come, and the state the last that came.
            m.d.comb += [d.packets.eq(-1), d.messages.eq(-1)]
            with m.If(d.bitmap.done):
                d.move()
                m.next = "RESET"
        with m.State("RESET"), m.If(d.enter(EntryKind.RESET)):
            m.next = "IDLE"
