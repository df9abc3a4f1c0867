"""The clocks of a board, from the ECP5's PLL."""

from amaranth.hdl import Instance, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mrcnic_boards.ethernet.line import LINE_HZ

COMPARISON_HZ = 25_000_000
_OSCILLATOR_HZ = range(4 * LINE_HZ, 800_000_001, LINE_HZ)
"""The multiples of `LINE_HZ` in its range, which starts at 400 MHz."""
CORE_CLOCKS = {
    hz // divider // 1_000_000: (hz, divider)
    for hz in _OSCILLATOR_HZ
    for divider in range(1, 11)
    if 75_000_000 <= hz // divider <= 150_000_000
}
"""By whole MHz, the oscillator and the divider of each core clock. Under 75 MHz the MACs fall behind."""


def core_hz(mhz: int) -> int:
    if mhz not in CORE_CLOCKS:
        raise ValueError(f"clock_mhz must be one of {', '.join(map(str, sorted(CORE_CLOCKS)))}, not {mhz!r}")
    oscillator_hz, divider = CORE_CLOCKS[mhz]
    return round(oscillator_hz / divider)


def check_reference(hz: int) -> None:
    if hz % COMPARISON_HZ:
        raise ValueError(f"the board's clock must be a multiple of {COMPARISON_HZ} Hz, not {hz}")


class Pll(wiring.Component):
    """Make `LINE_HZ` and one of `CORE_CLOCKS` from a multiple of 25 MHz.

    nextpnr works out the constraints of the outputs from the dividers, so a build checks them.

    Members
    -------
    reference : In
    line, core : Out
    slow : Out
        `COMPARISON_HZ`, if it is made `with_slow`.
    locked : Out
        In no clock domain.
    """

    def __init__(self, reference_hz: int, core_mhz: int, *, with_slow: bool = False) -> None:
        check_reference(reference_hz)
        self._reference_hz, self._core_mhz, self._with_slow = reference_hz, core_mhz, with_slow
        outputs = ["line", "core", "locked", *(["slow"] if with_slow else [])]
        super().__init__({"reference": In(1), **dict.fromkeys(outputs, Out(1))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        outputs: dict[str, object] = {}
        oscillator_hz, core_divider = CORE_CLOCKS[self._core_mhz]
        dividers = {"CLKOP": oscillator_hz // LINE_HZ, "CLKOS": core_divider}
        if self._with_slow:
            dividers["CLKOS2"], outputs["o_CLKOS2"] = oscillator_hz // COMPARISON_HZ, self.slow
        for name, divider in dividers.items():
            outputs |= {
                f"a_FREQUENCY_PIN_{name}": f"{oscillator_hz / divider / 1e6:g}",
                f"p_{name}_ENABLE": "ENABLED",
                f"p_{name}_DIV": divider,
                f"p_{name}_CPHASE": divider - 1,
                f"p_{name}_FPHASE": 0,
            }
        m.submodules.cell = Instance(
            "EHXPLLL",
            a_FREQUENCY_PIN_CLKI=f"{self._reference_hz / 1e6:g}",
            # The loop filter that Project Trellis's ecppll gives every PLL.
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_CLKI_DIV=self._reference_hz // COMPARISON_HZ,
            p_CLKFB_DIV=LINE_HZ // COMPARISON_HZ,
            p_FEEDBK_PATH="CLKOP",
            i_CLKI=self.reference,
            i_CLKFB=self.line,
            i_RST=0,
            i_STDBY=0,
            o_CLKOP=self.line,
            o_CLKOS=self.core,
            o_LOCK=self.locked,
            **outputs,
        )
        return m
