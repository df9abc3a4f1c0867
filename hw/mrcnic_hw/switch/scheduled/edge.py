"""All that a scheduled fabric adds to a host's port."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.scheduled import SCHEDULED_COUNTERS, Source
from mrcnic_hw.abi.switch import SETTLE_CYCLES, SwitchConfig, cells
from mrcnic_hw.lib.axi import Beat, MacBeat
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.link.queue import FrameQueue
from mrcnic_hw.switch.mesh import Settings, port_number
from mrcnic_hw.switch.scheduled.merge import FrameMerge
from mrcnic_hw.switch.scheduled.receiver import Receiver
from mrcnic_hw.switch.scheduled.sender import Sender
from mrcnic_hw.switch.scheduled.tags import NOTE, note_beat

_EVENTS = ("arrived", "fed", "taken", "granted", "closed", "sent", "crowding")
_DETAILS = {"kept": 1, "work": 2, "feed": 2, "spilled": 1, "expired": 1, "send": 1, "crowded": 1}


class Edge(wiring.Component):
    """Stands between a host's link and its port, which needs to know nothing of it.

        from_mac -> intake -> Sender ---> plain, containers, notes -> to_core
                                ^ grants                       ^
        from_core ----------> Receiver ------------------------+
                                +-------> plain, containers --------> to_mac

    Long frames pass at the link's rate. Short ones cost up to five more cycles, and may crowd the intake.

    Members
    -------
    number, settings : In
    from_mac : In(stream.Signature(MacBeat))
        Always ready. A frame that is bad or too long, or does not fit, is dropped.
    to_core, from_core, to_mac : stream.Signature(Beat)
    crowded : Out
        The host is to be paused.
    paused, backed_up : In
        The host has paused the class; the port's input holds too much of it.
    count, busy : Out

    `tap` reports everything that it does.
    """

    def __init__(self, config: SwitchConfig) -> None:
        if not config.edge_ports:
            raise ValueError("an edge needs edge_ports above 0")
        self._config = config
        self.tap = Tap.of(dict.fromkeys(_EVENTS, 1) | _DETAILS)
        frames = stream.Signature(Beat(config.data_bits))
        super().__init__(
            {
                "number": In(port_number(config)),
                "settings": In(Settings(config)),
                "from_mac": In(stream.Signature(MacBeat(config.data_bits))),
                "to_core": Out(frames),
                "from_core": In(frames),
                "to_mac": Out(frames),
                **dict.fromkeys(("paused", "backed_up"), In(1)),
                **dict.fromkeys(("crowded", "busy"), Out(1)),
                "count": Out(data.StructLayout(dict.fromkeys(SCHEDULED_COUNTERS, 1))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, shown = self._config, self.tap.data
        own = self.settings.edge_rows.as_value().word_select(self.number, 16)
        m.submodules.sender = sender = Sender(config)
        m.submodules.receiver = receiver = Receiver(config)
        m.submodules.notes = notes = Fifo(NOTE, config.containers)
        m.submodules.inward = inward = FrameMerge(config.data_bits, 3)
        m.submodules.outward = outward = FrameMerge(config.data_bits, 2)
        busy = ~notes.empty
        for name, half, merge in (("in", sender, inward), ("out", receiver, outward)):
            m.submodules[f"plain_{name}"] = plain = Fifo(
                Beat(config.data_bits), 2 * cells(config.max_frame_bytes)
            )
            wiring.connect(m, wiring.flipped(self.settings), half.settings)
            m.d.comb += [
                half.enabled.eq(own.any()),
                *forward(half.plain, plain.i),
                *forward(plain.o, merge.i[Source.PLAIN]),
                *forward(half.containers, merge.i[Source.CONTAINERS]),
                *copy_fields(self.count, half.count),
            ]
            busy |= half.busy | ~plain.empty
        m.d.comb += [
            *forward(self.from_core, receiver.frames),
            *forward(receiver.grants, sender.grants),
            *forward(inward.o, self.to_core),
            *forward(outward.o, self.to_mac),
            notes.i.valid.eq(sender.notes.valid | receiver.notes.valid),
            notes.i.payload.eq(Mux(sender.notes.valid, sender.notes.payload, receiver.notes.payload)),
            sender.notes.ready.eq(notes.i.ready),
            receiver.notes.ready.eq(notes.i.ready & ~sender.notes.valid),
            *forward(notes.o, inward.i[Source.NOTES]),
            inward.i[Source.NOTES].payload.eq(
                note_beat(m, notes.o.payload, own=own, dscp=self.settings.dscp.control)
            ),
            inward.held[Source.CONTAINERS].eq(self.backed_up),
            outward.held[Source.CONTAINERS].eq(self.paused),
            receiver.paused.eq(self.paused),
        ]
        m.d.comb += self.busy.eq(busy | self._take_in(m, sender))
        m.d.comb += [
            shown.work.eq(sender.work),
            shown.fed.eq(inward.choosing),
            shown.feed.eq(inward.choice),
            shown.taken.eq(receiver.taking),
            shown.spilled.eq(receiver.count.notes_spilled),
            shown.granted.eq(receiver.count.grants_out),
            shown.closed.eq(receiver.closing),
            shown.expired.eq(receiver.count.slots_expired),
            shown.sent.eq(outward.choosing),
            shown.send.eq(outward.choice),
            self.tap.valid.eq(shown.as_value()[: len(_EVENTS)].any() | sender.work.any()),
        ]
        return m

    def _take_in(self, m: Module, sender: Sender) -> Value:
        """The intake is the room for what a paused host still sends. Returns whether it is busy."""
        config, mac, shown = self._config, self.from_mac, self.tap.data
        longest, depth = cells(config.max_frame_bytes), cells(config.intake_bytes)
        m.submodules.intake = intake = FrameQueue(config.data_bits, depth, waits=False)
        beats, held, filling = Signal(range(longest + 1)), Signal(range(depth + 2)), Signal()
        m.d.comb += [
            *forward(mac, intake.i),
            *forward(intake.o, sender.frames),
            intake.wanted.eq(~mac.p.user & (beats != longest)),
            shown.arrived.eq(mac.valid & mac.p.last),
            shown.kept.eq(shown.arrived & intake.wanted & intake.fits),
            self.count.dropped_intake.eq(shown.arrived & ~shown.kept),
        ]
        with m.If(mac.valid):
            m.d.sync += beats.eq(Mux(mac.p.last, 0, beats + (beats != longest)))
        m.d.sync += held.eq(held + Mux(shown.kept, beats + 1, 0) - (intake.o.valid & intake.o.ready))
        m.d.sync += filling.eq(held > Mux(filling, longest, 3 * longest))

        # The pauser sees it as late as it does any other change.
        crowded = Signal(SETTLE_CYCLES + 1)
        m.d.sync += crowded.eq(crowded << 1 | (filling | sender.short))
        m.d.comb += [shown.crowded.eq(crowded[0]), shown.crowding.eq(crowded[0] != crowded[1])]
        m.d.comb += self.crowded.eq(crowded[-1])
        return held.any() | beats.any() | crowded.any()
