"""The registers, RAMs and shared steps that the responder's handlers work with."""

from amaranth.hdl import Cat, Module, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.utils import exact_log2

from mrcnic_hw.abi.commands import QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.engine.bitmap import WORD_BITS, Bitmap
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.messages import EntryKind, Messages
from mrcnic_hw.protocol import PSN_BITS, Syndrome

VERDICT_DEPTH = 16

Stashed = data.StructLayout({"psn": PSN_BITS, "immediate": 32, "length": 32})


class Datapath:
    """Each method is a step, to be called inside a state of the responder's machine.

    An immediate is stashed at least one cycle before the read whose result is used.
    """

    def __init__(self, m: Module, config: NicConfig, owner: Owner, count: wiring.PureInterface) -> None:
        self.m, self.config, self.count = m, config, count
        self.qp, self.state, self.settings = owner.row, owner.state, owner.settings
        self.ready = self.state.status == QpState.READY
        self.ledger_depth = max(16, config.lane_packets)

        m.submodules.bitmap = self.bitmap = Bitmap(config)
        m.submodules.stash = self.stash = Ram(Stashed, config.qps * config.immediates)
        m.submodules.entries = self.entries = Fifo(Messages(config).entry, self.ledger_depth)
        m.submodules.verdicts = self.verdicts = Fifo(Messages(config).routed_verdict, VERDICT_DEPTH)
        m.submodules.failures = self.failures = Fifo(Messages(config).qp, config.qps)

        self.answer = Signal(self.entries.i.p.body.answer.shape(), name="answer", reset_less=True)
        """What the next `PLACED`, ACK or NAK entry says."""
        self.packets, self.messages = (
            Signal(range(-1, WORD_BITS + 1), name=name) for name in ("passed_packets", "passed_messages")
        )
        """How far `move` goes. Each state drives them whether it moves or not, which keeps paths short."""
        m.d.comb += [
            self.entries.i.p.qp.eq(self.qp),
            self.entries.i.p.body.answer.eq(self.answer),
            self.entries.i.p.body.answer.epoch.eq(self.settings.epoch),
            self.failures.i.p.qp.eq(self.qp),
            self.stash.read_address.eq(Cat(self.slot(self.state.rqmsn), self.qp)),
        ]

    def slot(self, rqmsn: Value) -> Value:
        return rqmsn[: exact_log2(self.config.immediates)]

    def move(self) -> None:
        """Move the cumulative ACK and the MSN, each through its one adder."""
        state = self.state
        self.m.d.sync += state.cack_psn.eq(state.cack_psn + self.packets)
        self.m.d.sync += state.msn.eq(state.msn + self.messages)

    def enter(self, kind: EntryKind) -> Value:
        """Offer the ledger an entry, and return whether it is taken in this cycle."""
        self.m.d.comb += [self.entries.i.valid.eq(1), self.entries.i.p.kind.eq(kind)]
        return self.entries.i.ready

    def complete(self, *, flushed: ValueLike) -> Value:
        """Offer the completion of the next receive WQE, and return whether it is taken in this cycle."""
        body, stashed = self.entries.i.p.body.completion, self.stash.read_data
        self.m.d.comb += [
            body.cq.eq(self.settings.receive_cq),
            body.index.eq(self.state.rqmsn),
            body.flushed.eq(flushed),
            body.immediate.eq(stashed.immediate),
            body.length.eq(stashed.length),
        ]
        taken = self.enter(EntryKind.COMPLETION)
        with self.m.If(taken):
            self.m.d.sync += self.state.rqmsn.eq(self.state.rqmsn + 1)
        return taken

    def refuse(self, syndrome: Syndrome) -> None:
        """The NAK names `answer.psn`, which is the request's unless it has been changed."""
        self.m.d.sync += self.answer.syndrome.eq(syndrome)
        self.m.d.comb += self.count.rx_refused.eq(1)
        self.m.next = "NAK"

    def error_states(self) -> None:
        m, failing = self.m, Signal(name="failing")
        for name, syndrome in {"FAILED": 0, "OVERFLOW": 0, "UNPLACED": Syndrome.REMOTE_OPERATION}.items():
            with m.State(name):
                m.d.sync += self.answer.syndrome.eq(syndrome)
                m.next = "FAIL"
        with m.State("NAK"), m.If(self.enter(EntryKind.ANSWER)):
            m.next = "FAIL"
        with m.State("REPEAT"), m.If(self.enter(EntryKind.REPEAT)):
            m.next = "IDLE"
        with m.State("FAIL"):
            m.next = "IDLE"
            with m.If(self.ready):
                m.d.comb += self.failures.i.valid.eq(1)
                m.d.sync += [self.state.status.eq(QpState.ERROR), failing.eq(1)]
                m.d.sync += self.state.refused.eq(self.answer.syndrome != 0)
                m.next = "FLUSH"
        with m.State("FLUSH"):
            with m.If(self.state.rqmsn != self.state.rq_posted):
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
