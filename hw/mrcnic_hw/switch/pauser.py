"""The pause frames that a port sends (IEEE 802.1Qbb)."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.link.pause_frames import Pause, insert_pause
from mrcnic_hw.switch.account import Balance
from mrcnic_hw.switch.mesh import Settings, settled


class Pauser(wiring.Component):
    """Put a pause frame between an output's frames whenever its input needs one. Frames pass with no latency.

    Members
    -------
    settings : In(Settings)
    balances : In, one for each class that can be lossless
    due : Out
        Let no frame depart.
    drained : In
        Every frame that has departed has passed.
    beginning : Out
        A pause frame is offered from the next cycle, ahead of whatever departs from then on.
    frames : In(stream.Signature(Beat))
    beats : Out(stream.Signature(Beat))
    busy : Out
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        super().__init__(
            {
                "settings": In(Settings(config)),
                "balances": In(Balance(config)).array(config.lossless_classes),
                "due": Out(1),
                "drained": In(1),
                "beginning": Out(1),
                "frames": In(stream.Signature(Beat(config.data_bits))),
                "beats": Out(stream.Signature(Beat(config.data_bits))),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pause, source = Signal(Pause), self.settings.pfc.source_mac
        sending = insert_pause(m, self.frames, self.beats, start=self.beginning, source=source, pause=pause)
        dues, tolds, requests = [], [], Const(0, Pause.size)
        for number, balance in zip(self._config.lossless, self.balances, strict=True):
            priority, quanta, refresh_cycles = (
                settled(m, self.settings.classes[number][name], f"{name}{number}")
                for name in ("priority", "pause_quanta", "refresh_cycles")
            )
            told, left = Signal(name=f"told{number}"), Signal.like(refresh_cycles, name=f"left{number}")
            wanted = Mux(told, balance.above_xon, balance.above_xoff)
            with m.If(self.beginning):
                m.d.sync += [told.eq(wanted), left.eq(refresh_cycles)]
            with m.Elif(told & left.any()):
                m.d.sync += left.eq(left - 1)
            dues.append((wanted != told) | told & ~left.any())
            tolds.append(told)
            here = [priority == place for place in range(len(pause.quanta))]
            requests |= Cat(
                *(is_here & (wanted | told) for is_here in here),
                *(Mux(is_here & wanted, quanta, 0) for is_here in here),
            )
        m.d.comb += [
            self.due.eq(Cat(dues).any()),
            self.beginning.eq(self.due & self.drained & ~sending),
            self.busy.eq(self.due | sending | Cat(tolds).any()),
        ]
        with m.If(self.beginning):
            m.d.sync += pause.eq(requests)
        return m
