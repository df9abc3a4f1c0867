"""The NIC as a core for any LiteX design that has LiteDRAM."""

from litex.gen import LiteXModule
from litex.soc.integration.soc import LiteXSoC, SoCRegion
from litex.soc.interconnect import wishbone
from litex.soc.interconnect.csr import CSRStatus
from migen import ClockSignal, If, Instance, ResetSignal, Signal

from mrcnic_boards.periphery import Setting
from mrcnic_boards.soc.peripheral import Peripheral
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.export import export


class NicCore(LiteXModule):
    """A `Peripheral` on a port of the DRAM of `soc`, with its registers in the uncached region `nic`.

    The design must add `export.verilog` to its sources, and join `pins`: by name, those of
    `periphery.port_members`, and the clocks of `setting.clocks`, such as `tx_clk`.
    Each port's drops are counted in CSRs. The NIC does not see the CPU's caches, nor LiteX's L2.
    """

    def __init__(self, soc: LiteXSoC, config: NicConfig, setting: Setting) -> None:
        if 1 << config.address_bits > (size := soc.bus.regions["main_ram"].size):
            most = size.bit_length() - 1
            raise ValueError(f"address_bits must be at most {most} for this DRAM, not {config.address_bits}")
        dram, bus = soc.sdram.crossbar.get_port(), wishbone.Interface(data_width=32, addressing="word")
        peripheral = Peripheral(config, setting, word_bits=dram.data_width)
        self.export = export(peripheral, "mrcnic_peripheral", clocks=setting.clocks)
        pinout = self.export.pinout
        self.pins = {name: Signal(name=f"nic_{name}") for name in pinout.clocks.values()}
        ports = {"i_clk": ClockSignal(), "i_rst": ResetSignal()}
        ports |= {f"i_{name}": clock for name, clock in self.pins.items()}
        for name, pin in pinout.pins.items():
            ports[f"{'i' if pin.is_input else 'o'}_{name}"] = own = Signal(pin.width, name=f"nic_{name}")
            group, _, member = name.partition("_")
            if group in ("bus", "dram"):
                channel, _, field = member.partition("_")
                other = getattr(bus, member) if group == "bus" else getattr(getattr(dram, channel), field)
                self.comb += own.eq(other) if pin.is_input else other.eq(own)
            elif group.startswith("drops"):
                self._count(f"port{group.removeprefix('drops')}_{member}", own)
            else:
                self.pins[name] = own
        self.specials += Instance(self.export.name, **ports)
        self.comb += dram.rdata.ready.eq(1)
        soc.bus.add_slave("nic", bus, SoCRegion(size=4 << pinout.pins["bus_adr"].width, cached=False))

    def _count(self, name: str, step: Signal) -> None:
        setattr(self, name, counter := CSRStatus(32, name=name))
        self.sync += If(step, counter.status.eq(counter.status + 1))
