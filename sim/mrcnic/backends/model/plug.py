"""The far end of a modelled node's open port."""

from mrcnic.backends.base import WIRE_OVERHEAD_BYTES, OpenPort
from mrcnic_model.wire import Frame

from .host import TimedHost
from .scheduler import Scheduler
from .switch import TimedSwitch
from .wires import Inlet, Wire


class ModelPlug(Inlet):
    """A `Plug`. What the host sends reaches it after `lane_ns`."""

    def __init__(
        self, port: OpenPort, host: TimedHost | TimedSwitch, scheduler: Scheduler, lane_ns: float
    ) -> None:
        super().__init__()
        self._host, self._port, self._scheduler = host, port.port, scheduler
        self._byte_ns = 8 / port.gbps
        self._free_ns = 0.0
        self._frames: list[tuple[float, bytes]] = []
        host.ports[port.port].wire = Wire(scheduler, self, port.gbps, lane_ns)

    def send(self, frame: bytes) -> None:
        first_ns = max(self._scheduler.now_ns, self._free_ns)
        self._free_ns = first_ns + (len(frame) + WIRE_OVERHEAD_BYTES) * self._byte_ns
        self._host.ports[self._port].expect(Frame(frame), first_ns, self._byte_ns)

    def take(self) -> list[tuple[float, bytes]]:
        frames, self._frames = self._frames, []
        return frames

    def set_carrier(self, up: bool) -> None:
        self._host.set_carrier(self._port, up)

    def set_ready(self, ready: bool) -> None:
        if not isinstance(self._host, TimedHost):
            raise ValueError("only a NIC's port can be held")
        self._host.set_ready(self._port, ready)

    def expect(self, frame: Frame, first_ns: float, byte_ns: float) -> None:
        self._scheduler.at(first_ns + frame.size * byte_ns, self._keep, first_ns, bytes(frame))

    def _keep(self, first_ns: float, frame: bytes) -> None:
        self._frames.append((first_ns, frame))
