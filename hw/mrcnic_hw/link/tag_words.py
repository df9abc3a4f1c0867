"""Putting a word in after a frame's two MAC addresses, and taking it out. A tag is a big-endian number."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import stream

from mrcnic_hw.lib.bits import swap_bytes

TAG_BYTES = 4
TAG_POSITION = 12
_TAG_BITS = 8 * TAG_BYTES


class TagPlace:
    """Follows a stream.

    `here` is high while its next beat is the one with the place of a tag, and `word` is what that holds.
    A frame that ends there is not `whole`, and so keeps a last beat.
    """

    def __init__(self, m: Module, frames: stream.Interface) -> None:
        beat = frames.p
        self.index, self.byte = divmod(TAG_POSITION, len(beat.keep))
        self.coming = Signal(self.index + 1, init=1, name="coming")
        """A bit for each beat up to that one."""
        with m.If(frames.valid & frames.ready):
            m.d.sync += self.coming.eq(Mux(beat.last, 1, self.coming << 1))
        self.here = self.coming[self.index]
        self.word = swap_bytes(beat.data[8 * self.byte :][:_TAG_BITS])
        self.whole = ~beat.last | beat.keep[self.byte + TAG_BYTES :][:1].any()

    def has(self, ethertype: ValueLike) -> Value:
        return self.here & self.whole & (self.word[16:] == ethertype)


def remove_tag(
    m: Module, i: stream.Interface, o: stream.Interface, place: TagPlace, *, found: Value, bad: Value
) -> Signal:
    """Pass `MacBeat`s on, without the word at `place` if it is `found`. `bad` is driven with their `user`.

    It never stalls. A frame's last beat leaves a cycle after it arrives, or at once if the beat before has
    room for it. Returns whether it holds a beat.
    """
    beat, busy = i.p, Signal(name="holding")
    data, keep, last, user = (Signal.like(beat[name], name=name, reset_less=True) for name, _ in beat.shape())
    with m.If(i.valid):
        m.d.sync += Cat(data, keep, last, user).eq(beat)
    m.d.comb += [i.ready.eq(1), o.p.data.eq(data), o.p.keep.eq(keep), o.p.last.eq(last), bad.eq(user)]
    if len(data) == _TAG_BITS:
        m.d.sync += busy.eq(i.valid & ~found)
        m.d.comb += o.valid.eq(busy)
        return busy

    holds_tag, closing_up = Signal(), Signal()
    absorbed = closing_up & ~last & beat.last & ~beat.keep[TAG_BYTES]
    with m.If(i.valid):
        m.d.sync += [busy.eq(~absorbed), holds_tag.eq(found)]
        m.d.sync += closing_up.eq(found | closing_up & ~last & ~absorbed)
    with m.Elif(last):
        m.d.sync += busy.eq(0)
    m.d.comb += o.valid.eq(busy & (last | i.valid))
    with m.If(closing_up):
        m.d.comb += [
            o.p.data.eq(Cat(data[_TAG_BITS:], Mux(last, 0, beat.data[:_TAG_BITS]))),
            o.p.keep.eq(Cat(keep[TAG_BYTES:], Mux(last, 0, beat.keep[:TAG_BYTES]))),
            o.p.last.eq(last | absorbed),
            bad.eq(Mux(last, user, beat.user)),
        ]
        with m.If(holds_tag):
            m.d.comb += o.p.data[: 8 * place.byte].eq(data)
    return busy


def insert_tag(m: Module, i: stream.Interface, o: stream.Interface, *, tag: Value, enabled: Value) -> Signal:
    """Pass frames of more than 12 bytes on, with no latency and no gaps, and if `enabled` with that tag.

    Where it makes a frame a beat longer, `i` waits for a cycle. Returns whether that beat is on offer.
    """
    beat, out, place = i.p, o.p, TagPlace(m, i)
    taken, trailing, shifted = i.valid & i.ready, Signal(name="trailing"), Signal(name="shifted")
    carried, carried_keep = Signal(_TAG_BITS, reset_less=True), Signal(TAG_BYTES, reset_less=True)
    inserting, spills = place.here & enabled, beat.keep[-TAG_BYTES]
    moving = inserting | shifted
    with m.If(o.ready):
        m.d.sync += trailing.eq(taken & moving & beat.last & spills)
    with m.If(taken):
        m.d.sync += shifted.eq(moving & ~beat.last)
        m.d.sync += [carried.eq(beat.data[-_TAG_BITS:]), carried_keep.eq(beat.keep[-TAG_BYTES:])]

    m.d.comb += [i.ready.eq(o.ready & ~trailing), o.valid.eq(i.valid | trailing)]
    with m.If(trailing):
        m.d.comb += [out.data.eq(carried), out.keep.eq(carried_keep), out.last.eq(1)]
    with m.Elif(moving):
        m.d.comb += [
            out.data.eq(Cat(carried, beat.data)),
            out.keep.eq(Cat(Const(-1, TAG_BYTES), beat.keep)),
            out.last.eq(beat.last & ~spills),
        ]
        with m.If(inserting):
            bits = 8 * place.byte
            m.d.comb += out.data[: bits + _TAG_BITS].eq(Cat(beat.data[:bits], swap_bytes(tag)))
    with m.Else():
        m.d.comb += out.eq(beat)
    return trailing
