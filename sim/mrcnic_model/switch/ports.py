"""The state that each port of a switch owns."""

from dataclasses import dataclass

from mrcnic_hw.abi.classes import ALWAYS
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_model.lib.queue import Queue as Line
from mrcnic_model.wire.csig import Csig
from mrcnic_model.wire.frame import Frame
from mrcnic_model.wire.outermost import Header

from .pauses import Account

INPUT_CONSTANT = 0x9E00
OUTPUT_CONSTANT = 0x7900


class Draws:
    """The states of a 16-bit linear-feedback generator. The high byte is a draw, and the low its chance."""

    __slots__ = ("_constant", "_state")

    def __init__(self, constant: int) -> None:
        self._constant = constant
        self._state = 0

    def next(self) -> int:
        drawn = self._state
        state = drawn ^ drawn << 7 & 0xFFFF
        state ^= state >> 9
        self._state = state ^ state << 8 & 0xFFFF ^ self._constant
        return drawn


class Queue:
    """`depth` counts cells from admission to departure; `frames` holds those that have been stored."""

    def __init__(self, traffic_class: int | None) -> None:
        self.traffic_class = traffic_class
        """None for the control queue."""
        self.frames = Line()
        self.depth = self.limit = self.dither_mask = self.trim = self.ecn_min_cells = self.ecn_span_cells = 0
        self.ecn_probability = ALWAYS

    def configure(self, fields: dict[str, int], capacity_cells: int) -> None:
        self.limit = min(fields["data_limit_cells"], capacity_cells)
        self.dither_mask, self.trim = fields["dither_mask"], fields["trim"]
        self.ecn_min_cells, self.ecn_span_cells = fields["ecn_min_cells"], fields["ecn_span_cells"]


@dataclass(slots=True)
class Queued:
    """An admitted frame. Its three methods are the effects that other ports see only after a delay."""

    carried: Frame
    header: Header
    output: int
    queue: Queue
    cells: int
    account: Account | None = None
    """Its input's, in a class that can be lossless."""
    bad: bool = False
    """Its MAC found it bad. It takes its turn at the output, but does not come out."""
    csig: Csig | None = None

    @property
    def frame(self) -> bytes:
        return bytes(self.carried)

    def charge(self) -> None:
        self.queue.depth += self.cells
        if self.account:
            self.account.held += self.cells

    def store(self) -> None:
        self.queue.frames.append(self)

    def release(self) -> None:
        self.queue.depth -= self.cells
        if self.account:
            self.account.held -= self.cells


class Output:
    """One output's queues, scheduler and settings."""

    def __init__(self, port: int, config: SwitchConfig) -> None:
        self._config = config
        self.classes = [Queue(number) for number in range(config.classes)]
        self.data, self.control = self.classes[0], Queue(None)
        self.queues = [*self.classes, self.control]
        self.draws = Draws(OUTPUT_CONSTANT + port)
        self.rate = self.last_hop = self._burst = 0

    @property
    def has_frames(self) -> bool:
        return bool(self.data.frames) or bool(self.control.frames)

    def configure(self, fields: dict[str, int]) -> None:
        self.data.configure(fields, self._config.queue_cells)
        self.control.limit = min(fields["control_limit_cells"], self._config.control_queue_cells)
        self.rate = fields["rate"]
        self.last_hop = fields["last_hop"]

    @property
    def load(self) -> int:
        return sum(queue.depth for queue in self.queues)

    def take(self, control_burst_cells: int, now: float) -> Queued | None:
        """The next frame, if there is one."""
        data = self.data.frames
        queued = self._take_control(control_burst_cells, bool(data))
        return data.popleft() if queued is None and data else queued

    def _take_control(self, control_burst_cells: int, data_waiting: bool) -> Queued | None:
        """Control goes first, but not so much of it as to starve data."""
        control = self.control.frames
        if control and not (data_waiting and self._burst >= control_burst_cells):
            queued: Queued = control.popleft()
            self._burst = self._burst + queued.cells if data_waiting else 0
            return queued
        if data_waiting:
            self._burst = 0
        return None
