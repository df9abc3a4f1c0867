"""RC's frames, as RoCEv2 has them."""

from mrcnic_hw.abi.roce import ROCE_UDP_PORT
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Arrival, Reply, Request, Role
from mrcnic_model.transports.infiniband import BthFormat, immediate, write_opcode
from mrcnic_model.wire import Bth, Cnp, Ecn, Envelope, Packet, RcOpcode, RcWrite, Reth
from mrcnic_model.wire.roce import BECN, RC_OPCODES, RC_REPLY_OPCODES, RC_WRITE_OPCODES


class RcFormat(BthFormat):
    takes_back = True

    @property
    def udp_port(self) -> int:
        return ROCE_UDP_PORT

    def owns(self, opcode: int) -> bool:
        return opcode in RC_OPCODES

    def is_write(self, opcode: int) -> bool:
        return opcode in RC_WRITE_OPCODES

    def describe(self, arrival: Arrival) -> None:
        if isinstance(body := arrival.packet.body, RcWrite):
            arrival.role, arrival.length = Role.WRITE, len(body.payload)
        elif arrival.packet.bth.opcode in RC_REPLY_OPCODES:
            arrival.role = Role.REPLY

    def request(self, request: Request, envelope: Envelope, context: Fields, time: int) -> Packet:
        wqe, psn = request.wqe, request.psn
        assert wqe, "RC has no probes"
        envelope.ip.dscp, envelope.ip.ecn = context.dscp, Ecn.ECT0
        bth = Bth(write_opcode(wqe, psn), context.remote_qpn, psn, context.pkey, request.ack_request)
        bth.mig_req = self._registers.roce.mig_req
        reth = (
            Reth(wqe.fields.remote_address, wqe.fields.remote_key, wqe.length)
            if psn == wqe.first_psn
            else None
        )
        return Packet(envelope, bth, RcWrite(reth, immediate(wqe, psn), request.payload))

    def reply(self, reply: Reply, envelope: Envelope, context: Fields, time: int) -> Packet:
        roce, bth = self._registers.roce, Bth(RcOpcode.ACK, context.remote_qpn, reply.psn, context.pkey)
        if isinstance(reply.body, Cnp):
            envelope.ip.dscp, bth.opcode, bth.variant = roce.cnp_dscp, RcOpcode.CNP, BECN
        else:
            envelope.ip.dscp, envelope.ip.ecn, bth.mig_req = roce.ack_dscp, Ecn.ECT0, roce.mig_req
        return Packet(envelope, bth, reply.body)
