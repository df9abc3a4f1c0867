"""RoCEv2 RC as the engine sees it."""

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.roce import QP_TRANSPORT
from mrcnic_model.assembly import receive_side, send_side
from mrcnic_model.congestion.core import add_controllers
from mrcnic_model.engine.transport import Transport
from mrcnic_model.lanes.transmit import Transmitter
from mrcnic_model.lib.junctions import Merge
from mrcnic_model.lib.owner import Queue, Sampled, Shared

from .headers import RcFormat
from .requester import RcRequester
from .responder import RcResponder


class Rc(Transport):
    """One path for each QP, and go-back-N. Every reply waits in the ledger."""

    headers, context = RcFormat, QP_TRANSPORT

    def __init__(self, shared: Shared, *, packets: Queue, retirements: Queue, entries: Queue) -> None:
        super().__init__()
        turns = self.add(
            Merge(shared, "rc_turns", shared.queues["rc_requester", "turn"], shared.config.ports)
        )
        self._requester = RcRequester(shared, turns.queues, packets, retirements)
        self.requester = self.add(self._requester, send_side(Op.FAIL_QP, Op.QUERY_QP))
        add_controllers(self, shared, "rate", shared.queues["rc_requester", "answer"])
        self.responder = self.add(RcResponder(shared, entries), receive_side(Op.FAIL_QP, Op.QUERY_QP))
        self.gated = {("rc_requester", "turn"), *(("rc_turns", source) for source in turns.sources)}
        self._turns, self._shared, self._paused = turns.queues, shared, list(shared.paused)

    def send(self, sampled: Sampled, lanes: list[Transmitter]) -> bool:
        """Give a turn to the first QP that waits for a port with room."""
        for turns, lane in zip(self._turns, lanes, strict=True):
            if turns and lane.has_room:
                self._requester.on_turn(turns.popleft(), sampled)
                return True
        return False

    def watch_ports(self, links_up: int) -> None:
        if self._paused != self._shared.paused:
            self._paused = list(self._shared.paused)
            self._requester.rearmed.update(self._requester.qps)
