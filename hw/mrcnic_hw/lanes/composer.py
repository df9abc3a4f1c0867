"""The headers of the frames that a lane sends."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import descriptors
from mrcnic_hw.abi.commands import Encapsulation
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.roce import ROCE_UDP_PORT
from mrcnic_hw.lanes.peers import USID_BITS, peer_layout
from mrcnic_hw.lanes.wire.headers import (
    CNP_KIND,
    ECN_ECT0,
    ETHERTYPE_IPV4,
    ETHERTYPE_IPV6,
    FTYPE_TIMESTAMP,
    NETH_CC_TYPE,
    PROTOCOL_IPV6,
    PROTOCOL_ROUTING,
    PROTOCOL_UDP,
    SRH_ROUTING_TYPE,
    Front,
    Headers,
    Kind,
    Wrapping,
    form_layout,
    is_write,
    words_of,
)
from mrcnic_hw.lib.layout import copy_fields, layout_of
from mrcnic_hw.protocol import (
    CNP_SYNDROME,
    ENDPOINT_QP,
    RC_OPENING,
    RC_OPERATION_BITS,
    TIMESTAMP_BITS,
    EndpointOp,
    NackReason,
    Opcode,
    RcOpcode,
)
from mrcnic_hw.transports.rc.messages import registers

REGISTERS = ("control", "dscp", "address", "fabric")
STRANGER_PKEY = 0xFFFF
BECN = 0x40

Choice = data.StructLayout({"reply": 1, "endpoint": 1, "stranger": 1, "kind": Kind})
"""Which descriptor is to be sent, a request unless it says otherwise, and what is known of it in advance."""


def _fill(header: data.View, **fields: ValueLike) -> list:
    return [header[name].eq(value) for name, value in fields.items()]


class Composer(wiring.Component):
    """Fill in the headers of a frame, without a clock. Those that it lacks are arbitrary.

    Members
    -------
    control, dscp, address, fabric : In
        The registers, and `roce` in a NIC that has it.
    now, choice : In
    peer, usids, srh_usids : In
        From the `Peers`.
    request, reply, endpoint : In
    form, wrapping, front, segment, headers, own_udp_length : Out
        For the `FrameBuilder`.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                **{name: In(layout_of(NIC_REGISTERS[name])) for name in REGISTERS},
                **(registers("roce") if config.roce else {}),
                "now": In(TIMESTAMP_BITS),
                "choice": In(Choice),
                "peer": In(peer_layout(config)),
                "usids": In(USID_BITS),
                "srh_usids": In(USID_BITS),
                "request": In(descriptors.request(config)),
                "reply": In(descriptors.reply(config)),
                "endpoint": In(descriptors.endpoint_packet(config)),
                "form": Out(form_layout(config.roce)),
                "wrapping": Out(Wrapping),
                "front": Out(Front),
                "segment": Out(128),
                "headers": Out(Headers),
                "own_udp_length": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        choice, encapsulation = self.choice, self.peer.encapsulation
        trim = self.reply.body.nack.reason.matches(NackReason.TRIMMED, NackReason.TRIMMED_LAST_HOP)
        ipv6 = Mux(choice.stranger, self.endpoint.address.ipv6, self.peer.ipv6)
        m.d.comb += _fill(self.form, ipv6=ipv6, ts=1, kind=choice.kind)
        m.d.comb += self.own_udp_length.eq((choice.kind != Kind.NACK) | ~trim)
        with m.If(~choice.stranger & ipv6 & (encapsulation != Encapsulation.NONE)):
            m.d.comb += self.wrapping.eq(
                Mux(encapsulation == Encapsulation.SRV6, Wrapping.BARE, Wrapping.ROUTED)
            )

        echoed_time = Signal(TIMESTAMP_BITS)
        timestamp, add_time = (
            Mux(choice.reply, self.reply[name], self.endpoint[name]) for name in ("timestamp", "add_time")
        )
        m.d.comb += echoed_time.eq(timestamp + Mux(add_time, self.now, 0))
        m.d.comb += [*self._network(), *self._bth(), *self._requests(), *self._answers(echoed_time)]
        if self._config.roce:
            self._amend_for_roce(m)
        return m

    def _amend_for_roce(self, m: Module) -> None:
        """An RC frame is its MRC namesake with these changes."""
        choice, peer, headers, form = self.choice, self.peer, self.headers, self.form
        mig_req = headers.bth["_1"][0]  # MRC reserves this bit.

        def of_ip(**fields: ValueLike) -> list:
            return [_fill(ip, **fields) for ip in (headers.ipv4, headers.ipv6, self.front.outer)]

        with m.If(~choice.endpoint & ~choice.reply & (peer.own_dscp | peer.rc)):
            m.d.comb += of_ip(dscp=peer.dscp)
        with m.If(~choice.endpoint & peer.rc):
            opcode = self._chosen("opcode", 0)[:RC_OPERATION_BITS]
            m.d.comb += [
                *_fill(form, rc=1, reth=opcode.matches(*RC_OPENING)),
                *_fill(headers.bth, opcode=opcode, rtx=0, ts=0),
                *of_ip(ecn=ECN_ECT0),
                headers.udp.destination.eq(ROCE_UDP_PORT),
                mig_req.eq(self.roce.mig_req),
            ]
            with m.If(choice.reply & (self.reply.body.ack.syndrome == CNP_SYNDROME)):
                m.d.comb += [form.kind.eq(CNP_KIND), *_fill(headers.bth, opcode=RcOpcode.CNP, variant=BECN)]
                m.d.comb += [*of_ip(dscp=self.roce.cnp_dscp, ecn=0), mig_req.eq(0)]
            with m.Elif(choice.reply):
                m.d.comb += of_ip(dscp=self.roce.ack_dscp)

    def _chosen(self, field: str, of_endpoint: ValueLike) -> Value:
        choice = self.choice
        return Mux(choice.reply, self.reply[field], Mux(choice.endpoint, of_endpoint, self.request[field]))

    def _dscp(self) -> Value:
        dscp, kind, endpoint = self.dscp, self.choice.kind, self.endpoint
        of_write = Mux(
            self.request.rtx, dscp.retransmit, Mux(self.peer.trimmable, dscp.trimmable, dscp.no_trim)
        )
        ev_probe = (kind == Kind.ENDPOINT_REQUEST) & (endpoint.op == EndpointOp.EV_PROBE)
        as_data = (kind == Kind.PROBE) | ev_probe & ~endpoint.control_class
        return Mux(is_write(kind), of_write, Mux(as_data, dscp.trimmable, dscp.control))

    def _network(self) -> list:
        headers, front, peer, own = self.headers, self.front, self.peer, self.address
        stranger, entropy = self.endpoint.address, self._chosen("entropy", self.endpoint.entropy)
        ip = {
            "dscp": self._dscp(),
            "ecn": Mux(is_write(self.choice.kind), ECN_ECT0, 0),
            "hop_limit": self.control.hop_limit,
        }
        ipv6 = {"version": 6, "flow_label": entropy[16:], "source": own.ipv6, **ip}
        inner = {
            "protocol": PROTOCOL_UDP,
            "destination": Mux(self.choice.stranger, stranger.ip, peer.remote_ip),
        }
        routed = peer.encapsulation != Encapsulation.SRV6
        container = Cat(self.usids, self.fabric.srv6_locator)
        return [
            front.ethernet.destination.eq(Mux(self.choice.stranger, stranger.mac, peer.remote_mac)),
            *_fill(
                front.ethernet, source=own.mac, ethertype=Mux(self.form.ipv6, ETHERTYPE_IPV6, ETHERTYPE_IPV4)
            ),
            *_fill(
                front.outer,
                protocol=Mux(routed, PROTOCOL_ROUTING, PROTOCOL_IPV6),
                destination=container,
                **ipv6,
            ),
            *_fill(
                front.srh, protocol=PROTOCOL_IPV6, length=len(container) // 64, routing_type=SRH_ROUTING_TYPE
            ),
            front.srh.segments_left.eq(peer.encapsulation == Encapsulation.SRH),
            self.segment.eq(Cat(self.srh_usids, self.fabric.srv6_locator)),
            *_fill(
                headers.ipv4,
                version=4,
                words=words_of("ipv4"),
                dont_fragment=1,
                source=own.ipv4,
                **ip,
                **inner,
            ),
            *_fill(headers.ipv6, **ipv6, **inner),
            *_fill(headers.udp, source=entropy[:16], destination=self.control.udp_port),
            headers.udp.length.eq(self.reply.body.nack.udp_length),
        ]

    def _bth(self) -> list:
        choice, kind, control_pkey = self.choice, self.choice.kind, self.fabric.control_pkey
        probing = (kind == Kind.PROBE) | (kind == Kind.SACK) & self.reply.body.sack.pr
        provisioned = (control_pkey != 0) & ~is_write(kind) & (kind != Kind.ACK)
        endpoint_opcode = Mux(self.endpoint.response, Opcode.ENDPOINT_RESPONSE, Opcode.ENDPOINT_REQUEST)
        return _fill(
            self.headers.bth,
            opcode=self._chosen("opcode", endpoint_opcode),
            pkey=Mux(provisioned, control_pkey, Mux(choice.stranger, STRANGER_PKEY, self.peer.pkey)),
            dest_qp=Mux(choice.endpoint, ENDPOINT_QP, self.peer.remote_qpn),
            ack_request=~choice.reply & ~choice.endpoint & self.request.ack_request,
            rtx=self._chosen("rtx", 0),
            ts=is_write(kind),
            psn=Mux(probing, 0, self._chosen("psn", self.endpoint.id)),
        )

    def _requests(self) -> list:
        headers, request, peer, endpoint = self.headers, self.request, self.peer, self.endpoint
        stamp = {"timestamp": self.now, "ftype": FTYPE_TIMESTAMP}
        ports = Mux(endpoint.op == EndpointOp.EV_PROBE, 0, endpoint.ports)
        return [
            *_fill(headers.meth, rqmsn=request.write.rqmsn, msn=request.msn),
            *_fill(headers.tseth, **stamp),
            *copy_fields(headers.reth, request.write),
            *copy_fields(headers.immdt, request.write),
            *_fill(headers.peth, id=request.psn, spdcid=peer.local_qpn, dpdcid=peer.remote_qpn, **stamp),
            *_fill(headers.erth, op=endpoint.op, ports=ports, **stamp),
        ]

    def _answers(self, timestamp: Value) -> list:
        headers, reply, body, peer = self.headers, self.reply, self.reply.body, self.peer
        port, label = reply.entropy[:16], Mux(peer.ipv6, reply.entropy[16:], Const(0, 16))
        entropy = Mux(self.control.swap_entropy, Cat(label, port), Cat(port, label))
        echo = {"entropy": entropy, "spdcid": peer.remote_qpn, "dpdcid": peer.local_qpn}
        return [
            *copy_fields(headers.aeth, body.ack),
            *copy_fields(headers.seth, body.sack),
            *_fill(headers.seth, cack_psn=reply.psn, **echo),
            *copy_fields(headers.cc_state, body.sack),
            *_fill(headers.neth, reason=body.nack.reason, nack_psn=reply.psn, cc_type=NETH_CC_TYPE, **echo),
            headers.eeth.op.eq(self.endpoint.op),
            *(header.timestamp.eq(timestamp) for header in (headers.cc_state, headers.neth, headers.eeth)),
        ]
