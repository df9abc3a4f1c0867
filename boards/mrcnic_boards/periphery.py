"""What every board has around its NIC or switch, without vendor cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mrcnic_boards.ethernet.line import HALVES
from mrcnic_boards.ethernet.mac import COUNTERS, Mac
from mrcnic_boards.ethernet.mdio import Mdio
from mrcnic_boards.leds import Leds, led_count
from mrcnic_boards.link.host_link import HostLink
from mrcnic_hw.abi.board import BOARD_PORTS, BoardModel
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.switch import SwitchConfig

TRANSMIT_DOMAIN = "tx"
MDIO_PINS = wiring.Signature({"mdc": Out(1), "o": Out(1), "oe": Out(1), "i": In(1, init=1)})


def receive_domain(port: int) -> str:
    return f"rx{port}"


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What a top must know of its board."""

    model: BoardModel
    clock_hz: int
    mdio_buses: Sequence[Mapping[int, int]]
    """For each bus, the port of the PHY at each address. A PHY may be looked for at several."""
    phy_settle_s: float = 0.05

    @property
    def ports(self) -> int:
        return 1 + max(port for bus in self.mdio_buses for port in bus.values())

    @property
    def clocks(self) -> list[str]:
        """The domains of a top besides `sync`, for `export`."""
        return [TRANSMIT_DOMAIN, *map(receive_domain, range(self.ports))]

    def check(self, core: NicConfig | SwitchConfig) -> None:
        """Refuse a core that does not suit the board's MACs."""
        ports = {port for bus in self.mdio_buses for port in bus.values()}
        if ports not in ({*range(count)} for count in range(1, BOARD_PORTS + 1)) or not all(self.mdio_buses):
            raise ValueError(f"mdio_buses must find a PHY for port 0, or for 0 and 1, not {self.mdio_buses}")
        if not all(address in range(32) for bus in self.mdio_buses for address in bus):
            raise ValueError(f"mdio_buses must have addresses from 0 to 31, not {self.mdio_buses}")
        if (core.ports, core.data_bits) != (self.ports, 32):
            raise ValueError(
                f"this board needs {self.ports} ports of 32 bits, not {core.ports} of {core.data_bits}"
            )


def top_members(setting: Setting) -> dict[str, wiring.Member]:
    """The members of every top, which a board takes to its pins: the serial line's and `port_members`."""
    return {"rx": In(1, init=1), "tx": Out(1, init=1), **port_members(setting)}


def port_members(setting: Setting) -> dict[str, wiring.Member]:
    """The members that `add_ports` drives.

    to_phy, from_phy
        For each port, in `TRANSMIT_DOMAIN` and in its `receive_domain`.
    mdio
        For each bus.
    leds
        As `Leds` lights them.
    """
    return {
        "to_phy": Out(HALVES).array(setting.ports),
        "from_phy": In(HALVES).array(setting.ports),
        "mdio": Out(MDIO_PINS).array(len(setting.mdio_buses)),
        "leds": Out(led_count(setting.ports)),
    }


def add_periphery(m: Module, top: wiring.Component, setting: Setting, link: HostLink) -> list[Mac]:
    """Put `link` and the ports behind the `top_members` of `top`, and count what the MACs drop."""
    m.submodules.link = link
    macs, link_up = add_ports(m, top, setting)
    m.d.comb += [link.rx.eq(top.rx), top.tx.eq(link.tx), link.link_up.eq(link_up)]
    for step, mac in zip(link.step, macs, strict=True):
        m.d.comb += [getattr(step, name).eq(getattr(mac.step, name)) for name in COUNTERS]
    return macs


def add_ports(m: Module, top: wiring.Component, setting: Setting) -> tuple[list[Mac], Value]:
    """Put a MAC for each port, MDIO and the LEDs behind the `port_members` of `top`.

    Returns the MACs, whose frames are left to the caller, and which links are up.
    """
    m.submodules.leds = leds = Leds(setting.ports, setting.clock_hz)
    link_up = _watch_links(m, top, setting)
    m.d.comb += [leds.link_up.eq(link_up), top.leds.eq(leds.lit)]
    macs = [Mac(transmit_domain=TRANSMIT_DOMAIN, receive_domain=name) for name in setting.clocks[1:]]
    for port, mac in enumerate(macs):
        m.submodules[f"mac{port}"] = mac
        m.d.comb += [top.to_phy[port].eq(mac.to_phy), mac.from_phy.eq(top.from_phy[port])]
        m.d.comb += leds.traffic[port].eq(mac.transmit.valid | mac.receive.valid)
    m.d.comb += leds.fault.eq(Cat(getattr(mac.step, name) for mac in macs for name in COUNTERS).any())
    return macs, link_up


def _watch_links(m: Module, top: wiring.Component, setting: Setting) -> Value:
    answers: list[list[Value]] = [[] for _ in range(setting.ports)]
    for number, (bus, pins) in enumerate(zip(setting.mdio_buses, top.mdio, strict=True)):
        mdio = Mdio(clock_hz=setting.clock_hz, phys=list(bus), settle_s=setting.phy_settle_s)
        m.submodules[f"mdio{number}"] = mdio
        m.d.comb += [pins.mdc.eq(mdio.mdc), pins.o.eq(mdio.mdio_o), pins.oe.eq(mdio.mdio_oe)]
        m.d.comb += mdio.mdio_i.eq(pins.i)
        for port, up in zip(bus.values(), mdio.link_up, strict=True):
            answers[port].append(up)
    link_up = Signal(setting.ports)
    m.d.sync += link_up.eq(Cat(Cat(ups).any() for ups in answers))
    return link_up
