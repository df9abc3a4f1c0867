"""The pass-through port: foreign frames to the host, and the host's frames to the wire."""

from collections import deque

from mrcnic_model.lanes.transmit import Transmitter
from mrcnic_model.lib.owner import Owner, Sampled, Shared


class PassOut(Owner):
    """Takes each frame that its port's receiver found foreign, and leaves it in `frames` if there is room."""

    KIND, INPUTS = "pass_out", ("frame",)

    def __init__(self, shared: Shared, port: int) -> None:
        super().__init__(shared, port)
        self.foreign = shared.queues[self.name, "frame"]
        self.frames: deque[bytes] = deque()

    @property
    def has_room(self) -> bool:
        """For the next foreign frame, while the host has taken nothing of those in `frames`."""
        size = self._config.data_bytes
        beats = sum(-(-len(frame) // size) for frame in (*self.frames, self.foreign[0]))
        return beats - bool(self.frames) <= self._config.passthrough_bytes // size

    def on_frame(self, frame: bytes, sampled: Sampled) -> None:
        if sampled.room and len(frame) <= self._config.passthrough_bytes:
            self._counters["pass_received"] += 1
            self.frames.append(frame)
        else:
            self._counters["pass_overflows"] += 1


class PassIn(Owner):
    """Takes each of the host's frames as it starts, ahead of any that the lane has started."""

    KIND, INPUTS = "pass_in", ("frame",)

    def __init__(self, shared: Shared, port: int, transmitter: Transmitter) -> None:
        super().__init__(shared, port)
        self._waiting = shared.queues[self.name, "frame"]
        self._leaving = transmitter.frames

    def offer(self, frame: bytes) -> None:
        if len(frame) <= self._config.passthrough_bytes:
            self._waiting.append(frame)
        else:
            self._counters["pass_too_long"] += 1

    def on_frame(self, frame: bytes, _: Sampled) -> None:
        self._counters["pass_sent"] += 1
        self._leaving.appendleft((None, frame))
