"""A frame's CSIG tag, from its arrival to its descriptor."""

from amaranth.hdl import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.axi import MacBeat
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.link.csig import FRAMES_AHEAD, Tag, TagReader


class Keeper(wiring.Component):
    """Take each tag off, and keep it until its frame is admitted. It never stalls, and adds a cycle.

    Members
    -------
    ethertype : In
    i : In(stream.Signature(MacBeat)), o : Out(stream.Signature(MacBeat))
    admitting, runt : In
        The next frame is being decided. A runt leaves `tag` to the frame before it.
    trimmed : In
    tag : Out
        Like `trimmed`, from the next cycle on.
    busy : Out
    """

    def __init__(self, config: SwitchConfig) -> None:
        frames = stream.Signature(MacBeat(config.data_bits))
        inputs = {"ethertype": In(16), **dict.fromkeys(("admitting", "runt", "trimmed"), In(1))}
        super().__init__({**inputs, "i": In(frames), "o": Out(frames), "tag": Out(Tag), "busy": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.reader = reader = TagReader(self.i.p.shape())
        m.submodules.tags = tags = Fifo(Tag, FRAMES_AHEAD)
        tag = Signal(Tag)
        with m.If(self.admitting & ~self.runt):
            m.d.sync += tag.eq(tags.o.payload)
        m.d.comb += [
            reader.ethertype.eq(self.ethertype),
            *forward(self.i, reader.i),
            *forward(reader.o, self.o),
            tags.i.valid.eq(reader.fresh),
            tags.i.payload.eq(reader.tag),
            tags.o.ready.eq(self.admitting),
            self.tag.eq(tag),
            self.tag.frozen.eq(tag.frozen | self.trimmed),
            self.busy.eq(reader.busy),
        ]
        return m
