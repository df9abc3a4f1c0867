"""Places each RC QP's requests in order, and answers with ACKs, NAKs and CNPs."""

from mrcnic_hw.abi.commands import QpState
from mrcnic_hw.abi.config import MIN_PMTU
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, Status
from mrcnic_model.engine.ledger import Repeat
from mrcnic_model.engine.responding import ResponderState, Responding
from mrcnic_model.lib.owner import Queue, Sampled, Shared
from mrcnic_model.lib.serial import PSN_MASK, TIME_MASK, before
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Arrival, Command, Placed, Reply
from mrcnic_model.wire import Ack, Cnp, RcOpcode, RcWrite, Reth, Syndrome
from mrcnic_model.wire.roce import RNR_NAK, SEQUENCE_NAK

_ADDRESS_MASK = (1 << 64) - 1
_INNER_OPCODES = (RcOpcode.WRITE_FIRST, RcOpcode.WRITE_MIDDLE)


class ReceiveState(ResponderState):
    """`remaining` bytes of the message belong from `va` on. `notified` says that a CNP has been sent."""

    __slots__ = (
        "dma_len",
        "expected_psn",
        "msn",
        "nak_sent",
        "notified",
        "notified_at",
        "r_key",
        "remaining",
        "va",
    )

    def __init__(self, row: int, context: Fields) -> None:
        super().__init__(row, context)
        self.expected_psn: int = context.receive_psn
        self.msn = self.va = self.r_key = self.dma_len = self.remaining = self.notified_at = 0
        self.nak_sent = self.notified = False

    def rest_of_message(self, opcode: int, write: RcWrite) -> Reth | None:
        """What is left to write from this packet on. None if its opcode or length does not fit."""
        if (write.reth is None) == (self.remaining == 0):
            return None
        rest = write.reth or Reth(self.va, self.r_key, self.remaining)
        pmtu = MIN_PMTU << self.context.pmtu_log
        if opcode in _INNER_OPCODES:
            return rest if len(write.payload) == pmtu < rest.dma_len <= MAX_MESSAGE_BYTES else None
        return rest if len(write.payload) == rest.dma_len <= pmtu else None

    def reply(self, request: Arrival, psn: int, body: Ack | Cnp) -> Reply:
        return Reply(self.row, self.context.epoch, request.port, self.context.entropy, psn & PSN_MASK, body)

    def nak(self, request: Arrival, syndrome: int) -> Reply:
        return self.reply(request, self.expected_psn, Ack(syndrome, self.msn))


class RcResponder(Responding[ReceiveState]):
    KIND = "rc_responder"

    def __init__(self, shared: Shared, entries: Queue) -> None:
        super().__init__(shared, ReceiveState, entries, shared.queues["rc_requester", "failed"])

    def obey(self, state: ReceiveState, command: Command) -> None:
        self._shared.report.update(cack_psn=state.expected_psn - 1 & PSN_MASK, receive_state=state.status)

    def on_request(self, request: Arrival, sampled: Sampled) -> ReceiveState:
        state, psn = self.qps[request.qp], request.packet.bth.psn
        if state.status is not QpState.READY:
            self._counters["rx_not_ready"] += 1
            resent = psn == state.expected_psn or before(psn, state.expected_psn, PSN_MASK)
            if state.status is QpState.ERROR and resent:
                self._ledger.append(Repeat(state.row, request.port, state.context.entropy))
            return state
        if request.marked:
            self._notify(state, request, sampled.time)
        if before(psn, state.expected_psn, PSN_MASK):
            self._counters["rx_duplicates"] += 1
            self._acknowledge(state, request)
        elif psn == state.expected_psn:
            self._validate(state, request)
        elif state.nak_sent:
            self._counters["rx_out_of_sequence"] += 1
        else:
            self._decline(state, request, "rx_out_of_sequence", SEQUENCE_NAK)
        return state

    def _notify(self, state: ReceiveState, request: Arrival, time: int) -> None:
        if not state.notified or time - state.notified_at & TIME_MASK >= self._registers.roce.cnp_ticks:
            state.notified, state.notified_at = True, time
            self._counters["cnps_sent"] += 1
            self._ledger.append(state.reply(request, 0, Cnp()))

    def _validate(self, state: ReceiveState, request: Arrival) -> None:
        write = request.packet.body
        if not isinstance(write, RcWrite) or not (
            rest := state.rest_of_message(request.packet.bth.opcode, write)
        ):
            self._refuse(state, state.nak(request, Syndrome.INVALID_REQUEST))
            return
        address = self._shared.regions.translate(
            rest.r_key, state.context.pd, rest.va, rest.dma_len, remote=True
        )
        if write.payload and address is None:
            self._refuse(state, state.nak(request, Syndrome.REMOTE_ACCESS))
        elif write.imm is not None and state.rqmsn == state.rq_posted:
            self._decline(state, request, "rx_no_receive", RNR_NAK | state.context.rnr_timer)
        elif request.no_buffer:
            self._decline(state, request, "rx_no_buffer", SEQUENCE_NAK)
        else:
            self._accept(state, request, write, rest, address or 0)

    def _accept(
        self, state: ReceiveState, request: Arrival, write: RcWrite, rest: Reth, address: int
    ) -> None:
        bth, length = request.packet.bth, len(write.payload)
        if length:
            access = self._shared.access(request.port, state.row, address, length, write.payload)
            self._ledger.append(Placed(access, state.nak(request, Syndrome.REMOTE_OPERATION)))
        if write.reth:
            state.r_key, state.dma_len = rest.r_key, rest.dma_len
        state.va, state.remaining = rest.va + length & _ADDRESS_MASK, rest.dma_len - length
        state.expected_psn, state.nak_sent = bth.psn + 1 & PSN_MASK, False
        if not state.remaining:
            state.msn = state.msn + 1 & PSN_MASK
        if write.imm is not None:
            self._complete(state, Status.OK, state.dma_len, write.imm)
        if bth.ack_req:
            self._acknowledge(state, request)

    def _acknowledge(self, state: ReceiveState, request: Arrival) -> None:
        self._ledger.append(state.reply(request, state.expected_psn - 1, Ack(Syndrome.ACK, state.msn)))

    def _decline(self, state: ReceiveState, request: Arrival, counter: str, syndrome: int) -> None:
        self._counters[counter] += 1
        state.nak_sent = True
        self._ledger.append(state.nak(request, syndrome))
