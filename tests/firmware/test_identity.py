"""Every driver checks the version of the registers, and finds what a NIC has."""

import subprocess
from dataclasses import replace

import pytest

from mrcnic.build.libmrc import SOURCES, write_headers
from mrcnic_firmware import DriverError, Nic, QpOptions
from mrcnic_firmware.switch import SWITCH_PROFILES, SwitchDriver
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import LAYOUT, NIC_REGISTERS, identity_of, nic_registers
from mrcnic_hw.abi.switch import IDENTITY

from .test_nic import CONFIG, Recorder

VERSION_1 = 0x4D524331
"""What the first word of a NIC of release 0.1.0 reads."""


def open_nic(device):
    return Nic(device, mac=1, ipv4="10.0.0.1", ipv6="fd00::1")


def built_as(config):
    device = Recorder()
    device.words |= {block.offset: 0 for block in NIC_REGISTERS.blocks.values()}
    device.words |= {block.offset: block.id for block in nic_registers(config).blocks.values()}
    return device


def identity(**changes):
    return dict(NIC_REGISTERS["identity"].writes(**identity_of(CONFIG), **changes))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ({0: VERSION_1}, "registers have version 1, and this driver's 2; build it again"),
        (identity(layout=LAYOUT ^ 1), f"registers have layout {LAYOUT ^ 1}, and this driver's {LAYOUT}"),
        (dict(IDENTITY.writes()), "not an mrcnic NIC"),
        ({NIC_REGISTERS.blocks["pfc"].offset: 1}, "this NIC's pfc registers are not those of this driver"),
    ],
)
def test_another_nic_is_refused_before_anything_is_written(words, complaint):
    device = Recorder()
    device.words |= words
    with pytest.raises(DriverError, match=complaint):
        open_nic(device)
    assert device.writes == 0


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ({0: 0}, "not an mrcnic switch, or one of version 1"),
        (dict(IDENTITY.writes(version=3)), "registers have version 3"),
        (dict(IDENTITY.writes(layout=0)), "registers have layout 0"),
    ],
)
def test_another_switch_is_refused(words, complaint):
    bus = Recorder()
    bus.words |= words
    with pytest.raises(DriverError, match=complaint):
        SwitchDriver(bus, SWITCH_PROFILES["ecp5"])


@pytest.mark.parametrize(
    ("changes", "features"),
    [({}, {"mrc", "nscc"}), ({"roce": 1, "vlan": 1}, {"mrc", "rc", "vlan", "pfc", "nscc", "dcqcn"})],
)
def test_the_driver_finds_what_a_nic_has(changes, features):
    config = replace(CONFIG, **changes)
    nic = open_nic(built_as(config))
    assert set(nic.features) == features
    assert (nic.sizes["roce"], nic.sizes["vlan"]) == (config.roce, config.vlan)
    assert nic.counters().keys() == nic_registers(config).counters.keys()


def test_a_transport_that_the_nic_lacks_is_refused():
    nic = open_nic(built_as(replace(CONFIG, mrc=0, roce=1)))
    with pytest.raises(ValueError, match='transport must be "rc"'):
        nic.create_qp(nic.create_cq())
    nic.create_qp(nic.create_cq(), QpOptions(transport="rc"))


def test_every_place_that_names_a_queue_holds_16_bits():
    places = {"command": ["index"], "events": ["cq"], "qp_context": ["send_cq", "receive_cq"]}
    for register, fields in places.items():
        NIC_REGISTERS[register].pack(**dict.fromkeys(fields, 0xFFFF))
    ((address, _),) = NIC_REGISTERS["receive_doorbell"].writes(queue=0xFFFF)
    assert NIC_REGISTERS.locate(address) == (NIC_REGISTERS["receive_doorbell"], 0, 0xFFFF)


def test_a_page_of_doorbells_has_those_of_one_queue_and_nothing_else():
    registers = nic_registers(NicConfig(roce=1, qps=8, cqs=4))
    pages = {}
    for address in range(0, 1 << registers.address_bits, 4):
        if found := registers.locate(address):
            pages.setdefault(address >> 12, set()).add((getattr(found[0], "queues", "control"), found[2]))
    owners = [("control", 0)] * 2 + [("qps", n) for n in range(8)] + [("cqs", n) for n in range(4)]
    assert sorted(map(sorted, pages.values())) == sorted([owner] for owner in owners)


_ASKING = """
#include <stdio.h>
#include "core/nic.h"
static void typed(struct nic_bus *bus, uint32_t offset, uint32_t *words, unsigned count) {
    while (count--) if (scanf("%u", words++) != 1) return;
}
int main(void) {
    static struct nic_bus bus = {.read = typed};
    static struct nic nic = {.bus = &bus};
    const char *names[] = {[NIC_KNOWN] = "known", [NIC_ABSENT] = "absent", [NIC_OTHER_VERSION] = "other"};
    for (int i = 0; i < 4; i++) puts(names[nic_identify(&nic)]);
}
"""


def test_the_c_driver_checks_the_version_too(tmp_path):
    write_headers(tmp_path)
    (tmp_path / "ask.c").write_text(_ASKING)
    subprocess.run(
        ["cc", "-I.", f"-I{SOURCES}", "ask.c", *SOURCES.glob("core/*.c")], cwd=tmp_path, check=True
    )
    nics = [identity(), identity() | {0: VERSION_1}, identity(layout=LAYOUT ^ 1), identity(magic=1)]
    typed = " ".join(str(word) for words in nics for word in words.values())
    said = subprocess.run([tmp_path / "a.out"], input=typed, capture_output=True, text=True, check=True)
    assert said.stdout.split() == ["known", "other", "other", "absent"]
