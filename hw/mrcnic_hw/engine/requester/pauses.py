"""The controller's answers, and the pauses of a window below one packet."""

from contextlib import nullcontext

from amaranth.hdl import Module, Signal, ValueLike

from mrcnic_hw.engine.requester.datapath import Datapath
from mrcnic_hw.lib.bits import below
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.messages import Messages


class Pauses:
    """QPs that finish leave room, which the others would sleep through. So each QP that pauses joins the
    sleepers, and an answer that finds room rouses the first.

    An answer is quick, but a pause takes five to nine cycles more. A sleeper takes one.
    """

    def __init__(self, m: Module, d: Datapath) -> None:
        self._m, self._d = m, d
        m.submodules.sleepers = self._sleepers = Fifo(Messages(d.config).qp, d.config.qps)
        self.rousing, self._roused, self._pauses = Signal(name="rousing"), Signal(), Signal()
        d.offer("sleeper", self._sleepers.o, when=self.rousing)
        m.d.comb += self._sleepers.i.p.qp.eq(d.qp)
        # An answer that is handled as a sleeper is taken came before it.
        m.d.sync += self.rousing.eq((self.rousing | self._roused) & ~self._sleepers.o.ready)
        with m.If(d.owner.taking):
            m.d.sync += self._pauses.eq(d.owner.coming["answer"].pause.any())

    def take_answer(self) -> None:
        m, d = self._m, self._d
        with m.If(d.ready):
            d.change(cwnd=d.answer.cwnd, deciding=0)
            with m.If(d.has_packets):
                if d.credited:
                    with m.If(d.answer.cwnd == 0):
                        d.change(streaming=d.state.inflight <= 0)
                with m.Else() if d.credited else nullcontext():
                    d.queue_up()
            self._rouse(d.answer.rouses & self._sleepers.level.any())
            with m.If(self._pauses & ~d.state.force):
                d.go("PAUSE")

    def states(self) -> None:
        m, d, sleepers = self._m, self._d, self._sleepers
        state, answer = d.state, d.answer
        with m.State("PAUSE"):
            d.prepare_alarm(answer.pause, 0)
            m.next = "IDLE"
            with m.If(below(state.inflight, state.cwnd)):
                m.d.sync += state.holding.eq(1)
                m.next = "LIST_SLEEPER"
        with m.State("LIST_SLEEPER"):
            d.restart()
            with m.If(~state.asleep & (sleepers.level < d.config.qps)):
                m.d.comb += sleepers.i.valid.eq(1)
                m.d.sync += state.asleep.eq(1)
                self._rouse(answer.rouses)
            m.next = "DOUBLE"
        with m.State("SLEEPER"):
            m.d.sync += state.asleep.eq(0)
            with m.If(d.ready & state.holding & d.has_packets):
                d.release()
            with m.Else():
                self._rouse(sleepers.level.any())
            m.next = "IDLE"

    def _rouse(self, when: ValueLike) -> None:
        self._m.d.comb += self._roused.eq(when)
