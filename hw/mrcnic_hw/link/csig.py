"""CSIG tags as they enter a NIC or a switch, and as a NIC adds them."""

from amaranth.hdl import Cat, Const, Module, Mux
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.csig import LOAD_TYPE, TAG_FIELDS
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.link.tag_words import TagPlace, insert_tag, remove_tag

Tag = data.StructLayout({**TAG_FIELDS, "present": 1})
FRAMES_AHEAD = 16
"""More than can lie between a frame's tag and the block that asks for it."""


class TagReader(wiring.Component):
    """Take the tag out of each frame that has one. It never stalls, and has the latency of `remove_tag`.

    Members
    -------
    ethertype : In
    i : In(stream.Signature(beat)), o : Out(stream.Signature(beat))
        A beat is like a `MacBeat`, with a `user` of any width. `o` must always be ready.
    tag, fresh : Out
        The tag is `fresh` for one cycle in each frame, and holds at least until the last beat leaves.
    busy : Out
    """

    def __init__(self, beat: data.StructLayout) -> None:
        frames = stream.Signature(beat)
        members = {"tag": Out(Tag), "fresh": Out(1), "busy": Out(1)}
        super().__init__({"ethertype": In(16), "i": In(frames), "o": Out(frames), **members})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        place = TagPlace(m, self.i)
        found = place.has(self.ethertype)
        settled = self.i.valid & (place.here | self.i.p.last & place.coming.any())
        m.d.sync += self.fresh.eq(settled)
        with m.If(settled):
            m.d.sync += self.tag.eq(Cat(place.word[:16], found))
        m.d.comb += self.busy.eq(remove_tag(m, self.i, self.o, place, found=found, bad=self.o.p.user))
        return m


class TagAdder(wiring.Component):
    """Give chosen frames a tag that asks for the load. No latency and no gaps, as with `insert_tag`.

    Members
    -------
    ethertype : In
    chosen : In(stream.Signature(1))
        For each frame, at least two cycles before its first beat. Always ready.
    i : In(stream.Signature(Beat)), o : Out(stream.Signature(Beat))
    busy : Out
    """

    def __init__(self, data_bits: int) -> None:
        frames, chosen = stream.Signature(Beat(data_bits)), stream.Signature(1, always_ready=True)
        members = {"i": In(frames), "o": Out(frames), "busy": Out(1)}
        super().__init__({"ethertype": In(16), "chosen": In(chosen), **members})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.choices = choices = Fifo(1, FRAMES_AHEAD)
        tag = Cat(Const(Tag.const({"type": LOAD_TYPE}).as_bits(), 16), self.ethertype)
        enabled = Mux(choices.o.valid, choices.o.payload, 0)
        m.d.comb += [
            choices.i.valid.eq(self.chosen.valid),
            choices.i.payload.eq(self.chosen.payload),
            choices.o.ready.eq(self.i.valid & self.i.ready & self.i.p.last),
            self.busy.eq(insert_tag(m, self.i, self.o, tag=tag, enabled=enabled)),
        ]
        return m
