"""The state of an RC sender, and the steps that its handlers share."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.utils import exact_log2

from mrcnic_hw.abi.commands import MAX_TIMEOUT_EXPONENT, QP_CONTEXT, RETRY_FOR_EVER, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rings import STATUS_BITS, Status
from mrcnic_hw.abi.roce import QP_TRANSPORT, RATE_BITS, RNR_TICKS
from mrcnic_hw.congestion import messages
from mrcnic_hw.descriptors import LAP_BITS
from mrcnic_hw.lib.bits import minimum
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.lib.layout import subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.lib.timers import SHORTEST_TIMEOUT_TICKS
from mrcnic_hw.messages import SIZE_BITS, TIME_BITS, Messages
from mrcnic_hw.protocol import MSN_BITS, PSN_BITS

QUEUE_DEPTH = 16
DUE_FRACTION_BITS = 8


def settings_of(config: NicConfig) -> data.StructLayout:
    return data.StructLayout(
        {
            "send_cq": range(config.cqs),
            **subset(QP_CONTEXT, "pmtu_log", "epoch", "entropy", "pausable", "priority"),
            **subset(QP_CONTEXT, "timeout", "retry_linear", "retry_exponential"),
            **subset(QP_TRANSPORT, "port", "ack_packets", "rnr_retry"),
            "cc": messages.cc_bits(config, "rate"),
        }
    )


State = data.StructLayout(
    {
        "status": 2,
        **dict.fromkeys(("acked_psn", "outstanding", "sent", "asked"), PSN_BITS),
        **dict.fromkeys(("acked_msn", "send_msn", "posted_msn"), MSN_BITS),
        "timer_start": TIME_BITS,
        "retries": 6,
        "backoff": 5,
        "rnr_retries": 3,
        "rnr_timer": 5,
        "rate": RATE_BITS,
        "gap": messages.GAP_BITS,
        "due": TIME_BITS + DUE_FRACTION_BITS,
        "lap": LAP_BITS,
        **dict.fromkeys(("phase", "holding", "paced", "blocked", "listed"), 1),
    }
)

_Outline = data.StructLayout({"last_psn": PSN_BITS, "last_size": SIZE_BITS, "status": STATUS_BITS})


class Steps:
    """Each step of docs/roce.md is a method, to be called inside a state of the sender's machine.

    An outline is written before its WQE is posted, and used only afterwards.
    """

    def __init__(self, m: Module, config: NicConfig, owner: Owner, count: wiring.PureInterface) -> None:
        self.m, self.config, self.count = m, config, count
        self.qp, self.state, self.settings = owner.row, owner.state, owner.settings
        state, settings, shared = self.state, self.settings, Messages(config)
        self.ready = state.status == QpState.READY

        m.submodules.outlines = self.outlines = Ram(_Outline, config.qps * config.wqes)
        m.submodules.packets = self.packets = Fifo(shared.routed_packet, QUEUE_DEPTH)
        m.submodules.signals = self.signals = Fifo(messages.signal(config, "rate"), QUEUE_DEPTH)
        m.submodules.retirements = self.retirements = Fifo(shared.retire, QUEUE_DEPTH)
        m.submodules.failures = self.failures = Fifo(shared.qp, config.qps)

        self.time = Signal(TIME_BITS, name="time", reset_less=True)
        self.paused = Signal(name="paused")
        """The QP's priority was paused on its port as the input was taken."""
        self.waking = Signal(name="waking")
        self.outline = self.outlines.read_data
        self.due = state.due[DUE_FRACTION_BITS:]
        longest_wait = state.gap[messages.GAP_FRACTION_BITS - SIZE_BITS :]
        self.early = distance(self.due, self.time + 1) <= longest_wait
        """`due` is to come, and no further off than any packet could put it at the present rate."""
        self.period = Signal(TIME_BITS, name="period")
        """How long the timer runs: the wait after an RNR NAK, or else the timeout."""
        self._outcome = Signal(STATUS_BITS, name="outcome", reset_less=True)

        timeout = (
            SHORTEST_TIMEOUT_TICKS << minimum(settings.timeout + state.backoff, MAX_TIMEOUT_EXPONENT)[:5]
        )
        queues = (self.packets, self.signals, self.retirements, self.failures)
        m.d.comb += [
            self.period.eq(Mux(state.holding, Array(RNR_TICKS)[state.rnr_timer], timeout)),
            *(queue.i.p.qp.eq(self.qp) for queue in queues),
            self.signals.i.p.cc.eq(settings.cc),
            self.retirements.i.p.cq.eq(settings.send_cq),
        ]

    def look_up(self, msn: Value) -> None:
        """`outline` shows that WQE in the next cycle."""
        self.m.d.comb += self.outlines.read_address.eq(Cat(msn[: exact_log2(self.config.wqes)], self.qp))

    def wake(self) -> None:
        self.m.d.comb += self.waking.eq(~self.state.listed)
        self.m.d.sync += self.state.listed.eq(1)

    def signal(self, kind: SignalKind, size: ValueLike = 0) -> None:
        signals = self.signals.i
        self.m.d.comb += [signals.valid.eq(1), signals.p.kind.eq(kind), signals.p.size.eq(size)]

    def go_back(self) -> None:
        state = self.state
        self.m.d.sync += [
            state.sent.eq(0),
            state.asked.eq(0),
            state.send_msn.eq(state.acked_msn),
            state.lap.eq(state.lap + 1),
        ]

    def retire(self, first: Value, end: Value, status: ValueLike) -> None:
        entry = self.retirements.i
        self.m.d.comb += [entry.p.first.eq(first), entry.p.end.eq(end), entry.p.status.eq(status)]
        self.m.d.comb += entry.valid.eq(first != end)

    def flush(self, status: ValueLike) -> None:
        """Retire every WQE that has been fetched."""
        state = self.state
        self.retire(state.acked_msn, state.posted_msn, status)
        self.m.d.sync += [state.acked_msn.eq(state.posted_msn), state.send_msn.eq(state.posted_msn)]

    def fail(self, status: Status | Value) -> None:
        self.m.d.sync += self._outcome.eq(status)
        self.m.next = "FAIL"

    def shared_states(self) -> None:
        m, state, settings = self.m, self.state, self.settings
        with m.State("RETRY"):
            limit = settings.retry_linear + settings.retry_exponential
            with m.If((settings.retry_exponential < RETRY_FOR_EVER) & (state.retries >= limit)):
                self.fail(Status.RETRY_EXCEEDED)
            with m.Else():
                m.d.sync += state.retries.eq(state.retries + ~state.retries.all())
                with m.If((state.retries >= settings.retry_linear) & (state.backoff < MAX_TIMEOUT_EXPONENT)):
                    m.d.sync += state.backoff.eq(state.backoff + 1)
                m.next = "GO_BACK"
        with m.State("GO_BACK"):
            self.go_back()
            self.wake()
            m.next = "IDLE"
        with m.State("FAIL"):
            with m.If(self.ready):
                self.flush(self._outcome)
                m.d.comb += self.failures.i.valid.eq(1)
                cleared = ("outstanding", "sent", "asked", "holding", "paced", "blocked")
                m.d.sync += [state.status.eq(QpState.ERROR), *(state[name].eq(0) for name in cleared)]
            m.next = "IDLE"
