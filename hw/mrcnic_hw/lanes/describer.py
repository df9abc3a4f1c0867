"""From a frame's headers to its descriptor."""

from collections.abc import Sequence

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lanes.format import Format
from mrcnic_hw.lanes.wire.fields import Fields, parsed_beat
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.protocol import Operation


class Describer(wiring.Component):
    """Parse each frame straight into one register. Where fields overlap in it, the later on the wire stays.

    Members
    -------
    beat, row : In
        The `FrameParser`'s `late` and `row`.
    packet : Out(layout)
        Valid in the cycle after a last row. It has only the fields that are copied from headers, and what
        the packet's own kind of `body` leaves over is arbitrary.
    """

    def __init__(self, data_bits: int, formats: Sequence[Format], layout: data.StructLayout) -> None:
        self._formats, self._forms = formats, Forms(formats)
        beat = parsed_beat(data_bits, self._forms)
        super().__init__({"beat": In(beat), "row": In(data_bits), "packet": Out(layout)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        fields = Fields(m, self._forms, self.beat, self.row)
        packet, first = Signal(self.packet.shape(), name="parsed", reset_less=True), Signal()
        body, form = packet.body, Signal.like(self.beat.form, reset_less=True)

        m.d.sync += first.eq(self.beat.valid & self.beat.at[0])
        m.d.sync += [form.eq(self.beat.form), *copy_fields(packet, form)]
        with m.If(first):
            optional = (packet.entropy[16:], packet.timestamp, packet.tsr, body.endpoint.ports)
            m.d.sync += [field.eq(0) for field in optional]

        # The source comes before the opcode, so an endpoint's is kept until another kind of body replaces it.
        sources = [packet.source]
        if any(Operation.ENDPOINT_REQUEST in each.operations for each in self._formats):
            fields.capture(body.endpoint.source.mac, "ethernet", "source")
            sources.append(body.endpoint.source)
        for source in sources:
            with m.If(first):
                m.d.sync += source.ipv6.eq(1)
            fields.capture(source.ip, "ipv6", "source")
            for address in fields.passing("ipv4", "source"):
                m.d.sync += [source.ip.eq(address), source.ipv6.eq(0)]
        fields.capture(packet.entropy[16:], "ipv6", "flow_label")
        fields.capture(packet.entropy[:16], "udp", "source")
        if self._forms.native:
            fields.capture(packet.entropy[:16], "entropy", "source")
        fields.capture(packet.udp_length, "udp", "length")

        copies = {name: places for each in self._formats for name, places in each.copies(packet).items()}
        for header, places in copies.items():
            for field, place in places.items():
                fields.capture(place, header, field)
        m.d.comb += self.packet.eq(packet)
        for each in self._formats:
            each.describe(m, fields, packet, self.packet)
        return m
