"""What one input has in the switch, of a class that can be lossless."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.cbfc import COUNT_BITS
from mrcnic_hw.abi.switch import SETTLE_CYCLES, SwitchConfig, cells
from mrcnic_hw.switch.mesh import Release, Settings, Target, frame_cells, port_number, total


class Balance(data.StructLayout):
    """The cells left below the input's limit, and the thresholds that a `lossless` class is above."""

    def __init__(self, config: SwitchConfig) -> None:
        room = range(config.data_queue_cells[-1] + 1)
        held = {"held_cells": COUNT_BITS} if config.cbfc else {}
        super().__init__({"lossless": 1, "room_cells": room, "above_xoff": 1, "above_xon": 1, **held})


class Account(wiring.Component):
    """Count the cells from admission at this input to departure from any output.

    Members
    -------
    number, settings : In
    admitted, charge : In
        As this input offers them.
    releases : In, one for each output
    balance : Out
        Follows either after two cycles, and the settings after one.
    """

    def __init__(self, config: SwitchConfig, traffic_class: int) -> None:
        self._config, self._class = config, traffic_class
        super().__init__(
            {
                "number": In(port_number(config)),
                "settings": In(Settings(config)),
                "admitted": In(Target(config)),
                "charge": In(frame_cells(config)),
                "releases": In(Release(config)).array(config.ports),
                "balance": Out(Balance(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, settings, balance = self._config, self.settings.classes[self._class], self.balance
        capacity = config.data_queue_cells[self._class]
        # While the class is not lossless, this input may fill its queue at every output.
        held = Signal(range(config.ports * (capacity + SETTLE_CYCLES * cells(config.max_frame_bytes)) + 1))
        charged = Mux(self.admitted.valid & (self.admitted.queue == self._class), self.charge, 0)
        released = [
            Mux((release.source == self.number) & (release.queue == self._class), release.charge, 0)
            for release in self.releases
        ]
        room = Mux(settings.data_limit_cells < capacity, settings.data_limit_cells, capacity) - held
        m.d.sync += [
            held.eq(held + charged - total(released)),
            balance.lossless.eq(settings.lossless),
            balance.room_cells.eq(Mux(room[-1], 0, room)),
            balance.above_xoff.eq(settings.lossless & (held > settings.xoff_cells)),
            balance.above_xon.eq(settings.lossless & (held > settings.xon_cells)),
        ]
        if config.cbfc:
            m.d.sync += balance.held_cells.eq(held)
        return m
