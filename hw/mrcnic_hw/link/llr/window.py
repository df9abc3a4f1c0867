"""What the sending half of link retry has outstanding, and when it goes back or gives up."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.llr import LLR, NUMBER_BITS, Kind
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.lib.serial import distance, follows
from mrcnic_hw.link.ends import timer
from mrcnic_hw.link.llr.receiver import ANSWERS


class Window(wiring.Component):
    """The frames from `oldest` up to `fresh` are not acknowledged. It takes one event a cycle.

    Members
    -------
    llr : In, the register
    tick, carrier, answers : In
    occupied : Out
        An answer or the timer is being taken, so nothing may start.
    new, replay, init : In
        Such a frame starts.
    oldest, fresh, next_replay : Out
    protecting : Out
        A new frame is numbered and kept.
    rewinding, replaying, owes_init : Out
        A replay has yet to begin; or it has begun, and has further frames.
    expired, dark, timed_out, flushing, unprotected : Out
        For the tap and the counters.
    busy : Out
    """

    def __init__(self) -> None:
        flags = ("occupied", "protecting", "rewinding", "replaying", "owes_init", "busy")
        events = ("expired", "dark", "timed_out", "flushing", "unprotected")
        super().__init__(
            {
                "llr": In(layout_of(LLR)),
                "answers": In(ANSWERS),
                **dict.fromkeys(("tick", "carrier", "new", "replay", "init"), In(1)),
                **dict.fromkeys(("oldest", "fresh", "next_replay"), Out(NUMBER_BITS)),
                **dict.fromkeys((*flags, *events), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        answer, oldest, fresh = self.answers.p, self.oldest, self.fresh
        flushed, probing, restart = Signal(), Signal(), Signal()
        """The peer has not answered since a flush; and it is to be asked."""
        tries, cursor, outstanding = Signal.like(self.llr.retries), Signal(NUMBER_BITS), oldest != fresh
        late = timer(
            m, "replay", self.tick, self.llr.timeout_ticks, running=outstanding | probing, restart=restart
        )
        m.d.sync += self.dark.eq(~self.carrier & outstanding & ~restart)
        m.d.comb += [
            self.occupied.eq(self.answers.valid | late | self.dark),
            self.protecting.eq(self.llr.enabled & ~flushed),
            self.unprotected.eq(self.new & self.llr.enabled & flushed),
            self.next_replay.eq(Mux(self.rewinding, oldest, cursor)),
            self.busy.eq(outstanding | probing | self.owes_init),
        ]
        emptied = [self.rewinding.eq(0), self.replaying.eq(0), tries.eq(0)]

        with m.If(self.answers.valid):
            with m.If(answer.number == fresh):
                m.d.comb += restart.eq(1)
                m.d.sync += [oldest.eq(fresh), *emptied, flushed.eq(0), probing.eq(0), self.owes_init.eq(0)]
            with m.Elif(distance(answer.number, oldest) < distance(fresh, oldest)):
                m.d.sync += oldest.eq(answer.number)
                with m.If(answer.number != oldest):
                    m.d.comb += restart.eq(1)
                    m.d.sync += tries.eq(0)
                with m.If(answer.kind == Kind.NACK):
                    m.d.comb += restart.eq(1)
                    m.d.sync += self.rewinding.eq(1)
        with m.Elif(late | self.dark):
            m.d.comb += [self.expired.eq(1), restart.eq(1)]
            with m.If(flushed):
                m.d.sync += [self.owes_init.eq(1), probing.eq(0)]
            with m.Elif(self.dark | (tries >= self.llr.retries)):
                m.d.comb += self.flushing.eq(1)
                m.d.sync += [oldest.eq(fresh), *emptied, flushed.eq(1), probing.eq(1)]
            with m.Else():
                m.d.comb += self.timed_out.eq(1)
                m.d.sync += [tries.eq(tries + 1), self.rewinding.eq(1)]

        with m.If(self.new & self.protecting):
            m.d.sync += fresh.eq(fresh + 1)
        with m.If(self.unprotected):
            m.d.sync += probing.eq(1)
        with m.If(self.replay):
            m.d.sync += [cursor.eq(self.next_replay + 1), self.rewinding.eq(0)]
            m.d.sync += self.replaying.eq(~follows(fresh, self.next_replay))
        with m.If(self.init):
            m.d.sync += self.owes_init.eq(0)
        return m
