"""What a build must know of a board."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from re import fullmatch

from amaranth.build import Platform, Resource
from amaranth.lib import wiring

from mrcnic_boards.ecp5 import Part
from mrcnic_boards.ethernet.line import MAX_FRAME_BYTES
from mrcnic_boards.ethernet.rgmii import delay_steps
from mrcnic_boards.link.host_link import check_reach
from mrcnic_boards.memory import check_size
from mrcnic_boards.nic_top import NicTop
from mrcnic_boards.periphery import Setting
from mrcnic_boards.pll import CORE_CLOCKS, check_reference, core_hz
from mrcnic_boards.switch_top import SwitchTop
from mrcnic_hw.abi.board import BoardModel
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import nic_registers
from mrcnic_hw.abi.switch import SwitchConfig

BLOCK_RAM_BYTES = 2048
_PHY_PINS = ("tx_clk", "tx_ctl", "tx_data", "rx_clk", "rx_ctl", "rx_data")
_BUS_PINS = ("mdc", "mdio", "rst")
DDR_PADS = {
    **{name: name for name in ("a", "ba", "dm", "dq", "odt")},
    **{f"{name}_n": name for name in ("ras", "cas", "we")},
    **{"clk_p": "clk", "dqs_p": "dqs", "cke": "clk_en"},
}
"""By LiteDRAM's name, the part of Amaranth's resource `ddr3`."""


def pin_name(name: str) -> str:
    """Of a part of `eth_rgmii`. amaranth-boards spells some in two ways."""
    return name.replace("ctrl", "ctl")


@dataclass(frozen=True)
class JtagDevice:
    """One that may be in the chain beside the FPGA. `bypass` tells the user how to take it out."""

    name: str
    idcode: int
    instruction_bits: int
    bypass: str = ""


@dataclass(frozen=True, kw_only=True)
class Board:
    """An ECP5 board with one or two gigabit PHYs on RGMII, and the NIC or switch that is built for it."""

    name: str
    """Of the bitstream, and the report's `target`."""
    platform: Callable[[], Platform]
    """Amaranth's. It has `uart`, an `eth_rgmii` for each port, and a clock that is a multiple of 25 MHz."""
    core: NicConfig | SwitchConfig
    mdio_buses: Sequence[Mapping[int, int]]
    """As in `Setting`. A bus has the pins of its lowest port, and so has the reset of its PHYs."""
    memory_bytes: int = 0
    """The RAM that stands in for a NIC's host."""
    dram: str | None = None
    """LiteDRAM's name of the DDR3 chip on the resource `ddr3`. With one, the NIC's host is a CPU."""
    clock_mhz: int = 75
    """The core's, rounded down: one of `pll.CORE_CLOCKS`."""
    tx_clock_delay_ps: int = 0
    rx_data_delay_ps: int = 0
    """With the one before, what the FPGA adds to the PHY's own delays."""
    led: str = "led"
    """The resource, and after a dot the part of it if it has parts. Lights that it lacks are left out."""
    loader_options: Sequence[str] = ()
    """How openFPGALoader reaches the board."""
    jtag_neighbours: Sequence[JtagDevice] = ()
    more_resources: Sequence[Resource] = ()
    """Beside the platform's own."""
    pulled_up: Sequence[str] = ()
    """The shell's ports that get a pull-up."""
    clocked_by_phy: bool = False
    """The board's clock comes from a PHY and stops in its reset, so the PHYs are never reset."""
    model: BoardModel = BoardModel.OTHER
    """What the serial link says that it is."""
    most_lut_percent: int = 100
    """A build that takes more of the part's LUTs fails."""

    def __post_init__(self) -> None:
        if not fullmatch(r"\w[\w.-]*", self.name):
            raise ValueError(f"name must be of letters, digits, dots and dashes, not {self.name!r}")
        if not isinstance(self.core, NicConfig | SwitchConfig):
            raise ValueError(f"core must be a NicConfig or a SwitchConfig, not {self.core!r}")
        self.setting.check(self.core)
        for name in ("tx_clock_delay_ps", "rx_data_delay_ps"):
            delay_steps(name, getattr(self, name))
        if not 1 <= self.most_lut_percent <= 100:
            raise ValueError(f"most_lut_percent must be from 1 to 100, not {self.most_lut_percent}")
        if isinstance(self.loader_options, str):
            raise ValueError(f"loader_options must be a list of words, not {self.loader_options!r}")
        platform = self.make_platform()
        part = Part.of(platform)
        self._check_pins(platform)
        if isinstance(self.core, NicConfig):
            self._check_nic(self.core, part)
        elif self.memory_bytes or self.dram:
            raise ValueError(f"{'dram' if self.dram else 'memory_bytes'} is for a NIC; a switch has no host")

    def _check_pins(self, platform: Platform) -> None:
        if not platform.default_clk:
            raise ValueError("the platform has no default_clk")
        check_reference(round(platform.default_clk_frequency))
        needed = {("uart", 0): {"rx", "tx"}}
        needed |= {("eth_rgmii", port): {*_PHY_PINS} for port in range(self.setting.ports)}
        for bus in self.mdio_buses:
            needed["eth_rgmii", min(bus.values())] |= {*_BUS_PINS}
        if self.dram:
            needed["ddr3", 0] = {*DDR_PADS.values()}
        for (name, number), pins in needed.items():
            if (name, number) not in platform.resources:
                raise ValueError(f"the platform has no resource {name} {number}; add it to more_resources")
            parts = platform.lookup(name, number).ios
            if missing := pins - {pin_name(getattr(part, "name", "")) for part in parts}:
                raise ValueError(f"the resource {name} {number} has no {', '.join(sorted(missing))}")

    def _check_nic(self, nic: NicConfig, part: Part) -> None:
        if not self.dram:
            check_size(self.memory_bytes, nic.address_bits)
            check_reach(self.memory_bytes, nic_registers(nic).address_bits)
        elif self.memory_bytes:
            raise ValueError(
                "memory_bytes must be 0 on a board with dram; address_bits sets what the NIC reaches"
            )
        elif 2 * self.clock_mhz not in CORE_CLOCKS:
            raise ValueError(
                f"clock_mhz must be 75 with dram, which runs at twice that, not {self.clock_mhz}"
            )
        if self.memory_bytes >= (most := part.block_rams * BLOCK_RAM_BYTES):
            raise ValueError(f"memory_bytes must be below the {most} that all of the part's block RAMs hold")
        if nic.shared_frame_bytes > MAX_FRAME_BYTES:
            raise ValueError(f"pmtu {nic.pmtu} is too long for the MACs' frames of {MAX_FRAME_BYTES} bytes")
        if nic.passthrough_bytes:
            raise ValueError("passthrough_bytes must be 0: a board has no host to pass frames to")

    @property
    def bitstream_file(self) -> str:
        return f"{self.name}.bit"

    @property
    def setting(self) -> Setting:
        return Setting(model=self.model, clock_hz=core_hz(self.clock_mhz), mdio_buses=self.mdio_buses)

    def make_platform(self) -> Platform:
        platform = self.platform()
        platform.add_resources(self.more_resources)
        return platform

    def make_top(self) -> wiring.Component:
        """All of the design that has no vendor cells."""
        if isinstance(self.core, NicConfig):
            return NicTop(self.core, self.setting, memory_bytes=self.memory_bytes)
        return SwitchTop(self.core, self.setting)
