"""RC's frames, as RoCEv2 has them."""

from collections.abc import Sequence

from amaranth.hdl import Mux, ValueLike
from amaranth.lib import wiring

from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.roce import ROCE_UDP_PORT
from mrcnic_hw.lanes.format import ByHeader
from mrcnic_hw.lanes.wire.headers import ECN_ECT0, header
from mrcnic_hw.protocol import OPENING, WITH_IMMEDIATE, Operation
from mrcnic_hw.transports.infiniband import HEADERS, OPCODES, BthFormat

RNR_NAK = 0x20
SEQUENCE_NAK = 0x60
_BECN = 0x40
_BODIES = {"reth": OPENING, "immdt": WITH_IMMEDIATE, "aeth": (Operation.ACK,), "cnp": (Operation.CNP,)}


class RcFormat(BthFormat):
    headers = HEADERS | {"cnp": header(_1=128)}
    operations = OPCODES | {Operation.CNP: 0x81}
    admitted = ("000-----", operations[Operation.CNP])
    other_replies = (0x0D, 0x0E, 0x0F, 0x10, 0x12)
    """The responses to reads and atomics, which no requester here asks for."""
    registers = (NIC_REGISTERS["roce"],)
    takes_back = True

    def stack(self, operation: Operation, optional: bool) -> Sequence[str]:
        return ["bth", *(name for name, operations in _BODIES.items() if operation in operations)]

    def udp_port(self, lane: wiring.Component) -> ValueLike:
        return ROCE_UDP_PORT

    def compose(self, lane: wiring.Component) -> ByHeader:
        roce, cnp = lane.roce, lane.choice.operation == Operation.CNP
        dscp = Mux(cnp, roce.cnp_dscp, Mux(lane.choice.reply, roce.ack_dscp, lane.peer.dscp))
        return {
            "envelope": {"dscp": dscp, "ecn": Mux(cnp, 0, ECN_ECT0), "other_udp_length": 0},
            **self.transport_headers(lane, mig_req=roce.mig_req & ~cnp, variant=Mux(cnp, _BECN, 0)),
        }
