"""The endpoints that peers may write to, and whether a request may."""

from dataclasses import dataclass
from typing import NamedTuple

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES
from mrcnic_hw.abi.uet import LIFE_BITS, ReturnCode, SesOpcode
from mrcnic_model.lib.serial import PSN_MASK
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Arrival
from mrcnic_model.wire.uet import Headers, UetPacket

from .headers import is_standard


@dataclass(slots=True)
class Resource:
    qp: int
    context: Fields
    life: int
    posted: int
    completed: int


class Verdict(NamedTuple):
    """`last` is the PSN that ends the message. Only a good write has a `resource`, and its `offset`."""

    code: ReturnCode
    last: int
    resource: int | None = None
    offset: int = 0


def _fits(request: Headers, offset: int, length: int, pmtu: int) -> bool:
    rest = request.request_length - offset
    if offset % pmtu or request.som != (offset == 0):
        return False
    return bool(rest == length <= pmtu and (length or request.som) if request.eom else length == pmtu < rest)


class Resources:
    def __init__(self, config: NicConfig) -> None:
        self.listening: dict[int, Resource] = {}
        """By number, lowest first."""
        self._lives = [0] * config.resources

    def load(self, qp: int, context: Fields) -> None:
        listening = {number: each for number, each in self.listening.items() if each.qp != qp}
        if context.enabled and context.listens:
            number = context.resource % len(self._lives)
            life = self._lives[number] = (self._lives[number] + 1) % (1 << LIFE_BITS)
            listening[number] = Resource(qp, context, life, context.receives_posted, context.receive_rqmsn)
        self.listening = dict(sorted(listening.items()))

    def judge(self, arrival: Arrival[UetPacket], pmtu: int) -> Verdict:
        request = arrival.packet.headers
        psn, offset = request.psn & PSN_MASK, request.message_offset
        if not is_standard(request) or request.ver or request.opcode > SesOpcode.WRITE:
            return Verdict(ReturnCode.UNSUPPORTED_OPERATION, psn)
        if request.ie:
            return Verdict(ReturnCode.INITIATOR_ERROR, psn)
        if request.opcode == SesOpcode.NO_OP:
            return Verdict(ReturnCode.OK, psn)
        if request.request_length > MAX_MESSAGE_BYTES:
            return Verdict(ReturnCode.TOO_LONG, psn)
        if not _fits(request, offset, arrival.length, pmtu):
            return Verdict(ReturnCode.UNSUPPORTED_SIZE, psn)
        last = psn + max(request.request_length - offset - 1, 0) // pmtu & PSN_MASK
        code, number = self._find(request)
        if number is not None and request.request_length:
            if request.match_bits >> 32 or arrival.pd != self.listening[number].context.pd:
                return Verdict(ReturnCode.BAD_KEY, last)
            if arrival.bus_address is None:
                return Verdict(ReturnCode.BAD_ADDRESS, last)
        return Verdict(code, last, number, offset)

    def _find(self, request: Headers) -> tuple[ReturnCode, int | None]:
        code = ReturnCode.BAD_JOB
        for number, resource in self.listening.items():
            own = resource.context
            if own.job != request.job_id:
                continue
            if own.pid != request.pid_on_fep:
                code = ReturnCode.BAD_PID if code == ReturnCode.BAD_JOB else code
            elif own.index != request.resource_index:
                code = ReturnCode.BAD_INDEX
            elif own.generation != request.ri_generation:
                return ReturnCode.BAD_GENERATION, None
            else:
                return ReturnCode.OK, number
        return code, None
