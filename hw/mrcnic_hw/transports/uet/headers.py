"""Ultra Ethernet's frames: a PDS header, a SES header, an unpadded payload and the CRC-32C."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Const, Module, Mux, Value, ValueLike
from amaranth.lib import data, wiring

from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.uet import Control, NextHeader, PdsType, SesOpcode
from mrcnic_hw.lanes.format import ByHeader, Format
from mrcnic_hw.lanes.wire.fields import Fields
from mrcnic_hw.lanes.wire.headers import ECN_ECT0, NETWORK, header
from mrcnic_hw.protocol import CLOSING, OPENING, WRITES, Operation

REQUESTS = (PdsType.RUD_REQUEST, PdsType.ROD_REQUEST, PdsType.RUD_CC_REQUEST, PdsType.ROD_CC_REQUEST)
_WITHOUT_CONTEXT = (PdsType.RUDI_REQUEST, PdsType.RUDI_RESPONSE, PdsType.UUD_REQUEST)
_TO_THE_INITIATOR = (Control.CLEAR_REQUEST, Control.CLOSE_REQUEST, Control.CREDIT)

RequestFlags = header(_1=1, ordered=1, retx=1, ar=1, syn=1, _2=2)
"""Of a control packet too, which alone has `ordered`."""
AckFlags = header(_1=1, m=1, retx=1, p=1, req=2, _2=1)
NackFlags = header(_1=1, m=1, retx=1, nt=1, _2=3)
Detail = header(version=2, dc=1, ie=1, rel=1, hd=1, eom=1, som=1)
"""The second byte of a SES request."""

# fmt: off
_HEADERS = {
    # Requests, control packets, ACKs and NACKs all start alike.
    "pds": header(kind=5, next_header=4, flags=7, offset=16, psn=32, spdcid=16, dpdcid=16),
    "pds_word": header(word=32),
    "pds_cc": header(
        cc_type=4, _1=4, mpr=8, sack_offset=16, bitmap=64,
        service_time=16, restore_cwnd=1, rcv_cwnd_pen=7, rcvd_bytes=24, ooo_count=16,
    ),
    "ses": header(
        _1=2, opcode=6, detail=8, message_id=16, generation=8, job=24, _2=4, pid=12, _3=4, index=12,
        buffer_offset=64, word=32, key_high=32, key=32, immediate_high=32, immediate=32, length=32,
    ),
    "ses_response": header(_1=2, opcode=6, detail=8, message_id=16, generation=8, job=24, length=32),
}
# fmt: on
_STACKS = {
    Operation.OTHER_REQUEST: ("pds_word?",),
    Operation.ACK: ("ses_response?",),
    Operation.SACK: ("pds_cc", "ses_response?"),
    **dict.fromkeys((Operation.NACK, Operation.PROBE, Operation.OTHER_REPLY), ("pds_word",)),
    **dict.fromkeys(WRITES, ("pds_word?", "ses")),
}
"""What follows `pds`. A question mark says which is optional."""


def _first_word(word: Value) -> data.View:
    return data.View(_HEADERS["pds"], word.shift_left(_HEADERS["pds"].size - len(word)))


def _packed(layout: data.StructLayout, **fields: ValueLike) -> Value:
    """Those of one bit may be given wider."""
    parts = ((Value.cast(fields.get(name, 0)), field.width) for name, field in layout)
    return Cat(Cat(value, Const(0, width))[:width] for value, width in parts)


class UetFormat(Format):
    """Every control packet is a `PROBE`, or if it is for an initiator an `OTHER_REPLY`.

    A reply that is sent as a `PROBE` is a grant of credit, with its payload in `cack_psn`.
    A request that is sent as an `ACK` answers a close request.

    A request with the standard header is received as a `WRITE_MIDDLE`, whatever its opcode and flags.
    """

    headers = _HEADERS
    operations = (*WRITES, Operation.ACK, Operation.SACK, Operation.NACK, Operation.PROBE)
    registers = (NIC_REGISTERS["uet"],)
    pad, native, polynomial = None, True, 0x82F63B78
    trimmed_from = "ses"

    def stack(self, operation: Operation, optional: bool) -> Sequence[str]:
        names = _STACKS.get(operation, ())
        return ["pds", *(name.rstrip("?") for name in names if optional or not name.endswith("?"))]

    def identify(self, word: Value) -> tuple[Value, Value]:
        pds = _first_word(word)
        request, control = pds.kind.matches(*REQUESTS), pds.kind == PdsType.CONTROL
        answering = pds.next_header.matches(*_TO_THE_INITIATOR)
        operation = Mux(request & (pds.next_header == NextHeader.REQUEST), Operation.WRITE_MIDDLE, 0)
        operation |= Mux(control, Mux(answering, Operation.OTHER_REPLY, Operation.PROBE), 0)
        replies = {PdsType.ACK: Operation.ACK, PdsType.ACK_CC: Operation.SACK, PdsType.NACK: Operation.NACK}
        for kind, reply in replies.items():
            operation |= Mux(pds.kind == kind, reply, 0)
        return request | control | pds.kind.matches(*replies, *_WITHOUT_CONTEXT), operation

    def implies_option(self, word: Value) -> Value:
        pds = _first_word(word)
        return Mux(
            pds.kind.matches(PdsType.ACK, PdsType.ACK_CC),
            has_response(pds),
            pds.kind.matches(PdsType.RUD_CC_REQUEST, PdsType.ROD_CC_REQUEST),
        )

    def udp_port(self, lane: wiring.Component) -> ValueLike:
        return lane.uet.udp_port

    def protocol(self, lane: wiring.Component) -> ValueLike:
        return lane.uet.protocol

    def crc_low_first(self, lane: wiring.Component) -> ValueLike:
        return lane.uet.crc_low_first

    def copies(self, packet: data.View) -> ByHeader:
        band, write = packet.band, packet.body.write
        own = self.namesakes(band, "pds", "pds_word", "ses")
        own["ses"] |= {"message_id": write.rqmsn, "buffer_offset": write.va, "key": write.r_key}
        own["ses"] |= {"immediate": write.immediate, "length": write.dma_len}
        state = self.namesakes(packet.body.sack, "pds_cc")["pds_cc"]
        state |= {"cc_type": band.cc_type, "ooo_count": band.ooo_count, "service_time": packet.timestamp}
        return {**own, "pds_cc": state, "ses_response": {"detail": band.detail}}

    def describe(self, m: Module, fields: Fields, parsed: data.View, packet: data.View) -> None:
        fields.capture(parsed.band.mac, "ethernet", "source")
        fields.capture(parsed.band.size, "ipv6", "length")
        for length in fields.passing("ipv4", "length"):
            m.d.sync += parsed.band.size.eq(length - NETWORK["ipv4"].size // 8)
        for dpdcid in fields.passing("pds", "dpdcid"):
            m.d.sync += parsed.dest_qp.eq(dpdcid)
        fields.capture(parsed.psn, "pds", "psn")
        if "credit" in parsed.shape().members:
            fields.capture(parsed.credit, "pds_word", "word")
        for flags in map(RequestFlags, fields.passing("pds", "flags")):
            m.d.sync += [parsed.rtx.eq(flags.retx), parsed.ack_request.eq(flags.ar)]
        # A refusal echoes these, so a request that lacks them must not have those of the frame before.
        echoed = (parsed.band.job, parsed.band.generation, parsed.body.write.rqmsn, parsed.body.write.dma_len)
        for kind, following in zip(
            *(fields.pieces("pds", name) for name in ("kind", "next_header")), strict=True
        ):
            with m.If(kind.there & kind.value.matches(*REQUESTS) & (following.value != NextHeader.REQUEST)):
                m.d.sync += [field.eq(0) for field in echoed]

    def compose(self, lane: wiring.Component) -> ByHeader:
        dscp, request, answer, replying = lane.dscp, lane.request, lane.reply.band, lane.choice.reply
        write = lane.choice.operation.matches(*WRITES)
        of_write = Mux(request.rtx, dscp.retransmit, Mux(lane.peer.trimmable, dscp.trimmable, dscp.no_trim))
        probe = ~replying & (request.band.control == Control.PROBE)
        requested, answered = _request(lane), _answer(lane)
        sack = self.namesakes(lane.reply.body.sack, "pds_cc")["pds_cc"]
        response = self.namesakes(answer.response, "ses_response")["ses_response"]
        optional, word = replying & answer.responds, Mux(replying, 0, request.band.word)
        if "asks_credit" in request.shape().members:
            asks, grants = write & request.asks_credit, lane.choice.operation == Operation.PROBE
            optional |= asks
            word = Mux(
                replying, Mux(grants, answer.cack_psn, 0), Mux(write, request.wanted, request.band.word)
            )
            requested["kind"] = Mux(asks, PdsType.RUD_CC_REQUEST, requested["kind"])
            grant = {"kind": PdsType.CONTROL, "next_header": Control.CREDIT, "psn": 0}
            answered |= {name: Mux(grants, value, answered[name]) for name, value in grant.items()}
        return {
            "form": {"native": lane.uet.native, "optional": optional},
            "envelope": {
                "dscp": Mux(write, of_write, Mux(probe, dscp.trimmable, dscp.control)),
                "ecn": Mux(write, ECN_ECT0, 0),
                "other_udp_length": 0,
            },
            "pds": {name: Mux(replying, answered[name], requested[name]) for name in requested},
            "pds_word": {"word": word},
            "pds_cc": {**sack, "service_time": lane.chosen.timestamp},
            "ses": _write(lane),
            "ses_response": {**response, "detail": answer.response.code, "length": answer.length},
        }


def has_response(pds: data.View) -> Value:
    """Of an ACK. Both kinds of response start alike."""
    return pds.next_header.matches(NextHeader.RESPONSE, NextHeader.RESPONSE_WITH_DATA)


def _request(lane: wiring.Component) -> dict[str, ValueLike]:
    request, band = lane.request, lane.request.band
    control = lane.choice.operation.matches(Operation.PROBE, Operation.ACK)
    return {
        "kind": Mux(control, Mux(band.acknowledges, PdsType.ACK, PdsType.CONTROL), PdsType.RUD_REQUEST),
        "next_header": Mux(control, band.control, NextHeader.REQUEST),
        "flags": _packed(RequestFlags, retx=request.rtx, ar=request.ack_request, syn=band.syn),
        **{name: band[name] for name in ("offset", "psn", "spdcid", "dpdcid")},
    }


def _answer(lane: wiring.Component) -> dict[str, ValueLike]:
    reply, band, sack, operation = lane.reply, lane.reply.band, lane.reply.body.sack, lane.choice.operation
    nack, echo = operation == Operation.NACK, {"m": band.marked, "retx": reply.rtx}
    return {
        "kind": Mux(nack, PdsType.NACK, Mux(operation == Operation.SACK, PdsType.ACK_CC, PdsType.ACK)),
        "next_header": Mux(band.responds & ~nack, NextHeader.RESPONSE, NextHeader.NONE),
        "flags": Mux(
            nack,
            _packed(NackFlags, nt=band.of_no_context, **echo),
            _packed(AckFlags, p=sack.pr, req=band.asks, **echo),
        ),
        "offset": Mux(nack, reply.body.nack.reason.shift_left(8), sack.ack_psn_offset),
        "psn": Mux(nack, band.psn, band.cack_psn),
        **{name: band[name] for name in ("spdcid", "dpdcid")},
    }


def _write(lane: wiring.Component) -> dict[str, ValueLike]:
    """A message's first packet has the header data where each other has its length and offset."""
    request, band, operation = lane.request, lane.request.band, lane.choice.operation
    write, destination, first = request.write, request.destination, operation.matches(*OPENING)
    with_data = first & request.with_immediate
    flags = {"dc": band.delivery_complete, "rel": band.relative, "eom": operation.matches(*CLOSING)}
    return {
        "opcode": SesOpcode.WRITE,
        "detail": _packed(Detail, som=first, hd=with_data, **flags),
        "message_id": request.msn,
        **{name: destination[name] for name in ("generation", "pid", "index", "key_high")},
        "job": band.job,
        "buffer_offset": write.va,
        "word": band.word,
        "key": write.r_key,
        "immediate_high": Mux(first, Mux(with_data, destination.immediate_high, 0), request.length),
        "immediate": Mux(with_data, write.immediate, request.offset),
        "length": write.dma_len,
    }
