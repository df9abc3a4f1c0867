"""Places each RC QP's requests in order, and answers with ACKs, NAKs and CNPs."""

from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_hw.abi.config import MIN_PMTU
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, Event, Status
from mrcnic_model.engine.ledger import Repeat
from mrcnic_model.host.regions import RegionTable
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK, PSN_MASK, TIME_MASK, before
from mrcnic_model.lib.settings import Fields, QpTable
from mrcnic_model.messages import Arrival, Command, Completion, Notice, Placed, Reply, Reset
from mrcnic_model.wire import Ack, Cnp, RcOpcode, RcWrite, Reth, Syndrome
from mrcnic_model.wire.roce import RNR_NAK, SEQUENCE_NAK

_ADDRESS_MASK = (1 << 64) - 1
_INNER_OPCODES = (RcOpcode.WRITE_FIRST, RcOpcode.WRITE_MIDDLE)


class ReceiverState:
    """The fields are those of `docs/roce.md`."""

    __slots__ = (
        *("row", "context", "status", "expected_psn", "msn", "rqmsn", "rq_posted"),
        *("va", "r_key", "dma_len", "remaining", "nak_sent", "notified", "notified_at"),
    )

    def __init__(self, row: int, context: Fields) -> None:
        self.row, self.context = row, context
        self.status = QpState.READY if context.enabled else QpState.RESET
        self.expected_psn: int = context.receive_psn
        self.rqmsn: int = context.receive_rqmsn
        self.rq_posted: int = context.receives_posted
        self.msn = self.va = self.r_key = self.dma_len = self.remaining = self.notified_at = 0
        self.nak_sent = self.notified = False

    def rest_of_message(self, opcode: int, write: RcWrite) -> Reth | None:
        """What is left to write from this packet on. None if its opcode or length does not fit."""
        if (write.reth is None) == (self.remaining == 0):
            return None
        rest, pmtu = (
            write.reth or Reth(self.va, self.r_key, self.remaining),
            MIN_PMTU << self.context.pmtu_log,
        )
        if opcode in _INNER_OPCODES:
            return rest if len(write.payload) == pmtu < rest.dma_len <= MAX_MESSAGE_BYTES else None
        return rest if len(write.payload) == rest.dma_len <= pmtu else None

    def reply(self, request: Arrival, psn: int, body: Ack | Cnp) -> Reply:
        return Reply(self.row, self.context.epoch, request.port, self.context.entropy, psn & PSN_MASK, body)


class RcReceiver(Owner):
    KIND = "rc_receiver"

    def __init__(self, shared: Shared, entries: Queue) -> None:
        super().__init__(shared)
        self.qps = QpTable(ReceiverState)
        self._regions = RegionTable(shared.config.regions)
        self._ledger = entries

    def on_command(self, command: Command, sampled: Sampled) -> ReceiverState | None:
        if command.op is Op.SET_REGION:
            self._regions.load(command.index, command.argument)
            return None
        if command.op is Op.SET_QP:
            self._ledger.append(Reset(command.index))
            return self.qps.load(command.index, command.argument)
        if command.op is Op.FAIL_QP:
            return self.on_failed(command.index, sampled)
        state = self.qps[command.index]
        self._shared.report.update(cack_psn=state.expected_psn - 1 & PSN_MASK, receive_state=state.status)
        return state

    def on_failed(self, qp: int, _: Sampled) -> ReceiverState:
        return self._fail(self.qps[qp], 0)

    on_overflow = on_failed

    def on_unplaced(self, qp: int, _: Sampled) -> ReceiverState:
        return self._fail(self.qps[qp], Syndrome.REMOTE_OPERATION)

    def on_doorbell(self, message: tuple[int, int], _: Sampled) -> ReceiverState:
        qp, posted = message
        state = self.qps[qp]
        if state.status != QpState.RESET:
            state.rq_posted = posted
        if state.status == QpState.ERROR:
            self._flush(state)
        return state

    def on_request(self, request: Arrival, sampled: Sampled) -> ReceiverState:
        state, psn = self.qps[request.qp], request.packet.bth.psn
        if state.status != QpState.READY:
            self._counters["rx_not_ready"] += 1
            resent = psn == state.expected_psn or before(psn, state.expected_psn, PSN_MASK)
            if state.status == QpState.ERROR and resent:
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

    def _notify(self, state: ReceiverState, request: Arrival, time: int) -> None:
        if not state.notified or time - state.notified_at & TIME_MASK >= self._shared.roce.cnp_ticks:
            state.notified, state.notified_at = True, time
            self._counters["cnps_sent"] += 1
            self._ledger.append(state.reply(request, 0, Cnp()))

    def _validate(self, state: ReceiverState, request: Arrival) -> None:
        write = request.packet.body
        if not isinstance(write, RcWrite) or not (
            rest := state.rest_of_message(request.packet.bth.opcode, write)
        ):
            self._refuse(state, request, Syndrome.INVALID_REQUEST)
            return
        address = self._regions.translate(rest.r_key, state.context.pd, rest.va, rest.dma_len, remote=True)
        if write.payload and address is None:
            self._refuse(state, request, Syndrome.REMOTE_ACCESS)
        elif write.imm is not None and state.rqmsn == state.rq_posted:
            self._decline(state, request, "rx_no_receive", RNR_NAK | state.context.rnr_timer)
        elif request.no_buffer:
            self._decline(state, request, "rx_no_buffer", SEQUENCE_NAK)
        else:
            self._accept(state, request, write, rest, address or 0)

    def _accept(
        self, state: ReceiverState, request: Arrival, write: RcWrite, rest: Reth, address: int
    ) -> None:
        bth, length = request.packet.bth, len(write.payload)
        if length:
            access = self._shared.access(request.port, state.row, address, length, write.payload)
            nak = state.reply(request, bth.psn, Ack(Syndrome.REMOTE_OPERATION, state.msn))
            self._ledger.append(Placed(access, nak))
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

    def _acknowledge(self, state: ReceiverState, request: Arrival) -> None:
        self._ledger.append(state.reply(request, state.expected_psn - 1, Ack(Syndrome.ACK, state.msn)))

    def _decline(self, state: ReceiverState, request: Arrival, counter: str, syndrome: int) -> None:
        self._counters[counter] += 1
        state.nak_sent = True
        self._ledger.append(state.reply(request, state.expected_psn, Ack(syndrome, state.msn)))

    def _refuse(self, state: ReceiverState, request: Arrival, syndrome: Syndrome) -> None:
        self._counters["rx_refused"] += 1
        self._ledger.append(state.reply(request, state.expected_psn, Ack(syndrome, state.msn)))
        self._fail(state, syndrome)

    def _fail(self, state: ReceiverState, nak_syndrome: int) -> ReceiverState:
        if state.status == QpState.READY:
            state.status = QpState.ERROR
            self._shared.queues["rc_sender", "failed"].append(state.row)
            self._flush(state)
            self._ledger.append(Notice(Event.QP_FAILED, state.row, nak_syndrome))
        return state

    def _flush(self, state: ReceiverState) -> None:
        while state.rqmsn != state.rq_posted:
            self._complete(state, Status.FLUSHED)

    def _complete(self, state: ReceiverState, status: Status, length: int = 0, immediate: int = 0) -> None:
        cq = state.context.receive_cq % self._config.cqs
        self._ledger.append(Completion(cq, state.row, state.rqmsn, status, True, length, immediate))
        state.rqmsn = state.rqmsn + 1 & MSN_MASK
