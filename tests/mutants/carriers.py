"""The NICs and switches that are compiled with the mutants in them. Between them they have every option."""

from dataclasses import replace

import pytest

from mrcnic.backends.rtl import RtlSimulation
from mrcnic.backends.rtl.build import Builder
from mrcnic.backends.rtl.designs import elaborated
from mrcnic_hw.abi.config import PROFILES
from tests.bench.launch import require_verilator
from tests.campaign.benches import DRY, FULL, LINK, SCHEDULED, TELEMETRY, UET, Bench
from tests.conformance.rig import Rig
from tests.uet.test_wild_peers import CONFIGS

NARROW = replace(PROFILES["ecp5"], roce=1, vlan=1)
"""The `ecp5` profile with every option that it can have. It serves every rig of that profile."""
BENCHES = (Bench("narrow", NARROW), FULL, DRY, UET, LINK, TELEMETRY, SCHEDULED)
NICS = (*(bench.nic for bench in BENCHES), CONFIGS["narrow"])
SWITCHES = tuple(bench.switch for bench in BENCHES if bench.switch)


def prepare():
    """Compile them, so that no test pays for it. A test that needs another size is skipped."""
    builder = Builder(require_verilator(), waves=False, announce=print)
    builder.harness()
    for config in (*NICS, *SWITCHES):
        builder.model(elaborated(config))

    def only_carriers(simulation, setup, **options):
        if not {setup.nic, *setup.switches} <= {*NICS, *SWITCHES}:
            pytest.skip("it needs another build")
        make_simulation(simulation, setup, **options)

    def with_every_option(rig, backend, *, config=NARROW, **settings):
        fits = replace(config, roce=1, vlan=1) == NARROW
        make_rig(rig, backend, config=NARROW if fits else config, **settings)

    make_simulation, make_rig = RtlSimulation.__init__, Rig.__init__
    RtlSimulation.__init__, Rig.__init__ = only_carriers, with_every_option
