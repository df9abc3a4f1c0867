"""The link functions that a lane has once, for all its ports."""

from amaranth.hdl import Cat, Module, Mux
from amaranth.lib import data, stream, wiring

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import tagging
from mrcnic_hw.abi.csig import LOAD_TYPE
from mrcnic_hw.assembly import Assembly, Surroundings
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.link.csig import TagAdder, TagReader
from mrcnic_hw.link.passthrough import PassIn, PassOut
from mrcnic_hw.link.tags import Tagger, Untagger


class Edge(Assembly):
    """As much of this as the configuration asks for. VLAN tags are always taken off.

    ports -+-> Untagger -> lane           lane -> Tagger -> PassIn -> ports
           +-> PassOut -> m_axis_pass         s_axis_pass ---^

    A CSIG tag is the inner one, so its blocks stand next to the lane.
    """

    def __init__(self, config: NicConfig, lane: int) -> None:
        super().__init__(config)
        self._port = config.lanes[lane][0]
        self._untagger = self.add(f"untagger{lane}", Untagger(config.data_bits))
        if tagging(config):
            beat = data.StructLayout({**Beat(config.data_bits).members, "user": 2})
            self._reader = self.add(f"tag_reader{lane}", TagReader(beat))
            self._adder = self.add(f"tag_adder{lane}", TagAdder(config.data_bits))
        if config.vlan:
            self._tagger = self.add(f"tagger{lane}", Tagger(config.data_bits))
        if config.passthrough_bytes:
            self._pass_out = self.add(f"pass_out{lane}", PassOut(config, self._port))
            self._pass_in = self.add(f"pass_in{lane}", PassIn(config, self._port))

    def join(
        self,
        m: Module,
        around: Surroundings,
        nic: wiring.Component,
        transmit: wiring.Component,
        receive: wiring.Component,
    ) -> tuple[stream.Interface, stream.Interface]:
        """To the two halves of a lane. Returns the ends that face its ports."""
        untagger, vlan = self._untagger, around.registers.vlan if self.config.vlan else 0
        sent = transmit.frames
        m.d.comb += untagger.vlan.eq(vlan)
        if tagging(self.config):
            sent = self._join_csig(m, around, transmit, receive)
        else:
            m.d.comb += [*forward(untagger.o, receive.frames), receive.member.eq(untagger.member)]
            m.d.comb += receive.bad.eq(untagger.bad)
        if self.config.vlan:
            m.d.comb += [self._tagger.vlan.eq(vlan), *forward(sent, self._tagger.i)]
            sent = self._tagger.o
        if self.config.passthrough_bytes:
            out, into = self._pass_out, self._pass_in
            m.d.comb += [
                out.frames.payload.eq(untagger.i.payload),
                out.frames.valid.eq(untagger.i.valid),
                out.foreign.payload.eq(receive.count.rx_foreign),
                out.foreign.valid.eq(receive.count.rx_frames),
                *forward(out.host, nic.m_axis_pass[self._port]),
                *forward(nic.s_axis_pass[self._port], into.host),
                *forward(sent, into.own),
            ]
            sent = into.frames
        return sent, untagger.i

    def _join_csig(
        self, m: Module, around: Surroundings, transmit: wiring.Component, receive: wiring.Component
    ) -> stream.Interface:
        untagger, reader, adder, tag = self._untagger, self._reader, self._adder, self._reader.tag
        m.d.comb += [
            *(block.ethertype.eq(around.registers.csig.ethertype) for block in (reader, adder)),
            *forward(untagger.o, reader.i),
            reader.i.p.user.eq(Cat(untagger.member, untagger.bad)),
            *forward(reader.o, receive.frames),
            Cat(receive.member, receive.bad).eq(reader.o.p.user),
            receive.telemetry.eq(Mux(tag.present & (tag.type == LOAD_TYPE), Cat(tag.value, 1), 0)),
            *forward(transmit.frames, adder.i),
            adder.chosen.valid.eq(transmit.started.valid),
            adder.chosen.payload.eq(transmit.tagged),
        ]
        return adder.o
