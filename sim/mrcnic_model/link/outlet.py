"""The way out of a port, where the frames of a stalled one are discarded."""

from collections import deque
from typing import NamedTuple

from mrcnic_model.lanes.transmit import Transmitter
from mrcnic_model.lib.owner import NotPending, Owner, Sampled, Shared


class Leaving(NamedTuple):
    qp: int | None
    frame: bytes
    cut: bool = False
    """Only some of its first beats leave, and then one more byte."""


class Outlet(Owner):
    """Takes each frame at its first beat, and leaves it in `frames` unless the port is stalled."""

    KIND = "outlet"

    def __init__(self, shared: Shared, port: int, lane: Transmitter) -> None:
        super().__init__(shared, port)
        self.frames: deque[Leaving] = deque()
        self._lane = lane
        self._stalled = False

    @property
    def owed(self) -> list[Leaving]:
        """The frames that must still leave. A stalled port may keep its last for ever."""
        return list(self.frames)[: -1 if self._stalled else None]

    def on_start(self, _: None, sampled: Sampled) -> None:
        """A PFC frame that is due goes before those of the lane."""
        lane = self._lane
        if not (lane.pauses or lane.frames):
            raise NotPending("no frame")
        qp, frame = (None, lane.pauses.popleft()) if lane.pauses else lane.frames.popleft()
        self._stalled = not sampled.up
        if sampled.up:
            self.frames.append(Leaving(qp, bytes(frame)))
        else:
            self._counters["tx_discarded"] += 1

    def on_stall(self, _: None, sampled: Sampled) -> None:
        """The port is given up. Its newest frame is cut, unless its last beat is the one on offer."""
        if not self.frames:
            raise NotPending("no frame")
        self._stalled = True
        if not sampled.up:
            self.frames.append(self.frames.pop()._replace(cut=True))
            self._counters["tx_discarded"] += 1
