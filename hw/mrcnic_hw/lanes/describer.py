"""From a frame's headers to its descriptor."""

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.descriptors import ParsedPacket
from mrcnic_hw.lanes.wire.fields import Fields, parsed_beat
from mrcnic_hw.lanes.wire.headers import FTYPE_TIMESTAMP, HEADERS
from mrcnic_hw.protocol import Opcode


class Describer(wiring.Component):
    """Parse each frame straight into one register. Where fields overlap in it, the later on the wire stays.

    Members
    -------
    beat, row : In
        The `FrameParser`'s `late` and `row`.
    packet : Out(ParsedPacket)
        Valid in the cycle after a last row. It has only the fields that are copied from headers, and what
        the packet's own kind of `body` leaves over is arbitrary.
    """

    def __init__(self, data_bits: int, roce: int = 0) -> None:
        super().__init__(
            {"beat": In(parsed_beat(data_bits, roce)), "row": In(data_bits), "packet": Out(ParsedPacket)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        fields = Fields(m, self.beat, self.row)
        packet, first = Signal(ParsedPacket, name="parsed", reset_less=True), Signal()
        body = packet.body

        m.d.sync += first.eq(self.beat.valid & self.beat.at[0])
        with m.If(first):
            optional = (packet.entropy[16:], packet.timestamp, packet.tsr, body.endpoint.ports)
            m.d.sync += [field.eq(0) for field in optional]

        # The source comes before the opcode, so an endpoint's is kept until another kind of body replaces it.
        fields.capture(body.endpoint.source.mac, "ethernet", "source")
        for source in (packet.source, body.endpoint.source):
            with m.If(first):
                m.d.sync += source.ipv6.eq(1)
            fields.capture(source.ip, "ipv6", "source")
            for address in fields.passing("ipv4", "source"):
                m.d.sync += [source.ip.eq(address), source.ipv6.eq(0)]
        fields.capture(packet.entropy[16:], "ipv6", "flow_label")
        fields.capture(packet.entropy[:16], "udp", "source")
        fields.capture(packet.udp_length, "udp", "length")

        def copy(target: data.View, *headers: str) -> None:
            for header in headers:
                for name, _ in target.shape():
                    if name in HEADERS[header].members:
                        fields.capture(target[name], header, name)

        copy(packet, "bth")
        copy(body.write, "meth", "reth", "immdt")
        copy(body.ack, "aeth")
        copy(body.sack, "seth", "cc_state")
        copy(body.nack, "neth")
        copy(body.probe, "peth")
        copy(body.endpoint, "erth", "eeth")
        fields.capture(packet.psn, "seth", "cack_psn")
        fields.capture(packet.psn, "neth", "nack_psn")
        for header in ("cc_state", "neth", "eeth"):
            fields.capture(packet.timestamp, header, "timestamp")
        for header in ("tseth", "peth", "erth"):
            stamp = (fields.pieces(header, name) for name in ("ftype", "timestamp", "tsr"))
            for ftype, timestamp, tsr in zip(*stamp, strict=True):
                with m.If(ftype.there & (ftype.value == FTYPE_TIMESTAMP)):
                    m.d.sync += [packet.timestamp.eq(timestamp.value), packet.tsr.eq(tsr.value)]

        m.d.comb += self.packet.eq(packet)
        with m.If(packet.opcode == Opcode.NACK):
            m.d.comb += self.packet.body.nack.udp_length.eq(packet.udp_length)
        return m
