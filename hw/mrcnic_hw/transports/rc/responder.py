"""The RC responder as one state owner."""

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.roce import QP_TRANSPORT
from mrcnic_hw.engine import responding
from mrcnic_hw.host.regions import RegionPort
from mrcnic_hw.lib.layout import copy_fields, layout_of, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.messages import TIME_BITS, counters, register_inputs
from mrcnic_hw.transports.rc.receiving import Receiving, State, settings_of

Report = data.StructLayout(subset(NIC_REGISTERS["report"], "cack_psn", "receive_state"))


class RcResponder(wiring.Component):
    """Place each RC QP's requests in order, and answer with ACKs, NAKs and CNPs.

    A request takes five cycles, and one more for each completion and reply. Only a message's first packet
    names its region, so every packet is checked here, in the dispatch's table. While the ledger is full
    it waits, and the lanes fill up behind it.

    Members
    -------
    those of `engine.responding.members`
    context, roce : In
        RC's own argument of `SET_QP`, and its register.
    regions : Out(RegionPort)
    report : Out
        The QP last queried.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        self._owner = Owner(
            "rc_responder",
            rows=config.qps,
            state=State,
            settings=settings_of(config),
            sampled={"time": TIME_BITS},
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                "context": In(layout_of(QP_TRANSPORT)),
                **register_inputs("roce"),
                "time": In(TIME_BITS),
                **responding.members(config),
                "regions": Out(RegionPort(config)),
                "report": Out(Report),
                "count": counters(*responding.COUNTERS, "rx_out_of_sequence", "rx_no_receive", "cnps_sent"),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner = self._owner
        r, now = Receiving(m, self._config, owner, self), Signal(TIME_BITS, reset_less=True)
        m.d.comb += [*copy_fields(r.installed, self.context), owner.tap.data.time.eq(self.time)]
        wiring.connect(m, r.check.table, wiring.flipped(self.regions))
        with m.If(owner.taking):
            m.d.sync += now.eq(self.time)
            m.d.comb += r.check.expecting.eq(1)

        with owner.machine(m):
            with m.State("COMMAND"), m.Switch(r.command.op):
                with m.Case(Op.SET_QP):
                    r.start(expected_psn=r.context.receive_psn)
                    m.next = "RESET"
                with m.Case(Op.FAIL_QP):
                    m.next = "FAILED"
                with m.Default():
                    m.d.sync += self.report.cack_psn.eq(r.state.expected_psn - 1)
                    m.d.sync += self.report.receive_state.eq(r.state.status)
                    m.next = "IDLE"
            r.request_states(now, self.roce.cnp_ticks)
            r.shared_states()
        return m
