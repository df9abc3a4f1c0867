"""An edge's queues, one for each destination."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from mrcnic_hw.abi.scheduled import Kind
from mrcnic_hw.abi.switch import SwitchConfig, cells
from mrcnic_model.wire.scheduled import Tag

from .settings import NUMBERS, EdgeSettings


@dataclass
class _Queue:
    containers: deque[list[bytes]] = field(default_factory=deque)
    asked: int = 0
    outstanding: int = 0
    """The latest requests, which no grant has answered or passed."""
    waited: int = 0
    """Visits since the last grant."""
    usual: int = 0
    """How long that one took."""


class Sender:
    """`note` sends a tag to the edge of a row."""

    def __init__(
        self,
        config: SwitchConfig,
        settings: EdgeSettings,
        counters: dict[str, int],
        note: Callable[[int, Tag], None],
    ) -> None:
        self.granted: deque[deque[bytes]] = deque()
        """The tagged frames of each container that may go."""
        self.waiting = 0
        """The containers that may not."""
        self._config, self._settings, self._counters, self._note = config, settings, counters, note
        self._queues: defaultdict[int, _Queue] = defaultdict(_Queue)

    def needs_container(self, row: int) -> bool:
        containers, config = self._queues[row].containers, self._config
        return (
            not containers or _cells(containers[-1]) + cells(config.max_frame_bytes) > config.container_cells
        )

    def add(self, row: int, frame: bytes) -> None:
        queue = self._queues[row]
        if not queue.containers:
            queue.waited = 0
        if self.needs_container(row):
            queue.containers.append([])
            self.waiting += 1
        queue.containers[-1].append(frame)
        self._ask(row)

    def grant(self, row: int, tag: Tag) -> None:
        queue = self._queues[row]
        if (later := (queue.asked - tag.number) % NUMBERS) < queue.outstanding:
            queue.outstanding, queue.usual, queue.waited = later, queue.waited, 0
            if not queue.containers:
                self._note(row, Tag(Kind.EMPTY, slot=tag.slot))
                return
            frames, turn = self._pop(queue, "containers_out"), int(f"{(tag.slot + row) % 256:08b}"[::-1], 2)
            tags = (Tag(Kind.DATA, turn, tag.slot, _cells(frames[at:])) for at in range(len(frames)))
            self.granted.append(deque(map(Tag.put_on, tags, frames)))
        self._ask(row % self._config.routes)

    def visit(self, row: int) -> None:
        queue, again = self._queues[row], False
        if queue.containers and queue.waited >= self._settings.patience_visits:
            self._pop(queue, "containers_flushed")
            again = bool(queue.containers)
        elif queue.containers:
            again = queue.waited > 2 * queue.usual and queue.waited.bit_count() == 1
            queue.waited += 1
        self._counters["requests_repeated"] += again
        self._ask(row, again=again)

    def waiting_rows(self) -> list[int]:
        return [row for row, queue in self._queues.items() if queue.containers]

    def _pop(self, queue: _Queue, counter: str) -> list[bytes]:
        self._counters[counter] += 1
        self.waiting -= 1
        return queue.containers.popleft()

    def _ask(self, row: int, *, again: bool = False) -> None:
        queue = self._queues[row]
        if again or queue.outstanding < len(queue.containers):
            queue.asked, queue.outstanding = (queue.asked + 1) % NUMBERS, (queue.outstanding + 1) % NUMBERS
            self._counters["requests_out"] += 1
            self._note(row, Tag(Kind.REQUEST, number=queue.asked))


def _cells(frames: list[bytes]) -> int:
    return sum([cells(len(frame)) for frame in frames])
