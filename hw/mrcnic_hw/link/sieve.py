"""Dropping arriving frames by the word after their MAC addresses, so that no beat of them goes on."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream

from mrcnic_hw.link.tag_words import TagPlace


def sieve(m: Module, i: stream.Interface, o: stream.Interface, place: TagPlace, *, drop: Value) -> Value:
    """Pass frames on, but not one for which `drop` is high at `place`. It never stalls, nor may `o`.

    The beats before that place wait for the verdict, so there are as many cycles of latency: none from 128
    bits up. Returns whether it holds a beat.
    """
    dropping, dropped = Signal(name="dropping"), i.valid & place.here & drop
    with m.If(i.valid):
        m.d.sync += dropping.eq((dropping | dropped) & ~i.p.last)
    advancing = i.valid | ~place.coming[1:].any()
    payload, valid, held = i.payload, i.valid & ~dropping & ~dropped, []
    for number in range(place.index):
        beat, full = (
            Signal.like(i.payload, name=f"beat{number}", reset_less=True),
            Signal(name=f"full{number}"),
        )
        with m.If(advancing):
            m.d.sync += [beat.eq(payload), full.eq(Mux(dropped, 0, valid))]
        payload, valid = beat, full
        held.append(full)
    m.d.comb += [i.ready.eq(1), o.payload.eq(payload), o.valid.eq(valid & advancing & ~dropped)]
    return Cat(held).any()
