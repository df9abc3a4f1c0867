"""The harness stops a design that breaks the rules of a bus, and says which."""

import json
from contextlib import closing
from dataclasses import asdict

import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic.backends.base import Setup
from mrcnic.backends.rtl import RtlSimulation
from mrcnic.backends.rtl.designs import Design
from mrcnic.cache import cached
from mrcnic.errors import DesignError
from mrcnic.network import Network
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.export import export
from mrcnic_hw.lib.axi import Axi, AxiLite, Beat, MacBeat
from tests.bench.launch import require_verilator

MISDEEDS = [
    "host0 does not answer a register access",
    r"host0, 0\.\d+ us into the set-up: m_axis0_tkeep leaves a hole",
    "m_axi0_araddr is unaligned or crosses",
    "m_axi_ring_awaddr is unaligned or crosses",
    "m_axi0_wstrb leaves a hole",
    "m_axi0_wlast does not match",
]


class Rogue(wiring.Component):
    """Has the pins of a NIC. It never answers a write, and commits the misdeed whose number is written."""

    s_axil: In(AxiLite())
    m_axi_ring: Out(Axi(16, 32))
    m_axi: Out(Axi(16, 32)).array(1)
    s_axis: In(stream.Signature(MacBeat(32))).array(1)
    m_axis: Out(stream.Signature(Beat(32))).array(1)
    link_up: In(1)
    time: In(32)
    idle: Out(1)

    def elaborate(self, platform):
        m = Module()
        misdeed = Signal(range(len(MISDEEDS)))
        m.d.sync += misdeed.eq(self.s_axil.w.p.data)
        frames, read, write, ring = (
            self.m_axis[0],
            self.m_axi[0].read,
            self.m_axi[0].write,
            self.m_axi_ring.write,
        )
        statements = [
            [],
            [frames.valid.eq(1), frames.p.keep.eq(0b0111)],
            [read.ar.valid.eq(1), read.ar.p.addr.eq(4092), read.ar.p.len.eq(1)],
            [ring.aw.valid.eq(1), ring.aw.p.addr.eq(2)],
            [write.w.valid.eq(1), write.w.p.strb.eq(0b0111)],
            [write.w.valid.eq(1), write.w.p.last.eq(1), write.aw.valid.eq(1), write.aw.p.len.eq(1)],
        ]
        for number, statement in enumerate(statements):
            with m.If(misdeed == number):
                m.d.comb += statement
        return m


@pytest.fixture(scope="module")
def rogue():
    require_verilator()
    text = json.dumps(asdict(export(Rogue(), "rogue")))
    return Design("rogue", cached("rogue-verilog", [text], lambda to: (to / "export.json").write_text(text)))


@pytest.mark.parametrize(("number", "complaint"), list(enumerate(MISDEEDS)))
def test_a_broken_rule_ends_the_run(rogue, number, complaint, tmp_path, monkeypatch):
    monkeypatch.setattr("mrcnic.backends.rtl.simulation.elaborated", lambda *_: rogue)
    setup = Setup(Network(1, 1, (), ()), NicConfig(data_bits=32, address_bits=16), (), 250, 100, 1, tmp_path)
    with closing(RtlSimulation(setup)) as simulation:
        simulation.hosts[0].write_register(0, number)
        with pytest.raises(DesignError, match=complaint):
            simulation.start()
