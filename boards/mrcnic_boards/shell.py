"""A board's pins, clocks and resets, around a top that has been exported as Verilog."""

from amaranth.build import Platform, Resource
from amaranth.hdl import ClockDomain, ClockSignal, Const, Elaboratable, Instance, Module, Signal, Value
from amaranth.lib import io
from amaranth.lib.cdc import ResetSynchronizer

from mrcnic_boards.board import Board, pin_name
from mrcnic_boards.ethernet.line import LINE_HZ
from mrcnic_boards.ethernet.rgmii import Ecp5Rgmii
from mrcnic_boards.periphery import TRANSMIT_DOMAIN, receive_domain
from mrcnic_boards.pll import Pll
from mrcnic_hw.export import Export

CORE_DOMAIN = "core"
RESET_S = 0.01
"""The least time for which the PHYs and the top stay in reset once the PLL has locked."""


class Shell(Elaboratable):
    """A bitstream's vendor cells, but for those of a DDR PHY. `top` has `periphery.top_members`."""

    def __init__(self, board: Board, top: Export) -> None:
        self.board, self._top = board, top
        self._pins = {name: Signal(pin.width, name=name) for name, pin in top.pinout.pins.items()}

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        board, top, pins = self.board, self._top, self._pins
        resetting, more_ports = self._add_clocks(m, platform)
        for port in range(board.setting.ports):
            self._add_rgmii(m, platform, port)
        for number, bus in enumerate(board.mdio_buses):
            port, prefix = min(bus.values()), f"mdio{number}"
            m.submodules[prefix] = mdio = io.Buffer("io", _phy_pins(platform, port, "mdio"))
            m.d.comb += [mdio.o.eq(pins[f"{prefix}_o"]), mdio.oe.eq(pins[f"{prefix}_oe"])]
            m.d.comb += pins[f"{prefix}_i"].eq(mdio.i)
            _drive(m, _phy_pins(platform, port, "mdc"), pins[f"{prefix}_mdc"])
            _drive(m, _phy_pins(platform, port, "rst"), Const(0) if board.clocked_by_phy else resetting)

        uart = platform.request("uart", dir="-")
        _drive(m, uart.tx, pins["tx"])
        _sense(m, uart.rx, pins["rx"])
        resource, _, part = board.led.partition(".")
        for number, lit in enumerate(pins["leds"]):
            if (resource, number) in platform.resources:
                led = platform.request(resource, number, dir="-")
                _drive(m, getattr(led, part) if part else led, lit)

        m.submodules.inside = Instance(
            top.name,
            ("i", "clk", ClockSignal(CORE_DOMAIN)),
            ("i", "rst", resetting),
            *(("i", name, ClockSignal(domain)) for domain, name in top.pinout.clocks.items()),
            *(("i" if pin.is_input else "o", name, pins[name]) for name, pin in top.pinout.pins.items()),
            *more_ports,
        )
        return m

    def make_pll(self, reference_hz: int) -> Pll:
        return Pll(reference_hz, self.board.clock_mhz)

    def add_core_clock(
        self, m: Module, platform: Platform, pll: Pll, core: ClockDomain, restart: Value
    ) -> list[tuple]:
        """Drive the clock of `core`. Return any further ports of the top, as `Instance` takes them."""
        m.d.comb += core.clk.eq(pll.core)
        return []

    def _add_clocks(self, m: Module, platform: Platform) -> tuple[Signal, list[tuple]]:
        """Return the reset, which a loss of lock or the board's button starts, and the top's other ports."""
        core, transmit = add_domain(m, CORE_DOMAIN, reset_less=False), add_domain(m, TRANSMIT_DOMAIN)
        m.submodules.pll = pll = self.make_pll(round(platform.default_clk_frequency))
        _sense(m, platform.request(platform.default_clk, dir="-"), pll.reference)
        m.d.comb += transmit.clk.eq(pll.line)

        pressed = Signal()
        if platform.default_rst:
            _sense(m, platform.request(platform.default_rst, dir="-"), pressed)
        restart = ~pll.locked | pressed
        more_ports = self.add_core_clock(m, platform, pll, core, restart)
        m.submodules.reset = ResetSynchronizer(restart, domain=CORE_DOMAIN)
        cycles = round(self.board.setting.clock_hz * RESET_S)
        waited, resetting = Signal(cycles.bit_length() + 1), Signal(init=1)
        m.d[CORE_DOMAIN] += resetting.eq(~waited[-1])
        with m.If(resetting):
            m.d[CORE_DOMAIN] += waited.eq(waited + 1)
        return resetting, more_ports

    def _add_rgmii(self, m: Module, platform: Platform, port: int) -> None:
        receive, clock = add_domain(m, receive_domain(port)), _phy_pins(platform, port, "rx_clk")
        platform.add_clock_constraint(clock.io, LINE_HZ)
        _sense(m, clock, receive.clk)
        m.submodules[f"rgmii{port}"] = rgmii = Ecp5Rgmii(
            **{
                name: _phy_pins(platform, port, name)
                for name in ("tx_clk", "tx_ctl", "tx_data", "rx_ctl", "rx_data")
            },
            transmit_domain=TRANSMIT_DOMAIN,
            receive_domain=receive.name,
            tx_clock_delay_ps=self.board.tx_clock_delay_ps,
            rx_data_delay_ps=self.board.rx_data_delay_ps,
        )
        m.d.comb += [
            rgmii.to_phy.eq(self._pins[f"to_phy{port}"]),
            self._pins[f"from_phy{port}"].eq(rgmii.from_phy),
        ]


def add_domain(m: Module, name: str, *, reset_less: bool = True) -> ClockDomain:
    """Its clock keeps the name `NAME_clk` through synthesis, so that it can be found in the timing report."""
    m.domains += (domain := ClockDomain(name, reset_less=reset_less))
    domain.clk.attrs["keep"] = 1
    return domain


def _phy_pins(platform: Platform, port: int, name: str) -> io.SingleEndedPort:
    """One part of a PHY's resource. Two PHYs that share pins cannot both be requested whole."""
    phy = platform.lookup("eth_rgmii", port)
    [part] = (part for part in phy.ios if pin_name(part.name) == name)
    platform.add_resources([Resource(f"phy_{name}", port, *part.ios, phy.attrs)])
    return platform.request(f"phy_{name}", port, dir="-")


def _drive(m: Module, port: io.PortLike, value: Value) -> None:
    m.submodules += (buffer := io.Buffer("o", port))
    m.d.comb += buffer.o.eq(value)


def _sense(m: Module, port: io.PortLike, signal: Signal) -> None:
    m.submodules += (buffer := io.Buffer("i", port))
    m.d.comb += signal.eq(buffer.i)
