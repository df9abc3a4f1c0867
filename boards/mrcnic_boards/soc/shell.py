"""The shell of a board with DRAM."""

from amaranth.build import Platform
from amaranth.hdl import ClockDomain, Instance, Module, Signal, Value
from amaranth.lib import io
from amaranth.lib.cdc import ResetSynchronizer

from mrcnic_boards.board import DDR_PADS
from mrcnic_boards.pll import Pll
from mrcnic_boards.shell import Shell, add_domain

INIT_DOMAIN = "init"


class SocShell(Shell):
    """The DDR PHY runs on an edge clock of twice the core's, and the core's is divided from that.

    The PHY stops both while it aligns them, in `INIT_DOMAIN`, long before the top leaves its reset.
    """

    def make_pll(self, reference_hz: int) -> Pll:
        return Pll(reference_hz, 2 * self.board.clock_mhz, with_slow=True)

    def add_core_clock(
        self, m: Module, platform: Platform, pll: Pll, core: ClockDomain, restart: Value
    ) -> list[tuple]:
        init, edge, stop, reset = add_domain(m, INIT_DOMAIN, reset_less=False), Signal(), Signal(), Signal()
        m.d.comb += init.clk.eq(pll.slow)
        m.submodules.init_reset = ResetSynchronizer(restart, domain=INIT_DOMAIN)
        m.submodules.edge_gate = Instance("ECLKSYNCB", i_ECLKI=pll.core, i_STOP=stop, o_ECLKO=edge)
        m.submodules.divider = Instance(
            "CLKDIVF", p_DIV="2.0", i_CLKI=edge, i_RST=reset, i_ALIGNWD=0, o_CDIVX=core.clk
        )
        ports = [("i", "edge_clk", edge), ("o", "edge_stop", stop), ("o", "edge_reset", reset)]
        ports += [("i", "init_clk", init.clk), ("i", "init_rst", init.rst)]
        resource = platform.request("ddr3", dir="-")
        for name, part in DDR_PADS.items():
            pads = getattr(resource, part)
            way = "io" if pads.direction is io.Direction.Bidir else "o"
            ports.append((way, f"ddr_{name}", pads.p if isinstance(pads, io.DifferentialPort) else pads.io))
        return ports
