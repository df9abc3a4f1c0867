"""One end of a link with credit flow control."""

from amaranth.hdl import Cat, Const, Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.cbfc import CBFC_COUNTERS, COUNT_BITS, CREDIT_TYPE_AND_OPCODE, channel_name
from mrcnic_hw.abi.llr import LINK_SOURCE
from mrcnic_hw.abi.trace import LINK_TIME_BITS
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.link.cbfc.account import CHANNEL, SETTINGS, Account
from mrcnic_hw.link.cbfc.headers import COST_BITS, Header, Message, message_body
from mrcnic_hw.link.ends import end_members, tap_time
from mrcnic_hw.link.own_frames import offer_frame
from mrcnic_hw.link.pause_frames import DESTINATION
from mrcnic_hw.link.sieve import sieve
from mrcnic_hw.link.tag_words import TagPlace

_ADDRESSES = Cat(DESTINATION, Const(int.from_bytes(LINK_SOURCE, "little"), 48))


def tap_fields(channels: int) -> dict[str, ShapeLike]:
    """The first four have a bit for each channel. Those and `arrived` take effect in that order."""
    masks = dict.fromkeys(("blocking", "telling", "expired", "spent"), channels)
    return (
        masks | dict.fromkeys(("arrived", "dark", "crowded"), 1) | {"cost": COST_BITS, "time": LINK_TIME_BITS}
    )


class Credits(wiring.Component):
    """Count each channel's frames in both directions, trade the counts with the peer, and say when to stop.

    Frames that are sent pass with no latency and are never held for credit: that is for the core. A message
    goes between two of them, and takes up to two cycles more than its beats. The peer's go no further.

    Members
    -------
    cbfc, channels : In, the registers
    tick : In
        High for a cycle in every 128 ns.
    carrier : In
        Without it nothing is blocked.
    held : In, one for each channel
        The cells of its frames that the core holds.
    crowded : In
        Free nothing for now.
    blocked : Out
        A bit for each channel. It follows three cycles after the beat with a frame's 28th byte.
    from_core, to_mac : streams of `Beat`
    from_mac, to_core : streams of `MacBeat`
        Always ready.
    count : Out, one member per counter
    busy : Out
    """

    def __init__(self, data_bits: int, channels: int, port: int | str = "") -> None:
        self._accounts, self._tap = [Account() for _ in range(channels)], Tap.of(tap_fields(channels))
        self.taps = {f"cbfc{port}": self._tap}
        super().__init__(
            {
                "cbfc": In(SETTINGS),
                "channels": In(CHANNEL).array(channels),
                "held": In(COUNT_BITS).array(channels),
                "crowded": In(1),
                "blocked": Out(channels),
                **end_members(data_bits, CBFC_COUNTERS),
            }
        )

    def settings_from(self, registers: wiring.PureInterface) -> list:
        """Statements that give it those of a device."""
        channels = (each.eq(getattr(registers, channel_name(n))) for n, each in enumerate(self.channels))
        return [self.cbfc.eq(registers.cbfc), *channels]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sent, received = Header(m, self.from_core, "sent"), Header(m, self.from_mac, "received")
        for number, account in enumerate(self._accounts):
            m.submodules[f"account{number}"] = account
            channel = self.channels[number]
            used, dscp = channel.credits.any(), channel.dscp
            m.d.comb += [
                *(
                    getattr(account, name).eq(getattr(self, name))
                    for name in ("cbfc", "tick", "carrier", "crowded")
                ),
                account.channel.eq(channel),
                account.held.eq(self.held[number]),
                account.spent.valid.eq(used & sent.filled & sent.is_ip & (sent.dscp == dscp)),
                account.spent.payload.eq(sent.cost),
                account.arrived.valid.eq(used & received.ended & received.is_ip & (received.dscp == dscp)),
                account.arrived.payload.eq(received.cost),
                account.heard.valid.eq(
                    used & received.ended & received.is_message & (received.message.dscp == dscp)
                ),
                account.heard.payload.eq(received.message),
            ]
        sending, place = self._send(m, counting=sent.filled), TagPlace(m, self.from_mac)
        own = place.whole & (place.word == int.from_bytes(CREDIT_TYPE_AND_OPCODE))
        waiting = sieve(m, self.from_mac, self.to_core, place, drop=own)

        spent, changing = (
            Cat(each.spent.valid for each in self._accounts),
            self._all("blocking") ^ self.blocked,
        )
        masks = {name: self._all(name) for name in ("blocking", "telling", "expired")} | {"spent": spent}
        happening = Cat(changing, masks["telling"], masks["expired"], spent, received.ended).any()
        seen = {"dark": ~self.carrier, "crowded": self.crowded, "time": tap_time(m, self.tick)}
        m.d.comb += [
            *self._tap.report(happening, **masks, **seen, arrived=received.ended, cost=sent.cost),
            self.blocked.eq(self._all("blocked")),
            self.count.cbfc_messages.eq(masks["telling"].any()),
            self.count.cbfc_stalls.eq((changing & ~self.blocked).any()),
            self.count.cbfc_repairs.eq(self._all("repaired").any()),
            self.count.cbfc_silences.eq(self._all("silenced").any()),
            self.busy.eq(self._all("busy").any() | sending | waiting | sent.filled | received.ended),
        ]
        return m

    def _all(self, name: str) -> Value:
        return Cat(getattr(account, name) for account in self._accounts)

    def _send(self, m: Module, *, counting: Value) -> Value:
        """A message waits until the frames before it have been counted. Returns whether one is on offer."""
        i, o, due = self.from_core, self.to_mac, self._all("due")
        chosen, begun, message = Signal.like(due), Signal(), Signal(Message)
        for number, account in enumerate(self._accounts):
            with m.If(chosen[number] if number else 1):
                m.d.comb += message.eq(account.message)
        with m.If(chosen.any()):
            offer_frame(m, o, Cat(_ADDRESSES, message_body(message)))
            with m.If(o.ready & o.p.last):
                m.d.sync += chosen.eq(0)
        with m.Elif(begun | ~due.any()):
            m.d.comb += forward(i, o)
            m.d.sync += begun.eq(Mux(i.valid, ~(i.ready & i.p.last), begun))
        with m.Elif(~counting):
            m.d.comb += self._all("telling").eq(due & -due)
            m.d.sync += chosen.eq(due & -due)
        return chosen.any()
