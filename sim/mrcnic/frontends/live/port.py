"""Frames between an interface and a simulated NIC, and the NIC's time."""

import time
from select import select

from mrcnic.backends.base import WIRE_OVERHEAD_BYTES, Simulation
from mrcnic.frontends.live.interface import Interface
from mrcnic.frontends.live.neighbours import answer

SLICE_NS = 2000
"""Longer than the NIC takes to answer a frame, or to start on posted work."""
_WAIT_S = 0.02
_BYTE_NS = 0.1
"""More than a byte takes on the NIC's port."""


class LivePort:
    """While frames move, the simulation runs as fast as it can.

    While the NIC waits for its peer, each second on the wall is `ns_per_s` to it. Only time that is spent in
    waiting counts, so a process that is stopped or starved does not blame its peer afterwards.
    """

    def __init__(
        self, simulation: Simulation, interface: Interface, mac: bytes, address: bytes, ns_per_s: float
    ) -> None:
        self._simulation, self._interface, self._plug = simulation, interface, simulation.plugs[0]
        self._mac, self._address, self._ns_per_s = mac, address, ns_per_s
        self._arrived: list[bytes] = []
        self._work_ns = self._waited_ns = 0.0
        self.heard_at = time.monotonic()
        """When a frame for the NIC last came."""

    def wake(self) -> None:
        """The NIC has been given work."""
        self._work_ns = max(self._work_ns, SLICE_NS)

    def listen(self) -> None:
        """Take what has come, after a short wait if the NIC has nothing to do."""
        began = time.monotonic()
        if not self._work_ns:
            select([self._interface], [], [], _WAIT_S)
        self._waited_ns = min(time.monotonic() - began, _WAIT_S) * self._ns_per_s
        for frame in self._interface.receive():
            if reply := answer(frame, self._mac, self._address):
                self._interface.send(reply)
            elif frame.startswith(self._mac):
                self._arrived.append(frame)
                self.heard_at = time.monotonic()

    def run(self) -> None:
        """Give the NIC those frames and some time, and pass on what it sends."""
        frames, self._arrived = self._arrived, []
        for frame in frames:
            self._plug.send(frame)
        if frames:
            self._work_ns = SLICE_NS + _BYTE_NS * sum(len(frame) + WIRE_OVERHEAD_BYTES for frame in frames)
        self._simulation.settle(self._work_ns or self._waited_ns)
        sent = self._plug.take()
        for _, frame in sent:
            self._interface.send(frame)
        self._work_ns = SLICE_NS if sent else 0
