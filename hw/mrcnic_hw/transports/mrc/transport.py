"""MRC as the engine sees it."""

from amaranth.hdl import Module
from amaranth.lib.wiring import connect

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.assembly import Surroundings, receive_side
from mrcnic_hw.engine.multipath import Core, Multipath
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.transports.mrc.endpoint import Endpoint
from mrcnic_hw.transports.mrc.headers import MrcFormat
from mrcnic_hw.transports.mrc.responder.core import Responder


class Mrc(Multipath):
    """The engine's multipath requester and paths, with a responder and an endpoint of its own."""

    headers = MrcFormat()
    endpoint: Endpoint

    def __init__(self, config: NicConfig, core: Core) -> None:
        super().__init__(config, core)
        self.responder = self.add(
            "responder", Responder(config), receive_side(Op.FAIL_QP, Op.QUERY_QP, Op.TUNE_QP)
        )
        self.endpoint = self.add("endpoint", Endpoint(config), receive_side(Op.PROBE_EV))
        self.packets, self.replies = self.sprayed, self.responder.replies

    def join(self, m: Module, around: Surroundings) -> None:
        self.core.congestion.advise(m, self.responder.advising)
        connect(m, self.endpoint.peers, self.core.paths.peers)
        connect(m, self.endpoint.returned, self.requester.returned)
        m.d.comb += [
            *forward(self.failures, self.responder.failed),
            *forward(self.responder.failures, self.failed),
            self.responder.penalty.eq(around.registers.flow_control.penalty),
            self.endpoint.control.eq(around.registers.control),
            self.endpoint.time.eq(around.time),
            self.endpoint.link_up.eq(around.link_up),
        ]
