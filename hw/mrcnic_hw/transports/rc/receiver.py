"""The RC receiver as one state owner."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import QP_CONTEXT, Op, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import copy_fields, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.messages import TIME_BITS, Command, EntryKind, Messages, argument, counters
from mrcnic_hw.transports.rc.messages import registers
from mrcnic_hw.transports.rc.receiving import Receiving, Settings, State

Report = data.StructLayout(subset(NIC_REGISTERS["report"], "cack_psn", "receive_state"))


class RcReceiver(wiring.Component):
    """Place each RC QP's requests in order, and answer with ACKs, NAKs and CNPs.

    A request takes five cycles, and one more for each completion and reply. Only a message's first packet
    names its region, so the regions are checked here, for every packet. While the ledger is full it waits,
    and the lanes fill up behind it.

    Members
    -------
    qp_transport, roce : In
        The registers.
    command, failed, unplaced, overflow, doorbell, requests : In
        The inputs of docs/roce.md.
    verdicts : Out
    entries, failures : Out
        For the ledger; and for the RC sender, the QPs that failed here.
    report : Out
        The QP last queried.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages = Messages(config)
        self._owner = Owner(
            "rc_receiver",
            SOURCES["rc_receiver"],
            rows=config.qps,
            state=State,
            settings=Settings,
            sampled={"time": TIME_BITS},
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                **registers("qp_transport", "roce"),
                "time": In(TIME_BITS),
                "command": In(stream.Signature(Command)),
                **dict.fromkeys(("failed", "unplaced", "overflow"), In(stream.Signature(messages.qp))),
                "doorbell": In(stream.Signature(messages.index)),
                "requests": In(stream.Signature(messages.received_request)),
                "verdicts": Out(stream.Signature(messages.routed_verdict)),
                "entries": Out(stream.Signature(messages.entry)),
                "failures": Out(stream.Signature(messages.qp)),
                "report": Out(Report),
                "count": counters(
                    *("rx_not_ready", "rx_duplicates", "rx_out_of_sequence", "rx_no_receive"),
                    *("rx_no_buffer", "rx_refused", "cnps_sent"),
                ),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = self._owner
        r = Receiving(m, self._config, owner, self.count)
        m.d.comb += [*forward(r.entries.o, self.entries), *forward(r.failures.o, self.failures)]
        m.d.comb += self.busy.eq(owner.busy | ~r.entries.empty)
        m.d.comb += forward(r.verdicts.o, self.verdicts)

        command = owner.offer_command(self.command)
        for name in ("failed", "unplaced", "overflow"):
            owner.offer(name, getattr(self, name), getattr(self, name).p.qp)
        doorbell = owner.offer("doorbell", self.doorbell, self.doorbell.p.qp)
        request = owner.offer("request", self.requests, self.requests.p.qp)
        owner.elaborate_into(m)
        settings, now = Signal(Settings), Signal(TIME_BITS, reset_less=True)
        m.d.comb += [
            *copy_fields(settings, argument(command, QP_CONTEXT)),
            *copy_fields(settings, self.qp_transport),
            owner.tap.data.time.eq(self.time),
            r.check.command.payload.eq(command),
        ]
        owner.install(m, settings, when=command.op == Op.SET_QP)
        with m.If(owner.taking):
            m.d.sync += now.eq(self.time)

        with m.FSM():
            with m.State("IDLE"):
                owner.dispatch(m)
            self._command_states(m, r, command)
            with m.State("DOORBELL"):
                with m.If(r.state.status != QpState.RESET):
                    m.d.sync += r.state.rq_posted.eq(doorbell.index)
                m.next = "IDLE"
                with m.If(r.state.status == QpState.ERROR):
                    m.next = "FLUSH"
            r.request_states(request, now, self.roce.cnp_ticks)
            r.error_states()
        return m

    def _command_states(self, m: Module, r: Receiving, command: data.View) -> None:
        context, state = argument(command, QP_CONTEXT), r.state
        with m.State("COMMAND"), m.Switch(command.op):
            with m.Case(Op.SET_QP):
                m.d.sync += [
                    state.eq(0),
                    state.status.eq(Mux(context.enabled, QpState.READY, QpState.RESET)),
                    state.expected_psn.eq(context.receive_psn),
                    state.rqmsn.eq(context.receive_rqmsn),
                    state.rq_posted.eq(context.receives_posted),
                ]
                m.next = "RESET"
            with m.Case(Op.FAIL_QP):
                m.next = "FAILED"
            with m.Case(Op.SET_REGION):
                m.d.comb += [r.check.command.valid.eq(1), self._owner.discard.eq(1)]
                m.next = "IDLE"
            with m.Default():
                m.d.sync += self.report.cack_psn.eq(state.expected_psn - 1)
                m.d.sync += self.report.receive_state.eq(state.status)
                m.next = "IDLE"
        with m.State("RESET"), m.If(r.enter(EntryKind.RESET)):
            m.next = "IDLE"
