"""`mrcnic build ecpix5-soc`, short of its route, which `make signoff` runs."""

from dataclasses import replace
from random import Random

import pytest

from mrcnic.build import flows
from mrcnic_boards import ecp5, tools
from mrcnic_boards.catalogue import ECPIX5_SOC, VERSA
from mrcnic_boards.soc import rom
from mrcnic_boards.soc.system import make_system
from tests.boards.test_bitstream import build  # noqa: F401

ROM = """module top(input clk, input [13:0] address, output reg [31:0] word);
    reg [31:0] rom[0:{last}];
    initial $readmemh("rom.init", rom);
    always @(posedge clk) word <= rom[address];
endmodule
"""


def test_a_missing_package_is_named(build, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setattr(flows, "find_spec", lambda name: name != "litedram")
    status, _, errors = build("ecpix5-soc")
    assert status == 2 and 'litedram is not installed; run pip install ".[soc]"' in errors
    assert not (tmp_path / "out").exists()


def test_a_missing_compiler_is_named(build, monkeypatch):  # noqa: F811
    monkeypatch.setattr(tools.shutil, "which", lambda name, path=None: "yowasp" in name and name)
    status, _, errors = build("ecpix5-soc")
    assert status == 2 and "gcc-riscv64-unknown-elf" in errors


def test_a_dram_that_does_not_suit_is_refused():
    with pytest.raises(tools.SetupError, match="a DDR3 chip of litedram"):
        make_system(replace(ECPIX5_SOC, dram="MT48LC16M16"))
    with pytest.raises(tools.SetupError, match="address_bits must be at most 28"):
        make_system(replace(ECPIX5_SOC, dram="MT41K128M16"))
    with pytest.raises(ValueError, match="no resource ddr3"):
        replace(VERSA, platform=without_dram, dram="MT41K64M16", memory_bytes=0)


def without_dram():
    platform = VERSA.platform()
    del platform.resources["ddr3", 0]
    return platform


@pytest.mark.signoff
def test_a_rom_that_is_loaded_after_the_route_is_as_if_it_had_been_synthesized(tmp_path):
    image = Random(2).randbytes(rom.ROM_BYTES - 1001)

    def synthesize(words):
        sources = {"design.v": ROM.format(last=len(words) - 1), "rom.init": rom.as_text(words)}
        ecp5.synthesize(sources, "top", tmp_path)
        arguments = ["--25k", "--json", ecp5.NETLIST_FILE, "--textcfg", ecp5.CONFIGURATION_FILE]
        tools.run(tools.find_yowasp("nextpnr-ecp5"), arguments, tmp_path)

    def blocks():
        parts = (tmp_path / ecp5.CONFIGURATION_FILE).read_text().split(".bram_init")[1:]
        return sorted(part.split()[1:2049] for part in parts)

    synthesize(rom.placeholder())
    rom.load_rom(image, tmp_path)
    loaded = blocks()
    synthesize(rom.words_of(image))
    assert len(loaded) >= 22 and loaded == blocks()
    with pytest.raises(tools.FlowError, match="only 0 of the ROM's"):
        rom.load_rom(image, tmp_path)
