"""Random settings and frames for the bench that has CSIG."""

from dataclasses import fields
from random import Random

from mrcnic_firmware import Telemetry
from mrcnic_hw.abi.csig import LOAD_TYPE, LOCATORS, MOST_LOAD
from mrcnic_hw.abi.window import WindowSettings
from mrcnic_model.wire.csig import Csig, with_tag


def as_telemetry(congestion):
    """With that profile's window. Each gives only one, so that a NIC has room for them all."""
    random = Random(repr(congestion))
    return Telemetry(
        **{each.name: getattr(congestion, each.name) for each in fields(WindowSettings)},
        target_load=random.choice([0.25, 0.9, 1.125, 1.9]),
        increase_gain=random.choice([0.25, 1]),
        decrease_gain=random.choice([0, 0.5, 1]),
        step_bytes=random.choice([0, 64, 4000]),
    )


def draw_tag(random):
    return Csig(
        type=random.choice([LOAD_TYPE] * 5 + [random.randrange(LOAD_TYPE)]),
        reserved=random.getrandbits(1),
        value=random.choice([0, 0, random.randint(0, MOST_LOAD)]),
        locator=random.randrange(LOCATORS),
        frozen=int(random.random() < 0.1),
    )


def often_tagged(random, frame):
    return with_tag(frame, draw_tag(random)) if random.random() < 0.7 else frame


def set_csig_port(random, driver, port, gbps):
    """One output in eight removes tags."""
    told = random.choice([None, gbps / 8, gbps / 2, gbps / 2, gbps, gbps, gbps, 2 * gbps])
    driver.set_csig_port(port, gbps=told, locator=random.randrange(LOCATORS))


def set_up_csig(random, mix, driver):
    if mix.bench.switch.csig:
        driver.set_csig(interval_ns=mix.rtt_ns * random.choice([0.05, 0.5, 1]), clock_mhz=mix.clock_mhz)
        for port in range(mix.bench.switch.ports):
            set_csig_port(random, driver, port, mix.gbps)
