"""Short frames that a link function makes for its peer."""

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream

FRAME_BYTES = 60


def offer_frame(m: Module, o: stream.Interface, start: Value, length_bytes: int = FRAME_BYTES) -> None:
    """Offer the beats of a frame, again and again. It has those bytes, the first lowest, and then zeros."""
    width = len(o.p.data)
    beats, last_bytes = -(-8 * length_bytes // width), (length_bytes - 1) % (width // 8) + 1
    frame, index = Cat(start, Const(0, beats * width)), Signal(range(beats), name="index")
    last = index == beats - 1
    m.d.comb += [
        o.valid.eq(1),
        o.p.data.eq(Array(frame.word_select(beat, width) for beat in range(beats))[index]),
        o.p.keep.eq(Mux(last, (1 << last_bytes) - 1, -1)),
        o.p.last.eq(last),
    ]
    with m.If(o.ready):
        m.d.sync += index.eq(Mux(last, 0, index + 1))
