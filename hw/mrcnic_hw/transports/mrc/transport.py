"""MRC as the engine sees it."""

from amaranth.hdl import Module
from amaranth.lib.wiring import connect

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.assembly import Surroundings, receive_side, send_side
from mrcnic_hw.congestion.core import Congestion
from mrcnic_hw.engine.paths.core import Paths
from mrcnic_hw.engine.requester.core import Requester
from mrcnic_hw.engine.transport import Transport
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.transports.mrc.endpoint import Endpoint
from mrcnic_hw.transports.mrc.headers import MrcFormat
from mrcnic_hw.transports.mrc.responder.core import Responder


class Mrc(Transport):
    """The engine's multipath requester and paths, with a responder and an endpoint of its own."""

    endpoint: Endpoint

    headers = MrcFormat()

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config)
        self.requester = self.add("requester", Requester(config), send_side(Op.FAIL_QP, Op.QUERY_QP))
        self.congestion = Congestion(self, "window")
        self.paths = self.add("paths", Paths(config), send_side(Op.SET_EV, Op.DENY_EV, Op.QUERY_EV))
        self.responder = self.add(
            "responder", Responder(config), receive_side(Op.FAIL_QP, Op.QUERY_QP, Op.TUNE_QP)
        )
        self.endpoint = self.add("endpoint", Endpoint(config), receive_side(Op.PROBE_EV))
        self.packets, self.unsent = self.paths.routed, self.requester.read_errors
        self.replies, self.events = self.responder.replies, self.paths.events

    def join(self, m: Module, around: Surroundings) -> None:
        super().join(m, around)
        registers, requester, paths, endpoint = around.registers, self.requester, self.paths, self.endpoint
        self.congestion.join(m, around, requester.signals, requester.windows)
        self.congestion.advise(m, self.responder.advising)
        connect(m, requester.packets, paths.packets)
        connect(m, requester.feedback, paths.feedback)
        connect(m, requester.arrived, paths.arrived)
        connect(m, paths.reach, requester.reach)
        connect(m, endpoint.peers, paths.peers)
        connect(m, endpoint.returned, requester.returned)
        m.d.comb += [
            *(block.time.eq(around.time) for block in (requester, paths, endpoint)),
            requester.enabled.eq(registers.control.enabled),
            requester.up.eq(around.usable),
            requester.overfilled.eq(paths.overfilled),
            paths.up.eq(around.usable),
            paths.room.eq(around.room),
            *copy_fields(registers.ev_report, paths.report),
            self.responder.penalty.eq(registers.flow_control.penalty),
            endpoint.control.eq(registers.control),
            endpoint.link_up.eq(around.link_up),
        ]
