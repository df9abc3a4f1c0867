"""The responder as one state owner."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import QP_TUNING, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.congestion.messages import PENALTY_BITS, advising
from mrcnic_hw.engine import responding
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.messages import Messages, argument, counters
from mrcnic_hw.protocol import NOMINAL_HEADER_BYTES
from mrcnic_hw.transports.mrc.responder import state
from mrcnic_hw.transports.mrc.responder.admission import Admission
from mrcnic_hw.transports.mrc.responder.answers import Answers
from mrcnic_hw.transports.mrc.responder.datapath import Datapath


class Responder(wiring.Component):
    """Decide whether each request is placed, and how it is answered (MRC 6.3, 7.5).

    A packet in order takes three cycles, on one QP or many. When a slow memory has filled a lane or the
    ledger, further packets are NACKed.

    Members
    -------
    those of `engine.responding.members`
    penalty : In
        The `crowding` of a packet that found its lane crowded.
    advising : Out
        To the controllers' receiver sides, whose penalty goes into the SACK.
    replies : Out
        SACKs and NACKs.
    report : Out
        The QP last queried.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        self._owner = Owner(
            "responder",
            rows=config.qps,
            state=state.state(config),
            settings=state.settings_of(config),
            sampled={"room": 1},
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                **responding.members(config),
                "penalty": In(PENALTY_BITS),
                "advising": Out(advising(config)),
                "replies": Out(stream.Signature(Messages(config).routed_reply)),
                "report": Out(state.Report),
                "count": counters(
                    *responding.COUNTERS, "rx_out_of_window", "rx_trimmed", "rx_no_bitmap", "rx_no_resource"
                ),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = self._owner
        d = Datapath(m, self._config, owner, self)
        room, penalty = Signal(), Signal.like(self.penalty)
        m.d.comb += owner.tap.data.room.eq(d.entries.i.ready)
        with m.If(owner.taking):
            m.d.sync += [room.eq(d.entries.i.ready), penalty.eq(self.penalty)]
        m.d.comb += [d.bitmap.qp.eq(owner.row), d.bitmap.psn.eq(self.requests.p.packet.psn)]
        self._tell_arrivals(m, d, penalty)
        answers = Answers(m, d, self.advising.advice.penalty, self.replies)
        admission = Admission(m, d, room, answers)
        with owner.machine(m, while_idle=[d.bitmap.peek.eq(owner.taking), d.bitmap.qp.eq(owner.next_row)]):
            self._command_states(m, d)
            admission.states()
            answers.states()
            d.shared_states()
        return m

    def _tell_arrivals(self, m: Module, d: Datapath, penalty: Signal) -> None:
        arrivals, packet = self.advising.arrivals, d.request.packet
        m.d.sync += arrivals.valid.eq(self.requests.valid & self.requests.ready)
        m.d.comb += [
            *copy_fields(arrivals.p, packet),
            arrivals.p.qp.eq(d.qp),
            arrivals.p.cc.eq(d.settings.cc),
            arrivals.p.size.eq(packet.udp_length + NOMINAL_HEADER_BYTES),
            arrivals.p.crowding.eq(Mux(packet.crowded, penalty, 0)),
        ]

    def _command_states(self, m: Module, d: Datapath) -> None:
        context = d.context
        with m.State("COMMAND"), m.Switch(d.command.op):
            with m.Case(Op.SET_QP):
                m.d.comb += d.bitmap.erase.eq(1)
                d.start(cack_psn=context.receive_psn, msn=context.receive_msn, mpr=context.receive_mpr)
                m.d.sync += d.state.flow_control.eq(context.flow_control)
                m.next = "ERASE"
            with m.Case(Op.FAIL_QP):
                m.next = "FAILED"
            with m.Case(Op.TUNE_QP):
                m.d.sync += copy_fields(d.state, argument(d.command, QP_TUNING))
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
