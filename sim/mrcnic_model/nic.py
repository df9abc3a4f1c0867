"""The owners of one NIC, joined by their queues."""

from mrcnic_hw.abi.config import NicConfig

from .congestion.core import Algorithm, Congestion
from .congestion.nscc import Nscc
from .engine.dispatch import Dispatch
from .engine.ledger import Ledger
from .engine.paths import Paths
from .engine.replies import Replies
from .engine.requester import Requester
from .engine.segmenter import Segmenter
from .host.completions import Completions
from .host.fetcher import Fetcher
from .host.intake import Intake
from .host.regions import SendRegions
from .host.registers import Registers
from .lanes.receive import Receiver
from .lanes.transmit import Transmitter
from .lib.owner import Owner, Shared
from .link.outlet import Outlet
from .link.passthrough import PassIn, PassOut
from .transports.mrc.endpoint import Endpoint, Inbox
from .transports.mrc.responder import Responder
from .transports.rc import RoceOption


class Nic:
    """Nothing moves until an owner is stepped: `nic.owners[name].step(source, sampled)`.

    Frames come out in each transmitter's `frames`. Memory accesses come out in `accesses`, for the user to
    take and answer.
    """

    def __init__(self, config: NicConfig, algorithm: Algorithm = Nscc) -> None:
        shared = self._shared = Shared(config)
        self.config = config
        self.counters = shared.counters
        self.accesses = shared.accesses
        self.roce = RoceOption(shared) if config.roce else None
        self.registers = Registers(shared)
        self.receivers = [Receiver(shared, port) for port in range(config.ports)]
        self.transmitters = [Transmitter(shared, port) for port in range(config.ports)]
        self.outlets = [Outlet(shared, port, lane) for port, lane in enumerate(self.transmitters)]
        passing = range(config.ports if config.passthrough_bytes else 0)
        self.pass_outs = [PassOut(shared, port) for port in passing]
        self.pass_ins = [PassIn(shared, port, self.transmitters[port]) for port in passing]
        self.requester = Requester(shared)
        self.congestion = Congestion(shared, algorithm)
        self.paths = Paths(shared)
        self.responder = Responder(shared)
        self.ledger = Ledger(shared)
        self.endpoint = Endpoint(shared)
        owners: list[Owner] = [
            Fetcher(shared),
            SendRegions(shared),
            Intake(shared),
            *self.receivers,
            Dispatch(shared),
            Inbox(shared),
            self.endpoint,
            self.responder,
            self.ledger,
            Replies(shared),
            self.requester,
            self.congestion,
            self.paths,
            Segmenter(shared, self.transmitters),
            *self.transmitters,
            *self.pass_outs,
            *self.pass_ins,
            *self.outlets,
            Completions(shared),
            *(self.roce.owners if self.roce else ()),
        ]
        self.owners = {owner.name: owner for owner in owners}

    def write_register(self, address: int, value: int) -> None:
        self.registers.write(address, value)

    def read_register(self, address: int) -> int:
        return self.registers.read(address)

    def receive(self, port: int, frame: bytes) -> None:
        if self.roce:
            self.roce.pauses_in[port].watch(frame)
        if len(self.config.lanes[port // self.config.lane_ports]) > 1:
            frame = frame[: self.config.shared_frame_bytes]
        self.receivers[port].frames.append(frame)

    def pending(self) -> list[str]:
        """What is unfinished, in words: inputs that no owner has taken, and timers that run."""
        queued = [
            f"{len(queue)} x {source} for {owner}"
            for (owner, source), queue in self._shared.queues.items()
            if queue
        ]
        if self.roce:
            queued += self.roce.pending()
        if not self._shared.control.enabled:
            return queued
        timed = [qp for qp, state in self.requester.qps.items() if state.ticks_until_visit(0) is not None]
        return queued + [f"the timer of QP {qp}" for qp in timed]
