"""The half of link retry that takes frames in."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.llr import LLR_ETHERTYPE, NUMBER_BITS, Kind
from mrcnic_hw.lib.axi import MacBeat
from mrcnic_hw.lib.serial import before
from mrcnic_hw.link.sieve import sieve
from mrcnic_hw.link.tag_words import TagPlace, remove_tag

Tag = data.StructLayout({"number": NUMBER_BITS, "kind": 2})
"""What follows the EtherType."""
ANSWERS = stream.Signature(Tag, always_ready=True)
_Verdict = data.StructLayout({"tag": Tag, "tagged": 1, "in_order": 1, "repeated": 1})


class Receiver(wiring.Component):
    """Pass on the frame that is expected, without its tag, and every frame that has none. It never stalls.

    A frame takes effect with its last beat. A bad one is passed on as bad, and is still expected.

    Members
    -------
    i, o : streams of `MacBeat`
        `o` must always be ready.
    answers : Out
        The peer's ACKs and NACKs, a cycle after their last beats.
    expected, owes_ack, owes_nack : Out
    told : In
        An ACK or a NACK starts, with that number.
    ended, discarded : Out
        With the last beat of a tagged frame.
    busy : Out
    """

    def __init__(self, data_bits: int) -> None:
        frames = stream.Signature(MacBeat(data_bits))
        super().__init__(
            {
                "i": In(frames),
                "o": Out(frames),
                "answers": Out(ANSWERS),
                "expected": Out(NUMBER_BITS),
                "told": In(1),
                **dict.fromkeys(("owes_ack", "owes_nack", "ended", "discarded", "busy"), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        i, place = self.i, TagPlace(m, self.i)
        fresh, kept, verdict = (Signal(_Verdict, name=name) for name in ("fresh", "kept", "verdict"))
        m.d.comb += [
            fresh.tag.eq(place.word),
            fresh.tagged.eq(place.has(LLR_ETHERTYPE)),
            fresh.in_order.eq(fresh.tag.number == self.expected),
            fresh.repeated.eq(before(fresh.tag.number, self.expected)),
            verdict.eq(Mux(place.here, fresh, kept)),
            self.ended.eq(i.valid & i.p.last & verdict.tagged),
            self.answers.payload.eq(kept.tag),
        ]
        with m.If(i.valid):
            m.d.sync += [kept.eq(verdict), kept.tagged.eq(verdict.tagged & ~i.p.last)]
        self._follow(m, verdict)

        wanted = stream.Signature(i.payload.shape()).create(path=("wanted",))
        unwanted = fresh.tagged & ~((fresh.tag.kind == Kind.DATA) & fresh.in_order)
        waiting = sieve(m, i, wanted, place, drop=unwanted)
        later = TagPlace(m, wanted)
        holding = remove_tag(m, wanted, self.o, later, found=later.has(LLR_ETHERTYPE), bad=self.o.p.user)
        m.d.comb += self.busy.eq(waiting | holding | self.answers.valid | self.owes_ack | self.owes_nack)
        return m

    def _follow(self, m: Module, verdict: data.View) -> None:
        kind, sound, nacked = verdict.tag.kind, ~self.i.p.user, Signal()
        in_step = [self.owes_ack.eq(1), self.owes_nack.eq(0), nacked.eq(0)]
        m.d.sync += self.answers.valid.eq(self.ended & sound & kind.matches(Kind.ACK, Kind.NACK))
        with m.If(self.told):
            m.d.sync += [self.owes_ack.eq(0), self.owes_nack.eq(0)]
        with m.If(self.ended & (kind == Kind.DATA)):
            m.d.comb += self.discarded.eq(~verdict.in_order)
            with m.If(sound & verdict.in_order):
                m.d.sync += [self.expected.eq(self.expected + 1), *in_step]
            with m.Elif(sound & verdict.repeated):
                m.d.sync += self.owes_ack.eq(1)
            with m.Elif(~nacked):
                m.d.sync += [self.owes_nack.eq(1), nacked.eq(1)]
        with m.Elif(self.ended & sound & (kind == Kind.INIT)):
            m.d.sync += [self.expected.eq(verdict.tag.number), *in_step]
