"""The headers of the frames that a lane sends."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import descriptors
from mrcnic_hw.abi.commands import Encapsulation
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lanes.format import Format, crc_low_first, own_registers
from mrcnic_hw.lanes.peers import USID_BITS, peer_layout
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lanes.wire.headers import (
    ETHERTYPE_IPV4,
    ETHERTYPE_IPV6,
    IPV4_WORDS,
    PROTOCOL_IPV6,
    PROTOCOL_ROUTING,
    PROTOCOL_UDP,
    SRH_ROUTING_TYPE,
    Wrapping,
)
from mrcnic_hw.lanes.wire.stacker import frame_headers
from mrcnic_hw.lib.layout import Named
from mrcnic_hw.messages import register_inputs
from mrcnic_hw.protocol import PSN_BITS, TIMESTAMP_BITS, Operation

Choice = data.StructLayout({"reply": 1, "endpoint": 1, "stranger": 1, "operation": Named(Operation)})
"""Which descriptor is to be sent, a request unless it says otherwise, and what is known of it in advance."""
_Chosen = data.StructLayout(
    {"psn": PSN_BITS, "rtx": 1, "ack_request": 1, "entropy": 32, "timestamp": TIMESTAMP_BITS}
)
_Envelope = data.StructLayout({"dscp": 6, "ecn": 2, "udp_port": 16, "other_udp_length": 1, "udp_length": 16})
"""What a format says of IP and UDP. With `other_udp_length`, `udp_length` stands in for the true one."""


def _fill(header: data.View, **fields: ValueLike) -> list:
    return [header[name].eq(value) for name, value in fields.items()]


class Composer(wiring.Component):
    """Fill in a frame's headers up to UDP, and have its format fill in the rest, without a clock.

    Members
    -------
    control, dscp, address, fabric : In
        The registers, and those of the formats.
    now, choice, length : In
    peer, usids, srh_usids : In
        From the `Peers`.
    request, reply, endpoint : In
    chosen : Out
        For the formats: fields of whichever of those three is sent. `timestamp` is the one to reflect.
    frame : Out(frame_headers)
        The headers that the frame lacks are arbitrary.
    """

    def __init__(self, config: NicConfig, formats: Sequence[Format]) -> None:
        self._formats, self._forms, self._in_band = formats, Forms(formats), config.in_band
        self.registers = register_inputs("control", "dscp", "address", "fabric") | own_registers(formats)
        super().__init__(
            {
                **self.registers,
                "now": In(TIMESTAMP_BITS),
                "choice": In(Choice),
                "length": In(descriptors.LENGTH_BITS),
                "peer": In(peer_layout(len(formats))),
                "usids": In(USID_BITS),
                "srh_usids": In(USID_BITS),
                "request": In(descriptors.request(config)),
                "reply": In(descriptors.reply(config)),
                "endpoint": In(descriptors.endpoint_packet(config)),
                "chosen": Out(_Chosen),
                "frame": Out(frame_headers(self._forms)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        choice, peer, frame, envelope = self.choice, self.peer, self.frame, Signal(_Envelope)
        offers = [Operation.ENDPOINT_REQUEST in each.operations for each in self._formats]
        stranger, transport = (
            self.endpoint.address,
            Mux(choice.endpoint, offers.index(max(offers)), peer.transport),
        )
        if self._in_band is not None:
            stranger = stranger.shape()(Mux(choice.reply, self.reply.band.address, stranger))
            transport = Mux(choice.reply & choice.stranger, self._in_band, transport)
        ipv6 = Mux(choice.stranger, stranger.ipv6, peer.ipv6)
        m.d.comb += [*_fill(frame.form, ipv6=ipv6, operation=choice.operation, transport=transport)]
        m.d.comb += [*self._choose(), *self._network(envelope, ipv6, stranger)]
        with m.If(~choice.stranger & ipv6 & (peer.encapsulation != Encapsulation.NONE)):
            bare = peer.encapsulation == Encapsulation.SRV6
            m.d.comb += frame.wrapping.eq(Mux(bare, Wrapping.BARE, Wrapping.ROUTED))

        # The first format to fill a field does so for all, which costs nothing where it is the only one.
        filled, others = {("form", "native")}, {"envelope": envelope, "form": frame.form}
        for number, each in enumerate(self._formats):
            with m.If(not number or transport == number):
                m.d.comb += envelope.udp_port.eq(each.udp_port(self))
            for name, fields in each.compose(self).items():
                for field, value in fields.items():
                    with m.If((name, field) not in filled or transport == number):
                        m.d.comb += (others[name] if name in others else frame.headers[name])[field].eq(value)
                    filled.add((name, field))
            if each.native:
                with m.If(frame.form.native & (transport == number)):
                    m.d.comb += [
                        frame.headers[ip].protocol.eq(each.protocol(self)) for ip in ("ipv4", "ipv6")
                    ]
                m.d.comb += frame.headers.entropy.source.eq(self.chosen.entropy)
        if self._forms.unpadded:
            m.d.comb += frame.low_first.eq(crc_low_first(self._formats, self))
        with m.If(~choice.endpoint & ~choice.reply & peer.own_dscp):
            m.d.comb += envelope.dscp.eq(peer.dscp)
        return m

    def _choose(self) -> list:
        choice, reply, endpoint = self.choice, self.reply, self.endpoint

        def chosen(field: str, of_endpoint: ValueLike) -> Value:
            return Mux(choice.reply, reply[field], Mux(choice.endpoint, of_endpoint, self.request[field]))

        timestamp, add_time = (Mux(choice.reply, reply[f], endpoint[f]) for f in ("timestamp", "add_time"))
        return _fill(
            self.chosen,
            psn=chosen("psn", endpoint.id),
            rtx=chosen("rtx", 0),
            ack_request=~choice.reply & ~choice.endpoint & self.request.ack_request,
            entropy=chosen("entropy", endpoint.entropy),
            timestamp=timestamp + Mux(add_time, self.now, 0),  # Service time (MRC 7.5.5.8).
        )

    def _network(self, envelope: data.View, is_ipv6: Value, stranger: data.View) -> list:
        """The entropy is the source port and the flow label (MRC 7.4.3), and a route is uSIDs (MRC 9.3.5)."""
        headers, front, peer, own = self.frame.headers, self.frame.front, self.peer, self.address
        to_stranger, entropy = self.choice.stranger, self.chosen.entropy
        ip = {"dscp": envelope.dscp, "ecn": envelope.ecn, "hop_limit": self.control.hop_limit}
        ipv4 = {"version": 4, "words": IPV4_WORDS, "dont_fragment": 1, "source": own.ipv4, **ip}
        ipv6 = {"version": 6, "flow_label": entropy[16:], "source": own.ipv6, **ip}
        inner = {"protocol": PROTOCOL_UDP, "destination": Mux(to_stranger, stranger.ip, peer.remote_ip)}
        after_outer = Mux(peer.encapsulation != Encapsulation.SRV6, PROTOCOL_ROUTING, PROTOCOL_IPV6)
        container = Cat(self.usids, self.fabric.srv6_locator)
        srh = {"protocol": PROTOCOL_IPV6, "length": len(container) // 64, "routing_type": SRH_ROUTING_TYPE}
        return [
            front.ethernet.destination.eq(Mux(to_stranger, stranger.mac, peer.remote_mac)),
            *_fill(front.ethernet, source=own.mac, ethertype=Mux(is_ipv6, ETHERTYPE_IPV6, ETHERTYPE_IPV4)),
            *_fill(front.outer, protocol=after_outer, destination=container, **ipv6),
            *_fill(front.srh, segments_left=peer.encapsulation == Encapsulation.SRH, **srh),
            self.frame.segment.eq(Cat(self.srh_usids, self.fabric.srv6_locator)),
            *_fill(headers.ipv4, **ipv4, **inner),
            *_fill(headers.ipv6, **ipv6, **inner),
            *_fill(
                headers.udp, source=entropy[:16], destination=envelope.udp_port, length=envelope.udp_length
            ),
            self.frame.own_udp_length.eq(~envelope.other_udp_length),
        ]
