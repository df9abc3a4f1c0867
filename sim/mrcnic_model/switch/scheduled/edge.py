"""What stands between a host's link and its port."""

from collections import deque

from mrcnic_hw.abi.scheduled import Kind, Source
from mrcnic_hw.abi.switch import MIN_FRAME_BYTES, SwitchConfig
from mrcnic_model.wire import BadFrame
from mrcnic_model.wire.outermost import read_header
from mrcnic_model.wire.scheduled import Tag, sender_of

from .receiver import Receiver
from .sender import Sender
from .settings import EdgeSettings


class Edge:
    """Whoever drives it decides when each step happens. `inward` and `outward` are indexed by `Source`."""

    def __init__(
        self, port: int, config: SwitchConfig, settings: EdgeSettings, counters: dict[str, int]
    ) -> None:
        self.config, self.settings = config, settings
        self.sender = Sender(config, settings, counters, self._note)
        self.receiver = Receiver(config, settings, counters)
        self.intake: deque[bytes] = deque()
        self.grants: deque[tuple[int, Tag]] = deque()
        self.inward: list[deque[deque[bytes]]] = [deque(), self.sender.granted, deque()]
        self.outward: list[deque[deque[bytes]]] = [deque(), self.receiver.closed]
        self._port, self._counters = port, counters

    @property
    def own_row(self) -> int:
        """0 if it is not in use."""
        return self.settings.own_rows[self._port]

    @property
    def has_work(self) -> bool:
        queues = (
            self.intake,
            self.grants,
            self.receiver.requests,
            self.receiver.open,
            *self.inward,
            *self.outward,
        )
        return bool(self.sender.waiting or any(queues))

    def arrive(self, frame: bytes, *, fits: bool) -> bool:
        """From the host. Returns whether it is kept."""
        is_bad = isinstance(frame, BadFrame)
        if kept := fits and not is_bad and len(frame) <= self.config.max_frame_bytes:
            self.intake.append(frame)
        self._counters["mac_errors"] += is_bad
        self._counters["dropped_intake"] += not kept
        return kept

    def next_row(self) -> int | None:
        """The queue of the intake's first frame, if that is scheduled. A stack of uSIDs ends in row 0."""
        frame = self.intake[0]
        header = read_header(frame) if self.own_row and len(frame) >= MIN_FRAME_BYTES else None
        return (
            header.row
            if header and header.dscp == self.settings.dscp and 0 < header.row < self.settings.rows
            else None
        )

    def sort_frame(self) -> None:
        row, frame = self.next_row(), self.intake.popleft()
        if row is not None:
            self.sender.add(row, frame)
            return
        if self.own_row and len(frame) > 6 and frame[6] & 1:
            frame = frame[:6] + bytes([frame[6] ^ 1]) + frame[7:]
        self.inward[Source.PLAIN].append(deque([frame]))

    def use_grant(self) -> None:
        self.sender.grant(*self.grants.popleft())

    def give_grant(self) -> None:
        self._note(*self.receiver.grant())

    def take(self, frame: bytes, *, spilled: bool = False) -> None:
        """From the port's output. A request or a grant that is `spilled` is lost."""
        if not (self.own_row and (tag := Tag.of(frame))):
            self.outward[Source.PLAIN].append(deque([frame]))
        elif (notes := self.notes_like(frame)) is None:
            self.receiver.fill(tag, frame)
        elif spilled:
            self._counters["notes_spilled"] += 1
        else:
            notes.append((sender_of(frame), tag))

    def notes_like(self, frame: bytes) -> deque[tuple[int, Tag]] | None:
        """Those that wait, if it is a request or a grant."""
        return (
            self.receiver.requests
            if frame[6] == Kind.REQUEST
            else self.grants
            if frame[6] == Kind.GRANT
            else None
        )

    def is_full_for(self, frame: bytes) -> bool:
        notes, config = self.notes_like(frame), self.config
        return notes is not None and len(notes) >= (
            2 * config.containers if notes is self.grants else config.requests
        )

    @staticmethod
    def pop(groups: deque[deque[bytes]]) -> bytes:
        """The next frame of one of `inward` or `outward`."""
        frame = groups[0].popleft()
        if not groups[0]:
            groups.popleft()
        return frame

    def _note(self, row: int, tag: Tag) -> None:
        self.inward[Source.NOTES].append(deque([tag.note(self.own_row, row, self.settings.control_dscp)]))
