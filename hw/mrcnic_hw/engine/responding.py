"""What every transport's responder does alike: its streams, the receive ring, and failing."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value, ValueLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mrcnic_hw.abi.commands import QP_CONTEXT, Op, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import INDEX_BITS
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import Named, subset
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.messages import Command, EntryKind, Messages, argument
from mrcnic_hw.protocol import Syndrome

VERDICT_DEPTH = 16
HEADROOM = 3
"""Verdicts that the handler under way and the next can add before the level shows them."""

STATE = {"status": Named(QpState), "refused": 1, "rqmsn": INDEX_BITS, "rq_posted": INDEX_BITS}
COUNTERS = ("rx_not_ready", "rx_duplicates", "rx_no_buffer", "rx_refused")


def settings(config: NicConfig) -> dict[str, Any]:
    return {"receive_cq": range(config.cqs), **subset(QP_CONTEXT, "pmtu_log", "epoch")}


def ledger_depth(config: NicConfig) -> int:
    """Enough for the writes that wait for the memory. Four lanes' worth of small ones fill every cycle."""
    return max(16, config.lane_packets << min(ceil_log2(len(config.lanes)), 2))


def members(config: NicConfig) -> dict[str, wiring.Member]:
    """A responder's streams. `failed` and `failures` are the QPs that its requester and it have failed.

    Each request that is `held` gets a verdict, and each that is placed then a `PLACED` entry. `ahead` says
    that a request has left its stream and is yet to be taken.
    """
    messages = Messages(config)
    return {
        "command": In(stream.Signature(Command)),
        **dict.fromkeys(("failed", "unplaced", "overflow"), In(stream.Signature(messages.qp))),
        "doorbell": In(stream.Signature(messages.index)),
        "requests": In(stream.Signature(messages.received_request)),
        "ahead": Out(1),
        "verdicts": Out(stream.Signature(messages.routed_verdict)),
        "entries": Out(stream.Signature(messages.entry)),
        "failures": Out(stream.Signature(messages.qp)),
        "busy": Out(1),
    }


class Judging:
    """The queues of a `block` that has `requests`, `verdicts`, `entries` and `busy`.

    Each method is to be called inside a state of the block's machine. A request is taken only when there is
    room for its verdict. A state that enters anything waits for room.
    """

    def __init__(self, m: Module, config: NicConfig, owner: Owner, block: wiring.Component) -> None:
        self.m, self.config, self.count = m, config, block.count
        self.qp, self.state, self.settings = owner.row, owner.state, owner.settings
        messages, may_judge = Messages(config), Signal()
        m.submodules.entries = self.entries = Fifo(messages.entry, ledger_depth(config))
        self.ledger_has_room = self.entries.level < ledger_depth(config) - 1
        """For an entry in this cycle and one in a later."""
        m.submodules.verdicts = self.verdicts = Fifo(messages.routed_verdict, VERDICT_DEPTH)
        self.request = owner.offer("request", block.requests, block.requests.p.qp, when=may_judge)

        self.answer = Signal(self.entries.i.p.body.answer.shape(), name="answer", reset_less=True)
        """What the next `PLACED`, ACK or NAK entry says."""
        m.d.sync += may_judge.eq(self.verdicts.level < VERDICT_DEPTH - HEADROOM)
        m.d.comb += [
            *forward(self.entries.o, block.entries),
            *forward(self.verdicts.o, block.verdicts),
            self.entries.i.p.qp.eq(self.qp),
            self.entries.i.p.body.answer.eq(self.answer),
            self.verdicts.i.p.port.eq(self.request.port),
            block.busy.eq(owner.busy | ~self.entries.empty),
        ]

    def enter(self, kind: EntryKind) -> Value:
        """Offer the ledger an entry, and return whether it is taken in this cycle."""
        self.m.d.comb += [self.entries.i.valid.eq(1), self.entries.i.p.kind.eq(kind)]
        return self.entries.i.ready


class Responding(Judging):
    """The steps of a `block` with all of those members, whose `owner` keeps `STATE` and `settings`."""

    def __init__(self, m: Module, config: NicConfig, owner: Owner, block: wiring.Component) -> None:
        super().__init__(m, config, owner, block)
        self.ready = self.state.status == QpState.READY
        m.submodules.failures = self.failures = Fifo(Messages(config).qp, config.qps)
        self.command = owner.offer_command(block.command)
        self.context = argument(self.command, QP_CONTEXT)
        for name in ("failed", "unplaced", "overflow"):
            owner.offer(name, getattr(block, name), getattr(block, name).p.qp)
        self._doorbell = owner.offer("doorbell", block.doorbell, block.doorbell.p.qp)
        self.installed = owner.install(m, self.context, when=self.command.op == Op.SET_QP)
        """The settings that a `SET_QP` brings. Those that `QP_CONTEXT` has are filled in."""
        m.d.comb += [
            *forward(self.failures.o, block.failures),
            self.entries.i.p.body.answer.epoch.eq(self.settings.epoch),
            self.failures.i.p.qp.eq(self.qp),
        ]

    def complete(self, **fields: ValueLike) -> Value:
        """Offer the completion of the next receive WQE, and return whether it is taken in this cycle."""
        m, body = self.m, self.entries.i.p.body.completion
        fields = {"cq": self.settings.receive_cq, "index": self.state.rqmsn, "flushed": 0, **fields}
        m.d.comb += [body[name].eq(value) for name, value in fields.items()]
        with m.If(self.entries.i.ready):
            m.d.sync += self.state.rqmsn.eq(self.state.rqmsn + 1)
        return self.enter(EntryKind.COMPLETION)

    def refuse(self, syndrome: Syndrome) -> None:
        """Send a NAK that names `answer.psn`, and fail."""
        self.m.d.sync += self.answer.syndrome.eq(syndrome)
        self.m.d.comb += self.count.rx_refused.eq(1)
        self.m.next = "NAK"

    def start(self, **fields: ValueLike) -> None:
        """For `SET_QP`, which must end in the state `RESET`. Other fields of the state start at 0."""
        context, state = self.context, self.state
        self.m.d.sync += [
            state.eq(0),
            state.status.eq(Mux(context.enabled, QpState.READY, QpState.RESET)),
            state.rqmsn.eq(context.receive_rqmsn),
            state.rq_posted.eq(context.receives_posted),
            *(state[name].eq(value) for name, value in fields.items()),
        ]

    def shared_states(self, *, before_flush: str = "FLUSH") -> None:
        """Those of every input but `command` and `request`. `FAIL_QP` goes to `FAILED`.

        A QP that has just failed goes to `before_flush`, which must lead to `FLUSH`.
        """
        m, state, failing = self.m, self.state, Signal(name="failing")
        with m.State("DOORBELL"):
            with m.If(state.status != QpState.RESET):
                m.d.sync += state.rq_posted.eq(self._doorbell.index)
            m.next = "IDLE"
            with m.If(state.status == QpState.ERROR):
                m.next = "FLUSH"
        for name, syndrome in {"FAILED": 0, "OVERFLOW": 0, "UNPLACED": Syndrome.REMOTE_OPERATION}.items():
            with m.State(name):
                m.d.sync += self.answer.syndrome.eq(syndrome)
                m.next = "FAIL"
        for kind in (EntryKind.RESET, EntryKind.REPEAT):
            with m.State(kind.name), m.If(self.enter(kind)):
                m.next = "IDLE"
        with m.State("NAK"), m.If(self.enter(EntryKind.ANSWER)):
            m.next = "FAIL"
        with m.State("FAIL"):
            m.next = "IDLE"
            with m.If(self.ready):
                m.d.comb += self.failures.i.valid.eq(1)
                m.d.sync += [state.status.eq(QpState.ERROR), failing.eq(1)]
                m.d.sync += state.refused.eq(self.answer.syndrome != 0)
                m.next = before_flush
        with m.State("FLUSH"):
            with m.If(state.rqmsn != state.rq_posted):
                m.next = "FLUSH_ONE"
            with m.Elif(failing):
                m.next = "REPORT_FAILURE"
            with m.Else():
                m.next = "IDLE"
        with m.State("FLUSH_ONE"), m.If(self.complete(flushed=1)):
            m.next = "FLUSH"
        with m.State("REPORT_FAILURE"), m.If(self.enter(EntryKind.FAILED)):
            m.d.sync += failing.eq(0)
            m.next = "IDLE"
