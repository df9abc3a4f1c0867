"""Short frames that a link function makes for its peer, and reads from it."""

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


class Opening:
    """Keeps the first bytes of each frame of a stream in `raw`, the first lowest.

    `filled` is high for the cycle after the last of them, and `ended` for that after the last beat of a sound
    frame that has them all.
    """

    def __init__(self, m: Module, frames: stream.Interface, length_bytes: int) -> None:
        beat, width = frames.p, len(frames.p.data)
        last_beat, last_byte = divmod(length_bytes - 1, width // 8)
        self.raw = Signal(8 * length_bytes, name="raw", reset_less=True)
        self.filled, self.ended = Signal(name="filled"), Signal(name="ended")
        index, sound = Signal(range(last_beat + 2)), ~beat.user if "user" in beat.shape().members else 1
        m.d.sync += [self.filled.eq(0), self.ended.eq(0)]
        with m.If(frames.valid & frames.ready):
            filling = (index == last_beat) & beat.keep[last_byte]
            m.d.sync += index.eq(Mux(beat.last, 0, index + (index <= last_beat)))
            m.d.sync += [
                self.filled.eq(filling),
                self.ended.eq(beat.last & sound & ((index > last_beat) | filling)),
            ]
            for number in range(last_beat + 1):
                with m.If(index == number):
                    m.d.sync += self.raw[number * width : (number + 1) * width].eq(beat.data)
