"""What a transmit lane does with a request whose priority is paused."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import descriptors
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.roce import PRIORITIES
from mrcnic_hw.lanes.peers import peer_layout
from mrcnic_hw.lib.layout import copy_fields


def lane_pauses(config: NicConfig) -> data.ArrayLayout:
    """For each of a lane's ports, the priorities that are paused."""
    return data.ArrayLayout(PRIORITIES, len(config.lane_port))


class PauseGate(wiring.Component):
    """Judge the request at the head of a lane, without a clock.

    A paused request of MRC waits there. One of RC is dropped and given back to its sender, which can go back
    to it, so the lane stays free for other priorities. The QP's later requests are dropped too, until one of
    the next `phase` shows that the sender has done so.

    Members
    -------
    paused : In
    request, peer, stale, unreadable : In
        The request and what is known of it.
    wait, defer : Out
        It must not be taken yet; or it is to be taken and not sent.
    taken : In
    restart, restarted_qp : In
        That QP is being set.
    returned : Out(stream.Signature(returned))
        RC's requests wait until it is free.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "paused": In(lane_pauses(config)),
                "request": In(descriptors.request(config)),
                "peer": In(peer_layout(config)),
                **dict.fromkeys(("stale", "unreadable", "taken", "restart"), In(1)),
                "restarted_qp": In(range(config.qps)),
                "wait": Out(1),
                "defer": Out(1),
                "returned": Out(stream.Signature(descriptors.returned(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, peer, returned, phases = self.request, self.peer, self.returned, Signal(self._config.qps)
        paused = peer.pausable & self.paused[request.port].bit_select(peer.priority, 1)
        overtaken = request.phase != phases.bit_select(request.qp, 1)
        m.d.comb += [
            self.wait.eq(~self.stale & Mux(peer.rc, returned.valid, paused)),
            self.defer.eq(~self.stale & peer.rc & (paused | overtaken)),
        ]
        with m.If(returned.ready):
            m.d.sync += returned.valid.eq(0)
        with m.If(self.taken & ~self.stale & peer.rc & ~overtaken & (paused | self.unreadable)):
            m.d.sync += [returned.valid.eq(1), *copy_fields(returned.p, request)]
            m.d.sync += returned.p.unreadable.eq(~paused)
            m.d.sync += phases.bit_select(request.qp, 1).eq(request.phase ^ paused)
        with m.If(self.restart):
            m.d.sync += phases.bit_select(self.restarted_qp, 1).eq(0)
        return m
