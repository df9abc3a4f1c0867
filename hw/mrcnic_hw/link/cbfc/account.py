"""The counts of one class at one end of a link."""

from amaranth.hdl import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.cbfc import COUNT_BITS, cbfc_block
from mrcnic_hw.lib.bits import below
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.link.cbfc.headers import COST_BITS, Message
from mrcnic_hw.link.ends import timer

SETTINGS, CHANNEL = map(layout_of, cbfc_block(1, in_switch=False).registers[1:])
_COSTS = stream.Signature(COST_BITS, always_ready=True)


class Account(wiring.Component):
    """Both directions, in totals that wrap, so that any message makes good all that were lost before it.

    Members
    -------
    cbfc, channel : In, the registers
    tick, carrier : In
    held, crowded : In
        The credits that this end's buffer holds; and that it frees none for now.
    spent, arrived : In
        The cost of a frame that is sent, and of one that has been received.
    heard : In
        The peer's message.
    due : Out
    telling : In
        A message is offered from the next cycle.
    message : Out
        It holds from then until a frame is `spent`.
    blocking, blocked : Out
        No frame may start: in the next cycle, and in this.
    expired, repaired, silenced : Out
        For the tap and the counters.
    busy : Out
    """

    def __init__(self) -> None:
        flags = ("due", "blocking", "blocked", "expired", "repaired", "silenced", "busy")
        super().__init__(
            {
                "cbfc": In(SETTINGS),
                "channel": In(CHANNEL),
                "held": In(COUNT_BITS),
                **dict.fromkeys(("tick", "carrier", "crowded", "telling"), In(1)),
                **dict.fromkeys(("spent", "arrived"), In(_COSTS)),
                "heard": In(stream.Signature(Message, always_ready=True)),
                "message": Out(Message),
                **dict.fromkeys(flags, Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        consumed, told = Signal(COUNT_BITS), Signal(COUNT_BITS)
        outstanding, owes_probe, asks = self._send(m, consumed)
        owes_report = self._receive(m, told)
        m.d.comb += [
            self.message.asks.eq(asks),
            self.message.dscp.eq(self.channel.dscp),
            self.message.consumed.eq(consumed),
            self.message.freed.eq(told),
            self.due.eq(owes_probe | owes_report),
            self.busy.eq(outstanding | self.due | self.blocked),
        ]
        return m

    def _send(self, m: Module, consumed: Signal) -> tuple[Signal, Signal, Signal]:
        returned, unanswered = Signal(COUNT_BITS), Signal.like(self.cbfc.probes)
        outstanding, owes_probe, asks, silent = Signal(), Signal(), Signal(), Signal()
        late = timer(m, "probe", self.tick, self.cbfc.probe_ticks, running=outstanding, restart=self.expired)
        has_credit = below(distance(consumed, returned).as_signed(), self.channel.credits)
        m.d.comb += [
            outstanding.eq(consumed != returned),
            self.expired.eq(late & outstanding),
            self.blocking.eq(self.channel.credits.any() & self.carrier & ~silent & ~has_credit),
        ]
        m.d.sync += self.blocked.eq(self.blocking)
        with m.If(self.telling):
            m.d.sync += [asks.eq(owes_probe), owes_probe.eq(0)]
        with m.If(self.expired & (unanswered < self.cbfc.probes)):
            m.d.sync += [owes_probe.eq(1), unanswered.eq(unanswered + 1)]
        with m.Elif(self.expired):
            m.d.comb += self.silenced.eq(~silent)
            m.d.sync += [silent.eq(1), returned.eq(consumed), unanswered.eq(0)]
        with m.If(self.spent.valid):
            m.d.sync += consumed.eq(consumed + self.spent.payload)
        with m.If(self.heard.valid):
            m.d.sync += [silent.eq(0), returned.eq(self.heard.p.freed), unanswered.eq(0)]
        return outstanding, owes_probe, asks

    def _receive(self, m: Module, told: Signal) -> Signal:
        """What has been received and is not held is freed, and so is whatever the peer sent in vain."""
        received, asked, ripe, owes_report = Signal(COUNT_BITS), Signal(), Signal(), Signal()
        freed = distance(received, self.held)
        news = distance(freed, told)
        enough = ~news[-1] & (news > self.cbfc.report_credits)
        m.d.sync += ripe.eq(enough & self.channel.credits.any() & ~self.crowded & ~self.telling)
        m.d.comb += owes_report.eq(asked | ripe)
        with m.If(self.telling):
            m.d.sync += asked.eq(0)
            with m.If(~self.crowded):
                m.d.sync += told.eq(freed)
        with m.If(self.arrived.valid):
            m.d.sync += received.eq(received + self.arrived.payload)
        with m.If(self.heard.valid):
            m.d.comb += self.repaired.eq(received != self.heard.p.consumed)
            m.d.sync += received.eq(self.heard.p.consumed)
            with m.If(self.heard.p.asks):
                m.d.sync += asked.eq(1)
        return owes_report
