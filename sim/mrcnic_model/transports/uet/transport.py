"""UET as the engine sees it."""

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.controllers import credited, creditor
from mrcnic_hw.abi.uet import CREDIT_TARGET_BYTES, UET_CONTEXT, UET_WQE, WRITE_OVERHEAD_BYTES
from mrcnic_model.assembly import receive_side, send_side
from mrcnic_model.congestion.core import profiles_of
from mrcnic_model.engine.transport import Transport
from mrcnic_model.lib.junctions import Merge
from mrcnic_model.lib.owner import Queue, Shared
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Wqe
from mrcnic_model.transports.spraying import Spraying
from mrcnic_model.wire.envelope import ENTROPY_HEADER_BYTES, UDP_BYTES

from .contexts import Contexts
from .credits import Credits
from .headers import UetFormat
from .initiator import Initiator
from .resources import Resources
from .target import Target


class Uet(Transport):
    """An initiator stands between the multipath requester and the wire. The target has no QPs."""

    headers, context, core = UetFormat, UET_CONTEXT, Spraying
    outputs = ("packets", "entries", "replies", "events")

    def __init__(
        self, shared: Shared, core: Spraying, *, packets: Queue, entries: Queue, replies: Queue, events: Queue
    ) -> None:
        super().__init__()
        self._registers, self.requester = shared.registers, core.requester
        heard, failures = core.join(shared.queues[Initiator.KIND, "packet"])
        self._initiator = self.add(
            Initiator(shared, packets, heard, failures, events), send_side(Op.TUNE_QP, Op.QUERY_QP)
        )
        self._carrier = (1 << shared.config.ports) - 1
        resources = Resources(shared.config)
        self._credited, credits = credited(shared.config), None
        if controller := creditor(shared.config):
            credits = shared.queues[Credits.KIND, "request"]
            replies, grants = self.add(Merge(shared, "uet_replies", replies, 2)).queues
            self.add(Credits(shared, controller, grants), profiles_of(controller[1]))
        self._contexts = self.add(Contexts(shared, resources, shared.queues[Target.KIND, "request"], credits))
        self.responder = self.add(Target(shared, resources, entries, replies), receive_side())

    def own_doors(self) -> dict[str, Queue]:
        doors = {name: self._initiator.inputs[name][0] for name in ("reply", "failed", "overflow")}
        return doors | {"request": self._contexts.inputs["request"][0]}

    def watch_ports(self, links_up: int) -> None:
        if links_up != self._carrier and self._registers.control.enabled:
            self._carrier = links_up
            self._initiator.inputs["carrier"][0].extend(sorted(self._initiator.qps) if links_up else ())

    def complete(self, wqe: Wqe, context: Fields) -> None:
        wqe.band, wqe.exact = Fields(**UET_WQE.from_bytes(wqe.raw)), True
        wqe.overhead = WRITE_OVERHEAD_BYTES - (UDP_BYTES - ENTROPY_HEADER_BYTES) * self._registers.uet.native
        wqe.overhead += CREDIT_TARGET_BYTES * (context.cc in self._credited)
