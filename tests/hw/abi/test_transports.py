"""The table of transports, which the driver and the scenarios go by."""

from dataclasses import asdict

import pytest

from mrcnic.scenario import ideal_us
from mrcnic_firmware import QpOptions
from mrcnic_firmware.options import check_transport
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import nic_registers
from mrcnic_hw.abi.transports import TRANSPORTS
from tests.sim.scenario.helpers import plan_of


@pytest.mark.parametrize("name", TRANSPORTS)
def test_the_size_of_each_builds_its_block_with_its_context(name):
    traits = TRANSPORTS[name]
    block = nic_registers(NicConfig(**{traits.size: 1})).blocks[name]
    contexts = [each for each in block.registers if each.name == traits.context]
    assert len(contexts) == bool(traits.context)
    assert traits.sprays or "port" in contexts[0].fields


@pytest.mark.parametrize(
    ("name", "sizes", "message"),
    [
        ("rc", {}, "transport rc needs a NIC that is built with roce=1"),
        ("mrc", {"mrc": 0, "roce": 1}, 'must be "rc", which is all that this NIC is built with, not "mrc"'),
    ],
)
def test_one_that_is_not_built_is_refused(name, sizes, message):
    with pytest.raises(ValueError, match=message):
        check_transport(QpOptions(transport=name), asdict(NicConfig(**sizes)))


def test_a_scenario_goes_by_the_entry_and_not_by_the_name(monkeypatch):
    usual = plan_of("nic.transport=rc")
    usual_us = ideal_us(usual)
    changed = TRANSPORTS["rc"]._replace(sprays=True, dscp=40, header_bytes=(100, 0))
    monkeypatch.setitem(TRANSPORTS, "rc", changed)
    plan = plan_of("nic.transport=rc")
    assert [(each.classes[1].dscp, each.classes[1].trim) for each in (usual, plan)] == [
        (24, False),
        (40, True),
    ]
    assert ideal_us(plan) > usual_us
