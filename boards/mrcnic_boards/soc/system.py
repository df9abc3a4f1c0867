"""The LiteX design of a board with DRAM: VexRiscv, LiteDRAM, a UART and the NIC, as one Verilog module."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from litedram import modules
from litedram.init import get_sdram_phy_c_header
from litedram.phy import ECP5DDRPHY
from litedram.phy.model import SDRAMPHYModel
from litex.build.generic_platform import Pins, Subsignal
from litex.build.lattice import LatticePlatform
from litex.soc.integration import export as litex_export
from litex.soc.integration.soc_core import SoCCore
from migen import ClockDomain, Record, Signal

from mrcnic_boards.board import DDR_PADS, Board
from mrcnic_boards.ecp5 import Part
from mrcnic_boards.soc.litex_core import NicCore
from mrcnic_boards.soc.rom import ROM_BYTES, placeholder
from mrcnic_boards.tools import SetupError
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.export import Export
from mrcnic_hw.export.pins import Pin, Pinout

NAME = "mrcnic_soc"
SRAM_BYTES = 16 << 10
CONSOLE_BAUD = 1_000_000


@dataclass(frozen=True)
class System:
    top: Export
    """It has the pins of `periphery.top_members`. With the real PHY also those that `SocShell` joins."""
    files: dict[str, str]
    """All the Verilog, and the contents of its memories."""
    headers: dict[str, str]
    """LiteX's, for the firmware's folder `generated`."""
    rom_file: str
    """The one of `files` that holds the ROM's words, which are `rom.placeholder`."""
    sram_start: int


class ModelPhy(SDRAMPHYModel):
    """A DRAM with the latencies and registers of `real`, so one firmware runs on both. Every delay works."""

    def __init__(self, chip: modules.SDRAMModule, real: ECP5DDRPHY, clock_hz: int) -> None:
        super().__init__(chip, real.settings, clk_freq=clock_hz)
        model = self.dfi  # type: ignore[has-type]
        self.dfi, self.get_csrs = real.dfi, real.get_csrs
        self.comb += [self.dfi.connect(model), real._burstdet_seen.status.eq(-1)]
        # The training reads every phase, and the model marks only the first as valid.
        self.comb += [phase.rddata_valid.eq(model.p0.rddata_valid) for phase in self.dfi.phases]


def make_system(board: Board, *, simulated: bool = False) -> System:
    """`simulated` puts a `ModelPhy` in the place of the DDR PHY and the chip."""
    assert isinstance(board.core, NicConfig) and board.dram
    logging.disable(logging.INFO)  # LiteX narrates all that it does.
    try:
        soc = _soc(board)
        ports = _add_dram(soc, board, simulated=simulated)
        try:
            soc.nic = NicCore(soc, board.core, board.setting)
        except ValueError as error:
            raise SetupError(str(error)) from None
        serial = soc.platform.lookup_request("serial")
        pins = {"rx": serial.rx, "tx": serial.tx, **soc.nic.pins}
        for name, signal in (ports | pins).items():
            signal.name_override = name
        soc.finalize()
        text = _convert(soc, {*ports.values(), *pins.values()})
    finally:
        logging.disable(logging.NOTSET)
    inner = soc.nic.export.pinout
    own = {"rx": Pin(1, True, {}, 1), "tx": Pin(1, False, {})}
    pinout = Pinout(
        own | {name: pin for name, pin in inner.pins.items() if name in pins}, clocks=inner.clocks
    )
    files = {"design.v": soc.nic.export.verilog, "soc.v": text.main_source, **text.data_files}
    files["cpu.v"] = "".join(Path(source[0]).read_text() for source in soc.platform.sources)
    return System(
        Export(NAME, text.main_source, pinout),
        files,
        _headers(soc),
        f"{NAME}_rom.init",
        soc.bus.regions["sram"].origin,
    )


def _convert(soc: SoCCore, ports: set[Signal]) -> Any:
    soc.platform.constraint_manager.get_io_signals = lambda: ports
    return soc.platform.get_verilog(soc.get_fragment(), name=NAME)


def _soc(board: Board) -> SoCCore:
    serial = ("serial", 0, Subsignal("rx", Pins(1)), Subsignal("tx", Pins(1)))
    platform = LatticePlatform(str(Part.of(board.make_platform())), [serial], toolchain="trellis")
    return SoCCore(
        platform,
        board.setting.clock_hz,
        cpu_type="vexriscv",
        cpu_variant="lite",  # It has no data cache, which the NIC's writes would leave stale.
        integrated_rom_size=ROM_BYTES,
        integrated_rom_init=placeholder(),
        integrated_sram_size=SRAM_BYTES,
        uart_baudrate=CONSOLE_BAUD,
        uart_fifo_depth=256,
        timer_uptime=True,
        with_ctrl=False,
    )


def _add_dram(soc: SoCCore, board: Board, *, simulated: bool) -> dict[str, Signal]:
    """Returns the ports that it needs, with the clock and the reset."""
    clock_hz, chip_class = board.setting.clock_hz, getattr(modules, str(board.dram), None)
    if getattr(chip_class, "memtype", None) != "DDR3":
        raise SetupError(f"dram must name a DDR3 chip of litedram.modules, not {board.dram}")
    resource = board.make_platform().request("ddr3", dir="-")
    pads = Record([(name, len(getattr(resource, part))) for name, part in DDR_PADS.items()])
    chip, phy = chip_class(clock_hz, "1:2"), ECP5DDRPHY(pads, sys_clk_freq=clock_hz)  # type: ignore[misc]
    soc.cd_sys = ClockDomain("sys")
    ports = {"clk": soc.cd_sys.clk, "rst": soc.cd_sys.rst}
    if simulated:
        phy = ModelPhy(chip, phy, clock_hz)
    else:
        soc.cd_sys2x, soc.cd_init = ClockDomain("sys2x", reset_less=True), ClockDomain("init")
        ports |= {f"ddr_{name}": getattr(pads, name) for name in DDR_PADS}
        ports |= {"edge_clk": soc.cd_sys2x.clk, "edge_stop": phy.init.stop, "edge_reset": phy.init.reset}
        ports |= {"init_clk": soc.cd_init.clk, "init_rst": soc.cd_init.rst}
    soc.ddrphy = phy
    soc.add_sdram(phy=phy, module=chip, l2_cache_size=0)
    return ports


def _headers(soc: SoCCore) -> dict[str, str]:
    settings = soc.sdram.controller.settings
    return {
        "mem.h": litex_export.get_mem_header(soc.mem_regions),
        "soc.h": litex_export.get_soc_header(soc.constants),
        "csr.h": litex_export.get_csr_header(soc.csr_regions, soc.constants, soc.mem_regions["csr"].origin),
        "sdram_phy.h": get_sdram_phy_c_header(settings.phy, settings.timing, settings.geom),
    }
