"""What every transport's requester does alike: its streams, the send ring, retries and failing."""

from collections.abc import Callable, Iterable

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal, Value, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import MAX_TIMEOUT_EXPONENT, QP_CONTEXT, RETRY_FOR_EVER, Op, QpState
from mrcnic_hw.abi.config import MIN_PMTU, NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.congestion import messages as congestion
from mrcnic_hw.host.slots import add_links
from mrcnic_hw.lib.bits import minimum
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import Named, copy_fields, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.timers import Timers
from mrcnic_hw.messages import SIZE_BITS, STATUS, TIME_BITS, Command, Messages, argument
from mrcnic_hw.protocol import MSN_BITS, NOMINAL_HEADER_BYTES, PSN_BITS, WRITE_OVERHEAD_BYTES, Syndrome

QUEUE_DEPTH = 16
NEARLY_FULL = QUEUE_DEPTH - 5
"""Leaves room for what the handler under way and the next can add."""

_MSNS = ("acked_msn", "send_msn", "posted_msn")
_REPORTED = ("next_psn", "send_state", "retries", "cwnd", "listed", "inflight", "outstanding", "resends")
_STATE = {
    "status": Named(QpState),
    "timer_start": TIME_BITS,
    "retries": 6,
    "backoff": 5,
    "listed": 1,
    "faulty": 1,
}
_Summary = data.StructLayout({"last_psn": PSN_BITS, "last_size": SIZE_BITS, "status": STATUS, "signaled": 1})
NAK_STATUS = {
    Syndrome.INVALID_REQUEST: Status.REMOTE_INVALID_REQUEST,
    Syndrome.REMOTE_ACCESS: Status.REMOTE_ACCESS_ERROR,
    Syndrome.REMOTE_OPERATION: Status.REMOTE_OPERATION_ERROR,
}


def state_with(config: NicConfig, own: dict[str, ShapeLike]) -> data.StructLayout:
    """`send_slot` is that of `send_msn`, if it is posted; `acked_slot` that of `acked_msn`, if `anchored`."""
    slots = dict.fromkeys(("acked_slot", "send_slot"), range(config.wqe_slots)) | {"anchored": 1}
    return data.StructLayout(_STATE | dict.fromkeys(_MSNS, MSN_BITS) | slots | own)


def settings_with(config: NicConfig, enforces: str, own: dict[str, int]) -> data.StructLayout:
    common = subset(QP_CONTEXT, "pmtu_log", "epoch", "timeout", "retry_linear", "retry_exponential")
    return data.StructLayout(
        {"send_cq": range(config.cqs), "cc": congestion.cc_bits(config, enforces)} | common | own
    )


def members(config: NicConfig, enforces: str) -> dict[str, wiring.Member]:
    """A requester's streams. `failed` and `failures` are the QPs that its responder and it have failed.

    `summaries` has each fetched WQE before it is `posted`. `signals` and `answers` lead to its controllers.
    """
    messages = Messages(config)
    return {
        "enabled": In(1),
        "time": In(TIME_BITS),
        "command": In(stream.Signature(Command)),
        "failed": In(stream.Signature(messages.qp)),
        "summaries": In(stream.Signature(messages.summary, always_ready=True)),
        "posted": In(stream.Signature(messages.posted)),
        "replies": In(stream.Signature(messages.received_reply)),
        "answers": In(stream.Signature(congestion.answer(config, enforces))),
        "signals": Out(stream.Signature(congestion.signal(config, enforces))),
        "retirements": Out(stream.Signature(messages.retire)),
        "failures": Out(stream.Signature(messages.failure)),
        "report": Out(data.StructLayout(subset(NIC_REGISTERS["report"], *_REPORTED, *_MSNS))),
        "busy": Out(1),
    }


class Requesting:
    """The queues and steps of a `block` with those members, whose `owner` has such a state and settings.

    Each step is to be called inside a state of the block's machine. An input is taken only when every queue,
    the subclass's `own_queues` too, has room for what it may cause, so no handler waits. A summary is written
    before its WQE is posted, and used only afterwards.
    """

    def __init__(
        self, m: Module, config: NicConfig, owner: Owner, block: wiring.Component, *own_queues: Fifo
    ) -> None:
        self.m, self.config, self.owner, self.block, self.count = m, config, owner, block, block.count
        self.qp, self.state, self.settings = owner.row, owner.state, owner.settings
        state, settings, messages = self.state, self.settings, Messages(config)
        m.submodules.summaries = self._summaries = Ram(_Summary, config.wqe_slots)
        self._links = add_links(m, config, block.summaries)
        m.submodules.signals = self.signals = Fifo(block.signals.payload.shape(), QUEUE_DEPTH)
        m.submodules.retirements = self.retirements = Fifo(messages.retire, QUEUE_DEPTH)
        m.submodules.failures = self._failures = Fifo(messages.failure, config.qps)

        self.ready, self.summary = state.status == QpState.READY, self._summaries.read_data
        self.following = self._links.read_data
        """Beside `summary`: the slot of the QP's next WQE, if that is posted."""
        self.full_size = (MIN_PMTU << settings.pmtu_log) | WRITE_OVERHEAD_BYTES + NOMINAL_HEADER_BYTES
        self.time = Signal(TIME_BITS, name="time", reset_less=True)
        self.outcome = Signal(STATUS, name="outcome", reset_less=True)
        """The status with which the state `FAIL` fails the QP."""
        self.exhausted = Signal(name="exhausted", reset_less=True)
        """No retry is left, from a handler's second cycle on."""
        self.exponent, self.waking = Signal(5, name="exponent"), Signal(name="waking")
        self._has_room, self._quick = Signal(name="has_room"), False

        self.command = owner.offer_command(block.command, when=self._has_room)
        self.context = argument(self.command, QP_CONTEXT)
        self.answer = owner.offer("answer", block.answers, block.answers.p.qp)
        self._posted, self.reply = self.offer("posted", block.posted), self.offer("reply", block.replies)
        self.offer("failed", block.failed)
        self.installed = owner.install(m, self.context, when=self.command.op == Op.SET_QP)
        m.d.comb += [
            self._summaries.write_enable.eq(block.summaries.valid),
            self._summaries.write_address.eq(block.summaries.p.slot),
            *copy_fields(self._summaries.write_data, block.summaries.payload),
            *forward(self.signals.o, block.signals),
            *forward(self.retirements.o, block.retirements),
            *forward(self._failures.o, block.failures),
            *(queue.i.p.qp.eq(self.qp) for queue in (self.signals, self.retirements, self._failures)),
            self.signals.i.p.cc.eq(settings.cc),
            self.retirements.i.p.cq.eq(settings.send_cq),
            self.retirements.i.p.first.eq(state.acked_msn),
            self.retirements.i.p.anchored.eq(state.anchored),
            self.retirements.i.p.slot.eq(state.acked_slot),
            self.exponent.eq(minimum(settings.timeout + state.backoff, MAX_TIMEOUT_EXPONENT)),
            owner.tap.data.time.eq(block.time),
            owner.tap.data.qp.eq(owner.next_row),
        ]
        queues = *own_queues, self.signals, self.retirements
        limit = settings.retry_linear + settings.retry_exponential
        m.d.sync += self._has_room.eq(Cat(queue.level < NEARLY_FULL for queue in queues).all())
        with m.If(owner.taking):
            m.d.sync += self.time.eq(block.time)
        with m.If(owner.busy):
            m.d.sync += self.exhausted.eq(
                (settings.retry_exponential < RETRY_FOR_EVER) & (state.retries >= limit)
            )

    def offer(self, name: str, source: stream.Interface, *, when: ValueLike = 1) -> data.View:
        """Give the owner an input about a QP."""
        return self.owner.offer(name, source, source.p.qp, when=self._has_room & when)

    def add_timers(self, alarm_bits: int, holds: int = 0, *, when: ValueLike = 1) -> Timers:
        """They make the input `timer`. The caller drives the rest of `updates`."""
        self.m.submodules.timers = timers = Timers(self.config.qps, alarm_bits, holds)
        self.offer("timer", timers.visits, when=when)
        self.m.d.comb += [
            timers.enabled.eq(self.block.enabled),
            timers.time.eq(self.block.time),
            timers.updates.valid.eq(self.owner.storing),
            timers.updates.p.qp.eq(self.qp),
            timers.updates.p.start.eq(self.state.timer_start),
            timers.updates.p.exponent.eq(self.exponent),
        ]
        return timers

    def read_summary(self, slot: Value) -> None:
        """`summary` and `following` show that WQE in the next cycle."""
        self.m.d.comb += [self._summaries.read_address.eq(slot), self._links.read_address.eq(slot)]

    def start(self, **fields: ValueLike) -> None:
        """For `SET_QP`. Other fields of the state start at 0."""
        status = Mux(self.context.enabled, QpState.READY, QpState.RESET)
        fields |= {"status": status, **dict.fromkeys(_MSNS, self.context.send_msn)}
        self.m.d.sync += [self.state.eq(0), *(self.state[name].eq(value) for name, value in fields.items())]

    def show(self, **fields: ValueLike) -> None:
        """For `QUERY_QP`: those fields of `report`, and all that the state has by the same name."""
        report = self.block.report
        self.m.d.sync += [*copy_fields(report, self.state), report.send_state.eq(self.state.status)]
        self.m.d.sync += [report[name].eq(value) for name, value in fields.items()]

    def quick(self, handler: Callable[[], None]) -> Callable[[], None]:
        """As one of the owner's quick handlers. It must keep to `change`, `go` and `wake`."""

        def build() -> None:
            self._quick = True
            handler()
            self._quick = False

        return build

    def change(self, **fields: ValueLike) -> None:
        domain, row = ("comb", self.owner.updated) if self._quick else ("sync", self.state)
        self.m.d[domain] += [row[name].eq(value) for name, value in fields.items()]

    def go(self, state: str) -> None:
        if self._quick:
            self.owner.divert(self.m, state)
        else:
            self.m.next = state

    def wake(self) -> None:
        """The subclass queues the QP for a turn if `waking`."""
        self.m.d.comb += self.waking.eq(~self.state.listed)
        self.change(listed=1)

    def count_retry(self) -> None:
        with self.m.If(~self.state.retries.all()):
            self.m.d.sync += self.state.retries.eq(self.state.retries + 1)

    def lengthen_timeout(self) -> None:
        """Once a retry has been counted, and if the linear ones are spent (MRC 7.4.2)."""
        state = self.state
        with self.m.If((state.retries > self.settings.retry_linear) & (state.backoff < MAX_TIMEOUT_EXPONENT)):
            self.m.d.sync += state.backoff.eq(state.backoff + 1)

    def retire(self, end: Value, status: ValueLike, *, any_left: Value) -> None:
        """`any_left` says that `end` is not `acked_msn`."""
        entry = self.retirements.i
        self.m.d.comb += [entry.valid.eq(any_left), entry.p.end.eq(end), entry.p.status.eq(status)]
        self.m.d.sync += [
            self.state.acked_msn.eq(end),
            self.state.anchored.eq(self.state.anchored & ~any_left),
        ]

    def fail(self, status: Status | Value) -> None:
        self.m.d.sync += self.outcome.eq(status)
        self.m.next = "FAIL"

    def fatal_naks(self) -> None:
        """The last cases of a `Switch` on an ACK's syndrome."""
        for nak, status in NAK_STATUS.items():
            with self.m.Case(nak):
                self.fail(status)
        with self.m.Default():
            self.fail(Status.BAD_RESPONSE)

    def take_posted(self) -> None:
        m, state, posted = self.m, self.state, self._posted
        self.change(posted_msn=posted.index, faulty=posted.faulty)
        m.d.sync += self.outcome.eq(Status.FLUSHED)
        with m.If(state.send_msn == state.posted_msn):
            self.change(send_slot=posted.slot)
        with m.If(state.acked_msn == state.posted_msn):
            self.change(acked_slot=posted.slot, anchored=1)
        with m.If(self.ready):
            self.wake()
        with m.Elif(state.status == QpState.ERROR):
            self.go("FLUSH")

    def ring_states(self, cleared: Iterable[str]) -> None:
        """Those of `failed`, flushing and failing, which also clears those fields of the state."""
        m, state = self.m, self.state

        def flush() -> None:
            self.retire(state.posted_msn, self.outcome, any_left=state.posted_msn != state.acked_msn)
            m.d.sync += state.send_msn.eq(state.posted_msn)

        with m.State("FAILED"):
            self.fail(Status.FLUSHED)
        with m.State("FLUSH"):
            flush()
            m.next = "IDLE"
        with m.State("FAIL"):
            with m.If(self.ready):
                flush()
                m.d.comb += self._failures.i.valid.eq(1)
                m.d.sync += [state.status.eq(QpState.ERROR), *(state[name].eq(0) for name in cleared)]
            m.next = "IDLE"
