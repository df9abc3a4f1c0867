"""What a QP has learnt of its round trip, and the waits that follow from it."""

from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.lib.settings import Fields

FRACTION_BITS = 3
_LONGEST_TICKS = STAMP_MASK >> 1
_SPREAD_DECAY_BITS = 4


class RoundTrip:
    """`smoothed` is in eighths of a tick, and the rest in ticks."""

    __slots__ = ("_context", "measured", "reorder", "smoothed", "spread")

    def __init__(self, context: Fields) -> None:
        self._context = context
        self.measured = False
        self.smoothed: int = context.rtt_ticks << FRACTION_BITS
        self.spread = 0
        self.reorder: int = context.reorder_ticks

    @property
    def probe_delay(self) -> int:
        """The silence after which the QP probes."""
        if self._context.learn_probe:
            return (self.smoothed >> FRACTION_BITS) + self.reorder
        return self._context.probe_ticks

    def sample(self, ticks: int) -> None:
        if ticks > _LONGEST_TICKS:
            return
        if self.measured:
            error = ticks - (self.smoothed >> FRACTION_BITS)
            self.smoothed += error
            self.spread = max(abs(error), self.spread + (-self.spread >> _SPREAD_DECAY_BITS))
        else:
            self.measured, self.smoothed = True, ticks << FRACTION_BITS
        if self._context.learn_reorder:
            margin = self.spread + (self.smoothed >> FRACTION_BITS + 3)
            self.reorder = self._context.reorder_ticks + margin
