"""The responder as one state owner."""

from amaranth.hdl import Module, Signal
from amaranth.lib.wiring import Out

from mrcnic_hw.abi.commands import QP_TUNING, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.engine import responding
from mrcnic_hw.engine.responder import core
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.messages import argument
from mrcnic_hw.transports.mrc.responder import state
from mrcnic_hw.transports.mrc.responder.rules import (
    MrcAdmission,
    MrcAdvance,
    MrcAnswers,
    MrcDatapath,
    MrcFindings,
)


class Responder(core.Responder):
    """Decide whether each request is placed, and how it is answered (MRC 6.3, 7.5).

    Members
    -------
    those of `engine.responding.members`
    replies : Out
        SACKs and NACKs.
    report : Out
        The QP last queried.
    """

    def __init__(self, config: NicConfig) -> None:
        super().__init__(
            config,
            "responder",
            rows=config.qps,
            state=state.state(config),
            settings=state.settings_of(config),
            kept=state.kept(config),
            members={**responding.members(config), "report": Out(state.Report)},
            counted=responding.COUNTERS,
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        d = MrcDatapath(m, self._config, self._owner, self, self._table, self._kept)
        room, findings = self._sample(m, d), MrcFindings(m, d)
        answers = MrcAnswers(m, d, findings, self.advising.advice.penalty, self.replies)
        advance = MrcAdvance(m, d, findings)
        with self._machine(m, MrcAdmission(m, d, room, findings, advance, answers)):
            self._command_states(m, d, advance)
            d.shared_states(before_flush="RELEASE")
        return m

    def _command_states(self, m: Module, d: MrcDatapath, advance: MrcAdvance) -> None:
        context, starting = d.context, Signal(name="starting")
        with m.State("COMMAND"), m.Switch(d.command.op):
            with m.Case(Op.SET_QP):
                m.d.sync += starting.eq(1)
                m.next = "RELEASE"
            with m.Case(Op.FAIL_QP):
                m.next = "FAILED"
            with m.Case(Op.TUNE_QP):
                m.d.sync += copy_fields(d.state, argument(d.command, QP_TUNING))
                m.next = "IDLE"
            with m.Default():
                m.d.sync += [*copy_fields(self.report, d.state), self.report.receive_state.eq(d.state.status)]
                m.next = "IDLE"
        with m.State("RELEASE"), m.If(d.blocks.release()):
            m.next = "FLUSH"
            with m.If(starting):
                m.next = "START"
        with m.State("START"):
            d.start(cack_psn=context.receive_psn, msn=context.receive_msn, mpr=context.receive_mpr)
            m.d.sync += [d.state.flow_control.eq(context.flow_control), starting.eq(0)]
            m.d.sync += d.state.own.eq(d.state.own)  # That leaves it to `clear`.
            advance.clear(-1)
            m.d.sync += [d.packets.eq(-1), d.messages.eq(-1)]
            m.next = "STEP_BACK"
        with m.State("STEP_BACK"):
            # The context names the first PSN and MSN to come, and the state the last that came.
            d.change(cack_psn=d.state.cack_psn + d.packets, msn=d.state.msn + d.messages)
            m.next = "RESET"
