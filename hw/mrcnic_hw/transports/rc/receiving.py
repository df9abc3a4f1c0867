"""The state of an RC receiver, and what it does with a request."""

from amaranth.hdl import Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, stream, wiring

from mrcnic_hw.abi.commands import QP_CONTEXT, QpState
from mrcnic_hw.abi.config import MIN_PMTU, NicConfig
from mrcnic_hw.abi.rings import INDEX_BITS, MAX_MESSAGE_BYTES
from mrcnic_hw.abi.roce import QP_TRANSPORT
from mrcnic_hw.host.regions import RegionCheck
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.lib.layout import subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import TIME_BITS, EntryKind, Messages
from mrcnic_hw.protocol import CNP_SYNDROME, PSN_BITS, RC_OPENING, RNR_NAK, SEQUENCE_NAK, RcOpcode, Syndrome

QUEUE_DEPTH = 16

_WITH_IMMEDIATE = (RcOpcode.WRITE_LAST_IMMEDIATE, RcOpcode.WRITE_ONLY_IMMEDIATE)
_CLOSING = (RcOpcode.WRITE_LAST, RcOpcode.WRITE_ONLY, *_WITH_IMMEDIATE)

Settings = data.StructLayout(
    {
        **subset(QP_CONTEXT, "pmtu_log", "receive_cq", "epoch", "entropy", "pd"),
        **subset(QP_TRANSPORT, "rnr_timer"),
    }
)

State = data.StructLayout(
    {
        "status": 2,
        "expected_psn": PSN_BITS,
        "msn": 24,
        "rqmsn": INDEX_BITS,
        "rq_posted": INDEX_BITS,
        "va": 64,
        **dict.fromkeys(("r_key", "dma_len", "remaining"), 32),
        "nak_sent": 1,
        "notified": 1,
        "notified_at": TIME_BITS,
    }
)


class Receiving:
    """The states from `REQUEST` on, and those of failing. A state that enters anything waits for room."""

    def __init__(self, m: Module, config: NicConfig, owner: Owner, count: wiring.PureInterface) -> None:
        self.m, self.count, self.state, self.settings = m, count, owner.state, owner.settings
        self.ready = self.state.status == QpState.READY
        m.submodules.check = self.check = RegionCheck(config, 0, length_bits=32, remote=True)
        m.submodules.entries = self.entries = Fifo(
            Messages(config).entry, max(QUEUE_DEPTH, config.lane_packets)
        )
        m.submodules.verdicts = self.verdicts = Fifo(Messages(config).routed_verdict, QUEUE_DEPTH)
        m.submodules.failures = self.failures = Fifo(Messages(config).qp, config.qps)
        self.syndrome = Signal(8, name="syndrome", reset_less=True)
        m.d.comb += [self.entries.i.p.qp.eq(owner.row), self.failures.i.p.qp.eq(owner.row)]

    def enter(self, kind: EntryKind) -> Value:
        """Offer the ledger an entry, and return whether it is taken in this cycle."""
        self.m.d.comb += [self.entries.i.valid.eq(1), self.entries.i.p.kind.eq(kind)]
        return self.entries.i.ready

    def _answer(self, kind: EntryKind, port: ValueLike, psn: ValueLike, syndrome: ValueLike) -> Value:
        answer = self.entries.i.p.body.answer
        self.m.d.comb += [
            *(answer[name].eq(self.settings[name]) for name in ("entropy", "epoch")),
            answer.port.eq(port),
            answer.psn.eq(psn),
            answer.msn.eq(self.state.msn),
            answer.syndrome.eq(syndrome),
        ]
        return self.enter(kind)

    def _complete(self, **fields: ValueLike) -> Value:
        m, body = self.m, self.entries.i.p.body.completion
        m.d.comb += [body.cq.eq(self.settings.receive_cq), body.index.eq(self.state.rqmsn)]
        m.d.comb += [body[name].eq(value) for name, value in fields.items()]
        m.d.sync += self.state.rqmsn.eq(self.state.rqmsn + self.entries.i.ready)
        return self.enter(EntryKind.COMPLETION)

    def _reply(self, syndrome: ValueLike) -> None:
        self.m.d.sync += self.syndrome.eq(syndrome)
        self.m.next = "REPLY"

    def request_states(self, request: data.View, now: Value, cnp_ticks: Value) -> None:
        """Four cycles, and one more for each completion and reply."""
        m, state, packet, access = self.m, self.state, request.packet, self.check.accesses
        write, opens = packet.body.write, packet.opcode.matches(*RC_OPENING)
        ahead, fits, notify = Signal(PSN_BITS, reset_less=True), Signal(), Signal()
        m.d.comb += [
            access.p.key.eq(Mux(opens, write.r_key, state.r_key)),
            access.p.va.eq(Mux(opens, write.va, state.va)),
            access.p.length.eq(Mux(opens, write.dma_len, state.remaining)),
            access.p.pd.eq(self.settings.pd),
        ]

        with m.State("REQUEST"):
            left, pmtu = access.p.length, MIN_PMTU << self.settings.pmtu_log
            closing = packet.opcode.matches(*_CLOSING) & (packet.length == left) & (left <= pmtu)
            inner = packet.opcode.matches(RcOpcode.WRITE_FIRST, RcOpcode.WRITE_MIDDLE)
            inner &= (packet.length == pmtu) & (left > pmtu) & (left <= MAX_MESSAGE_BYTES)
            rested = ~state.notified | (distance(now, state.notified_at) >= cnp_ticks)
            m.d.comb += access.valid.eq(1)
            m.d.sync += [
                ahead.eq(packet.psn - state.expected_psn),
                fits.eq((closing | inner) & (opens == (state.remaining == 0))),
                notify.eq(self.ready & packet.marked & rested),
            ]
            with m.If(access.ready):
                m.next = "NOTIFY"

        with m.State("NOTIFY"):
            with m.If(~notify):
                m.next = "JUDGE"
            with m.Else(), m.If(self._answer(EntryKind.ANSWER, request.port, 0, CNP_SYNDROME)):
                m.d.comb += self.count.cnps_sent.eq(1)
                m.d.sync += [state.notified.eq(1), state.notified_at.eq(now)]
                m.next = "JUDGE"

        with m.State("JUDGE"), m.If(self.check.results.valid & self.entries.i.ready & self.verdicts.i.ready):
            self._judge(request, ahead, fits, self.check.results)

        with m.State("DELIVER"), m.If(self._complete(immediate=write.immediate, length=state.dma_len)):
            m.next = "IDLE"
            with m.If(packet.ack_request):
                self._reply(Syndrome.ACK)

        with m.State("REPLY"):
            psn = state.expected_psn - (self.syndrome == Syndrome.ACK)
            with m.If(self._answer(EntryKind.ANSWER, request.port, psn, self.syndrome)):
                m.next = "IDLE"
                with m.If(self.syndrome > SEQUENCE_NAK):
                    m.d.comb += self.count.rx_refused.eq(1)
                    m.next = "FAIL"

    def _judge(self, request: data.View, ahead: Value, fits: Value, results: stream.Interface) -> None:
        m, state, count, packet = self.m, self.state, self.count, request.packet
        verdict, with_immediate = self.verdicts.i.p, packet.opcode.matches(*_WITH_IMMEDIATE)

        def decline(counter: Value, syndrome: ValueLike) -> None:
            m.d.comb += counter.eq(1)
            m.d.sync += state.nak_sent.eq(1)
            self._reply(syndrome)

        m.d.comb += [results.ready.eq(1), self.verdicts.i.valid.eq(packet.held)]
        m.d.comb += [verdict.port.eq(request.port), verdict.verdict.address.eq(results.p.address)]
        m.next = "IDLE"
        with m.If(~self.ready):
            m.d.comb += count.rx_not_ready.eq(1)
            with m.If((state.status == QpState.ERROR) & (ahead[-1] | (ahead == 0))):
                self._answer(EntryKind.REPEAT, request.port, packet.psn, 0)
        with m.Elif(ahead[-1]):
            m.d.comb += count.rx_duplicates.eq(1)
            self._reply(Syndrome.ACK)
        with m.Elif((ahead != 0) & state.nak_sent):
            m.d.comb += count.rx_out_of_sequence.eq(1)
        with m.Elif(ahead != 0):
            decline(count.rx_out_of_sequence, SEQUENCE_NAK)
        with m.Elif(~fits):
            self._reply(Syndrome.INVALID_REQUEST)
        with m.Elif((packet.length != 0) & ~results.p.passed):
            self._reply(Syndrome.REMOTE_ACCESS)
        with m.Elif(with_immediate & (state.rqmsn == state.rq_posted)):
            decline(count.rx_no_receive, RNR_NAK | self.settings.rnr_timer)
        with m.Elif(packet.no_buffer):
            decline(count.rx_no_buffer, SEQUENCE_NAK)
        with m.Else():
            self._accept(request)
            with m.If(with_immediate):
                m.next = "DELIVER"
            with m.Elif(packet.ack_request):
                self._reply(Syndrome.ACK)

    def _accept(self, request: data.View) -> None:
        m, state, packet, access = self.m, self.state, request.packet, self.check.accesses.p
        with m.If(packet.held):
            m.d.comb += self.verdicts.i.p.verdict.place.eq(1)
            self._answer(EntryKind.PLACED, request.port, packet.psn, 0)
        with m.If(packet.opcode.matches(*RC_OPENING)):
            m.d.sync += [state.r_key.eq(access.key), state.dma_len.eq(access.length)]
        m.d.sync += [
            state.va.eq(access.va + packet.length),
            state.remaining.eq(access.length - packet.length),
            state.expected_psn.eq(state.expected_psn + 1),
            state.msn.eq(state.msn + packet.opcode.matches(*_CLOSING)),
            state.nak_sent.eq(0),
        ]

    def error_states(self) -> None:
        m, state, failing = self.m, self.state, Signal(name="failing")
        for name, syndrome in {"FAILED": 0, "OVERFLOW": 0, "UNPLACED": Syndrome.REMOTE_OPERATION}.items():
            with m.State(name):
                m.d.sync += self.syndrome.eq(syndrome)
                m.next = "FAIL"
        with m.State("FAIL"):
            m.next = "IDLE"
            with m.If(self.ready):
                m.d.comb += self.failures.i.valid.eq(1)
                m.d.sync += [state.status.eq(QpState.ERROR), failing.eq(1)]
                m.next = "FLUSH"
        with m.State("FLUSH"):
            with m.If(state.rqmsn != state.rq_posted):
                self._complete(flushed=1)
            with m.Elif(~failing):
                m.next = "IDLE"
            with m.Else(), m.If(self._answer(EntryKind.FAILED, 0, 0, self.syndrome)):
                m.d.sync += failing.eq(0)
                m.next = "IDLE"
