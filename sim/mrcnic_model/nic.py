"""The owners of one NIC, joined by their queues."""

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import nic_registers

from .assembly import Assembly, Concern, only, receive_side, send_side
from .engine.core import Engine
from .host.completer import Completer
from .host.completions import Completions
from .host.fetcher import Fetcher
from .host.intake import Intake
from .host.regions import SendRegions
from .host.registers import Registers
from .lanes.receive import Receiver
from .lanes.transmit import Transmitter
from .lib.owner import Shared
from .link.ends import Ends
from .link.outlet import Outlet
from .link.passthrough import PassIn, PassOut
from .link.pfc import Pfc
from .messages import Command
from .transports.table import TRANSPORT_CLASSES
from .wire import BadFrame, Frame


def _lane_takes(port: int) -> Concern:
    return receive_side() | dict.fromkeys(
        (Op.SET_EV, Op.SET_ROUTE), lambda command: command.argument.port == port
    )


class Nic(Assembly):
    """Nothing moves until an owner is stepped: `nic.owners[name].step(source, sampled)`.

    Frames come out in each transmitter's `frames`. Memory accesses come out in `accesses`, for the user to
    take and answer.
    """

    def __init__(self, config: NicConfig) -> None:
        super().__init__()
        shared = self._shared = Shared(config)
        self.config, self._shared_frame_bytes = config, config.shared_frame_bytes
        self.counters = shared.counters
        self.accesses = shared.accesses
        kinds = [TRANSPORT_CLASSES[name] for name in config.transports]
        self.registers = Registers(shared, [kind.context for kind in kinds if kind.context], self.deliver)
        ports, passing = range(config.ports), range(config.ports if config.passthrough_bytes else 0)
        self.fetcher = self.add(Fetcher(shared), send_side(Op.QUERY_QP))
        self.add(SendRegions(shared), only(Op.SET_REGION))
        self.add(Intake(shared), send_side())
        formats = [kind.headers(shared) for kind in kinds]
        self.receivers = [self.add(Receiver(shared, formats, port)) for port in ports]
        self.transmitters = [
            self.add(Transmitter(shared, formats, port), _lane_takes(port)) for port in ports
        ]
        self.outlets = [self.add(Outlet(shared, port, self.transmitters[port])) for port in ports]
        self.pass_outs = [self.add(PassOut(shared, port)) for port in passing]
        self.pass_ins = [self.add(PassIn(shared, port, self.transmitters[port])) for port in passing]
        self.pfc = Pfc(shared)
        self.ends = Ends(config.ports, nic_registers(config), shared.counters, self.pfc)
        self.engine = Engine(shared, kinds, self.transmitters)
        for owner in (*self.pfc.owners, *self.engine.owners.values()):
            self.add(owner)
        self.add(Completer(shared))
        self.add(Completions(shared), only(Op.SET_CQ))

    @property
    def enabled(self) -> bool:
        return self._shared.enabled

    def deliver(self, command: Command) -> None:
        super().deliver(command)
        self.engine.deliver(command)

    def write_register(self, address: int, value: int) -> None:
        self.registers.write(address, value)
        self.ends.write_register(address, value)

    def read_register(self, address: int) -> int:
        return self.registers.read(address)

    def receive(self, port: int, frame: bytes | Frame) -> None:
        head, size = (frame.head, frame.size) if isinstance(frame, Frame) else (frame, len(frame))
        if not isinstance(head, BadFrame):
            self.pfc.watch(port, head)
            config = self.config
            if size > self._shared_frame_bytes and len(config.lanes[port // config.lane_ports]) > 1:
                whole, last_beat = bytes(frame), (size - 1) // config.data_bytes * config.data_bytes
                frame = whole[: self._shared_frame_bytes - config.data_bytes] + whole[last_beat:]
        self.receivers[port].frames.append(frame)

    def pending(self) -> list[str]:
        """What is unfinished, in words: inputs that no owner has taken, and timers that run."""
        queued = [
            f"{len(queue)} x {source} for {owner}"
            for (owner, source), queue in self._shared.queues.items()
            if queue
        ]
        timers = self._shared.timers if self.enabled else []
        return (
            queued
            + self.pfc.pending()
            + [f"the timer of QP {qp}" for each in timers for qp in each.running()]
        )
