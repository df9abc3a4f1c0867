"""The receiver's side of a congestion controller."""

from amaranth.hdl import Module
from amaranth.lib import wiring

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.congestion.messages import advising


class Receiver(wiring.Component):
    """Advise the sender to slow down by as much as the lane is crowded (MRC 7.5.1). No latency.

    Members
    -------
    arrivals : In
        Every request to a QP that has this controller.
    advice : Out
        For that request's SACK, if it draws one.
    """

    def __init__(self, config: NicConfig) -> None:
        super().__init__(advising(config).flip())

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += self.advice.penalty.eq(self.arrivals.p.crowding)
        return m
