"""What a switch writes into CSIG tags."""

from dataclasses import dataclass

from mrcnic_hw.abi.csig import CARRIED_BITS, LOAD_TYPE, MOST_LOAD, SCALE_SHIFT
from mrcnic_model.wire.csig import Csig, with_tag, without_tag
from mrcnic_model.wire.frame import Frame

from .ports import Queued

_MOST_CARRIED = (1 << CARRIED_BITS) - 1


@dataclass(slots=True)
class _Meter:
    """The cells that left one output in the last interval, and so far in the one that `began`."""

    began: float = 0
    last: int = 0
    carried: int = 0
    locator: int = 0
    scale: int = 0

    def count(self, cells: int, now: float, interval: int) -> None:
        """After an empty interval it rests, and the next begins with a frame."""
        passed = (now - self.began) // interval
        if passed == 1 and self.carried:
            self.began, self.last, self.carried = self.began + interval, self.carried, 0
        elif passed or not self.carried:
            self.began, self.last, self.carried = now, 0, 0
        self.carried = min(self.carried + cells, _MOST_CARRIED)


class Stamper:
    """Takes the tag off each frame that arrives, and puts it back as the frame departs."""

    def __init__(self, ports: int, counters: dict[str, int]) -> None:
        self._meters, self._counters = [_Meter() for _ in range(ports)], counters

    def configure(self, name: str, fields: dict[str, int]) -> None:
        if name == "csig":
            self._ethertype, self._interval = fields["ethertype"], fields["interval_cycles"] + 1
        elif name == "csig_port" and fields["port"] < len(self._meters):
            meter = self._meters[fields["port"]]
            meter.locator, meter.scale = fields["locator"], fields["scale"]

    def strip(self, frame: Frame) -> tuple[Frame, Csig | None]:
        head, tag = without_tag(frame.head, self._ethertype)
        return frame if tag is None else Frame(head, frame.tail), tag

    def stamp(self, queued: Queued, now: float) -> None:
        """A frame departs, and has not been released."""
        meter, tag = self._meters[queued.output], queued.csig
        meter.count(queued.cells, now, self._interval)
        if tag is None or not meter.scale:
            return
        cells = 2 * meter.last + queued.queue.depth - queued.cells
        load = min(cells * meter.scale >> SCALE_SHIFT, MOST_LOAD)
        if tag.type == LOAD_TYPE and not tag.frozen and load > tag.value:
            tag = tag._replace(value=load, locator=meter.locator)
            self._counters["csig_written"] += 1
        self._counters["csig_frames"] += 1
        queued.carried = Frame(with_tag(queued.carried.head, tag, self._ethertype), queued.carried.tail)
