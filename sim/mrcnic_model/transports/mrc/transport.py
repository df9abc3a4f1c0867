"""MRC as the engine sees it."""

from mrcnic_hw.abi.commands import Op
from mrcnic_model.assembly import receive_side
from mrcnic_model.engine.transport import Transport
from mrcnic_model.lib.owner import Queue, Sampled, Shared
from mrcnic_model.transports.spraying import Spraying

from .endpoint import Endpoint, Inbox
from .headers import MrcFormat
from .responder import Responder


class Mrc(Transport):
    """The engine's multipath requester and paths, with a responder and an endpoint of its own."""

    headers, core, outputs = MrcFormat, Spraying, ("packets", "entries", "replies")

    def __init__(
        self, shared: Shared, core: Spraying, *, packets: Queue, entries: Queue, replies: Queue
    ) -> None:
        super().__init__()
        self.requester = core.requester
        self._heard, failures = core.join(packets)
        self.add(Inbox(shared))
        self._endpoint = self.add(Endpoint(shared), receive_side(Op.PROBE_EV))
        self.responder = self.add(
            Responder(shared, entries, replies, failures), receive_side(Op.FAIL_QP, Op.QUERY_QP, Op.TUNE_QP)
        )

    def own_doors(self) -> dict[str, Queue]:
        return {"reply": self._heard}

    def watch_ports(self, links_up: int) -> None:
        if self._endpoint.is_news(links_up):
            self._endpoint.on_carrier(None, Sampled(up=links_up))
