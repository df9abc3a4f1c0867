"""What MRC and RC both take from InfiniBand and from its annex on RoCEv2."""

from collections.abc import Mapping, Sequence

from amaranth.hdl import Array, Mux, Value, ValueLike
from amaranth.lib import data, wiring

from mrcnic_hw.lanes.format import ByHeader, Format
from mrcnic_hw.lanes.wire.headers import header
from mrcnic_hw.protocol import Operation

# fmt: off
HEADERS = {
    # InfiniBand reserves `rtx` and `ts` (MRC 6.2.2.1).
    "bth": header(
        opcode=8, _1=1, mig_req=1, pad=2, version=4, pkey=16,
        variant=8, dest_qp=24,
        ack_request=1, _2=1, rtx=1, ts=1, _3=4, psn=24,
    ),
    "reth": header(va=64, r_key=32, dma_len=32),
    "immdt": header(immediate=32),
    "aeth": header(syndrome=8, msn=24),
}
# fmt: on
OPCODES = {
    Operation.WRITE_FIRST: 0x06,
    Operation.WRITE_MIDDLE: 0x07,
    Operation.WRITE_LAST: 0x08,
    Operation.WRITE_LAST_IMMEDIATE: 0x09,
    Operation.WRITE_ONLY: 0x0A,
    Operation.WRITE_ONLY_IMMEDIATE: 0x0B,
    Operation.ACK: 0x11,
}
"""But for the top three bits, which name the transport."""
_VARIANT_FIELDS = {
    "ipv4": ("dscp", "ecn", "hop_limit", "checksum"),
    "ipv6": ("dscp", "ecn", "flow_label", "hop_limit"),
    "udp": ("checksum",),
    "bth": ("variant",),
}


class BthFormat(Format):
    """A BTH, the headers that its opcode calls for, a padded payload and the iCRC."""

    pad = ("bth", "pad")
    polynomial = 0xEDB88320
    variant_fields = _VARIANT_FIELDS
    operations: Mapping[Operation, int]
    """With the opcode of each."""
    admitted: Sequence[str | int]
    """The opcodes that are its own, known or not."""
    other_replies: Sequence[int] = ()

    def identify(self, word: Value) -> tuple[Value, Value]:
        bth = data.View(HEADERS["bth"], word.shift_left(HEADERS["bth"].size - len(word)))
        operation = Mux(bth.opcode.matches(*self.other_replies), Operation.OTHER_REPLY, 0)
        for known, opcode in self.operations.items():
            operation |= Mux(bth.opcode == opcode, known, 0)
        return bth.opcode.matches(*self.admitted) & (bth.version == 0), operation

    def copies(self, packet: data.View) -> ByHeader:
        write = self.namesakes(packet.body.write, "reth", "immdt")
        return self.namesakes(packet, "bth") | write | self.namesakes(packet.body.ack, "aeth")

    def transport_headers(self, lane: wiring.Component, **changes: ValueLike) -> ByHeader:
        """The headers above, with those `changes` to the BTH."""
        opcodes = Array(
            self.operations.get(each, self.operations[Operation.ACK]) for each in sorted(Operation)
        )
        bth = {
            **dict.fromkeys(("mig_req", "variant", "rtx", "ts"), 0),
            "opcode": opcodes[lane.choice.operation],
            "pad": -lane.length[:2],
            "pkey": lane.peer.pkey,
            "dest_qp": lane.peer.remote_qpn,
            "ack_request": lane.chosen.ack_request,
            "psn": lane.chosen.psn,
        }
        write, ack = lane.request.write, lane.reply.body.ack
        return {"bth": bth | changes} | self.namesakes(write, "reth", "immdt") | self.namesakes(ack, "aeth")
