"""The EV events of one CQ, on their way to a controller."""

import struct
from collections.abc import Callable

from mrcnic.frontends.serve.control.evs import Health
from mrcnic.frontends.serve.control.values import Value

KEPT_EVENTS = 4096
EV_EVENT = struct.Struct("=Q32sB3xII4x")


class Watch:
    """It never ends. An event that finds it full is counted in the next one that does not."""

    is_done = False

    def __init__(self, on_close: Callable[["Watch"], None]) -> None:
        self._on_close = on_close
        self._events: list[bytes] = []
        self._dropped = 0

    def add(self, profile: int, value: Value, health: Health) -> None:
        if len(self._events) < KEPT_EVENTS:
            self._events.append(EV_EVENT.pack(profile, *value, self._dropped, health))
            self._dropped = 0
        else:
            self._dropped += 1

    def resume(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)

    def close(self) -> None:
        self._on_close(self)
