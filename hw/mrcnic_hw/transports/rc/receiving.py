"""The state of an RC responder, and what it does with a request."""

from amaranth.hdl import Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, stream, wiring

from mrcnic_hw.abi.commands import QP_CONTEXT, QpState
from mrcnic_hw.abi.config import MIN_PMTU, NicConfig
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES
from mrcnic_hw.abi.roce import QP_TRANSPORT
from mrcnic_hw.engine.responding import STATE, Responding, settings
from mrcnic_hw.host.regions import RegionCheck
from mrcnic_hw.lib.layout import subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import TIME_BITS, EntryKind
from mrcnic_hw.protocol import CLOSING, OPENING, PSN_BITS, WITH_IMMEDIATE, Operation, Syndrome
from mrcnic_hw.transports.rc.headers import RNR_NAK, SEQUENCE_NAK


def settings_of(config: NicConfig) -> data.StructLayout:
    return data.StructLayout(
        settings(config) | subset(QP_CONTEXT, "entropy", "pd") | subset(QP_TRANSPORT, "rnr_timer")
    )


State = data.StructLayout(
    {
        **STATE,
        "expected_psn": PSN_BITS,
        "msn": 24,
        "va": 64,
        **dict.fromkeys(("r_key", "dma_len", "remaining"), 32),
        "nak_sent": 1,
        "notified": 1,
        "notified_at": TIME_BITS,
    }
)


class Receiving(Responding):
    """The states from `REQUEST` on. Unless they say otherwise, an answer names the PSN that is expected."""

    def __init__(self, m: Module, config: NicConfig, owner: Owner, block: wiring.Component) -> None:
        super().__init__(m, config, owner, block)
        m.submodules.check = self.check = RegionCheck(config, 0, length_bits=32, remote=True, borrowed=True)

    def _reply(self, syndrome: ValueLike) -> None:
        self.m.d.sync += self.answer.syndrome.eq(syndrome)
        self.m.next = "REPLY"

    def request_states(self, now: Value, cnp_ticks: Value) -> None:
        """Four cycles, and one more for each completion and reply."""
        m, state, packet, access = self.m, self.state, self.request.packet, self.check.accesses
        write, opens = packet.body.write, packet.operation.matches(*OPENING)
        ahead, fits, notify = Signal(PSN_BITS, reset_less=True), Signal(), Signal()
        m.d.comb += [
            access.p.key.eq(Mux(opens, write.r_key, state.r_key)),
            access.p.va.eq(Mux(opens, write.va, state.va)),
            access.p.length.eq(Mux(opens, write.dma_len, state.remaining)),
            access.p.pd.eq(self.settings.pd),
        ]

        with m.State("REQUEST"):
            left, pmtu = access.p.length, MIN_PMTU << self.settings.pmtu_log
            closing = packet.operation.matches(*CLOSING) & (packet.length == left) & (left <= pmtu)
            inner = packet.operation.matches(Operation.WRITE_FIRST, Operation.WRITE_MIDDLE)
            inner &= (packet.length == pmtu) & (left > pmtu) & (left <= MAX_MESSAGE_BYTES)
            rested = ~state.notified | (distance(now, state.notified_at) >= cnp_ticks)
            m.d.comb += access.valid.eq(1)
            m.d.sync += [
                ahead.eq(packet.psn - state.expected_psn),
                fits.eq((closing | inner) & (opens == (state.remaining == 0))),
                notify.eq(self.ready & packet.marked & rested),
                self.answer.port.eq(self.request.port),
                self.answer.entropy.eq(self.settings.entropy),
                self.answer.psn.eq(state.expected_psn),
                self.answer.msn.eq(state.msn),
                self.answer.syndrome.eq(0),
            ]
            with m.If(access.ready):
                m.next = "NOTIFY"

        with m.State("NOTIFY"):
            with m.If(~notify):
                m.next = "JUDGE"
            with m.Else(), m.If(self.enter(EntryKind.CNP)):
                m.d.comb += self.entries.i.p.body.answer.psn.eq(0)
                m.d.comb += self.count.cnps_sent.eq(1)
                m.d.sync += [state.notified.eq(1), state.notified_at.eq(now)]
                m.next = "JUDGE"

        with m.State("JUDGE"), m.If(self.check.results.valid & self.entries.i.ready):
            self._judge(ahead, fits, self.check.results)

        with m.State("DELIVER"), m.If(self.complete(immediate=write.immediate, length=state.dma_len)):
            m.next = "IDLE"
            with m.If(packet.ack_request):
                self._reply(Syndrome.ACK)

        with m.State("REPLY"), m.If(self.enter(EntryKind.ANSWER)):
            answer = self.entries.i.p.body.answer
            m.d.comb += answer.psn.eq(state.expected_psn - (self.answer.syndrome == Syndrome.ACK))
            m.d.comb += answer.msn.eq(state.msn)
            m.next = "IDLE"

    def _judge(self, ahead: Value, fits: Value, results: stream.Interface) -> None:
        m, state, count, packet = self.m, self.state, self.count, self.request.packet
        verdict, with_immediate = self.verdicts.i.p, packet.operation.matches(*WITH_IMMEDIATE)

        def decline(counter: Value, syndrome: ValueLike) -> None:
            m.d.comb += counter.eq(1)
            m.d.sync += state.nak_sent.eq(1)
            self._reply(syndrome)

        m.d.comb += [results.ready.eq(1), self.verdicts.i.valid.eq(packet.held)]
        m.d.comb += verdict.verdict.address.eq(results.p.address)
        m.next = "IDLE"
        with m.If(~self.ready):
            m.d.comb += count.rx_not_ready.eq(1)
            with m.If((state.status == QpState.ERROR) & (ahead[-1] | (ahead == 0))):
                self.enter(EntryKind.REPEAT)
        with m.Elif(ahead[-1]):
            m.d.comb += count.rx_duplicates.eq(1)
            self._reply(Syndrome.ACK)
        with m.Elif((ahead != 0) & state.nak_sent):
            m.d.comb += count.rx_out_of_sequence.eq(1)
        with m.Elif(ahead != 0):
            decline(count.rx_out_of_sequence, SEQUENCE_NAK)
        with m.Elif(~fits):
            self.refuse(Syndrome.INVALID_REQUEST)
        with m.Elif((packet.length != 0) & ~results.p.passed):
            self.refuse(Syndrome.REMOTE_ACCESS)
        with m.Elif(with_immediate & (state.rqmsn == state.rq_posted)):
            decline(count.rx_no_receive, RNR_NAK | self.settings.rnr_timer)
        with m.Elif(packet.no_buffer):
            decline(count.rx_no_buffer, SEQUENCE_NAK)
        with m.Else():
            self._accept()
            with m.If(with_immediate):
                m.next = "DELIVER"
            with m.Elif(packet.ack_request):
                self._reply(Syndrome.ACK)

    def _accept(self) -> None:
        m, state, packet, access = self.m, self.state, self.request.packet, self.check.accesses.p
        with m.If(packet.held):
            m.d.comb += self.verdicts.i.p.verdict.place.eq(1)
            self.enter(EntryKind.PLACED)
        with m.If(packet.operation.matches(*OPENING)):
            m.d.sync += [state.r_key.eq(access.key), state.dma_len.eq(access.length)]
        m.d.sync += [
            state.va.eq(access.va + packet.length),
            state.remaining.eq(access.length - packet.length),
            state.expected_psn.eq(state.expected_psn + 1),
            state.msn.eq(state.msn + packet.operation.matches(*CLOSING)),
            state.nak_sent.eq(0),
        ]
