"""MRC as the engine sees it."""

from mrcnic_hw.abi.commands import Op
from mrcnic_model.assembly import receive_side
from mrcnic_model.congestion.core import add_controllers
from mrcnic_model.engine.multipath import Multipath
from mrcnic_model.lib.owner import Queue, Sampled, Shared

from .endpoint import Endpoint, Inbox
from .headers import MrcFormat
from .responder import Responder


class Mrc(Multipath):
    """The engine's multipath requester and paths, with a responder and an endpoint of its own."""

    headers = MrcFormat

    def __init__(self, shared: Shared, *, entries: Queue, replies: Queue, **outputs: Queue) -> None:
        super().__init__(shared, **outputs)
        add_controllers(self, shared, "window", shared.queues["requester", "answer"])
        self.add(Inbox(shared))
        self._endpoint = self.add(Endpoint(shared), receive_side(Op.PROBE_EV))
        self.responder = self.add(
            Responder(shared, entries, replies), receive_side(Op.FAIL_QP, Op.QUERY_QP, Op.TUNE_QP)
        )

    def watch_ports(self, links_up: int) -> None:
        if self._endpoint.is_news(links_up):
            self._endpoint.on_carrier(None, Sampled(up=links_up))
