"""What a QP learns of its round trip from the timestamps that SACKs echo (MRC 7.5.2.1)."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from mrcnic_hw.lib.serial import distance
from mrcnic_hw.protocol import TIMESTAMP_BITS

RTT_BITS = TIMESTAMP_BITS - 1
FRACTION_BITS = 3
SPREAD_DECAY_BITS = 4

RoundTrip = data.StructLayout(
    {"measured": 1, "smoothed": RTT_BITS + FRACTION_BITS, "spread": RTT_BITS, "reorder": TIMESTAMP_BITS}
)
"""`smoothed` is in eighths of a tick, and the rest in ticks."""


def probe_delay(round_trip: data.View, settings: data.View) -> Value:
    """The silence after which the QP probes."""
    learnt = round_trip.smoothed[FRACTION_BITS:] + round_trip.reorder
    return Mux(settings.learn_probe, learnt, settings.probe_ticks)


class Estimator:
    """The three steps of a sample, for three states in a row."""

    def __init__(self, m: Module, round_trip: data.View, settings: data.View) -> None:
        self._m, self._round_trip, self._settings = m, round_trip, settings
        self._ticks = Signal(TIMESTAMP_BITS, name="sample_ticks", reset_less=True)
        self._error = Signal(signed(TIMESTAMP_BITS), name="sample_error", reset_less=True)
        self._decayed = Signal(RTT_BITS, name="decayed_spread", reset_less=True)
        self._valid = ~self._ticks[-1]

    def measure(self, now: Value, timestamp: Value) -> None:
        ticks, known = distance(now, timestamp), self._round_trip
        rest, sixteenth = known.spread[:SPREAD_DECAY_BITS], known.spread[SPREAD_DECAY_BITS:]
        self._m.d.sync += [
            self._ticks.eq(ticks),
            self._error.eq(ticks - known.smoothed[FRACTION_BITS:]),
            self._decayed.eq(Cat(0, known.spread) - Cat(rest.any(), sixteenth) >> 1),
        ]

    def smooth(self) -> None:
        m, known, size = self._m, self._round_trip, abs(self._error)
        with m.If(self._valid & known.measured):
            m.d.sync += known.smoothed.eq(known.smoothed + self._error)
            m.d.sync += known.spread.eq(Mux(size > self._decayed, size, self._decayed))
        with m.Elif(self._valid):
            m.d.sync += [known.measured.eq(1), known.smoothed.eq(self._ticks.shift_left(FRACTION_BITS))]

    def widen(self) -> None:
        m, known, settings = self._m, self._round_trip, self._settings
        with m.If(self._valid & settings.learn_reorder):
            eighth = known.smoothed[FRACTION_BITS + 3 :]
            m.d.sync += known.reorder.eq(settings.reorder_ticks + known.spread + eighth)
