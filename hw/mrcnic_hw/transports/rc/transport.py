"""RoCEv2 RC as the engine sees it."""

from amaranth.hdl import Module
from amaranth.lib import wiring

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.roce import QP_TRANSPORT
from mrcnic_hw.assembly import Surroundings, receive_side, send_side
from mrcnic_hw.congestion.core import Congestion
from mrcnic_hw.engine.transport import Transport, join_requester
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.transports.rc.headers import RcFormat
from mrcnic_hw.transports.rc.requester import RcRequester
from mrcnic_hw.transports.rc.responder import RcResponder


class Rc(Transport):
    """One path for each QP, and go-back-N. Every reply waits in the ledger."""

    headers, context = RcFormat(), QP_TRANSPORT

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config)
        self.requester = self.add("rc_requester", RcRequester(config), send_side(Op.FAIL_QP, Op.QUERY_QP))
        self.congestion = Congestion(self, "rate")
        self.responder = self.add("rc_responder", RcResponder(config), receive_side(Op.FAIL_QP, Op.QUERY_QP))
        self.packets, self.unsent = self.requester.packets, self.requester.returned
        self.heard, self.regions = self.requester.replies, self.responder.regions

    def join(self, m: Module, around: Surroundings) -> None:
        registers, requester, responder = around.registers, self.requester, self.responder
        join_requester(m, around, requester, self.congestion)
        m.d.comb += [
            *forward(requester.failures, responder.failed),
            *forward(responder.failures, requester.failed),
            *(half.context.eq(getattr(registers, QP_TRANSPORT.name)) for half in (requester, responder)),
            requester.room.eq(around.room),
            requester.paused.eq(around.paused),
            responder.time.eq(around.time),
            responder.roce.eq(registers.roce),
        ]

    def report(self, registers: wiring.PureInterface) -> list:
        return [*super().report(registers), registers.roce_report.rate.eq(self.requester.rate)]
