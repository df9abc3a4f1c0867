"""An edge's slots."""

from collections import deque
from dataclasses import dataclass, field

from mrcnic_hw.abi.scheduled import Kind
from mrcnic_hw.abi.switch import SwitchConfig, cells
from mrcnic_model.wire.scheduled import Tag, with_source

from .settings import NUMBERS, EdgeSettings


@dataclass
class Slot:
    frames: deque[bytes] = field(default_factory=deque)
    cells: int = 0
    done: bool = False


class Receiver:
    def __init__(self, config: SwitchConfig, settings: EdgeSettings, counters: dict[str, int]) -> None:
        self.requests: deque[tuple[int, Tag]] = deque()
        self.open: deque[Slot] = deque()
        self.closed: deque[deque[bytes]] = deque()
        """The frames of each slot that may go to the host."""
        self.oldest = 0
        """The number of the first that is open."""
        self._config, self._settings, self._counters = config, settings, counters

    def grant(self) -> tuple[int, Tag]:
        """The oldest request's row, and its answer."""
        row, request = self.requests.popleft()
        slot = (self.oldest + len(self.open)) % NUMBERS
        self.open.append(Slot())
        self._counters["grants_out"] += 1
        return row, Tag(Kind.GRANT, slot=slot, number=request.number)

    def fill(self, tag: Tag, frame: bytes) -> None:
        config, place = self._config, (tag.slot - self.oldest) % NUMBERS
        slot = self.open[place] if place < len(self.open) else Slot(done=True)
        if tag.kind is Kind.EMPTY:
            slot.done = True
        elif slot.done or slot.cells + cells(config.max_frame_bytes) > config.container_cells:
            self._counters["dropped_late"] += 1
        else:
            slot.frames.append(with_source(frame, self._settings.source_mac.to_bytes(6)))
            slot.cells += cells(len(frame))
            slot.done = cells(len(frame)) == tag.number

    def close(self) -> None:
        """The oldest slot, with whatever it has."""
        slot, self.oldest = self.open.popleft(), (self.oldest + 1) % NUMBERS
        self._counters["slots_expired"] += not slot.done
        if slot.frames:
            self.closed.append(slot.frames)
