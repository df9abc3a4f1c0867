"""The edge of one lane."""

from amaranth.hdl import Cat, Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.link.passthrough import PassIn, PassOut
from mrcnic_hw.link.tags import Tagger, Untagger, Vlan


class Edge(wiring.Component):
    """As much of this as the configuration asks for. Tags are always taken off.

        incoming -+-> Untagger -> to_lane           from_lane -> Tagger -> PassIn -> outgoing
                  +-> PassOut -> to_host                       from_host ---^

    Members
    -------
    vlan : In
        The register.
    incoming, from_lane : In(stream.Signature(Beat))
    outgoing, to_lane : Out(stream.Signature(Beat))
    member : Out
        With a last beat on `to_lane`: the frame is on the NIC's VLAN.
    judged, foreign : In
        The lane has dealt with a frame, and that frame was not for it.
    from_host : In(stream.Signature(Beat))
    to_host : Out(stream.Signature(Beat))
    count : Out, one member per counter
    busy : Out
    """

    def __init__(self, config: NicConfig, lane: int = 0) -> None:
        self._config = config
        port = config.lanes[lane][0]
        self._passing = (PassOut(config, port), PassIn(config, port)) if config.passthrough_bytes else ()
        self.taps = {name: tap for block in self._passing for name, tap in block.taps.items()}
        counters = [name for block in self._passing for name in block.count.signature.members]
        frames = stream.Signature(Beat(config.data_bits))
        super().__init__(
            {
                **({"vlan": In(Vlan)} if config.vlan else {}),
                **dict.fromkeys(("incoming", "from_lane", "from_host"), In(frames)),
                **dict.fromkeys(("outgoing", "to_lane", "to_host"), Out(frames)),
                "member": Out(1),
                "judged": In(1),
                "foreign": In(1),
                "count": Out(wiring.Signature({name: Out(1) for name in counters})),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.untagger = untagger = Untagger(self._config.data_bits)
        m.d.comb += [*forward(self.incoming, untagger.i), *forward(untagger.o, self.to_lane)]
        m.d.comb += self.member.eq(untagger.member)
        leaving, busy = self.from_lane, [untagger.busy]

        if self._config.vlan:
            m.submodules.tagger = tagger = Tagger(self._config.data_bits)
            m.d.comb += [untagger.vlan.eq(self.vlan), tagger.vlan.eq(self.vlan), *forward(leaving, tagger.i)]
            leaving, busy = tagger.o, [*busy, tagger.busy]

        if self._passing:
            m.submodules.pass_out, m.submodules.pass_in = out, into = self._passing
            m.d.comb += [
                out.frames.payload.eq(self.incoming.payload),
                out.frames.valid.eq(self.incoming.valid),
                out.foreign.payload.eq(self.foreign),
                out.foreign.valid.eq(self.judged),
                *forward(out.host, self.to_host),
                *forward(self.from_host, into.host),
                *forward(leaving, into.own),
            ]
            for block in self._passing:
                for name in block.count.signature.members:
                    m.d.comb += getattr(self.count, name).eq(getattr(block.count, name))
            leaving, busy = into.frames, [*busy, out.busy, into.busy]

        m.d.comb += [*forward(leaving, self.outgoing), self.busy.eq(Cat(busy).any())]
        return m
