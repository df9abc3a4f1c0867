"""IEEE 802.1Q tags. A tag is one word, after the two MAC addresses."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.lib.axi import Beat, MacBeat
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.link.tag_words import TagPlace, insert_tag, remove_tag

ETHERTYPE_VLAN = 0x8100

Vlan = layout_of(NIC_REGISTERS["vlan"])


class Untagger(wiring.Component):
    """Take the tag out of each frame that has one, and say whether the frame is on the NIC's VLAN.

    It never stalls. A frame's last beat leaves a cycle after it arrives, or at once if the beat before has
    room for it.

    Members
    -------
    vlan : In
        The register.
    i : In(stream.Signature(MacBeat))
    o : Out(stream.Signature(Beat))
        Must always be ready.
    member : Out
        With a last beat: the register is off, or has the frame's VLAN, which is 0 without a tag.
    bad : Out
        With a last beat: the frame's `user`.
    busy : Out
    """

    def __init__(self, data_bits: int) -> None:
        streams = {"i": In(stream.Signature(MacBeat(data_bits))), "o": Out(stream.Signature(Beat(data_bits)))}
        super().__init__({"vlan": In(Vlan), **streams, "member": Out(1), "bad": Out(1), "busy": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        place, stranger = TagPlace(m, self.i), Signal()
        found = place.has(ETHERTYPE_VLAN)
        with m.If(self.i.valid & place.here):
            m.d.sync += stranger.eq(Mux(found, place.word[: len(self.vlan.id)], 0) != self.vlan.id)
        m.d.comb += self.member.eq(~(self.vlan.enabled & stranger))
        m.d.comb += self.busy.eq(remove_tag(m, self.i, self.o, place, found=found, bad=self.bad))
        return m


class Tagger(wiring.Component):
    """Give each frame the tag of the `vlan` register, as that was when the frame was first offered.

    No latency and no gaps. Where the tag makes a frame a beat longer, `i` waits for a cycle.

    Members
    -------
    vlan : In
    i : In(stream.Signature(Beat))
        Frames of more than 12 bytes.
    o : Out(stream.Signature(Beat))
    busy : Out
    """

    def __init__(self, data_bits: int) -> None:
        frames = stream.Signature(Beat(data_bits))
        super().__init__({"vlan": In(Vlan), "i": In(frames), "o": Out(frames), "busy": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        taken, vlan, inside = self.i.valid & self.i.ready, Signal(Vlan), Signal()
        with m.If(Mux(self.i.valid, taken & self.i.p.last, ~inside)):
            m.d.sync += vlan.eq(self.vlan)
        with m.If(taken):
            m.d.sync += inside.eq(~self.i.p.last)
        tag = Cat(vlan.id, Const(0, 1), vlan.priority, Const(ETHERTYPE_VLAN, 16))
        m.d.comb += self.busy.eq(insert_tag(m, self.i, self.o, tag=tag, enabled=vlan.enabled))
        return m
